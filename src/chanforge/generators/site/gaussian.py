"""Channels for sites with no beams: a Gaussian, led by the neighbours where they are coherent.

The reverse diffusion of a Gaussian is a linear map, so it is applied here in one step.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.neighbours import Kernel, Nearby, Neighbours, any_row
from chanforge.generators.site.paths import squared_norms, unit_norm
from chanforge.training.randomness import RowNoise

_MIXED = 48
_GRAM_USERS = 1500
_BLENDED = 6
# Kept under one, so that no draw repeats a measurement.
_MOST_COHERENT = 0.95
# Channels at unit norm look a little whiter, and so steadier, than they were.
_FADING_MARGIN = 1.3


@dataclass(frozen=True, eq=False)
class Covariance:
    """The sample covariance, shrunk towards the product of one covariance for each aperture."""

    samples: Complex[Tensor, "users user station band"]
    user_root: Complex[Tensor, "user _"]
    station_root: Complex[Tensor, "station _"]
    band_root: Complex[Tensor, "band _"]
    sample_share: float

    @classmethod
    def fit(cls, channels: Complex[Tensor, "users user station band"]) -> Self:
        """Scaled so that draws have unit power on average."""
        samples = channels / squared_norms(channels).mean().sqrt()
        roots = [_root(samples.movedim(axis, 3).flatten(0, 2)) for axis in (1, 2, 3)]
        few = samples[:: 1 + len(samples) // _GRAM_USERS]
        gram = (few.flatten(1) @ few.flatten(1).mH).abs().double().square()
        # Ledoit and Wolf's rule: the sample's share is the part of its lead that isn't chance.
        fourth = gram.diagonal().mean()
        true_square = (gram.sum() - gram.diagonal().sum()) / (len(few) * (len(few) - 1))
        product_square = np.prod([float((r.mH @ r).abs().square().sum()) for r in roots])
        overlap = squared_norms(_transform(few, [root.mH for root in roots])).mean()
        bias = max(0.0, float(true_square - 2 * overlap + product_square))
        chance = max(0.0, float(fourth - true_square)) / len(samples)
        return cls(samples, roots[0], roots[1], roots[2], bias / (bias + chance + 1e-12))

    def draw(self, count: int, noise: RowNoise) -> Complex[Tensor, "count user station band"]:
        roots = [self.user_root, self.station_root, self.band_root]
        white = noise.complex_normal(count, *(root.shape[1] for root in roots))
        product = _transform(torch.from_numpy(white), roots)
        rows = torch.from_numpy(any_row(len(self.samples), noise.uniform(count, _MIXED)))
        weights = torch.from_numpy(noise.complex_normal(count, _MIXED)) / _MIXED**0.5
        mixed = _combine(self.samples, rows, weights)
        return self.sample_share**0.5 * mixed + (1 - self.sample_share) ** 0.5 * product

    @property
    def fading_variance(self) -> float:
        """The variance of a draw's power in dB."""
        return float((10 * squared_norms(self.draw(256, RowNoise(0))).log10()).var())


@dataclass(frozen=True, eq=False)
class GaussianModel:
    covariance: Covariance
    kernel: Kernel
    # The share of power that the neighbours' blend gets, by distance to the nearest of them.
    distances: Float[np.ndarray, " bins"]
    coherence: Float[np.ndarray, " bins"]

    @classmethod
    def fit(
        cls, neighbours: Neighbours, channels: Complex[Tensor, "users user station band"]
    ) -> Self:
        covariance = Covariance.fit(channels)
        shapes = unit_norm(channels).flatten(1)
        rows, nearby = neighbours.left_out
        some = slice(0, None, 1 + len(rows) * shapes.shape[1] // 2**18)

        def unlikeness(weights: np.ndarray) -> float:
            blends = _blend(channels, nearby.users[some], weights[some]).flatten(1)
            return -float(_likeness(blends, shapes[rows[some]]).mean())

        # Likeness over that of any two users, between pairs at each distance.
        strangers = float(
            _likeness(
                shapes, shapes[torch.from_numpy(np.random.default_rng(0).permutation(len(shapes)))]
            )
            .clamp(max=0.999)
            .median()
        )
        likeness = np.stack(
            [_likeness(shapes[rows], shapes[users]).numpy() for users in nearby.users.T], 1
        )
        bins = np.array_split(nearby.distances.argsort(axis=None), min(16, likeness.size))
        distances = np.array([nearby.distances.flat[pairs].mean() for pairs in bins])
        excess = np.array([np.median(likeness.flat[pairs]) - strangers for pairs in bins]) / (
            1 - strangers
        )
        coherence = np.minimum.accumulate(np.clip(8 * (excess - 0.08), 0, _MOST_COHERENT))
        return cls(covariance, Kernel.tuned(neighbours, unlikeness), distances, coherence)

    def draw(self, nearby: Nearby, noise: RowNoise) -> Complex[Tensor, "users user station band"]:
        """Channels of unit power on average."""
        count = len(nearby.users)
        fresh = self.covariance.draw(count, noise)
        if not self.coherence.any():
            return fresh
        blends = _blend(self.covariance.samples, nearby.users, self.kernel.weights(nearby))
        shares = np.interp(nearby.distances[:, 0], self.distances, self.coherence, right=0)
        kept = np.sqrt(shares) * np.exp(2j * np.pi * noise.uniform(count))
        kept, added = (
            torch.from_numpy(x).to(fresh)[:, None, None, None] for x in (kept, np.sqrt(1 - shares))
        )
        return kept * blends + added * fresh


def _root(looks: Complex[Tensor, "looks ports"]) -> Complex[Tensor, "ports _"]:
    """A square root of the looks' covariance at unit trace, without its empty directions."""
    values, vectors = torch.linalg.eigh(looks.mT @ looks.conj())
    kept = values > 1e-5 * values[-1]
    return vectors[:, kept] * (values[kept] / values[kept].sum()).sqrt()


def _transform(values: Tensor, matrices: list[Tensor]) -> Tensor:
    for axis, matrix in enumerate(matrices, 1):
        values = (values.movedim(axis, 3) @ matrix.mT).movedim(3, axis)
    return values


def _combine(samples: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    total = samples.new_zeros(len(rows), *samples.shape[1:])
    for column, weight in zip(rows.T, weights.T, strict=True):
        total.addcmul_(samples[column], weight[:, None, None, None])
    return total


def _blend(samples: Tensor, users: np.ndarray, weights: np.ndarray) -> Tensor:
    """The neighbours' weighted mean at unit norm, each turned into phase with the nearest."""
    rows = torch.from_numpy(users[:, :_BLENDED])
    nearest = samples[rows[:, 0]].flatten(1)
    turns = torch.stack(
        [torch.linalg.vecdot(samples[column].flatten(1), nearest) for column in rows.T], 1
    )
    return unit_norm(
        _combine(samples, rows, turns.sgn() * torch.from_numpy(weights[:, :_BLENDED]).float())
    )


def _likeness(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vecdot(first, second).abs().square()


def split_fading(
    channels: Complex[Tensor, "users user station band"], power: Float[np.ndarray, " users"]
) -> tuple[Complex[Tensor, "users user station band"], Float[np.ndarray, " users"]]:
    """Unit-norm `channels` with their fading put back, and the large-scale power that remains.

    A Gaussian fades by itself, so only the spread of gains beyond that belongs to position.
    """
    relative = power / power.mean()
    spread = np.var(10 * np.log10(relative)) + 1e-9
    large_scale = max(0.0, 1 - _FADING_MARGIN * Covariance.fit(channels).fading_variance / spread)
    fading = torch.from_numpy(relative ** ((1 - large_scale) / 2)).float()
    return channels * fading[:, None, None, None], power.mean() * relative ** np.sqrt(large_scale)
