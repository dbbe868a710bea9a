"""Where a measured path may come from, and how it then changes when its user moves.

One measurement gives a path's angles and delay, but not its source. So each strong path gets
several hypotheses, which the network weighs. Under each of them the motion is exact.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from chanforge.site.multipath.campaign import DRAWN_PATHS, Campaign, angles_of, directions_of

# A source that many times further than the station sends plane waves.
_FAR = 100.0
# A vertical ray has no azimuth to turn.
_STEEPEST_RAD = 1.55


class Hypothesis(IntEnum):
    """Where the way that a path reaches its user is open, `OTHER` takes the second choice."""

    # Turns with the direct path, as in a statistical model.
    CLUSTER = 0
    # Leaves about the direct path, and takes only its arrival, delay and polarisation from here.
    NEW = 1
    # Fixes the elevation; the azimuth; both.
    ROOF_EDGE = 2
    CORNER = 3
    SCATTERER = 4
    # The station's mirror image in an odd or an even number of walls.
    ODD = 5
    ODD_OTHER = 6
    EVEN = 7
    EVEN_OTHER = 8
    # The same, as far away as the path's slope says, and not its delay.
    ODD_BY_SLOPE = 9
    EVEN_BY_SLOPE = 10


HYPOTHESES = len(Hypothesis)
# Each user's rows: the direct path and the drawn ones under every hypothesis, then the dense ones.
_DENSE_ROW = (1 + DRAWN_PATHS) * HYPOTHESES


class Moved(NamedTuple):
    """Paths at new places.

    Attributes:
        outward: from the station to where the user seems to be.
        inward: from the user to where the wave seems to start.
        stretch_m: how much further that start is than it was from the measured user.
    """

    outward: Float[Tensor, "3 *paths"]
    inward: Float[Tensor, "3 *paths"]
    stretch_m: Float[Tensor, "*paths"]
    excess_m: Float[Tensor, "*paths"]

    def coordinates(self, distances: Tensor) -> Float[Tensor, "4 *paths"]:
        """Azimuth and elevation of departure, `excess_scale`, and the azimuth of arrival."""
        others = [excess_scale(self.excess_m, distances), self.inward[1].atan2(self.inward[0])]
        return torch.cat([angles_of(self.outward), torch.stack(others)])


@dataclass(frozen=True, eq=False)
class Sources:
    """A row for each measured path under each hypothesis.

    Attributes:
        rays: `outward`, the 3×3 matrix by which a step of the user changes that, and its length.
        starts: `inward` and the excess length.
        clocks: for each user, the row of the path that their delays count from.
    """

    offsets: Float[Tensor, "3 users"]
    rays: Float[Tensor, "13 rows"]
    starts: Float[Tensor, "4 rows"]
    clocks: Int[Tensor, " users"]
    delays_move: bool

    @classmethod
    def of(cls, campaign: Campaign, is_timed: Bool[Tensor, " users"]) -> "Sources":
        """`is_timed` marks the users whose delays count from the direct path."""
        offsets = campaign.offsets.T[..., None]
        straight = _turning(offsets, angles_of(offsets), 1.0)
        direct = torch.cat([straight, -offsets, torch.zeros_like(offsets[:1])])
        drawn, dense = (
            _hypotheses(campaign, paths, is_timed[:, None], count)
            for paths, count in ((slice(DRAWN_PATHS), HYPOTHESES), (slice(DRAWN_PATHS, None), 1))
        )
        table = torch.cat([direct.expand(-1, -1, HYPOTHESES), drawn, dense], 2)
        resolution, clocks = campaign.resolution, torch.arange(len(campaign)) * table.shape[2]
        delays_move = resolution.metres and bool(resolution.seen[2])
        rays, starts = table.flatten(1).split(13)
        return cls(offsets[..., 0], rays, starts, clocks, delays_move)

    @property
    def rows_of_user(self) -> int:
        return self.rays.shape[1] // len(self.clocks)

    def to(self, device: torch.device) -> "Sources":
        tensors = (self.offsets, self.rays, self.starts, self.clocks)
        offsets, rays, starts, clocks = (tensor.to(device) for tensor in tensors)
        return Sources(offsets, rays, starts, clocks, self.delays_move)

    def rows(self, users: Tensor, paths: Tensor | int) -> Tensor:
        """Under the first hypothesis. The direct path is number -1."""
        paths = torch.as_tensor(paths, device=users.device)
        drawn = (1 + paths).clamp(max=1 + DRAWN_PATHS) * HYPOTHESES
        return users * self.rows_of_user + drawn + (paths - DRAWN_PATHS).clamp(min=0)

    def paths_in(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The users and the paths that `rows` belong to."""
        users = rows // self.rows_of_user
        within = rows - users * self.rows_of_user
        drawn = within.clamp(max=_DENSE_ROW) // HYPOTHESES - 1
        return users, drawn + (within - _DENSE_ROW).clamp(min=0)

    def moved(self, rows: Int[Tensor, "*paths"], to: Float[Tensor, "3 *#paths"]) -> Moved:
        """The paths in `rows`, for users at these offsets from the station."""
        users = rows // self.rows_of_user
        steps = to - _columns(self.offsets, users)
        outward, longer = self._outward(rows, steps)
        starts = _columns(self.starts, rows)
        before, excess = starts[:3], starts[3]
        inward = before - steps
        # As a difference of squares, which loses no digits to a distant source.
        stretch = (steps * (before + inward)).sum(0).div_(-(lengths(before) + lengths(inward)))
        if self.delays_move:
            later = longer - self._outward(self.clocks[users], steps)[1]
            excess = torch.maximum(excess + later, excess.clamp(max=0))
        return Moved(outward, inward, stretch, excess)

    def expected(
        self, rows: Int[Tensor, "places paths"], places: Float[Tensor, "places 3"]
    ) -> Float[Tensor, "4 places paths hypotheses"]:
        """The `Moved.coordinates` of these paths under every hypothesis."""
        to = places.T[..., None, None]
        return self.moved(rows[..., None] + torch.arange(HYPOTHESES), to).coordinates(lengths(to))

    def _outward(self, rows: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        rays = _columns(self.rays, rows)
        outward = rays[:3]
        for axis, step in enumerate(steps):
            outward.addcmul_(rays[3 + 3 * axis : 6 + 3 * axis], step)
        return outward, lengths(outward) - rays[12]


def excess_scale(excess_m: Tensor, distances: Tensor) -> Tensor:
    """Linear for short detours, and logarithmic for long ones."""
    return (excess_m / (0.05 * distances)).asinh()


def excess_metres(scaled: Tensor, distances: Tensor) -> Tensor:
    return scaled.sinh() * (0.05 * distances)


def lengths(vectors: Float[Tensor, "3 *batch"]) -> Float[Tensor, "*batch"]:
    x, y, z = vectors
    return (x * x).addcmul_(y, y).addcmul_(z, z).add_(1e-12).sqrt_()


def _columns(table: Tensor, rows: Tensor) -> Tensor:
    return table.gather(1, rows.reshape(1, -1).expand(len(table), -1)).view(-1, *rows.shape)


def _hypotheses(campaign: Campaign, paths: slice, is_timed: Tensor, count: int) -> Tensor:
    """The table of these paths under the first `count` hypotheses: (17, users, rows)."""
    offsets, resolution = campaign.offsets.T[..., None], campaign.resolution
    azimuths, elevations = campaign.departures[:, paths].unbind(2)
    angles = torch.stack([azimuths, elevations.clamp(-_STEEPEST_RAD, _STEEPEST_RAD)])
    arrivals = campaign.arrivals[:, paths].movedim(2, 0)
    excess, distances = campaign.excess_m[:, paths], lengths(offsets)
    plane_wave = _FAR * distances * directions_of(arrivals)
    options = [(_turning(offsets, angles, 1.0), plane_wave)]
    if count > 1:
        straight = angles_of(offsets).expand_as(angles)
        options.append((_turning(offsets, straight, 1.0), plane_wave))
        options += _placed(campaign, angles, arrivals, excess * resolution.metres, is_timed)
    tables = [torch.cat([ray, inward, excess[None]]) for ray, inward in options]
    return torch.stack(tables, 3).flatten(2)


def _placed(
    campaign: Campaign, angles: Tensor, arrivals: Tensor, excess: Tensor, is_timed: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The hypotheses with a source in a fixed place: each one's ray, and its `inward`."""
    resolution, offsets = campaign.resolution, campaign.offsets.T[..., None]
    ground, height = _ground(offsets), offsets[2]
    leaving, span = torch.polar(torch.ones_like(excess), angles[0]), ground.abs()
    # Where delays don't give the whole detour, that of a bounce half way stands in for the rest.
    detour = span * (1 - (ground.sgn() * leaving.conj()).real)
    is_known = is_timed & resolution.seen[2] & resolution.metres
    by_delay = span + excess.clamp(min=0) + detour * ~is_known
    by_slope = 2 * by_delay
    if resolution.seen[1]:
        is_falling = height * angles[1] > 0
        by_slope = (height / angles[1].tan()).where(is_falling, 6 * span).clamp(span, 6 * span)

    def inward(bearing: Tensor, reach: Tensor, rise: Tensor) -> Tensor:
        """The wave's start is where the user's array saw it, if that saw anything."""
        if resolution.arrivals and not resolution.seen[3]:
            return reach * directions_of(arrivals)
        rise = arrivals[1] if resolution.arrivals else rise
        return reach * directions_of(torch.stack([bearing.angle(), rise.expand_as(excess)]))

    def image(length: Tensor, other: bool, odd: bool) -> tuple[Tensor, Tensor]:
        bearing = _bearings(campaign, ground, leaving, arrivals, length)[0][other]
        factor = -leaving * (bearing if odd else bearing.conj())
        ray = _ray(angles, length, factor, factor * (-1j if odd else 1j))
        return ray, inward(bearing, length.hypot(height), -height.atan2(length))

    (bearing, other), leg = _bearings(campaign, ground, leaving, arrivals, by_delay)

    def edge(bearing: Tensor, rises: bool) -> tuple[Tensor, Tensor]:
        ray = _ray(angles, by_delay, -leaving * bearing.real, -leaving * bearing.imag)
        if rises:
            ray[5], ray[8], ray[11] = (
                -angles[1].tan() * bearing.real,
                -angles[1].tan() * bearing.imag,
                0,
            )
        return ray, inward(bearing, leg, -height.atan2(by_delay))

    return [
        (_turning(offsets, angles, 0.0), inward(bearing, span / 2, -height.atan2(span))),
        edge(bearing, False),
        edge(other if resolution.seen[3] else bearing, True),
        *(image(by_delay, is_other, odd) for odd in (True, False) for is_other in (False, True)),
        image(by_slope, False, True),
        image(by_slope, True, False),
    ]


def _bearings(
    campaign: Campaign, ground: Tensor, leaving: Tensor, arrivals: Tensor, length: Tensor
) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """Two ways that a path of this level length may come from, and its leg after one bounce.

    They are the two sides of the user's array. With no such measurement, they are the way after
    one bounce, and the way after bouncing between the two walls of a street.
    """
    span, along = ground.abs(), (ground * leaving.conj()).real
    first_leg = (length**2 - span**2) / (2 * (length - along)).clamp(min=1e-3 * span)
    bounce = first_leg * leaving - ground
    leg = bounce.abs().maximum(span / 4)
    if not campaign.resolution.seen[3]:
        return ((bounce - 1e-3 * ground).sgn(), -leaving), leg
    azimuths = arrivals[0], 2 * campaign.resolution.arrival_axis_rad - arrivals[0]
    front, back = (torch.polar(torch.ones_like(each), each) for each in azimuths)
    is_front = ((front - back) * bounce.conj()).real >= 0
    return (front.where(is_front, back), back.where(is_front, front)), leg


def _turning(offsets: Tensor, angles: Tensor, tilting: float) -> Float[Tensor, "13 users paths"]:
    """A ray whose azimuth turns with the direct path's. If `tilting`, so does its elevation."""
    ground = _ground(offsets)
    level = lengths(offsets) * angles[1].cos()
    factor = torch.polar(level, angles[0]) / ground
    ray = _ray(angles, level, factor, 1j * factor)
    if not tilting:
        rise = ray[2] / ground.conj()
        ray[5], ray[8], ray[11] = rise.real, rise.imag, 0
    return ray


def _ray(angles: Tensor, level: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """A ray of this `level` length, whose end moves by x + jy for a step along each axis."""
    length, zero = level / angles[1].cos(), torch.zeros_like(level)
    matrix = [
        along_x.real,
        along_x.imag,
        zero,
        along_y.real,
        along_y.imag,
        zero,
        zero,
        zero,
        zero + 1,
    ]
    return torch.cat([length * directions_of(angles), torch.stack([*matrix, length])])


def _ground(offsets: Tensor) -> Complex[Tensor, "users 1"]:
    """Never zero, so that a user under the mast has a bearing too."""
    return torch.complex(
        offsets[0] + 1e-4 * lengths(offsets) * (offsets[:2] == 0).all(0), offsets[1]
    )
