"""The measured users near a position, and how much each of them should count."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.special import softmax

NEAREST = 16
_TUNING_USERS = 2000
_RADIAL_WEIGHTS = (1.0, 0.7, 0.5, 0.35)
_SHARPNESSES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 9.0, 14.0)


@dataclass(frozen=True, eq=False)
class Nearby:
    """For each position, one measured user from each of the nearest measured places."""

    users: Int[np.ndarray, "positions nearest"]
    # From that user to the position.
    steps: Float[np.ndarray, "positions nearest 3"]
    # The part of each step that leads away from the base station.
    outward: Float[np.ndarray, "positions nearest"]

    @cached_property
    def distances(self) -> Float[np.ndarray, "positions nearest"]:
        return np.sqrt(np.einsum("pnx,pnx->pn", self.steps, self.steps))


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Users measured at one place count as one, so that repeats don't pass for neighbours."""

    positions: Float[np.ndarray, "users 3"]
    station: Float[np.ndarray, "3"] | None

    def near(
        self, positions: Float[np.ndarray, "positions 3"], picks: Float[np.ndarray, " positions"]
    ) -> Nearby:
        """`picks`, from 0 to 1, chooses among the users of one place."""
        return self._query(positions, picks, skipped=0)

    @cached_property
    def left_out(self) -> tuple[Int[np.ndarray, " positions"], Nearby]:
        """Some measured users, and for each the neighbours at other places."""
        rows = np.arange(0, len(self.positions), 1 + len(self.positions) // _TUNING_USERS)
        return rows, self.others_near(rows)

    def others_near(self, rows: Int[np.ndarray, " positions"]) -> Nearby:
        return self._query(self.positions[rows], _spread(rows), skipped=min(1, self._tree.n - 1))

    @property
    def is_unrepeated(self) -> bool:
        return bool(self._tree.n == len(self.positions))

    @cached_property
    def spacing(self) -> float:
        """The usual distance from one measured place to the next."""
        return float(np.median(self.left_out[1].distances[:, 0])) or 1.0

    def _query(self, positions: np.ndarray, picks: np.ndarray, skipped: int) -> Nearby:
        ranks = list(range(1 + skipped, 1 + min(NEAREST + skipped, self._tree.n)))
        places = self._tree.query(positions, ranks)[1]
        _, order, starts, counts = self._places
        firsts = starts.take(places)
        if not self.is_unrepeated:
            firsts += (picks[:, None] * counts[places]).astype(int) % counts[places]
        users = order.take(firsts)
        steps = self.positions.take(users, 0)
        np.subtract(positions[:, None], steps, out=steps)
        if self.station is None:
            return Nearby(users, steps, np.zeros(users.shape))
        away = (positions - self.station) * [1, 1, 0]
        away /= np.maximum(np.linalg.norm(away, axis=1, keepdims=True), 1e-9)
        return Nearby(users, steps, (steps @ away[..., None])[..., 0])

    @cached_property
    def _places(self) -> tuple[np.ndarray, ...]:
        places, of_user, counts = np.unique(
            self.positions, axis=0, return_inverse=True, return_counts=True
        )
        return places, np.argsort(of_user.ravel(), kind="stable"), counts.cumsum() - counts, counts

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._places[0])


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
        start = cls(0.0, 1.0, neighbours.spacing / 4)
        radial_weights = (1.0,) if neighbours.station is None else _RADIAL_WEIGHTS
        kernels = [
            replace(start, sharpness=sharpness, radial=radial)
            for radial, sharpness in product(radial_weights, _SHARPNESSES)
        ]
        return min(kernels, key=lambda kernel: loss(kernel.weights(nearby)))

    def weights(self, nearby: Nearby) -> Float[np.ndarray, "positions nearest"]:
        squares = nearby.distances**2 - (1 - self.radial**2) * nearby.outward**2
        return softmax(-self.sharpness / 2 * np.log(squares + self.blur**2), axis=1)

    def choose(
        self, nearby: Nearby, uniform: Float[np.ndarray, " positions"]
    ) -> Int[np.ndarray, " positions"]:
        """One of the users near each position, drawn by weight."""
        columns = (self.weights(nearby).cumsum(1)[:, :-1] < uniform[:, None]).sum(1)
        return nearby.users[np.arange(len(columns)), columns]


def _spread(rows: np.ndarray) -> np.ndarray:
    """Numbers from 0 to 1 that are fixed, and evenly spread over any run of rows."""
    return (rows * 0.6180339887498949) % 1


def any_row(rows: int, uniform: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return np.minimum((uniform * rows).astype(int), rows - 1)
