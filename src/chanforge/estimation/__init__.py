"""Whole channels from noisy or partial observations."""
