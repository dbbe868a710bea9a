"""A site as paths: a network trained across sites reads the measured ones, and draws others."""
