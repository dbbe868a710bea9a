"""Where generated users are and, along routes, when and how they move."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, eq=False, repr=False)
class DroppedUsers:
    """One row for each user, or for each snapshot of a route.

    Attributes:
        positions: in metres.
        reached: whether they were chosen for having a path.
        velocities: in metres a second.
        headings_rad: the way that users face, from x towards y, if they face along their routes.
    """

    positions: Float[np.ndarray, "users 3"]
    reached: bool = False
    route: Int[np.ndarray, " users"] | None = None
    time_s: Float[np.ndarray, " users"] | None = None
    velocities: Float[np.ndarray, "users 3"] | None = None
    headings_rad: Float[np.ndarray, " users"] | None = None

    @classmethod
    def along(
        cls,
        positions: Float[np.ndarray, "users 3"],
        route: Int[np.ndarray, " users"],
        time_s: Float[np.ndarray, " users"],
    ) -> "DroppedUsers":
        """Snapshots of given routes, each with the slope between those before and after it."""
        order = np.argsort(route, kind="stable")
        joined = np.diff(route[order]) == 0
        before = np.append(order[:1], np.where(joined, order[:-1], order[1:]))
        after = np.append(np.where(joined, order[1:], order[:-1]), order[-1:])
        seconds = time_s[after] - time_s[before]
        velocities = np.empty_like(positions)
        velocities[order] = positions[after] - positions[before]
        velocities[order] /= np.where(before == after, 1, seconds)[:, None]
        return cls(positions, False, route, time_s, velocities)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"<DroppedUsers: {len(self):,} {'users' if self.route is None else 'snapshots'}>"

    def __getitem__(self, rows: slice | np.ndarray) -> "DroppedUsers":
        arrays = {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        selected: dict[str, Any] = {name: values[rows] for name, values in arrays.items()}
        return DroppedUsers(**vars(self) | selected)

    def facing_ahead(self) -> "DroppedUsers":
        """These users, turned the way they move. One who stands faces as when last they moved."""
        assert self.route is not None
        assert self.velocities is not None
        order = np.argsort(self.route, kind="stable")
        route, (east, north) = self.route[order], self.velocities[order, :2].T
        moving = (east != 0) | (north != 0)
        latest, coming = _latest(moving), len(self) - 1 - _latest(moving[::-1])[::-1]
        rows = np.arange(len(self))
        for source in (coming, latest):
            rows = np.where(moving[source] & (route[source] == route), source, rows)
        headings = np.empty(len(self))
        headings[order] = np.arctan2(north, east)[rows]
        return replace(self, headings_rad=headings)


def _latest(marked: Bool[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """The last marked row up to each row, or else row 0."""
    return np.maximum.accumulate(np.arange(len(marked)) * marked)
