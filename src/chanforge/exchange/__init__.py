"""A model's paths in other tools: files of paths, Sionna and DeepMIMO."""
