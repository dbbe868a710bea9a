"""The map of a site, and where to measure next."""
