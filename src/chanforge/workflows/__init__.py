"""Whole jobs that join several parts of the package."""
