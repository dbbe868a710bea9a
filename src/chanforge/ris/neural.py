"""What the three trained networks share: their lessons, and their place in a model file."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from chanforge.learning.diffusion.gaussian import MatrixNormal
from chanforge.learning.diffusion.losses import noise_like
from chanforge.learning.randomness import seeded_weights
from chanforge.learning.weights import export_weights, import_weights
from chanforge.ris.bayes import Bayes
from chanforge.ris.evidence import SHARPEST, Evidence, Pilots, amplitudes, per_case, per_element
from chanforge.ris.interface import Estimator
from chanforge.ris.system import PATTERNS, draw_masks
from chanforge.storage.model_file import State

_SNR_RANGE_DB = (-7.0, 23.0)
_MASK_RATIOS = np.linspace(0, 0.65, 14)
_PILOT_SHARE, _MOST_PILOTS = 0.2, 16
_BATCH_PIXELS = 4096


class Lessons:
    """Batches of training channels, each observed afresh under a random mask and SNR."""

    def __init__(self, training: Evidence, moments: MatrixNormal, seed: int) -> None:
        self._channels = _completed(training, moments, seed)
        _, first, _, second = self._channels.shape
        self._size = int(np.clip(_BATCH_PIXELS // (first * second), 4, 32))
        random = np.random.default_rng(seed)
        masks = [
            draw_masks(64, second, min(ratio, 1 - 1 / second), pattern, random)
            for ratio in _MASK_RATIOS.tolist()
            for pattern in ("random", *PATTERNS)
        ]
        self._masks = torch.tensor(np.concatenate(masks), device=self._channels.device)

    def __call__(self, random: torch.Generator) -> tuple[Tensor, Evidence]:
        """Channels and the evidence of them, scaled as they would be for an estimate."""
        truth, mask = (
            pool[torch.randint(len(pool), (self._size,), generator=random, device=pool.device)]
            for pool in (self._channels, self._masks)
        )
        low, high = _SNR_RANGE_DB
        noise = 10 ** (-(low + (high - low) * uniform(random, self._size)) / 10)
        observed = (truth + per_case(noise.sqrt()) * noise_like(truth, random)) * per_element(mask)
        amplitude = amplitudes(observed, mask, noise)
        truth, noise = truth / per_case(amplitude), noise / amplitude**2
        pilots = _random_pilots(truth, noise, random) if uniform(random) < _PILOT_SHARE else None
        return truth, Evidence(observed / per_case(amplitude), mask / noise[:, None], pilots)


class NetworkEstimator(Estimator):
    def __init__(self, moments: MatrixNormal, shape: tuple[int, ...], seed: int = 0) -> None:
        super().__init__(moments)
        self.shape = shape
        with seeded_weights(seed):
            self.network = self._build(*shape).to(moments.mean.device)

    @classmethod
    def fit(
        cls, training: Evidence, moments: MatrixNormal, steps: int, seed: int
    ) -> "NetworkEstimator":
        estimator = cls(moments, tuple(training.observed.shape[1:]), seed)
        estimator._train(Lessons(training, moments, seed), steps, seed)
        return estimator

    def state(self) -> State:
        return State({}, export_weights(self.network))

    @classmethod
    def restore(
        cls, state: State, moments: MatrixNormal, shape: tuple[int, ...]
    ) -> "NetworkEstimator":
        estimator = cls(moments, shape)
        import_weights(estimator.network, state.arrays)
        return estimator

    @abstractmethod
    def _build(self, first: int, antennas: int, second: int) -> nn.Module:
        """The untrained network."""

    @abstractmethod
    def _train(self, lessons: Lessons, steps: int, seed: int) -> None:
        """Fit `self.network`."""


def uniform(random: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=random, device=random.device)


def _completed(training: Evidence, moments: MatrixNormal, seed: int) -> Tensor:
    """Full channels to learn from: a partial or noisy case is replaced by a posterior draw."""
    partial = (training.precision < SHARPEST).any(1).nonzero()[:, 0]
    if not len(partial):
        return training.observed
    random = torch.Generator(training.observed.device).manual_seed(seed)
    default, channels = Bayes.fit(training, moments, Bayes.steps, seed), training.observed.clone()
    for rows in partial.split(256):
        channels[rows] = default.draw(training[rows], random)
    return channels


def _random_pilots(truth: Tensor, noise: Tensor, random: torch.Generator) -> Pilots:
    cases, first, _, second = truth.shape
    count = 1 + int(uniform(random) * _MOST_PILOTS)
    on_first, on_second = (
        (2j * math.pi * uniform(random, cases, count, size)).exp() for size in (first, second)
    )
    received = torch.einsum("cpm,cmnk,cpk->cpn", on_first, truth, on_second)
    noise = noise * first * second
    received = received + noise.sqrt()[:, None, None] * noise_like(received, random)
    return Pilots(received, on_first, on_second, noise)
