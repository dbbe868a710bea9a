"""CSI prediction."""
