"""Atomic writes and model files."""
