"""From a draw to `Paths`: each path moved from where it was measured to where its user stands."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.mounting import turn
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.rig import Rig
from chanforge.site.drops import Drops, Purpose, SharedDrops
from chanforge.site.multipath.association import Association
from chanforge.site.multipath.campaign import angles_of, directions_of
from chanforge.site.multipath.drawing import NEPERS_PER_DB, Draw
from chanforge.site.multipath.measurements import Measurements
from chanforge.site.multipath.sources import excess_metres, excess_scale, lengths


class Propagation:
    """If `spherical`, lengths and the wavelength are known, and so the wavefronts' radii."""

    def __init__(
        self,
        measurements: Measurements,
        association: Association,
        rig: Rig,
        spherical: bool,
        device: torch.device,
    ) -> None:
        self._measurements, self._rig, self._spherical = measurements, rig, spherical
        self._device, self.sources = device, association.sources.to(device)
        polarisations = measurements.polarisations(association.is_direct)
        rows = torch.arange(association.sources.rays.shape[1])
        users, paths = association.sources.paths_in(rows)
        self._polarisations = polarisations.flatten(0, 1).to(device)
        self._path_of_row = (users * polarisations.shape[1] + paths + 1).to(device)
        # The direct path is number zero, whoever it was taken from.
        self._identities = ((1 + rows) * (paths >= 0)).to(device)

    def paths(
        self, draw: Draw, offsets: Float[np.ndarray, "users 3"], drops: Drops | None
    ) -> Paths:
        """One user for each of `draw`'s rows. With no `drops`, all phases and facings are zero."""
        campaign, clock = self._measurements.campaign, self._measurements.clock
        places = self._on_device(offsets)
        to, drawn = places.T[..., None], slice(draw.corrections.shape[2])
        moved, distances = self.sources.moved(draw.rows, to), lengths(to)
        radii = lengths(moved.outward), lengths(moved.inward)
        departures, arrivals = moved.outward.div_(radii[0]), moved.inward.div_(radii[1])
        turned = angles_of(departures[..., drawn]) + draw.corrections[:, :2].movedim(1, 0)
        departures[..., drawn] = directions_of(turned)

        excess = moved.excess_m
        if campaign.resolution.length_m < math.inf:
            later = excess_scale(excess[:, drawn], distances) + draw.corrections[:, 2]
            excess[:, drawn] = excess_metres(later, distances).maximum(
                excess[:, drawn].clamp(max=0)
            )
            if campaign.resolution.flight:
                excess += distances
            else:
                _start_at_zero(excess, draw.shares, campaign.resolution.length_m)

        gains_db = draw.levels_db + campaign.free_space_db(places)
        amplitudes = draw.shares.sqrt() * (gains_db * (NEPERS_PER_DB / 2)).exp_()[:, None]
        identities, facings = None, self._facings(places, drops)
        if isinstance(drops, SharedDrops):
            identities = self._identities[draw.rows]
            wavelength = drops.wavelength_m
            straight = self._on_device(
                np.linalg.norm(offsets, axis=1, keepdims=True) / wavelength % 1
            )
            flown = (moved.stretch_m / wavelength).where(identities > 0, straight)
        # The measured gains held the elements' patterns, which `render` will apply again.
        for antennas, directions in ((self._rig.user, arrivals), (self._rig.station, departures)):
            if antennas.pattern is not None:
                if antennas is self._rig.user and facings is not None:
                    directions = turn(directions, -facings[:, None])
                own = directions.movedim(0, 2) @ self._on_device(antennas.axes)
                amplitudes /= antennas.pattern.amplitudes(own)
        if drops is not None:
            keys = (draw.rows if identities is None else identities).numpy(force=True)
            cycles = self._on_device(drops.steady(Purpose.PHASES, keys))
            amplitudes = amplitudes * phasors(cycles if identities is None else cycles - flown)
        polarisations = self._polarisations.index_select(0, self._path_of_row[draw.rows].flatten())
        return Paths(
            polarisations.view(*draw.rows.shape, 2, 2).mul_(amplitudes[..., None, None]),
            excess.div_(clock.speed).add_(clock.start_s),
            departures.movedim(0, 2),
            arrivals.movedim(0, 2),
            departure_radii_m=radii[0] if self._spherical else None,
            arrival_radii_m=radii[1] if self._spherical else None,
            facings_rad=facings,
            identities=identities,
        )

    def _facings(self, places: Tensor, drops: Drops | None) -> Float[Tensor, " users"] | None:
        facing = self._measurements.facing
        if facing.turns and drops is not None:
            luck = drops.steady(Purpose.FACINGS, np.zeros((len(places), 1), int))
            return 2 * math.pi * self._on_device(luck[:, 0])
        if facing.from_station_rad is None:
            return None
        return places[:, 1].atan2(places[:, 0]) + facing.from_station_rad

    def _on_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.float32, copy=False)).to(self._device)


def _start_at_zero(
    excess_m: Float[Tensor, "users paths"], shares: Float[Tensor, "users paths"], tap_m: float
) -> None:
    """Delays count from the first path. If all are a tap late, the faintest is taken to be that."""

    def first() -> Tensor:
        return excess_m.where(shares > 0, math.inf).amin(1, True).clamp_(min=0)

    faintest = shares.where(shares > 0, math.inf).min(1, True).indices
    excess_m.scatter_(
        1, faintest, excess_m.gather(1, faintest) * (1 - first() / tap_m).clamp_(min=0)
    )
    excess_m -= first()
