"""Channels for sites with no beams: a Gaussian, led by the neighbours where they are coherent.

The reverse diffusion of a Gaussian is a linear map, so it is applied here in one step.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor
from torch.nn.functional import embedding_bag

from chanforge.generators.site.neighbours import Kernel, Nearby, Neighbours, any_row
from chanforge.generators.site.paths import squared_norms, unit_norm
from chanforge.training.randomness import RowNoise

_MIXED = 48
_GRAM_USERS = 1500
_BLENDED = 6
# Kept under one, so that no draw repeats a measurement.
_MOST_COHERENT = 0.95
_CANDIDATES = 4
# A matrix product over all samples is quicker than picking, up to this many for each one picked.
_DENSE_RATIO = 4


@dataclass(frozen=True, eq=False)
class Covariance:
    """The sample covariance, shrunk towards the product of one covariance for each aperture."""

    samples: Complex[Tensor, "users user station band"]
    user_root: Complex[Tensor, "user _"]
    station_root: Complex[Tensor, "station _"]
    band_root: Complex[Tensor, "band _"]
    sample_share: float

    @classmethod
    def fit(cls, channels: Complex[Tensor, "users user station band"]) -> "Covariance":
        """Scaled so that draws have unit power on average."""
        samples = channels / squared_norms(channels).mean().sqrt()
        roots = [_root(samples.movedim(axis, 3).flatten(0, 2)) for axis in (1, 2, 3)]
        few = samples[:: 1 + len(samples) // _GRAM_USERS]
        gram = (few.flatten(1) @ few.flatten(1).mH).abs().double().square()
        # Ledoit and Wolf's rule: the sample's share is the part of its lead that isn't chance.
        fourth = gram.diagonal().mean()
        true_square = (gram.sum() - gram.diagonal().sum()) / (len(few) * (len(few) - 1))
        product_square = math.prod(float((r.mH @ r).abs().square().sum()) for r in roots)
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

    def draw_shapes(
        self, count: int, noise: RowNoise
    ) -> Complex[Tensor, "count user station band"]:
        """Unit-norm draws that keep the covariance.

        Scaling alone would slight the strong directions, so each is picked from a few by power.
        """
        candidates = self.draw(count * _CANDIDATES, noise)
        waits = -torch.from_numpy(noise.uniform(count, _CANDIDATES)).log()
        picked = (waits / squared_norms(candidates).reshape(count, -1)).argmin(1)
        return unit_norm(candidates[_CANDIDATES * torch.arange(count) + picked])


@dataclass(frozen=True, eq=False)
class GaussianModel:
    covariance: Covariance
    kernel: Kernel
    # The share of power that the neighbours' blend gets, by distance to the nearest of them.
    distances: Float[np.ndarray, " bins"]
    coherence: Float[np.ndarray, " bins"]

    @classmethod
    def fit(
        cls,
        neighbours: Neighbours,
        channels: Complex[Tensor, "users user station band"],
        shadowing_db: Float[np.ndarray, " users"],
    ) -> "GaussianModel":
        """Learn from unit-norm `channels`, whose gains less path loss were `shadowing_db`."""
        # Fading is part of the covariance, but a few users in the open mustn't outweigh the rest.
        sizes = torch.from_numpy(10 ** ((shadowing_db - np.median(shadowing_db)).clip(-6, 6) / 20))
        covariance = Covariance.fit(channels * sizes.float()[:, None, None, None])
        shapes = channels.flatten(1)
        rows, nearby = neighbours.left_out
        some = slice(0, None, 1 + len(rows) * shapes.shape[1] // 2**20)

        def unlikeness(weights: np.ndarray) -> float:
            blends = _blend(channels, nearby.users[some], weights[some]).flatten(1)
            return -float(_likeness(blends, shapes[rows[some]]).mean())

        # How much more alike two users are at each distance than any two.
        tested, others = shapes[rows[some]], nearby.users[some].T
        anyone = np.random.default_rng(0).integers(len(shapes), size=others.shape)
        likeness, by_chance = (
            np.stack([_likeness(tested, shapes[users]).numpy() for users in pairs], 1).ravel()
            for pairs in (others, anyone)
        )
        apart, usual = nearby.distances[some].ravel(), min(np.median(by_chance), 0.999)
        bins = np.array_split(apart.argsort(), min(16, len(apart)))
        distances = np.array([apart[pairs].mean() for pairs in bins])
        excess = (np.array([np.median(likeness[pairs]) for pairs in bins]) - usual) / (1 - usual)
        coherence = np.minimum.accumulate(np.clip(8 * (excess - 0.08), 0, _MOST_COHERENT))
        return cls(covariance, Kernel.tuned(neighbours, unlikeness), distances, coherence)

    def draw(self, nearby: Nearby, noise: RowNoise) -> Complex[Tensor, "users user station band"]:
        """Unit-norm channels."""
        count = len(nearby.users)
        fresh = self.covariance.draw_shapes(count, noise)
        if not self.coherence.any():
            return fresh
        blends = _blend(self.covariance.samples, nearby.users, self.kernel.weights(nearby))
        shares = np.interp(nearby.distances[:, 0], self.distances, self.coherence, right=0)
        kept = np.sqrt(shares) * np.exp(2j * np.pi * noise.uniform(count))
        kept, added = (
            torch.from_numpy(x).to(fresh)[:, None, None, None] for x in (kept, np.sqrt(1 - shares))
        )
        return unit_norm(kept * blends + added * fresh)


def _root(looks: Complex[Tensor, "looks ports"]) -> Complex[Tensor, "ports _"]:
    """A square root of the looks' covariance at unit trace, without its empty directions."""
    # With fewer looks than ports, their Gram matrix is smaller and has the same eigenvalues.
    is_short = len(looks) < looks.shape[1]
    values, vectors = torch.linalg.eigh(
        looks.conj() @ looks.mT if is_short else looks.mT @ looks.conj()
    )
    kept = values > 1e-5 * values[-1]
    root = looks.mT @ vectors[:, kept] if is_short else vectors[:, kept] * values[kept].sqrt()
    return root / values[kept].sum().sqrt()


def _transform(values: Tensor, matrices: list[Tensor]) -> Tensor:
    for axis, matrix in enumerate(matrices, 1):
        # Not `@`, which may copy the matrix for each user.
        values = torch.tensordot(values, matrix, ([axis], [1])).movedim(3, axis)
    return values


def _combine(samples: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """For each line of `rows`, the weighted sum of those samples, with no copy of any."""
    if len(samples) <= _DENSE_RATIO * rows.shape[1]:
        mixing = weights.new_zeros(len(rows), len(samples)).scatter_add_(1, rows, weights)
        return torch.tensordot(mixing, samples, 1)
    table = torch.view_as_real(samples).flatten(1)
    real, imaginary = (
        torch.view_as_complex(
            embedding_bag(rows, table, mode="sum", per_sample_weights=part.contiguous()).view(
                len(rows), *samples.shape[1:], 2
            )
        )
        for part in (weights.real, weights.imag)
    )
    return real.add_(imaginary, alpha=1j)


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
