"""From a position to its paths."""
