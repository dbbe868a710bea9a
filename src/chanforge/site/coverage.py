"""Whether a position has any path."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logit

from chanforge.site.neighbours import Kernel, Neighbours


@dataclass(frozen=True, eq=False)
class Coverage:
    """A weighted vote of the measured users nearby."""

    neighbours: Neighbours
    reached: Bool[np.ndarray, " users"]
    kernel: Kernel
    # The share of the variance in coverage that position explains.
    skill: float

    @classmethod
    def fit(
        cls,
        positions: Float[np.ndarray, "users 3"],
        station: Float[np.ndarray, "3"] | None,
        reached: Bool[np.ndarray, " users"],
    ) -> "Coverage":
        neighbours = Neighbours.tuned(positions, station, reached * 1.0)
        rows, nearby = neighbours.left_out

        def error(weights: np.ndarray) -> float:
            return float(np.mean(((weights * reached[nearby.users]).sum(1) - reached[rows]) ** 2))

        kernel = Kernel.tuned(neighbours, error)
        skill = 1 - error(kernel.weights(nearby)) / float(reached.var())
        return cls(neighbours, reached, kernel, min(max(skill, 0.0), 0.9))

    def chance(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        # Several picks, so that all the snapshots of a place have a say.
        picks = (0.0,) if self.neighbours.places == len(self.reached) else np.arange(0.5, 8) / 8
        nearby = [self.neighbours.near(positions, np.full(len(positions), pick)) for pick in picks]
        votes = [(self.kernel.weights(near) * self.reached[near.users]).sum(1) for near in nearby]
        return np.clip(np.mean(votes, axis=0), 0, 1)

    def margins(
        self, positions: Float[np.ndarray, "users 3"], uniform: Float[np.ndarray, " users"]
    ) -> Float[np.ndarray, " users"]:
        """Zero where no path is drawn, and rising to one just inside the edge of coverage.

        Dead zones keep their edges, and outages that position doesn't explain stay random.
        """
        inside = logit(self.chance(positions).clip(1e-12, 1 - 1e-12))
        return np.clip(inside - logit(uniform.clip(1e-6)) * (1 - self.skill) ** 3, 0, 1)
