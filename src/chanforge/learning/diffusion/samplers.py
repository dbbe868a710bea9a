"""Samplers, as plain functions of a denoiser and falling noise levels."""

import math
from collections.abc import Callable
from itertools import pairwise

from jaxtyping import Float
from torch import Tensor

# The expected clean sample, given a noisy one and its noise level.
Denoiser = Callable[[Tensor, float], Tensor]


def ddim(denoise: Denoiser, noisy: Tensor, levels: Float[Tensor, " levels"]) -> Tensor:
    """Deterministic first-order sampling, from `noisy` at `levels[0]`."""
    for sigma, following in pairwise(levels.tolist()):
        noisy = denoise(noisy, sigma).lerp(noisy, following / sigma)
    return noisy


def ddpm(
    denoise: Denoiser,
    noisy: Tensor,
    levels: Float[Tensor, " levels"],
    fresh_noise: Callable[[], Tensor],
) -> Tensor:
    """Ancestral sampling. `fresh_noise` returns standard normal noise shaped like `noisy`."""
    for sigma, following in pairwise(levels.tolist()):
        kept = (following / sigma) ** 2
        noisy = denoise(noisy, sigma).lerp(noisy, kept)
        noisy = noisy + following * math.sqrt(1 - kept) * fresh_noise()
    return noisy


def multistep(denoise: Denoiser, noisy: Tensor, levels: Float[Tensor, " levels"]) -> Tensor:
    """Deterministic second-order sampling at one denoiser call a step (DPM-Solver++ 2M)."""
    earlier: tuple[Tensor, float] | None = None
    for sigma, following in pairwise(levels.tolist()):
        clean = target = denoise(noisy, sigma)
        if earlier is not None and following > 0:
            earlier_clean, earlier_sigma = earlier
            reach = math.log(sigma / following) / math.log(earlier_sigma / sigma) / 2
            target = clean.lerp(earlier_clean, -reach)
        noisy = target.lerp(noisy, following / sigma)
        earlier = clean, sigma
    return noisy


def euler_flow(velocity: Callable[[Tensor, Tensor], Tensor], noise: Tensor, steps: int) -> Tensor:
    """Follow a flow from `noise` at time 1 to data at time 0, in equal steps."""
    for step in range(steps):
        noise = noise - velocity(noise, noise.new_tensor([1 - step / steps])) / steps
    return noise
