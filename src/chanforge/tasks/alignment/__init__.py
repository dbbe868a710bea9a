"""Beam alignment."""
