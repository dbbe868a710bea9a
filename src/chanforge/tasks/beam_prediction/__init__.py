"""Beam prediction."""
