"""How well a pose explains the measured paths, for many poses at once.

On an array, the direct path to a user has the frequencies `steps @ direction + offsets`. One of a
user's few strongest paths is that path, or lies in a cluster round it, or none does. Every other
path follows the background: a law of the site's paths that knows no geometry. All likelihoods are
ratios to that law, so a log evidence of zero is as good as no pose.

Users are on the last axis here, which keeps the arithmetic fast.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from chanforge.measurement.aperture import wrap
from chanforge.measurement.pose.frames import own_frames
from chanforge.measurement.pose.observed import Observed
from chanforge.measurement.pose.prior import (
    ANGLES,
    BEARING,
    DILUTION,
    OFFSETS,
    PLACE,
    SCALE,
    STRETCH,
    UNKNOWNS,
    Prior,
    Z,
)
from chanforge.radio.arrays import array_axes

# In cycles. Clusters leave within some 6° of the direct path (3GPP TR 38.901, Table 7.5-6, has
# spreads of 2° to 26°), and no mounting is steadier than 0.03°.
CLUSTER_SCATTER, _LEAST_SCATTER = 0.05, 3e-4
# The chance that ports count as `Prior.layout` has them, and that its upright axis is upright.
_AS_LAID_OUT = 0.9
# That a station is below all its users.
_UNDERGROUND = 1e-3
# No path is louder for its length than a direct one, which an element's pattern weakens by 20 dB
# at 85° from the boresight (3GPP TR 38.901, Table 7.3-1). A fainter path is direct only behind the
# panel or through an obstacle, and then has these odds.
_PATTERN_LOSS, _OBSTRUCTED = 100, 0.02
# A step changes an angle by about a radian over the root of this, at most.
_DAMPING = 30


@dataclass(frozen=True, eq=False)
class Fits:
    """Candidate poses.

    Attributes:
        counting: the direction in which ports count along each axis, in the array's own frame.
        scatters: variances of a lone direct path's frequencies, in cycles squared.
        errors: variances of the positions, level and in height, in square metres.
        shares: of the loud users, those with a direct path, and those with only a cluster near it.
    """

    hypotheses: Int[np.ndarray, "fits questions"]
    unknowns: Float[np.ndarray, "fits unknowns"]
    counting: Float[np.ndarray, "fits axes 3"]
    scatters: Float[np.ndarray, "fits axes"]
    errors: Float[np.ndarray, "fits 2"]
    shares: Float[np.ndarray, "fits 2"]

    def __len__(self) -> int:
        return len(self.unknowns)

    def __getitem__(self, rows: Any) -> "Fits":
        return Fits(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: list["Fits"]) -> "Fits":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def stations(self) -> Float[np.ndarray, "fits 3"]:
        return self.unknowns[:, PLACE]

    @property
    def offsets(self) -> Float[np.ndarray, "fits axes"]:
        return self.unknowns[:, OFFSETS][:, : self.counting.shape[1]]

    @cached_property
    def frames(self) -> Float[np.ndarray, "fits 3 3"]:
        return array_axes(*self.unknowns[:, ANGLES].T)

    @property
    def directions(self) -> Float[np.ndarray, "fits axes 3"]:
        """Of the array's axes, in the site's frame."""
        return self.counting @ self.frames.mT

    def steps(self, prior: Prior) -> Float[np.ndarray, "fits axes 3"]:
        logs = self.unknowns[:, [SCALE]] + self.unknowns[:, STRETCH][:, : len(prior.layout)]
        return self.directions * (prior.spacings * np.exp(logs))[..., None]


class Likelihood:
    """Of `observed` under each of `fits`, with the posterior of which path is direct."""

    def __init__(self, fits: Fits, prior: Prior, observed: Observed) -> None:
        self.fits, self.prior, self.observed = fits, prior, observed
        # Errors spread the logged positions, so the true ones lie closer together on average.
        self.positions = observed.positions - np.tensordot(
            fits.unknowns[:, DILUTION], observed.deviations, 1
        )
        away = self.positions - fits.stations[..., None]
        self.distances = np.sqrt(np.square(away).sum(1)).clip(1e-6)
        self._units, self._steps = away / self.distances[:, None], fits.steps(prior)
        self._along = self._steps @ self._units
        # (fits, axes, 3, users): how the frequencies change with the user's position.
        self._slopes = self._steps[..., None] - self._along[:, :, None] * self._units[:, None]
        self._slopes /= self.distances[:, None, None]
        squares = np.square(self._slopes)
        self._levers = np.stack([squares[:, :, 0] + squares[:, :, 1], squares[:, :, 2]], 1)

        # (fits, axes, paths, users), as are the variances.
        expected = self._along + fits.offsets[..., None]
        self._misses = wrap(observed.frequencies - expected[:, :, None])
        moved = (fits.errors[..., None, None] * self._levers).sum(1)[:, :, None]
        self._variances = fits.scatters[..., None, None] / observed.powers + moved
        self._squares = np.square(self._misses)
        self._densities = [
            _student(self._squares, v) for v in (self._variances, CLUSTER_SCATTER**2)
        ]
        levels = observed.powers * (observed.gains * self.distances**2)[:, None]
        loud = levels / (levels + levels.max((1, 2), keepdims=True) / _PATTERN_LOSS)
        chances = observed.chances * loud.clip(_OBSTRUCTED)
        self._eligible = chances.sum(1)
        direct, near = (
            share[:, None, None] * density * (chances / observed.background)
            for share, density in zip(fits.shares.T, self._densities, strict=True)
        )
        self._ratios = (direct + near).sum(1) + 1 - fits.shares.sum(1)[:, None] * self._eligible
        self.direct, self.near = direct / self._ratios[:, None], near / self._ratios[:, None]

    def improved(self) -> Fits:
        """One round of expectation-maximisation, with a damped Gauss-Newton step."""
        fits, (normal, gradient) = self.fits, self._system
        damping = np.full(fits.unknowns.shape, float(_DAMPING))
        damping[:, PLACE] /= np.square(self.distances).mean(1, keepdims=True)
        change = np.linalg.solve(normal + _diagonal(damping), gradient[..., None])[..., 0]
        unknowns = fits.unknowns + change
        unknowns[:, DILUTION] = unknowns[:, DILUTION].clip(0, 1)

        # Each variance grows by the ratio of the squares that were seen to those it expected.
        expected = self.direct[:, None] / self._variances
        seen = self._precisions * self._squares / self._variances
        scatters, errors = (
            (grow(seen) + 1e-9) / (grow(expected) + 1e-9)
            for grow in (
                lambda part: (part / self.observed.powers).sum((2, 3)),
                lambda part: (part.sum(2)[:, None] * self._levers).sum((2, 3)),
            )
        )
        # Logged heights are no more wrong than they vary.
        most = [self.prior.extent**2, self.prior.spreads[1] ** 2]
        counts = np.stack([self.direct.sum((1, 2)), self.near.sum((1, 2))], 1)
        neither = (1 - fits.shares.sum(1)) * (self._eligible / self._ratios).sum(1)
        return replace(
            fits,
            unknowns=unknowns,
            scatters=(fits.scatters * scatters).clip(_LEAST_SCATTER**2, CLUSTER_SCATTER**2),
            errors=np.minimum(fits.errors * errors, most),
            shares=(counts + 0.5) / (counts.sum(1) + neither + 1.5)[:, None],
        )

    @cached_property
    def evidence(self) -> Float[np.ndarray, " fits"]:
        """Log of the marginal likelihood, by Laplace's method, and of the hypothesis's chance."""
        fits, prior = self.fits, self.prior
        pulls, deviations, chances = self._pulls
        scaled = self._system[0] * deviations[:, None] * deviations[..., None]
        occam = (np.linalg.slogdet(scaled)[1] + np.square(pulls / deviations).sum(1)) / 2
        # The log of a deviation is uniform over its range, and n paths give it to 1 / √n.
        span = math.log(CLUSTER_SCATTER / _LEAST_SCATTER)
        each = np.log1p(self.direct.sum((1, 2)) * span**2 / (2 * math.pi)) / 2
        occam += each * (len(prior.layout) + (fits.errors > 0).sum(1))
        # Likewise the two shares.
        occam += np.log1p(self._eligible.sum(1))

        laid_out = own_frames(prior.layout[None], np.eye(3)[:1])[1]
        as_usual = np.column_stack(
            [
                fits.counting.sum(2) == laid_out.sum(2),
                (np.abs(fits.counting[..., 2]) == np.abs(laid_out[..., 2])).all(1),
            ]
        )
        chances = chances + np.log(np.where(as_usual, _AS_LAID_OUT, 1 - _AS_LAID_OUT)).sum(1)
        if prior.station is None:
            is_low = fits.stations[:, Z] < prior.positions[:, Z].min()
            chances = chances + is_low * math.log(_UNDERGROUND)
        return np.log(self._ratios).sum(1) - occam + chances

    @property
    def deviations(self) -> Float[np.ndarray, "fits unknowns"]:
        """Of the unknowns' posterior."""
        return np.sqrt(np.linalg.inv(self._system[0]).diagonal(0, 1, 2))

    @property
    def is_direct(self) -> Bool[np.ndarray, "fits users"]:
        return self.direct.sum(1) > 0.5

    def corrected_positions(self) -> Float[np.ndarray, "fits users 3"]:
        """Where each user most likely stood. A mean would leave their direct path off the line."""
        fits, slopes = self.fits, self._slopes.transpose(0, 3, 1, 2)
        shared = fits.errors[:, None, [0, 0, 1], None] * slopes.mT
        own = _diagonal(fits.scatters[:, None, None] / self.observed.powers[..., None])
        misses = self._misses.transpose(0, 2, 3, 1)[..., None]
        shifts = shared[:, None] @ np.linalg.solve((slopes @ shared)[:, None] + own, misses)
        taken = (self.direct == self.direct.max(1, keepdims=True)) & self.is_direct[:, None]
        return self.positions.mT + (taken[..., None] * shifts[..., 0]).sum(1)

    def left_over(self) -> Observed:
        """With the first fit's paths, and clusters round them, as part of the background."""
        (direct, near), shares = self._densities, self.fits.shares[0]
        explained = shares[0] * direct[0] + shares.sum() * near[0]
        return replace(self.observed, background=self.observed.background + explained)

    @cached_property
    def _precisions(self) -> Float[np.ndarray, "fits axes paths users"]:
        """Weights under which least squares climbs the Student law of the direct paths."""
        return self.direct[:, None] * 4 / (3 * self._variances + self._squares)

    @cached_property
    def _pulls(self) -> tuple[np.ndarray, ...]:
        """The way from the unknowns to the prior's means, its deviations and its log chance."""
        means, deviations, chances = self.prior.laws(self.fits.hypotheses)
        pulls = np.nan_to_num(means - self.fits.unknowns)
        pulls[:, ANGLES] = 2 * math.pi * wrap(pulls[:, ANGLES] / (2 * math.pi))
        return pulls, deviations, chances

    @cached_property
    def _system(self) -> tuple[np.ndarray, np.ndarray]:
        """The normal matrix and the gradient of the log posterior."""
        count, axes, users = self._along.shape
        bearings = self.fits.unknowns[:, BEARING]
        pivots = np.zeros((count, 3, 3))
        pivots[:, 0, 2], pivots[:, 1, 0], pivots[:, 1, 1] = 1, -np.sin(bearings), np.cos(bearings)
        pivots[:, 2] = self.fits.frames[..., 0]

        jacobian = np.zeros((count, UNKNOWNS, axes, users))
        jacobian[:, PLACE] = -self._slopes.swapaxes(1, 2)
        turned = np.cross(pivots[:, :, None], self._steps[:, None])
        jacobian[:, ANGLES] = turned @ self._units[:, None]
        jacobian[:, SCALE] = self._along
        jacobian[:, DILUTION] = -np.einsum("faxu,dxu->fdau", self._slopes, self.observed.deviations)
        for axis in range(axes):
            jacobian[:, STRETCH.start + axis, axis] = self._along[:, axis]
            jacobian[:, OFFSETS.start + axis, axis] = 1
        jacobian = jacobian.reshape(count, UNKNOWNS, -1)

        weights = self.near[:, None] * 4 / (3 * CLUSTER_SCATTER**2 + self._squares)
        weights += self._precisions
        pulls, deviations, _ = self._pulls
        normal = (jacobian * weights.sum(2).reshape(count, 1, -1)) @ jacobian.mT
        gradient = jacobian @ (weights * self._misses).sum(2).reshape(count, -1, 1)
        return normal + _diagonal(deviations**-2), gradient[..., 0] + pulls / deviations**2


def rough_scores(
    expected: Float[np.ndarray, "guesses axes users"], observed: Observed, scatter: float
) -> Float[np.ndarray, " guesses"]:
    """The log-likelihood of `expected` frequencies, if half the users had a direct path."""
    misses = wrap(observed.frequencies.astype(np.float32) - expected[:, :, None].astype(np.float32))
    odds = (observed.chances / observed.background).astype(np.float32)
    return np.log1p((_student(np.square(misses), scatter**2) * odds).sum(1)).sum(1)


def _diagonal(values: np.ndarray) -> np.ndarray:
    return values[..., None] * np.eye(values.shape[-1])


def _student(squares: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
    """The density over axis 1 of Student's law with three degrees of freedom."""
    peaks = 18 / (math.pi * math.sqrt(3)) * variances * variances**0.5
    return (peaks / np.square(3 * variances + squares)).prod(1)
