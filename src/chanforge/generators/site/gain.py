"""The gain at a position, in keeping with the measured user whose paths it borrows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from chanforge.generators.site.neighbours import Kernel, Nearby, Neighbours

# A neighbour whose gain is this far from the donor's is in another state, such as in shadow.
_SAME_STATE_DB = 8
# Path loss in dB for each decade of distance, as expected before any measurement.
_USUAL_SLOPE, _SLOPE_DOUBT = -22.0, 6.0
# Shadowing is shared between neighbours, so a site holds only so many independent looks at it.
_INDEPENDENT_LOOKS = 30


@dataclass(frozen=True, eq=False)
class GainModel:
    """Path loss by distance, plus the shadowing of the neighbours that are like the donor."""

    slope: float
    shadowing: Float[np.ndarray, " users"]
    kernel: Kernel
    scatter: float

    @classmethod
    def fit(
        cls,
        neighbours: Neighbours,
        gains_db: Float[np.ndarray, " users"],
        distances: Float[np.ndarray, " users"],
    ) -> Self:
        slope = _path_loss_slope(gains_db, np.log10(distances))
        shadowing = gains_db - slope * np.log10(distances)
        rows, nearby = neighbours.left_out
        around = shadowing[nearby.users]

        def estimate(weights: np.ndarray) -> np.ndarray:
            return _blend(around, weights, around[np.arange(len(rows)), weights.argmax(1)])

        kernel = Kernel.tuned(
            neighbours, lambda w: float(np.abs(estimate(w) - shadowing[rows]).mean())
        )
        return cls(slope, shadowing, kernel, 0.0)

    def with_scatter(self, neighbours: Neighbours, donors: Int[np.ndarray, " positions"]) -> Self:
        """Averaging narrows the spread of gains: put it back, as far as position can't tell it."""
        rows, nearby = neighbours.left_out
        truth, estimates = self.shadowing[rows], self._shadowing_near(nearby, donors)
        unexplained = min(1.0, np.mean((truth - estimates) ** 2) / (truth.var() + 1e-9))
        lost = max(0.0, truth.var() - estimates.var())
        return replace(self, scatter=float(unexplained * np.sqrt(lost)))

    def expected_db(
        self,
        nearby: Nearby,
        donors: Int[np.ndarray, " positions"],
        distances: Float[np.ndarray, " positions"],
    ) -> Float[np.ndarray, " positions"]:
        return self.slope * np.log10(distances) + self._shadowing_near(nearby, donors)

    def _shadowing_near(self, nearby: Nearby, donors: np.ndarray) -> np.ndarray:
        weights = self.kernel.weights(nearby)
        return _blend(self.shadowing[nearby.users], weights, self.shadowing[donors])


def _blend(around: np.ndarray, weights: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    weights = (weights + 1e-12) * np.exp(-(((around - anchor[:, None]) / _SAME_STATE_DB) ** 2) / 2)
    return (weights * around).sum(1) / weights.sum(1)


def _path_loss_slope(gains_db: np.ndarray, decades: np.ndarray) -> float:
    if decades.var() < 1e-12:
        return 0.0
    slope = np.cov(decades, gains_db, ddof=0)[0, 1] / decades.var()
    doubt = (
        np.var(gains_db - slope * decades) / decades.var() / min(len(decades), _INDEPENDENT_LOOKS)
    )
    trust = _SLOPE_DOUBT**2 / (_SLOPE_DOUBT**2 + doubt)
    return float(np.clip(trust * slope + (1 - trust) * _USUAL_SLOPE, -45, 0))
