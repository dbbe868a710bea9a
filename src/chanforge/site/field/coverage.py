"""Whether a position in a room or a field has any path."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logit

from chanforge.site.field.neighbours import Kernel, Neighbours


@dataclass(frozen=True, eq=False)
class Coverage:
    """A weighted vote of the measured users nearby."""

    neighbours: Neighbours
    reached: Bool[np.ndarray, " users"]
    kernel: Kernel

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

        return cls(neighbours, reached, Kernel.tuned(neighbours, error))

    def chance(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        # Several picks, so that all the snapshots of a place have a say.
        picks = (0.0,) if self.neighbours.places == len(self.reached) else np.arange(0.5, 8) / 8
        nearby = [self.neighbours.near(positions, np.full(len(positions), pick)) for pick in picks]
        votes = [(self.kernel.weights(near) * self.reached[near.users]).sum(1) for near in nearby]
        return np.clip(np.mean(votes, axis=0), 0, 1)

    def fades(
        self, positions: Float[np.ndarray, "users 3"], uniform: Float[np.ndarray, " users"]
    ) -> Float[np.ndarray, " users"]:
        """Zero where the chance is under `uniform`, and rising to one just inside that edge."""
        inside = logit(self.chance(positions).clip(1e-12, 1 - 1e-12)) - logit(uniform)
        return np.sin(np.pi / 2 * inside.clip(0, 1)) ** 2
