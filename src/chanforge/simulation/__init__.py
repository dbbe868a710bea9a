"""Built-in sites that answer at any position."""
