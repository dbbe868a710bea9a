"""The training loop, devices and random numbers."""
