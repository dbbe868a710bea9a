"""The paths that a pose must explain, and the background law that knows no geometry."""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

# The background's kernels, in cycles: from uniform down to paths that share one scatterer.
_KERNELS = np.array([np.inf, 0.05, 0.0125, 0.003])
_KERNEL_CENTRES = 400
# Close users share their reflections, so two or three streets could be taken for many users who
# bear out a pose. This share of the site, about one street, counts as a user's neighbourhood.
_NEIGHBOURS = 0.1


@dataclass(frozen=True, eq=False)
class Observed:
    """Each user's few strongest paths on one array.

    Attributes:
        deviations: of each position from the site's long axis, and from its ground.
        chances: that each path is the direct one, if any is.
        powers: their shares of the user's power, to which their precision is proportional.
        gains: each user's power, in any unit.
        background: the density of each path's frequencies, if geometry plays no part.
    """

    positions: Float[np.ndarray, "3 users"]
    deviations: Float[np.ndarray, "2 3 users"]
    frequencies: Float[np.ndarray, "axes paths users"]
    chances: Float[np.ndarray, "paths users"]
    powers: Float[np.ndarray, "paths users"]
    gains: Float[np.ndarray, " users"]
    background: Float[np.ndarray, "paths users"]

    @classmethod
    def of(
        cls,
        positions: Float[np.ndarray, "users 3"],
        frequencies: Float[np.ndarray, "axes paths users"],
        chances: Float[np.ndarray, "paths users"],
        powers: Float[np.ndarray, "paths users"],
        gains: Float[np.ndarray, " users"],
    ) -> "Observed":
        chances = chances / chances.sum(0).clip(1e-12)
        paths = frequencies, chances, powers.clip(1e-3), gains / gains.max()
        return cls(
            positions.T,
            _deviations(positions),
            *paths,
            _background(positions, frequencies, chances),
        )

    def __len__(self) -> int:
        return self.positions.shape[1]

    def __getitem__(self, users: np.ndarray | slice) -> "Observed":
        parts = (getattr(self, field.name)[..., users] for field in fields(self))
        return Observed(*map(np.ascontiguousarray, parts))

    @cached_property
    def spreads(self) -> Float[np.ndarray, "2"]:
        return np.sqrt(np.square(self.deviations).sum(1).mean(1))


def _deviations(positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, "2 3 users"]:
    centred, users = positions - positions.mean(0), len(positions)
    level, heights = centred[:, :2], centred[:, 2]
    across = np.append(np.linalg.eigh(level.T @ level)[1][:, 0], 0)
    above = heights - level @ np.linalg.lstsq(level, heights, rcond=1e-6)[0]
    # The ground slopes only if that is worth its two unknowns, by Schwarz's criterion.
    if above @ above > heights @ heights * users ** (-2 / users):
        above = heights
    return np.stack([np.outer(across, centred @ across), np.outer([0, 0, 1], above)])


def _background(
    positions: np.ndarray, frequencies: np.ndarray, chances: np.ndarray
) -> Float[np.ndarray, "paths users"]:
    """A mixture of kernels about the paths of all other users and of neighbours, fitted to all."""
    axes, paths, users = frequencies.shape
    flat, weights = frequencies.reshape(axes, -1).astype(np.float32), chances.ravel()
    centres = np.argsort(-weights, kind="stable")[:_KERNEL_CENTRES]
    apart = cdist(positions, positions[centres % users])
    ranks = apart.argsort(1).argsort(1) / len(centres)
    is_other = np.arange(users)[:, None] != centres % users
    nearness = np.stack([is_other, is_other * np.exp(-ranks / _NEIGHBOURS)], 1) * weights[centres]
    nearness /= nearness.sum(2, keepdims=True).clip(1e-12)
    mixed = np.tile(nearness.astype(np.float32), (paths, 1, 1))
    # Wrapped Cauchy kernels, in every combination of widths along the axes.
    radii = np.exp(-2 * math.pi * _KERNELS).astype(np.float32)[:, None]
    for axis, values in enumerate(flat):
        sines = np.square(np.sin(math.pi * (values[:, None] - values[centres])))[:, None]
        kernels = (1 - radii**2) / ((1 - radii) ** 2 + 4 * radii * sines)
        mixed = mixed @ kernels.mT if axis == axes - 1 else mixed[:, :, None] * kernels[:, None]
        mixed = mixed.reshape(len(values), -1, *[len(centres)] * (axis < axes - 1))
    densities = mixed.astype(float).clip(1e-9)
    shares = np.full(densities.shape[1], 1 / densities.shape[1])
    for _ in range(20):
        counts = shares * ((weights / (densities @ shares)) @ densities) + 1 / len(shares)
        shares = counts / counts.sum()
    return (densities @ shares).reshape(paths, users)
