"""The path prior: the paths of the measurements near a position, moved there."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.learning.randomness import RowNoise
from chanforge.priors.lattice import Lattice
from chanforge.priors.site_draws import noise_for, row_runs, split_level
from chanforge.radio.paths import Paths
from chanforge.radio.render import port_coefficients, render
from chanforge.radio.rig import Antennas
from chanforge.sampling.fitted_site import FittedSite
from chanforge.site.default import SiteGenerator
from chanforge.site.drops import OwnDrops
from chanforge.site.multipath.campaign import DRAWN_PATHS
from chanforge.site.multipath.model import MultipathSite
from chanforge.site.multipath.sources import Hypothesis

_PRIOR_PATHS = 8
_MOST_KNOWN = 400
TRAITS = 5


class PlaneWaves(NamedTuple):
    """Plane waves.

    Attributes:
        shares: of the user's power.
        frequencies: cycles for each step along each axis of the lattice that has more than one.
        level: the logarithm of the power of an entry.
    """

    shares: Float[Tensor, "*users paths"]
    frequencies: Float[Tensor, "*users paths axes"]
    level: Float[Tensor, "*users"]


class PriorPaths(NamedTuple):
    """Paths that were moved to each place.

    Attributes:
        traits: what says how far to trust each: its `strength`, the logarithm of how far it was
            moved, and whether it is direct, of a cluster, or from a fixed point.
        log_odds: far below zero for a path that may not be used.
    """

    frequencies: Float[Tensor, "users places prior axes"]
    traits: Float[Tensor, "users places prior traits"]
    log_odds: Float[Tensor, "users places prior"]


class NeighbourPaths(NamedTuple):
    """The same, neighbour by neighbour, the nearest first."""

    neighbours: Int[Tensor, "*users places neighbours"]
    levels: Float[Tensor, "*users places neighbours"]
    frequencies: Float[Tensor, "*users places neighbours paths axes"]
    traits: Float[Tensor, "*users places neighbours paths traits"]

    def at(self, index: Any) -> "NeighbourPaths":
        return NeighbourPaths(*(part[index] for part in self))

    def allowed(
        self, hidden: Int[Tensor, " #users"]
    ) -> tuple[PriorPaths, Float[Tensor, "users places"]]:
        """The paths without those of each user's `hidden` one, and the level at each place."""
        is_hidden = self.neighbours == hidden[:, None, None]
        log_odds = (-30.0 * is_hidden).repeat_interleave(self.frequencies.shape[3], 2)
        nearest = is_hidden.byte().argmin(2, keepdim=True)
        prior = PriorPaths(self.frequencies.flatten(2, 3), self.traits.flatten(2, 3), log_odds)
        return prior, self.levels.take_along_dim(nearest, 2)[..., 0]


def strength(shares: Tensor) -> Tensor:
    """About 1 for all of the power, and 0 for a fiftieth."""
    return (shares + 1e-5).log() / 4 + 1


@dataclass(frozen=True, eq=False)
class PathPrior:
    """A default model made of paths. `skipped` passes over that many nearest measurements."""

    site: MultipathSite
    lattice: Lattice
    device: torch.device

    @classmethod
    def of(cls, model: FittedSite) -> "PathPrior | None":
        """None for any other model, and for arrays that are no even lines or panels."""
        generator, lattice = model.generator, Lattice.of(model)
        if isinstance(generator, SiteGenerator) and isinstance(generator.site, MultipathSite):
            return cls(generator.site, lattice, model.device) if lattice.exact else None
        return None

    @property
    def positions(self) -> Float[np.ndarray, "measured 3"]:
        """Of the measurements, which `NeighbourPaths.neighbours` count."""
        return self.site.measurements.positions[self.site.measurements.rows]

    def some_measured(self) -> Int[np.ndarray, " rows"]:
        """Rows of `positions` with a path, one for each place: a second would give it away."""
        heard = self.positions[self.site.measurements.campaign.heard]
        rows = np.unique(self._nearest(heard, 1))
        return np.random.default_rng(0).permutation(rows)[:_MOST_KNOWN]

    def neighbour_paths(
        self, places: Float[np.ndarray, "*places 3"], neighbours: int
    ) -> NeighbourPaths:
        """The strongest paths of that many nearest measurements."""
        association, flat, parts = self.site.association, places.reshape(-1, 3), []
        for rank, rows in enumerate(self._nearest(flat, neighbours).T):
            shares, frequencies, level = (part.cpu() for part in self.moved(flat, 0, rank))
            shares, kept = shares.topk(min(_PRIOR_PATHS, shares.shape[1]))
            walked = (
                np.linalg.norm(flat - self.positions[rows], axis=1) / association.campaign.spacing_m
            )
            drawn = kept.clamp(max=DRAWN_PATHS - 1)
            is_direct = association.is_direct[rows].gather(1, drawn) & (kept == drawn)
            kinds = association.log_chances.argmax(2)[rows].gather(1, drawn) * (kept == drawn)
            traits = [
                strength(shares),
                torch.tensor(2 * walked + 0.2).float().log()[:, None].expand_as(kept),
                is_direct,
                ~is_direct & (kinds < Hypothesis.CORNER),
                ~is_direct & (kinds >= Hypothesis.CORNER) & (kinds < Hypothesis.ODD),
            ]
            frequencies = frequencies.take_along_dim(kept[..., None], 1)
            parts.append((rows, level, frequencies, torch.stack(traits, 2)))
        columns = (torch.stack(column, 1) for column in zip(*parts, strict=True))
        return NeighbourPaths(*(column.unflatten(0, places.shape[:-1]) for column in columns))

    def measured_at(
        self, positions: Float[np.ndarray, "users 3"], key: int = 0
    ) -> tuple[Tensor, Tensor]:
        """The nearest measurement's own paths under new phases, split as by `split_level`."""
        rig, parts = self.site.rig, []
        for rows in row_runs(len(positions), max(math.prod(rig.channel_shape), 1024)):
            paths = self._extrapolated(positions[rows], 0, noise_for(7, key, rows.start))
            parts.append(split_level(render(paths, rig), self.device))
        shapes, levels = map(torch.cat, zip(*parts, strict=True))
        return shapes, levels

    def drawn(self, positions: Float[np.ndarray, "users 3"], key: int, skipped: int) -> PlaneWaves:
        """One draw at each position, without any diffuse part."""
        drops = OwnDrops(noise_for(8, key, skipped))
        return self._as_waves(self.site.paths(positions, drops, True, skipped))

    def moved(self, positions: Float[np.ndarray, "users 3"], key: int, skipped: int) -> PlaneWaves:
        """The paths of the nearest measurement after the `skipped` ones."""
        return self._as_waves(self._extrapolated(positions, skipped, noise_for(9, key, skipped)))

    def _extrapolated(self, positions: np.ndarray, skipped: int, noise: RowNoise) -> Paths:
        users = self._nearest(positions, 1 + skipped)[:, -1]
        return self.site.extrapolated(positions, users, OwnDrops(noise))

    def _nearest(self, positions: np.ndarray, count: int) -> Int[Tensor, "users count"]:
        measurements = self.site.measurements
        offsets = torch.from_numpy(positions - measurements.origin).float()
        return measurements.campaign.nearest_heard(offsets, count)

    def _as_waves(self, paths: Paths) -> PlaneWaves:
        rig, lattice = self.site.rig, self.lattice
        way = -1 if rig.uplink else 1
        user, station = (lattice.rx, lattice.tx)[::way]
        few = replace(rig, user=_corner(rig.user, user), station=_corner(rig.station, station))
        taps = port_coefficients(paths, few, curvature=False)
        shapes, level = split_level(taps, self.device)
        taps = shapes.view(taps.shape)
        turns = torch.cat([taps[:, :, 1:, 0], taps[:, :, 0, 1:]][::way], 2)
        cycles = [(turns * taps[:, :, :1, 0].conj()).angle() / (2 * math.pi)]
        if len(lattice.tones) > 1:
            cycles.append(-np.ptp(rig.tones_hz) / lattice.tones.max() * paths.delays_s[..., None])
        shares = power(taps).mean((2, 3)) / taps.shape[1]
        return PlaneWaves(shares, torch.cat(cycles, 2), level + math.log(taps.shape[1]))


def _corner(antennas: Antennas, ports: np.ndarray) -> Antennas:
    """The first port of a grid of them, and the next along each axis."""
    steps = [ports.take(1, axis).flat[0] for axis, size in enumerate(ports.shape) if size > 1]
    kept = [ports.flat[0], *steps]
    facings = None if antennas.facings is None else antennas.facings[kept]
    positions, slants = antennas.positions_m[kept], antennas.slants_deg[kept]
    return Antennas(positions, slants, antennas.axes, antennas.pattern, facings)
