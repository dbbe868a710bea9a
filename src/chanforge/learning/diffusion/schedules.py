"""Noise levels. Everywhere, a noisy sample is `clean + sigma * standard normal noise`."""

import math

import torch
from jaxtyping import Float


def geometric_levels(highest: float, lowest: float, steps: int) -> Float[torch.Tensor, " levels"]:
    """`steps` levels evenly spaced in log sigma, and then zero."""
    levels = torch.linspace(math.log(highest), math.log(lowest), steps, dtype=torch.float64).exp()
    return torch.cat([levels, levels.new_zeros(1)])


def linear_beta_levels(
    steps: int, first_beta: float = 1e-4, last_beta: float = 0.02
) -> Float[torch.Tensor, " levels"]:
    """The levels of DDPM's linear schedule, from the last step down to the first, and then zero."""
    kept = (1 - torch.linspace(first_beta, last_beta, steps, dtype=torch.float64)).cumprod(0)
    return torch.cat([((1 - kept) / kept).sqrt().flip(0), kept.new_zeros(1)])
