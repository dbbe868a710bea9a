"""Directions of arrival in the site's frame, from arrays whose users may face any way."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.measurement.aperture import wrap
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.mounting import Mounting, turn


@dataclass(frozen=True)
class Facing:
    """How users' arrays are turned from the rig's mounting: by default, not at all.

    Attributes:
        turns: whether each user faces a way of their own.
        from_station_rad: if all stand alike to the station, their turn from its direct path.
    """

    turns: bool = False
    from_station_rad: float | None = None


def arrivals_on_site(
    geometry: Geometry,
    measured: Float[Tensor, "3 users paths"],
    offsets: Float[Tensor, "3 users 1"],
    detours: Float[Tensor, "users paths"],
    rng: np.random.Generator,
) -> tuple[Facing, Float[Tensor, "3 users paths"]]:
    """What the array leaves open is drawn: the side of it, or with one antenna the whole bearing.

    Args:
        measured: the arrivals as if no user were turned, strongest first.
        offsets: of the users from the station.
        detours: each path's length over the distance to the station.
    """
    mounting, home = geometry.at_user, -torch.complex(offsets[0], offsets[1]).sgn()
    anywhere = torch.exp(2j * math.pi * torch.from_numpy(rng.random(detours.shape, np.float32)))
    # A scatterer on the ellipse of that length: the shorter it is, the closer to the direct path.
    bearings = home * (anywhere + 1 / detours) / (1 + anywhere / detours + 1e-6)
    rise = -offsets[2] / offsets.norm(dim=0).clamp(min=1e-6) / detours

    def directions(bearings: Tensor) -> Tensor:
        level = bearings.sgn() * (1 - rise**2).clamp(min=0).sqrt()
        return torch.stack([level.real, level.imag, rise])

    frequencies = mounting.frequencies(measured)
    if mounting.found or not len(mounting.steps):
        return Facing(), mounting.level_directions(frequencies, directions(bearings))
    # Each user is turned so that their strongest path comes from the station, or all alike so.
    turn_alike = _stand_alike(frequencies[..., 0].T, offsets[..., 0].T, geometry.users_turn)
    sides = torch.ones_like(anywhere) if turn_alike else anywhere[:, :1].expand_as(anywhere)
    strongest = mounting.level_directions(frequencies, directions(sides))[..., :1]
    own_bearings = torch.complex(*strongest[:2])
    own_bearings = own_bearings.mean() if turn_alike else own_bearings
    facings = (home * own_bearings.conj()).angle()
    hints = turn(directions(bearings), -facings)
    hints[..., :1] = strongest
    own = mounting.level_directions(frequencies, hints)
    facing = Facing(False, float((-own_bearings.conj()).angle())) if turn_alike else Facing(True)
    return facing, turn(own, facings)


def mirror_axis(mounting: Mounting) -> float | None:
    """The azimuth of the array's level axis, if it has just one, and so two like sides."""
    if not mounting.found or not len(mounting.steps):
        return None
    _, sizes, axes = np.linalg.svd(
        mounting.steps[:, :2] / np.linalg.norm(mounting.steps, axis=1)[:, None]
    )
    return math.atan2(axes[0, 1], axes[0, 0]) if np.count_nonzero(sizes > 0.5) == 1 else None


def _stand_alike(frequencies: Float[Tensor, "users axes"], offsets: Tensor, turns: bool) -> bool:
    """Whether all have one angle of arrival or, unless they are known to turn, neighbours do."""
    nearest = KDTree(offsets).query(offsets, [2])[1][:, 0]
    near, anyone = (
        wrap(others - frequencies).abs().sum(1)
        for others in (frequencies[nearest], frequencies.roll(len(frequencies) // 2, 0))
    )
    leads = anyone - near
    neighbours_agree = leads.mean() >= 3 * leads.std() / len(leads) ** 0.5
    return bool(anyone.mean() < 0.05 or (neighbours_agree and not turns))
