"""The one training loop, with its optimisers and checkpoints; diffusion; networks. No radio."""
