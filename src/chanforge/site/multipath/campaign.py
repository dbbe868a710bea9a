"""The measured users of one station and their paths, free of the frame and the unit of gain."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

# The network draws this many of a user's paths. Weaker ones are its *dense multipath*.
DRAWN_PATHS = 6
# A path that far under the strongest is taken to be absent: no array's side lobes are lower.
FAINTEST_DB = -35.0


@dataclass(frozen=True)
class Resolution:
    """What the measurements could tell apart. Each width is infinite where they saw nothing.

    Attributes:
        azimuth_rad, elevation_rad: beam widths at the station.
        length_m: the speed of light over the bandwidth.
        arrival_rad: the beam width at users who all face one known way.
        arrival_axis_rad: the azimuth of the line that those users can't tell the two sides of.
        arrivals: whether the users' arrays told directions at all, if only in frames of their own.
        posed: whether the departures are in the users' frame, so that the direct path is known.
        flight: whether delays count from the direct path, even where it is blocked.
        metres: whether the delays' unit is known, so that they can follow the paths' lengths.
    """

    azimuth_rad: float
    elevation_rad: float
    length_m: float
    arrival_rad: float
    arrival_axis_rad: float
    arrivals: bool
    posed: bool
    flight: bool
    metres: bool

    @property
    def seen(self) -> Bool[Tensor, "4"]:
        """Which of a path's azimuth, elevation, length and arrival were measured."""
        widths = self.azimuth_rad, self.elevation_rad, self.length_m, self.arrival_rad
        return torch.tensor(widths).isfinite()


@dataclass(frozen=True, eq=False)
class Campaign:
    """Paths come strongest first, and a user who heard nothing has none.

    Attributes:
        offsets: from the station, in metres.
        gains_db: of each user's channel, in any unit.
        shares: of that power.
        departures, arrivals: azimuth and elevation, in radians.
        excess_m: how much longer each path is than the one that delays count from.
    """

    resolution: Resolution
    offsets: Float[Tensor, "users 3"]
    gains_db: Float[Tensor, " users"]
    shares: Float[Tensor, "users paths"]
    departures: Float[Tensor, "users paths 2"]
    arrivals: Float[Tensor, "users paths 2"]
    excess_m: Float[Tensor, "users paths"]

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, users: Any) -> "Campaign":
        return replace(self, **{f.name: getattr(self, f.name)[users] for f in fields(self)[1:]})

    @cached_property
    def heard(self) -> Bool[Tensor, " users"]:
        return self.shares[:, 0] > 0

    @cached_property
    def levels_db(self) -> Float[Tensor, " users"]:
        """Each user's gain over `free_space_db`."""
        return self.levels_of(self)

    def levels_of(self, others: "Campaign") -> Float[Tensor, " others"]:
        return (others.gains_db - self.free_space_db(others.offsets)).where(others.heard, 0)

    def free_space_db(self, offsets: Float[Tensor, "places 3"]) -> Float[Tensor, " places"]:
        """The gain under the inverse square law, at the level that the best-served users have."""
        closest, level = self._free_space
        return level - 20 * offsets.norm(dim=1).clamp(min=closest).log10()

    @cached_property
    def profiles_db(self) -> Float[Tensor, "users drawn"]:
        """The second path to the last drawn one, and then all the rest, against the first."""
        residual = self.shares[:, DRAWN_PATHS:].sum(1, keepdim=True)
        ratios = torch.cat([self.shares[:, 1:DRAWN_PATHS], residual], 1) / (
            self.shares[:, :1] + 1e-12
        )
        return (10 * ratios.log10()).clamp(min=FAINTEST_DB)

    @cached_property
    def spacing_m(self) -> float:
        """The side of the square that each user would have, if all had as much room."""
        others = min(4, len(self) - 1)
        radii = self._trees[0].query(self.offsets, [others + 1])[0]
        return (
            math.sqrt(math.pi * np.mean(np.minimum(radii, 3 * np.median(radii)) ** 2) / others)
            or 1.0
        )

    def nearest_heard(
        self, offsets: Float[Tensor, "places 3"], count: int, skipped: int = 0
    ) -> Int[Tensor, "places count"]:
        """The nearest but the `skipped` first. Where there are too few users, they come again."""
        return self.heard.nonzero()[:, 0][_query(self._trees[1], offsets, count, skipped)]

    def nearest(
        self, offsets: Float[Tensor, "places 3"], count: int, in_bearing: int, skipped: int = 0
    ) -> Int[Tensor, "places _"]:
        """Heard or not, and without those whom `nearest_heard` skips.

        Then come some who are nearest `in_bearing`: shadows and the elements' patterns reach far
        along a line from the station.
        """
        searches = (self._trees[0], offsets, count), (self._trees[2], _polar(offsets), in_bearing)
        found = [_query(tree, points, wanted + skipped, 0) for tree, points, wanted in searches]
        if skipped:
            hidden = self.nearest_heard(offsets, skipped)[:, None]
            orders = (
                (rows[..., None] == hidden).any(2).byte().argsort(stable=True) for rows in found
            )
            found = [
                rows.gather(1, order[:, :-skipped])
                for rows, order in zip(found, orders, strict=True)
            ]
        return torch.cat(found, 1)

    @cached_property
    def _free_space(self) -> tuple[float, float]:
        distances = self.offsets[self.heard].norm(dim=1).clamp(min=1e-3)
        level = (self.gains_db[self.heard] + 20 * distances.log10()).quantile(0.9)
        return float(distances.min()) / 2, float(level)

    @cached_property
    def _trees(self) -> tuple[KDTree, ...]:
        return tuple(map(KDTree, (self.offsets, self.offsets[self.heard], _polar(self.offsets))))


def angles_of(vectors: Float[Tensor, "3 *batch"]) -> Float[Tensor, "2 *batch"]:
    """Azimuth and elevation."""
    x, y, z = vectors
    return torch.stack([y.atan2(x), z.atan2(x.hypot(y))])


def directions_of(angles: Float[Tensor, "2 *batch"]) -> Float[Tensor, "3 *batch"]:
    (cos, level), (sin, up) = angles.cos(), angles.sin()
    return torch.stack([level * cos, level * sin, up])


def wrapped(angles: Tensor) -> Tensor:
    return angles - (angles * (0.5 / math.pi)).round_().mul_(2 * math.pi)


def _polar(offsets: Tensor) -> Tensor:
    ranges = offsets[:, :2].norm(dim=1, keepdim=True).clamp(min=1e-3)
    return torch.cat([offsets[:, :2] / ranges, ranges.log() / 8], 1)


def _query(tree: KDTree, points: Tensor, count: int, skipped: int) -> Tensor:
    skipped = min(skipped, tree.n - 1)
    ranks = 1 + skipped + np.arange(count) % (tree.n - skipped)
    return torch.from_numpy(tree.query(points, np.sort(ranks))[1])
