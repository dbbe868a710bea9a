"""The default generator: diffusion over the paths of a channel, with the geometry built in."""
