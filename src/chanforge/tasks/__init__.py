"""What people train on channels: CSI compression, beam alignment and beam prediction."""
