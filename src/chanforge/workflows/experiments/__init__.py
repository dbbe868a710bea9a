"""The papers' experiments, described as data."""
