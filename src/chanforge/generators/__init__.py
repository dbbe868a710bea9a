"""Models that learn a site and generate its channels."""
