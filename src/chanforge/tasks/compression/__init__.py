"""CSI compression."""
