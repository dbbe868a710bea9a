"""Training losses, and the denoisers that networks trained with them give."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from chanforge.learning.diffusion.samplers import Denoiser

# A network, given its input and a time in (0, 1] for each sample, or one for all. 1 is noisiest.
Predictor = Callable[[Tensor, Tensor], Tensor]


def noise_prediction_loss(
    predict: Predictor, clean: Tensor, levels: Float[Tensor, " levels"], generator: torch.Generator
) -> Float[Tensor, ""]:
    """DDPM's loss, at steps drawn evenly from `levels`, which fall and end in zero."""
    steps = len(levels) - 1
    index = torch.randint(steps, (len(clean),), generator=generator, device=clean.device)
    sigma, noise = _per_sample(levels.to(clean)[index], clean), noise_like(clean, generator)
    noisy = (clean + sigma * noise) * (1 + sigma**2).rsqrt()
    return functional.mse_loss(predict(noisy, 1 - index / steps), noise)


def noise_prediction_denoiser(predict: Predictor, levels: Float[Tensor, " levels"]) -> Denoiser:
    """The denoiser, at any of `levels`, of a network trained with `noise_prediction_loss`."""
    steps = len(levels) - 1
    times = {sigma: 1 - index / steps for index, sigma in enumerate(levels.tolist())}

    def denoise(noisy: Tensor, sigma: float) -> Tensor:
        time = noisy.new_tensor([times[sigma]])
        return noisy - sigma * predict(noisy / math.hypot(1, sigma), time)

    return denoise


def flow_matching_loss(
    predict: Predictor, clean: Tensor, generator: torch.Generator
) -> Float[Tensor, ""]:
    """Teaches the velocity along straight lines from data (time 0) to noise (time 1)."""
    time = 1 - torch.rand(len(clean), generator=generator, device=clean.device)
    noise = noise_like(clean, generator)
    return functional.mse_loss(
        predict(clean.lerp(noise, _per_sample(time, clean)), time), noise - clean
    )


def one_shot_loss(
    predict: Predictor, clean: Tensor, generator: torch.Generator
) -> Float[Tensor, ""]:
    """Teaches a single step from pure noise to data, which can only learn the conditional mean."""
    return functional.mse_loss(predict(noise_like(clean, generator), clean.new_ones(1)), clean)


def noise_like(values: Tensor, generator: torch.Generator) -> Tensor:
    return torch.empty_like(values).normal_(generator=generator)


def _per_sample(values: Float[Tensor, " batch"], like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))
