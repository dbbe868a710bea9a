"""Outside file formats: plain arrays in and out."""
