"""The measured users near a position, and how much each of them should count."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from chanforge.measurement.places import one_from_each_place

NEAREST = 16
_TUNING_USERS = 2000
_RISES = (1.0, 4.0, 16.0, 64.0)
_RADIAL_WEIGHTS = (1.0, 0.7, 0.5, 0.35)
_SHARPNESSES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 9.0, 14.0)


@dataclass(frozen=True, eq=False)
class Nearby:
    """For each position, one measured user from each of the nearest measured places."""

    users: Int[np.ndarray, "positions nearest"]
    distances: Float[np.ndarray, "positions nearest"]
    # The part of each distance that leads away from the base station.
    outward: Float[np.ndarray, "positions nearest"]

    def __getitem__(self, rows: Int[np.ndarray, " rows"]) -> "Nearby":
        return Nearby(self.users[rows], self.distances[rows], self.outward[rows])

    @cached_property
    def log_taper(self) -> Float[np.ndarray, "positions nearest"]:
        """Fades the furthest out, so that nothing jumps when another takes its place."""
        if self.users.shape[1] < NEAREST:
            return np.zeros_like(self.distances)
        inside = 1 - self.distances / (self.distances[:, -1:] + np.float32(1e-12))
        return np.log(np.clip(10 * inside, 1e-9, 1))


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Users measured at one place count as one, so that repeats don't pass for neighbours.

    A metre of height counts as `rise` metres along the ground.
    """

    positions: Float[np.ndarray, "users 3"]
    station: Float[np.ndarray, "3"] | None
    rise: float = 1.0

    @classmethod
    def tuned(
        cls,
        positions: Float[np.ndarray, "users 3"],
        station: Float[np.ndarray, "3"] | None,
        values: Float[np.ndarray, " users"],
    ) -> "Neighbours":
        """With floors kept apart, if neighbours then predict `values` clearly better."""
        options = [cls(positions, station, rise) for rise in _RISES]
        if not np.ptp(positions[:, 2]):
            return options[0]
        errors = np.array(
            [
                np.abs(values[nearby.users[:, :4]].mean(1) - values[rows])
                for rows, nearby in (option.left_out for option in options)
            ]
        )
        losses = errors - errors[0]
        return options[(losses.mean(1) + 2 * losses.std(1) / losses.shape[1] ** 0.5).argmin()]

    def near(
        self,
        positions: Float[np.ndarray, "positions 3"],
        picks: Float[np.ndarray, " positions"] | None = None,
        skipped: int = 0,
    ) -> Nearby:
        """`picks`, from 0 to 1, chooses among the users of one place.

        The `skipped` nearest places are left out, to try a prediction at a measured one.
        """
        skipped = min(skipped, self.places - 1)
        ranks = range(1 + skipped, 1 + min(NEAREST + skipped, self.places))
        distances, places = self._tree.query(positions * [1, 1, self.rise], ranks)
        _, order, starts, counts = self._places
        firsts = starts.take(places)
        if picks is not None and self.places < len(self.positions):
            firsts += (picks[:, None] * counts[places]).astype(int) % counts[places]
        users, distances = order.take(firsts), distances.astype(np.float32)
        if self.station is None:
            return Nearby(users, distances, np.zeros_like(distances))
        away, measured = _level(positions - self.station), _level(self.positions - self.station)
        ranges = np.abs(away)[:, None] + np.float32(1e-9)
        return Nearby(
            users, distances, ranges - (measured.take(users) * away.conj()[:, None]).real / ranges
        )

    @cached_property
    def left_out(self) -> tuple[Int[np.ndarray, " positions"], Nearby]:
        """Some measured users, and for each the neighbours at other places."""
        rows = np.arange(0, len(self.positions), 1 + len(self.positions) // _TUNING_USERS)
        return rows, self.others_near(rows)

    def others_near(self, rows: Int[np.ndarray, " positions"]) -> Nearby:
        # Picks that are fixed, and evenly spread over any run of rows.
        return self.near(self.positions[rows], (rows * 0.6180339887498949) % 1, skipped=1)

    @property
    def places(self) -> int:
        return int(self._tree.n)

    @cached_property
    def burst(self) -> int:
        """How many of the `places` usually lie so close that hiding one should hide them all."""
        return round(
            self.places / len(one_from_each_place(self.positions, np.random.default_rng(0)))
        )

    @cached_property
    def spacing(self) -> float:
        """The usual distance from one measured place to the next."""
        return float(np.median(self.left_out[1].distances[:, 0])) or 1.0

    @cached_property
    def area(self) -> tuple[Float[np.ndarray, "3"], float]:
        """The centre of the measurements, and their rms distance from it."""
        return self.positions.mean(0), float(np.sqrt(self.positions.var(0).sum())) or 1.0

    @cached_property
    def _places(self) -> tuple[np.ndarray, ...]:
        places, of_user, counts = np.unique(
            self.positions, axis=0, return_inverse=True, return_counts=True
        )
        return places, np.argsort(of_user.ravel(), kind="stable"), counts.cumsum() - counts, counts

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._places[0] * [1, 1, self.rise])


@dataclass(frozen=True)
class Kernel:
    """Weights that fall as a power of distance, so the same kernel suits any density of users.

    Shadows and streets in sight stretch away from the base station, so steps that way may count
    for less: `radial` scales them.
    """

    sharpness: float
    radial: float
    # Distances well under this count as equal.
    blur: float

    @classmethod
    def tuned(cls, neighbours: Neighbours, loss: Callable[[np.ndarray], float]) -> "Kernel":
        """The kernel whose weights for `neighbours.left_out` have the least `loss`."""
        nearby = neighbours.left_out[1]
        radial_weights = (1.0,) if neighbours.station is None else _RADIAL_WEIGHTS
        kernels = [
            cls(sharpness, radial, neighbours.spacing / 4)
            for radial, sharpness in product(radial_weights, _SHARPNESSES)
        ]
        return min(kernels, key=lambda kernel: loss(kernel.weights(nearby)))

    def log_weights(self, nearby: Nearby) -> Float[np.ndarray, "positions nearest"]:
        """Up to a constant for each position."""
        squares = nearby.distances**2 - (1 - self.radial**2) * nearby.outward**2
        return nearby.log_taper - self.sharpness / 2 * np.log(np.abs(squares) + self.blur**2)

    def weights(self, nearby: Nearby) -> Float[np.ndarray, "positions nearest"]:
        logs = self.log_weights(nearby)
        weights = np.exp(logs - logs.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def choose(
        self, nearby: Nearby, uniform: Float[np.ndarray, " positions"]
    ) -> Int[np.ndarray, " positions"]:
        """One of the users near each position, drawn by weight."""
        columns = (self.weights(nearby).cumsum(1)[:, :-1] < uniform[:, None]).sum(1)
        return nearby.users[np.arange(len(columns)), columns]


def _level(offsets: np.ndarray) -> np.ndarray:
    return (offsets[:, 0] + 1j * offsets[:, 1]).astype(np.complex64)
