"""How an array stands in the site: the way between spatial frequencies and directions.

Vectors have their three components on the first axis here, which keeps arithmetic on them fast.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.aperture import Aperture, wrap
from chanforge.radio.rig import Antennas

_UP = np.array([0.0, 0.0, 1.0])
# Sines of an axis's elevation: 45° and 10°.
_UPRIGHT, _LEVEL = 0.707, 0.174


@dataclass(frozen=True, eq=False)
class Mounting:
    """One step along each axis of an aperture, in wavelengths in the site's frame."""

    steps: Float[np.ndarray, "axes 3"]
    # Whether the measurements showed it. If not, it is an assumption.
    found: bool

    @classmethod
    def assumed(cls, axes: int, spacing: float = 0.5) -> "Mounting":
        """Upright and facing x, with the last axis level."""
        return cls(spacing * np.eye(3)[[0, 2, 1]][3 - axes :], False)

    @property
    def is_flat(self) -> bool:
        """Whether it is a panel that faces up or down."""
        rises = np.abs(self.steps[:, 2]) / np.linalg.norm(self.steps, axis=1).clip(1e-12)
        return len(rises) == 2 and bool(rises.max() <= _LEVEL)

    def frequencies(self, directions: Float[Tensor, "3 *paths"]) -> Float[Tensor, "axes *paths"]:
        return torch.tensordot(self._matrices[0].to(directions), directions, 1)

    def directions(
        self, frequencies: Float[Tensor, "axes *paths"], hints: Float[Tensor, "3 *paths"]
    ) -> Float[Tensor, "3 *paths"]:
        """The unit vectors with these frequencies, closest to `hints` where they leave a choice."""
        steps, inverse, unseen = (matrix.to(hints) for matrix in self._matrices)
        limits = steps.norm(dim=1).reshape(-1, *[1] * (hints.ndim - 1))
        # A frequency that no direction has is an alias.
        frequencies = torch.where(frequencies.abs() > limits, wrap(frequencies), frequencies)
        seen, hidden = (
            torch.tensordot(inverse, frequencies, 1),
            torch.tensordot(unseen, hints + 1e-5, 1),
        )
        room = (1 - seen.square().sum(0)).clamp(min=0)
        return unit(torch.addcmul(seen, hidden, (room / hidden.square().sum(0).add(1e-12)).sqrt()))

    def level_directions(
        self, frequencies: Float[Tensor, "axes *paths"], hints: Float[Tensor, "3 *paths"]
    ) -> Float[Tensor, "3 *paths"]:
        """Like `directions`, but with the elevation of `hints` wherever the array can't see it."""
        expected = self.frequencies(hints)
        frequencies, found = expected + wrap(frequencies - expected), hints
        for _ in range(6):
            found = self.directions(frequencies, found)
            ground = unit(found[:2]) * (1 - hints[2:] ** 2).clamp(min=0).sqrt()
            found = torch.cat([ground, hints[2:]])
        return self.directions(frequencies, found)

    def antennas(
        self,
        aperture: Aperture,
        slants_deg: Float[np.ndarray, " ports"],
        wavelength_m: float,
        ahead: Float[np.ndarray, "3"],
    ) -> Antennas:
        """The array in metres, with the boresight on the side of `ahead`."""
        axes = self.frame(ahead)
        return Antennas(wavelength_m * aperture.coordinates @ self.steps @ axes, slants_deg, axes)

    def frame(self, ahead: np.ndarray) -> Float[np.ndarray, "3 3"]:
        """Columns count along y even if that makes it left-handed, as other arrays then will."""
        along = self.steps / np.linalg.norm(self.steps, axis=1, keepdims=True).clip(1e-12)
        # The last axis is that of the columns, unless another is clearly more level.
        along = (
            along[::-1] if self.is_flat else along[np.argsort(np.abs(along[:, 2]), kind="stable")]
        )
        rises = np.abs(along[:, 2])
        if len(along) == 1 and rises[0] > _UPRIGHT:
            left, up = np.cross(_UP, ahead + 1e-9), along[0]
            left -= up * (left @ up)
        elif len(along) > 1:
            left, up = along[0], along[-1]
        else:
            # A level line doesn't show its tilt, which is that of `ahead`.
            left = along[0] if len(along) else np.cross(_UP, ahead + 1e-9)
            up = np.cross(ahead, left)
            up = up * np.sign(up[2]) if abs(up[2]) > 1e-6 else _UP
        axes, signs = np.linalg.qr(np.column_stack([left, up, ahead]))
        return (axes * np.where(np.diag(signs) < 0, -1, 1))[:, [2, 0, 1]]

    @cached_property
    def _matrices(self) -> tuple[Tensor, ...]:
        inverse = np.linalg.pinv(self.steps) if len(self.steps) else np.zeros((3, 0))
        parts = (self.steps, inverse, np.eye(3) - inverse @ self.steps)
        return tuple(torch.tensor(part, dtype=torch.float32) for part in parts)


def unit(vectors: Float[Tensor, "components *batch"]) -> Float[Tensor, "components *batch"]:
    return vectors * vectors.square().sum(0).add_(1e-20).rsqrt_()


def turn(vectors: Float[Tensor, "3 *batch"], angles: Tensor) -> Float[Tensor, "3 *batch"]:
    """`vectors` turned about the vertical, from x towards y."""
    cos, sin, (x, y, z) = angles.cos(), angles.sin(), vectors
    return torch.stack([cos * x - sin * y, sin * x + cos * y, z])
