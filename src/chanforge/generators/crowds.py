"""The users that a request asks for: checked at once, and placed when there is a seed."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from chanforge.checks import checked_count, checked_ring
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.motion import Motion
from chanforge.dataset.routes import read_routes
from chanforge.errors import InputError
from chanforge.generators.checks import checked_positions
from chanforge.generators.draws import Purpose
from chanforge.generators.interface import Generator
from chanforge.generators.placement import Placement
from chanforge.generators.roaming import Roaming
from chanforge.generators.whereabouts import Whereabouts
from chanforge.radio.regions import MeasuredRegion

logger = logging.getLogger(__name__)

_ROWS_LOOKED_AT = 512


@dataclass(frozen=True, eq=False)
class Crowd:
    """`rows` users or snapshots, which `place` puts somewhere for each seed."""

    rows: int
    place: Callable[[int], Whereabouts]


class Grounds:
    """The ground that a model knows, on which it takes or places users."""

    def __init__(
        self,
        generator: Generator,
        layout: ChannelSet,
        region: MeasuredRegion,
        mast: Float[np.ndarray, "3"] | None,
    ) -> None:
        self._generator, self._layout, self._region, self._mast = generator, layout, region, mast
        self._roamings: dict[Any, Roaming] = {}

    def crowd(
        self, count: Any, at: Any, ring: Any, routes: Any, motion: Motion | None, face_route: bool
    ) -> Crowd:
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
                return Crowd(count, partial(_scattered, self._placement(ring), count))
            roam = partial(_roaming, self._roaming(ring), count, motion, face_route)
            return Crowd(count * motion.snapshots, roam)
        if ring is not None:
            raise InputError("A ring (--ring) goes with a count, not with given positions.")
        if motion is not None:
            raise InputError(
                "A speed, snapshots and an interval go with a count. For routes of your own, give "
                "a table with the columns route, time_s, x, y and z (--routes)."
            )
        users = Whereabouts(self.positions(at)) if routes is None else self._routes(routes)
        return Crowd(len(users), partial(_fixed, users.facing_ahead() if face_route else users))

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

    def _routes(self, routes: Any) -> Whereabouts:
        units = "metres" if self._layout.projection_epsg is None else "latlon"
        in_file = isinstance(routes, str | os.PathLike)
        table = read_routes(routes, self._layout.description(), None if in_file else units)
        return Whereabouts.along(self.positions(table.positions), table.route, table.time_s)

    def _placement(self, ring: Any) -> Placement:
        return Placement.over(self._region, ring, self._mast, self._generator)

    def _roaming(self, ring: Any) -> Roaming:
        area = None if ring is None else checked_ring(ring)
        if area not in self._roamings:
            self._roamings = {area: Roaming.over(self._placement(area))}
        return self._roamings[area]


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


def _fixed(users: Whereabouts, seed: int) -> Whereabouts:
    return users


def _scattered(placement: Placement, count: int, seed: int) -> Whereabouts:
    return Whereabouts(placement.first(count, (Purpose.PLACES, seed)), reached=True)


def _roaming(
    roaming: Roaming, count: int, motion: Motion, face_route: bool, seed: int
) -> Whereabouts:
    users = roaming.routes(count, motion, (Purpose.ROUTES, seed))
    return users.facing_ahead() if face_route else users
