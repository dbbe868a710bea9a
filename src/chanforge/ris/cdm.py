"""The paper's conditional diffusion model."""

import copy
import math
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn

from chanforge.checks import check_choice
from chanforge.errors import InputError
from chanforge.learning.diffusion.losses import noise_like
from chanforge.learning.diffusion.samplers import ddpm, multistep
from chanforge.learning.diffusion.schedules import geometric_levels, linear_beta_levels
from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.networks.unet import UNet
from chanforge.ris.evidence import SHARPEST, Evidence, per_case, per_element
from chanforge.ris.neural import Lessons, NetworkEstimator, uniform
from chanforge.ris.refiner import CONDITIONS, NetworkInput, plane_counts, view

LEVELS = linear_beta_levels(500, 1e-4, 0.02)
SAMPLERS = ("few-step", "paper")
_FEW_LEVELS = geometric_levels(float(LEVELS[0]), 0.03, 12)
_WIDTH = 16
# Shares of the lessons with x_t all noise, which teach the mean, and with no condition, for λ₂.
_MEAN_SHARE, _UNCONDITIONAL_SHARE = 0.6, 0.1


class Cdm(NetworkEstimator):
    """A U-Net that predicts the clean channel from x_t, the partial channel and the pilots.

    Predicting the channel and predicting the noise are the same up to an affine map, so λ₂ mixes
    either. At an infinite noise level, the prediction is the posterior mean.
    """

    steps = 2000
    sampler, guidance = SAMPLERS[0], 1.0

    def steered(self, sampler: str | None, guidance: int | float | None) -> "Cdm":
        """The same network with another sampler or λ₂."""
        steered = copy.copy(self)
        if sampler is not None:
            check_choice("sampler", sampler, SAMPLERS)
            steered.sampler = sampler
        if guidance is not None:
            if not 0 <= guidance <= 2:
                raise InputError(f"The guidance is {guidance}. Give λ₂ from 0 to 2.")
            steered.guidance = guidance
        return steered

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        return self._denoise(evidence, torch.zeros_like(evidence.observed), math.inf)

    def draw(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        denoise = partial(self._denoise, evidence)
        fresh_noise = partial(noise_like, evidence.observed, random)
        start = self.estimate(evidence, random) + float(LEVELS[0]) * fresh_noise()
        if self.sampler == "paper":
            return ddpm(denoise, start, LEVELS, fresh_noise)
        return multistep(denoise, start, _FEW_LEVELS)

    def _build(self, first: int, antennas: int, second: int) -> nn.Module:
        planes, outputs = plane_counts(antennas, rank_one=True)
        return UNet(planes, (first, second), CONDITIONS, _WIDTH, outputs)

    def _denoise(self, evidence: Evidence, noisy: Tensor, sigma: float) -> Tensor:
        sharpness = evidence.precision.new_full((len(evidence),), sigma**-2)
        conditional = self._predict(evidence, noisy, sharpness)[0]
        if self.guidance == 1:
            return conditional
        nothing = Evidence(evidence.observed, torch.zeros_like(evidence.precision))
        return self._predict(nothing, noisy, sharpness)[0].lerp(conditional, self.guidance)

    def _predict(
        self, evidence: Evidence, noisy: Tensor, sharpness: Float[Tensor, " cases"]
    ) -> tuple[Tensor, NetworkInput]:
        """The clean channel, given also `noisy`, whose noise variance is one over `sharpness`."""
        # x_t and the observation both are the channel plus white noise, so their weighted mean
        # holds all that they say about it.
        precision = evidence.precision + sharpness[:, None]
        weighted = evidence.observed * per_element(evidence.precision) + noisy * per_case(sharpness)
        merged = weighted / per_element(precision.clamp(min=1e-12))
        both = Evidence(merged, precision, evidence.pilots).capped(SHARPEST)
        seen = view(self.moments, both, rank_one=True)
        outputs = self.network(seen.planes, (1 + sharpness).rsqrt(), seen.condition)
        return seen.corrected(outputs), seen

    def _train(self, lessons: Lessons, steps: int, seed: int) -> None:
        def batch_loss(random: torch.Generator) -> Tensor:
            truth, evidence = lessons(random)
            kind, step = uniform(random, 2, len(truth))
            sigma = LEVELS.to(step)[(step * (len(LEVELS) - 1)).long()]
            noisy = truth + per_case(sigma) * noise_like(truth, random)
            conditioned = (kind < 1 - _UNCONDITIONAL_SHARE) | (evidence.pilots is not None)
            precision = evidence.precision * conditioned[:, None]
            evidence = Evidence(evidence.observed, precision, evidence.pilots)
            estimate, seen = self._predict(evidence, noisy, (kind >= _MEAN_SHARE) / sigma**2)
            return seen.loss(estimate, truth)

        train(self.network, batch_loss, TrainingSettings(steps, 4e-3), seed)
