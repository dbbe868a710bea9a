"""The covariance of a Gaussian field over a rig's ports and subcarriers, and draws from it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Inexact, Int
from torch import Tensor
from torch.nn.functional import embedding_bag

from chanforge.learning.magnitudes import power
from chanforge.learning.randomness import RowNoise, any_row
from chanforge.measurement.aperture import modes, squared_norms
from chanforge.measurement.pursuit import Channels
from chanforge.site.drops import Drops, Purpose, SharedDrops
from chanforge.site.keyed_noise import KeyedNoise

# Plane waves that make a field fade along a route, and that stand for it on another rig.
WAVES = 24
_MIXED = 48
_GRAM_USERS = 1500
# Past this many directions on an axis, the samples alone stand for the covariance.
_MOST_RANK = 128
# A matrix product over all samples is quicker than picking, up to this many for each one picked.
_DENSE_RATIO = 4


@dataclass(frozen=True, eq=False)
class Covariance:
    """The sample covariance, shrunk towards the product of one covariance for each aperture."""

    samples: Channels
    user_root: Complex[Tensor, "user _"]
    station_root: Complex[Tensor, "station _"]
    band_root: Complex[Tensor, "band _"]
    sample_share: float

    @classmethod
    def fit(cls, channels: Channels) -> "Covariance":
        """Scaled so that draws have unit power on average."""
        samples = channels / squared_norms(channels).mean().sqrt().clamp(min=1e-20)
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

    @property
    def dimensions(self) -> float:
        """As many independent entries as would fade alike."""
        roots = (self.user_root, self.station_root, self.band_root)
        return math.prod(float(power(r).sum() ** 2 / power(r.mH @ r).sum()) for r in roots)

    def draw(self, count: int, noise: RowNoise) -> Channels:
        roots = [self.user_root, self.station_root, self.band_root]
        white = noise.complex_normal(count, *(root.shape[1] for root in roots))
        # A root that was cut short leaves its power to the samples.
        share = (1 - self.sample_share) * math.prod(float(power(root).sum()) for root in roots)
        product = _transform(
            torch.from_numpy(white), [roots[0] * (1 - self.sample_share) ** 0.5, *roots[1:]]
        )
        rows = any_row(len(self.samples), noise.uniform(count, _MIXED))
        weights = (
            noise.complex_normal(count, _MIXED) * np.float32(max(0, 1 - share) / _MIXED) ** 0.5
        )
        if len(self.samples) > _DENSE_RATIO * _MIXED:
            return product + blend(self.samples, rows, weights)
        mixing = self.samples.new_zeros(count, len(self.samples))
        mixing.scatter_add_(1, torch.from_numpy(rows), torch.from_numpy(weights))
        return torch.tensordot(mixing, self.samples, 1).add_(product)

    def draw_for(self, offsets: Float[np.ndarray, "users 3"], drops: Drops) -> Channels:
        """For users at these offsets from any one point. Within a drop it fades as they move."""
        if not isinstance(drops, SharedDrops):
            return self.draw(len(offsets), drops.noise())
        waves = torch.from_numpy(drops.plane_waves(Purpose.FADING, offsets, WAVES)) / WAVES**0.5
        fields = self.samples.new_empty(len(offsets), *self.samples.shape[1:])
        for number in np.unique(drops.numbers):
            noise = KeyedNoise(drops.seed + 1, np.full(WAVES, number), np.arange(WAVES))
            rows = drops.numbers == number
            fields[rows] = torch.tensordot(waves[rows], self.draw(WAVES, noise), 1)
        return fields


def blend(
    values: Complex[Tensor, "users ..."],
    rows: Int[np.ndarray, "positions nearest"],
    weights: Inexact[np.ndarray, "positions nearest"],
) -> Complex[Tensor, "positions ..."]:
    """For each line of `rows`, the weighted sum of those values, with no copy of any."""
    if np.iscomplexobj(weights):
        return blend(values, rows, weights.real).add_(blend(values, rows, weights.imag), alpha=1j)
    table = torch.view_as_real(values).flatten(1)
    shares = torch.from_numpy(np.ascontiguousarray(weights)).to(table)
    index = torch.from_numpy(np.ascontiguousarray(rows)).to(values.device)
    sums = embedding_bag(index, table, mode="sum", per_sample_weights=shares)
    return torch.view_as_complex(sums.view(len(rows), *values.shape[1:], 2))


def _root(looks: Complex[Tensor, "looks ports"]) -> Complex[Tensor, "ports _"]:
    """A square root of the looks' covariance at unit trace, without its faintest directions."""
    # With fewer looks than ports, their Gram matrix is smaller and has the same eigenvalues.
    looks = looks[:: 1 + len(looks) * looks.shape[1] ** 2 // 2**31]
    is_short = len(looks) < looks.shape[1]
    values, vectors = modes(looks.conj() @ looks.mT if is_short else looks.mT @ looks.conj())
    kept = (values >= 1e-5 * values[-1]) & (torch.arange(len(values)) >= len(values) - _MOST_RANK)
    root = looks.mT @ vectors[:, kept] if is_short else vectors[:, kept] * values[kept].sqrt()
    return root / values.sum().sqrt().clamp(min=1e-20)


def _transform(values: Tensor, matrices: list[Tensor]) -> Tensor:
    for axis, matrix in enumerate(matrices, 1):
        # Not `@`, which may copy the matrix for each user.
        values = torch.tensordot(values, matrix, ([axis], [1])).movedim(3, axis)
    return values
