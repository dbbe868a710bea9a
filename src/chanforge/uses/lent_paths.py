"""The paths that nearby measurements lend to a position, as frequencies on the model's lattice."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.generators.model import Model
from chanforge.generators.site import SiteGenerator
from chanforge.networks.magnitudes import power
from chanforge.radio.paths import Paths
from chanforge.radio.render import port_coefficients, render
from chanforge.radio.rig import Antennas
from chanforge.site.path_model import PathModel
from chanforge.site.sources import Kind
from chanforge.uses.lattice import Lattice
from chanforge.uses.site_draws import noise_for, row_runs, split_level

# A kernel this sharp always chooses the nearest measurement.
_NEAREST_ONLY = 1000.0
_LENT_PATHS = 8
_MOST_REHEARSED = 400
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


class Lent(NamedTuple):
    """Paths that were moved to each place.

    Attributes:
        traits: what says how far to trust each: its `strength`, the logarithm of how far it was
            moved, and whether it is direct, of a cluster, or from a fixed point.
        log_odds: far below zero for a path that may not be used.
    """

    frequencies: Float[Tensor, "users places lent axes"]
    traits: Float[Tensor, "users places lent traits"]
    log_odds: Float[Tensor, "users places lent"]


class Loans(NamedTuple):
    """The same, donor by donor, the nearest first."""

    donors: Int[Tensor, "*users places donors"]
    levels: Float[Tensor, "*users places donors"]
    frequencies: Float[Tensor, "*users places donors paths axes"]
    traits: Float[Tensor, "*users places donors paths traits"]

    def at(self, index: Any) -> "Loans":
        return Loans(*(part[index] for part in self))

    def allowed(self, hidden: Int[Tensor, " #users"]) -> tuple[Lent, Float[Tensor, "users places"]]:
        """The paths without those of each user's `hidden` donor, and the level at each place."""
        is_hidden = self.donors == hidden[:, None, None]
        log_odds = (-30.0 * is_hidden).repeat_interleave(self.frequencies.shape[3], 2)
        nearest = is_hidden.byte().argmin(2, keepdim=True)
        lent = Lent(self.frequencies.flatten(2, 3), self.traits.flatten(2, 3), log_odds)
        return lent, self.levels.take_along_dim(nearest, 2)[..., 0]


def strength(shares: Tensor) -> Tensor:
    """About 1 for all of the power, and 0 for a fiftieth."""
    return (shares + 1e-5).log() / 4 + 1


@dataclass(frozen=True, eq=False)
class Lender:
    """A default model made of paths. `skipped` passes over that many nearest measurements."""

    paths: PathModel
    lattice: Lattice
    device: torch.device

    @classmethod
    def of(cls, model: Model) -> "Lender | None":
        """None for any other model, and for arrays that are no even lines or panels."""
        generator, lattice = model.generator, Lattice.of(model)
        if isinstance(generator, SiteGenerator) and isinstance(generator.model, PathModel):
            return cls(generator.model, lattice, model.device) if lattice.exact else None
        return None

    @property
    def positions(self) -> Float[np.ndarray, "measured 3"]:
        """Of the measurements that have paths to lend."""
        return self.paths.drafts.neighbours.positions

    def nearest_only(self) -> "Lender":
        kernel = replace(self.paths.donor_kernel, sharpness=_NEAREST_ONLY, radial=1.0)
        return replace(self, paths=replace(self.paths, donor_kernel=kernel))

    def unredrawn(self) -> "Lender":
        """Without the diffusion, for a caller who allows for the drafts' errors in its own way."""
        return replace(self, paths=replace(self.paths, redrawing=None))

    def some_measured(self) -> Int[np.ndarray, " rows"]:
        """Rows of `positions`, one for each place: a second there would give the first away."""
        rows = np.unique(self.paths.drafts.neighbours.near(self.positions).users[:, 0])
        return np.random.default_rng(0).permutation(rows)[:_MOST_REHEARSED]

    def loans(self, places: Float[np.ndarray, "*places 3"], donors: int) -> Loans:
        """The strongest paths of that many nearest measurements."""
        lender, drafts, flat = (
            self.nearest_only().unredrawn(),
            self.paths.drafts,
            places.reshape(-1, 3),
        )
        parts = []
        for rank, rows in enumerate(drafts.neighbours.near(flat).users.T[:donors]):
            shares, frequencies, level = (part.cpu() for part in lender.waves(flat, 0, rank))
            shares, kept = shares.topk(min(_LENT_PATHS, shares.shape[1]))
            walked = np.linalg.norm(flat - self.positions[rows], axis=1) / drafts.neighbours.spacing
            kinds = drafts.sources.kinds[rows].cpu().gather(1, kept)
            traits = [
                strength(shares),
                torch.tensor(walked + 0.2).float().log()[:, None].expand_as(kept),
            ]
            traits += [kinds == kind for kind in (Kind.DIRECT, Kind.CLUSTER, Kind.POINT)]
            frequencies = frequencies.take_along_dim(kept[..., None], 1)
            parts.append((torch.tensor(rows), level, frequencies, torch.stack(traits, 2)))
        columns = (torch.stack(column, 1) for column in zip(*parts, strict=True))
        return Loans(*(column.unflatten(0, places.shape[:-1]) for column in columns))

    def channels(
        self, positions: Float[np.ndarray, "users 3"], key: int, skipped: int = 0
    ) -> tuple[Tensor, Tensor]:
        """One draw at each position, split as by `split_level`."""
        rig, parts = self.paths.rig, []
        for rows in row_runs(len(positions), max(math.prod(rig.channel_shape), 1024)):
            paths = self.paths.paths(positions[rows], noise_for(7, key, rows.start), skipped)
            parts.append(split_level(render(paths, rig), self.device))
        shapes, levels = map(torch.cat, zip(*parts, strict=True))
        return shapes, levels

    def measured_at(self, positions: Float[np.ndarray, "users 3"]) -> tuple[Tensor, Tensor]:
        """The nearest measurement's own paths, under new phases."""
        return self.nearest_only().unredrawn().channels(positions, 0)

    def waves(
        self, positions: Float[np.ndarray, "users 3"], key: int, skipped: int = 0
    ) -> PlaneWaves:
        """One draw at each position, without any diffuse part."""
        noise = noise_for(8, key, skipped)
        return self._as_waves(self.paths.paths(positions, noise, skipped, portable=True))

    def _as_waves(self, paths: Paths) -> PlaneWaves:
        rig, lattice = self.paths.rig, self.lattice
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
