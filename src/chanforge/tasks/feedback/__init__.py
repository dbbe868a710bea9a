"""CSI feedback of eigenvectors: a learned codebook, and the standard ones beside it."""
