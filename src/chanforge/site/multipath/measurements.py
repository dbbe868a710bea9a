"""All that the multipath model keeps of its measurements: positions, and `Paths` in SI units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor
from torch.nn.functional import pad

from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.measurement.aperture import modes
from chanforge.measurement.extraction import Extraction
from chanforge.measurement.places import one_from_each_place
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.radio.paths import Paths
from chanforge.site.multipath.arrivals import Facing, arrivals_on_site, mirror_axis
from chanforge.site.multipath.campaign import DRAWN_PATHS, Campaign, Resolution, angles_of

# An unknown station is this many times the site's size away, where no path turns much.
_FAR = 20
# Where the unit of delay is unknown, the band's step is taken to be this.
_USUAL_STEP_HZ = 1e6
# The length of a path with no measured delay, over that of the direct one.
_USUAL_DETOUR = 1.5


@dataclass(frozen=True)
class Clock:
    """How a path's length gives its delay.

    Attributes:
        start_s: the delay of the first path or, if delays count from transmission, of no length.
        speed: metres for each second of delay: that of light, if the band's step was stated.
    """

    start_s: float
    speed: float


@dataclass(frozen=True, eq=False)
class Measurements:
    """One row for each user, with no gain for those who heard nothing.

    Attributes:
        paths: the drawn ones strongest first, and then the dense multipath. Delays count from the
            first path, or with `Resolution.flight` from the direct one. Gains hold the patterns.
        array_gain_db: a channel's power over the sum of its paths'.
        station: what directions are consistent with, if `Resolution.posed`. None if unknown.
    """

    positions: Float[np.ndarray, "users 3"]
    paths: Paths
    array_gain_db: float
    station: Float[np.ndarray, "3"] | None
    resolution: Resolution
    clock: Clock
    facing: Facing

    @classmethod
    def of(
        cls,
        extraction: Extraction,
        found: Paths,
        powers: Float[np.ndarray, " heard"],
        silent: Float[np.ndarray, "silent 3"],
        rng: np.random.Generator,
    ) -> "Measurements":
        """From the heard users' paths of unit power and their `powers`, and the others' places."""
        geometry, timing = extraction.geometry, extraction.timing
        speed = extraction.step_hz / timing.per_metre if timing.per_metre else 0.0
        speed = speed or SPEED_OF_LIGHT * extraction.step_hz / _USUAL_STEP_HZ

        offsets = extraction.positions - _origin(geometry.station, extraction.positions)
        offsets = torch.from_numpy(offsets).float().T[..., None]
        detours = 1 + speed * found.delays_s.clamp(min=0) / offsets.norm(dim=0).clamp(min=1e-3)
        detours = detours if extraction.link.band.axes else detours * _USUAL_DETOUR
        facing, arrivals = arrivals_on_site(
            geometry, found.arrivals.movedim(2, 0), offsets, detours, rng
        )
        sizes = torch.from_numpy(np.sqrt(powers)).float()[:, None, None, None]
        paths = replace(found, gains=found.gains * sizes, arrivals=arrivals.movedim(0, 2))
        return cls(
            np.concatenate([extraction.positions, silent]),
            with_room(paths, len(silent), max(0, DRAWN_PATHS - detours.shape[1])),
            -10 * float(found.powers.sum(1).median().log10()),
            geometry.station,
            _resolution(extraction, speed),
            Clock(timing.start / extraction.step_hz, speed),
            facing,
        )

    @cached_property
    def origin(self) -> Float[np.ndarray, "3"]:
        """Where the campaign's offsets count from."""
        return _origin(self.station, self.positions[self._powers[:, 0] > 0])

    @cached_property
    def rows(self) -> Int[np.ndarray, " places"]:
        """The users of the campaign. A burst of snapshots at one place is one of them."""
        rows, heard = (
            one_from_each_place(self.positions, np.random.default_rng(0)),
            self._powers[:, 0] > 0,
        )
        spare = np.setdiff1d(np.flatnonzero(heard), rows)
        return np.sort(np.append(rows, spare[: max(0, FEWEST_USERS - heard[rows].sum())]))

    @cached_property
    def campaign(self) -> Campaign:
        paths, powers = self.paths[self.rows], self._powers[self.rows]
        totals = powers.sum(1, keepdims=True).clip(1e-300)
        departures, arrivals = (
            angles_of(each.movedim(2, 0)).movedim(0, 2)
            for each in (paths.departures, paths.arrivals)
        )
        return Campaign(
            self.resolution,
            torch.from_numpy(self.positions[self.rows] - self.origin).float(),
            torch.from_numpy(10 * np.log10(totals[:, 0])).float(),
            torch.from_numpy(powers / totals).float(),
            departures,
            arrivals,
            paths.delays_s * self.clock.speed,
        )

    def polarisations(self, is_direct: Tensor) -> Complex[Tensor, "places paths 2 2"]:
        """Of unit power: the direct path's as near each user as it was measured, then their own."""
        sizes = torch.from_numpy(np.sqrt(self._powers[self.rows]))[..., None, None]
        own = (self.paths.gains[self.rows] / sizes.clamp(min=1e-300)).to(torch.cfloat)
        campaign, users = self.campaign, torch.arange(len(own))
        direct = own[users, is_direct.byte().argmax(1)]
        known = is_direct.any(1) if is_direct.any() else campaign.heard
        # One phase for all, so that the direct path stays one wave along a route.
        flat = direct[known].flatten(1)
        turns = (flat @ modes(flat.mH @ flat)[1][:, -1]).angle()
        aligned = direct[known] * torch.exp(-1j * turns)[:, None, None]
        return torch.cat([aligned[campaign[known].nearest_heard(campaign.offsets, 1)], own], 1)

    @cached_property
    def _powers(self) -> Float[np.ndarray, "users paths"]:
        # In double precision: the square of a float32 below 1e-19 underflows.
        return replace(self.paths, gains=self.paths.gains.to(torch.cdouble)).powers.numpy()


def with_room(paths: Paths, users: int, more_paths: int) -> Paths:
    """With spare users and paths at the end."""
    return paths.map(lambda part: pad(part, (0, 0) * (part.ndim - 2) + (0, more_paths, 0, users)))


def _origin(station: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
    if station is not None:
        return station
    size = np.linalg.norm(positions - positions.mean(0), axis=1).max() or 1.0
    return positions.mean(0) - [_FAR * size, 0, 0]


def _resolution(extraction: Extraction, speed: float) -> Resolution:
    geometry = extraction.geometry
    at_user, at_station, on_band = (
        end.beam_widths[: end.axes] for end in extraction.link.apertures
    )
    steps = np.linalg.norm(geometry.at_station.steps, axis=1)
    rises = np.abs(geometry.at_station.steps[:, 2]) / steps
    widths = [*(at_station / steps)[rises.argsort()].tolist(), math.inf, math.inf]
    is_upright_line = len(steps) == 1 and rises[0] ** 2 > 0.5
    axis = mirror_axis(geometry.at_user)
    user_steps = geometry.at_user.steps
    return Resolution(
        azimuth_rad=widths[1 if is_upright_line else 0],
        elevation_rad=widths[0 if is_upright_line else 1],
        length_m=float(on_band[0] / extraction.step_hz * speed)
        if extraction.link.band.axes
        else math.inf,
        arrival_rad=math.inf
        if axis is None
        else float((at_user / np.linalg.norm(user_steps, axis=1)).min()),
        arrival_axis_rad=axis or 0.0,
        arrivals=bool(len(user_steps)),
        posed=geometry.at_station.found,
        flight=extraction.timing.flight,
        metres=bool(extraction.timing.per_metre),
    )
