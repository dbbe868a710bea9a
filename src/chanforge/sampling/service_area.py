"""The users that a request asks for: checked at once, and placed when there is a seed."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from chanforge.checks import checked_count, checked_ring
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.motion import Motion
from chanforge.dataset.routes import read_routes
from chanforge.errors import InputError
from chanforge.radio.regions import MeasuredRegion
from chanforge.sampling.draws import Purpose
from chanforge.sampling.dropped_users import DroppedUsers
from chanforge.sampling.mobility import Mobility
from chanforge.sampling.placement import Placement
from chanforge.sampling.positions import checked_positions
from chanforge.sampling.rig_options import RigOptions
from chanforge.site.generator import Generator
from chanforge.storage.atomic import PathLike

logger = logging.getLogger(__name__)

_ROWS_LOOKED_AT = 512

# A file that holds them, a set, or rows of x, y and perhaps z.
Positions = PathLike | ChannelSet | ArrayLike


class MotionOptions(RigOptions, total=False):
    """The keywords of `Model.sample` for users who move, beside those of the rig."""

    routes: Positions | Mapping[str, ArrayLike] | None
    speed: float | None
    snapshots: int | None
    interval: float | None
    face_route: bool


class UserOptions(MotionOptions, total=False):
    at: Positions | None
    ring: Sequence[float] | None


@dataclass(frozen=True, eq=False)
class Population:
    """`rows` users or snapshots, which `place` puts somewhere for each seed."""

    rows: int
    place: Callable[[int], DroppedUsers]


class ServiceArea:
    """The ground that a model knows, on which it takes or places users."""

    def __init__(
        self,
        generator: Generator,
        layout: ChannelSet,
        region: MeasuredRegion,
        mast: Float[np.ndarray, "3"] | None,
    ) -> None:
        self._generator, self._layout, self._region, self._mast = generator, layout, region, mast
        self._mobilities: dict[Any, Mobility] = {}

    def population(
        self, count: Any, at: Any, ring: Any, routes: Any, motion: Motion | None, face_route: bool
    ) -> Population:
        """The arguments are those of `Model.sample`."""
        if sum(given is not None for given in (count, at, routes)) != 1:
            raise InputError(
                "Give either a count (--count), positions (--at) or routes (--routes)."
            )
        if face_route and routes is None and motion is None:
            raise InputError("Only users who move can face along a route (--face-route).")
        if count is not None:
            count = checked_count(count)
            if motion is None:
                return Population(count, partial(_scattered, self._placement(ring), count))
            move = partial(_on_routes, self._mobility(ring), count, motion, face_route)
            return Population(count * motion.snapshots, move)
        if ring is not None:
            raise InputError("A ring (--ring) goes with a count, not with given positions.")
        if motion is not None:
            raise InputError(
                "A speed, snapshots and an interval go with a count. For routes of your own, give "
                "a table with the columns route, time_s, x, y and z (--routes)."
            )
        users = DroppedUsers(self.positions(at)) if routes is None else self._routes(routes)
        return Population(
            len(users), partial(_fixed, users.facing_ahead() if face_route else users)
        )

    def positions(self, at: Any) -> Float[np.ndarray, "users 3"]:
        """`at` in the model's metres."""
        usual_height = np.quantile(self._region.positions[:, 2], 0.5, method="lower")
        positions = checked_positions(at, self._layout, float(usual_height))
        self.report_far(positions)
        return positions

    def report_far(self, positions: Float[np.ndarray, "users 3"]) -> None:
        distances, reach = self._region.distances(positions), self._region.reach
        if far := int((distances > reach).sum()):
            logger.warning(
                f"{far:,} of {len(positions):,} positions lie more than {reach:,.0f} m "
                f"from every measurement (up to {distances.max():,.0f} m): the model extrapolates."
            )

    def _routes(self, routes: Any) -> DroppedUsers:
        units = "metres" if self._layout.projection_epsg is None else "latlon"
        in_file = isinstance(routes, str | os.PathLike)
        table = read_routes(routes, self._layout.description(), None if in_file else units)
        return DroppedUsers.along(self.positions(table.positions), table.route, table.time_s)

    def _placement(self, ring: Any) -> Placement:
        return Placement.over(self._region, ring, self._mast, self._generator)

    def _mobility(self, ring: Any) -> Mobility:
        area = None if ring is None else checked_ring(ring)
        if area not in self._mobilities:
            self._mobilities = {area: Mobility.over(self._placement(area))}
        return self._mobilities[area]


def looks_like_route(positions: Float[np.ndarray, "users 3"]) -> bool:
    """Whether successive positions mostly go straight on, with no others beside them."""
    first = positions[:_ROWS_LOOKED_AT]
    if len(first) < 4:
        return False
    steps = np.diff(first, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    straight = np.vecdot(steps[1:], steps[:-1]) > 0.8 * lengths[1:] * lengths[:-1]
    if straight.mean() < 0.7:
        return False
    # A grid goes straight on too, but there a third neighbour is as close as the first two.
    third = KDTree(positions[: 16 * _ROWS_LOOKED_AT]).query(first[1:], [4])[0][:, 0]
    return bool(np.mean(third > 1.5 * lengths) > 0.7)


def _fixed(users: DroppedUsers, seed: int) -> DroppedUsers:
    return users


def _scattered(placement: Placement, count: int, seed: int) -> DroppedUsers:
    return DroppedUsers(placement.first(count, (Purpose.PLACES, seed)), reached=True)


def _on_routes(
    mobility: Mobility, count: int, motion: Motion, face_route: bool, seed: int
) -> DroppedUsers:
    users = mobility.routes(count, motion, (Purpose.ROUTES, seed))
    return users.facing_ahead() if face_route else users
