"""The gain at a position, in a room or a field."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Complex, Float, Int
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.site.field.neighbours import Kernel, Nearby, Neighbours

# A neighbour whose gain is this far from the nearest one's is in another state, such as in shadow.
_SAME_STATE_DB = 8.0
# Path loss in dB for each decade of distance, as expected before any measurement.
_USUAL_SLOPE, _SLOPE_DEVIATION = -22.0, 4.0
# Shadowing is shared between neighbours, so a site holds only so many independent looks at it.
_INDEPENDENT_LOOKS = 15


@dataclass(frozen=True, eq=False)
class GainModel:
    """Path loss by distance, plus the shadowing of those neighbours that are like the nearest."""

    slope: float
    # Gain stops rising inside this distance from the base station.
    closest: float
    shadowing: Float[np.ndarray, " users"]
    kernel: Kernel
    scatter: float = 0.0
    # Gains in dB, and the correction to add at each.
    corrections: Float[np.ndarray, "2 knots"] = field(default_factory=lambda: np.zeros((2, 1)))

    @classmethod
    def fit(
        cls,
        neighbours: Neighbours,
        gains_db: Float[np.ndarray, " users"],
        distances: Float[np.ndarray, " users"],
    ) -> "GainModel":
        slope = _path_loss_slope(gains_db, np.log10(distances))
        shadowing = gains_db - slope * np.log10(distances)
        rows, nearby = neighbours.left_out
        around = shadowing[nearby.users]

        def error(weights: np.ndarray) -> float:
            closest = around[np.arange(len(rows)), weights.argmax(1)]
            return float(np.abs(_blend(around, weights, closest) - shadowing[rows]).mean())

        return cls(slope, float(distances.min() / 2), shadowing, Kernel.tuned(neighbours, error))

    @classmethod
    def level(cls, users: int) -> "GainModel":
        """0 dB everywhere."""
        return cls(0.0, 1.0, np.zeros(users), Kernel(0.0, 1.0, 1.0))

    def with_true_spread(
        self,
        neighbours: Neighbours,
        nearest: Int[np.ndarray, " left_out"],
        distances: Float[np.ndarray, " users"],
        fading_db: Float[np.ndarray, " draws"],
        rng: np.random.Generator,
    ) -> "GainModel":
        """Averaging narrows the distribution of gains: give it back its measured width.

        The paths' own fading gives some. Scatter does so as far as position can't tell the gain,
        and matching quantiles the rest.
        """
        rows, nearby = neighbours.left_out
        truth, estimates = self.shadowing[rows], self._shadowing_near(nearby, nearest)
        error, spread = (np.median((truth - guess) ** 2) for guess in (estimates, np.median(truth)))
        lost = np.sqrt(max(0.0, truth.var() - estimates.var() - fading_db.var()))
        scatter = float(lost * min(1.0, error / (spread + 1e-9)))

        loss = self.slope * np.log10(distances[rows])
        drawn = (loss + estimates)[:, None] + scatter * rng.standard_normal((len(rows), 16))
        drawn += rng.choice(fading_db - fading_db.mean(), drawn.shape)
        corrections = _match_quantiles(drawn, loss + truth, rng)
        # In dB, fading loses more than it gains, and the measured gains have lost that already.
        corrections[1] -= fading_db.mean()
        return replace(self, scatter=scatter, corrections=corrections)

    def draw_db(
        self,
        nearby: Nearby,
        nearest: Int[np.ndarray, " users"],
        distances: Float[np.ndarray, " users"],
        normal: Float[np.ndarray, " users"],
    ) -> Float[np.ndarray, " users"]:
        drawn = self.slope * np.log10(np.maximum(distances, self.closest))
        drawn += self._shadowing_near(nearby, nearest) + self.scatter * normal
        return drawn + np.interp(drawn, self.corrections[0], self.corrections[1])

    def _shadowing_near(self, nearby: Nearby, nearest: np.ndarray) -> np.ndarray:
        weights = self.kernel.weights(nearby)
        return _blend(self.shadowing[nearby.users], weights, self.shadowing[nearest])


def gains_db_of(
    channels: Complex[Tensor, "users rx tx *subcarriers"],
) -> Float[np.ndarray, " users"]:
    return 10 * np.log10(ChannelSet(channels.numpy()).power + 1e-30)


def _blend(around: np.ndarray, weights: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    weights = (weights + 1e-12) * np.exp(-(((around - anchor[:, None]) / _SAME_STATE_DB) ** 2) / 2)
    return (weights * around).sum(1) / weights.sum(1)


def _path_loss_slope(gains_db: np.ndarray, decades: np.ndarray) -> float:
    if decades.var() < 1e-12:
        return 0.0
    slope = np.cov(decades, gains_db, ddof=0)[0, 1] / decades.var()
    looks = min(len(decades), _INDEPENDENT_LOOKS)
    uncertainty = np.var(gains_db - slope * decades) / decades.var() / looks
    trust = _SLOPE_DEVIATION**2 / (_SLOPE_DEVIATION**2 + uncertainty)
    return float(np.clip(trust * slope + (1 - trust) * _USUAL_SLOPE, -45, 0))


def _match_quantiles(drawn: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Quantiles of `drawn` and their gaps to those of `truth`, shrunk where they may be chance."""
    knots = int(np.clip(len(truth) // 20, 2, 40))
    shares = (np.arange(knots) + 0.5) / knots
    resampled = rng.integers(len(truth), size=(32, len(truth)))
    gaps = np.quantile(truth[resampled], shares, 1) - np.quantile(drawn[resampled], shares, (1, 2))
    gap = gaps.mean(1)
    return np.stack([np.quantile(drawn, shares), gap**3 / (gap**2 + gaps.var(1) + 1e-12)])
