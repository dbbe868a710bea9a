"""The paths that nearby measurements lend to a position, as frequencies on the model's lattice."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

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
from chanforge.uses.lattice import Lattice
from chanforge.uses.site_draws import noise_for, row_runs, split_level

# A kernel this sharp always chooses the nearest measurement.
_NEAREST_ONLY = 1000.0


class Waves(NamedTuple):
    """Plane waves.

    Attributes:
        shares: of the user's power.
        frequencies: cycles for each step along each axis of the lattice that has more than one.
        level: the logarithm of the power of an entry.
    """

    shares: Float[Tensor, "*users paths"]
    frequencies: Float[Tensor, "*users paths axes"]
    level: Float[Tensor, "*users"]


@dataclass(frozen=True, eq=False)
class Lender:
    """A default model that is made of paths. `skipped` passes over that many nearest measurements."""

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

    @property
    def spacing(self) -> float:
        """The usual distance between them."""
        return self.paths.drafts.neighbours.spacing

    @property
    def kinds(self) -> Int[Tensor, "measured paths"]:
        """Of their paths' sources."""
        return self.paths.drafts.sources.kinds.cpu()

    def nearest_only(self) -> "Lender":
        kernel = replace(self.paths.donor_kernel, sharpness=_NEAREST_ONLY, radial=1.0)
        return replace(self, paths=replace(self.paths, donor_kernel=kernel))

    def unredrawn(self) -> "Lender":
        """Without the diffusion, for a caller who allows for the drafts' errors in its own way."""
        return replace(self, paths=replace(self.paths, redrawing=None))

    def nearest(self, positions: Float[np.ndarray, "users 3"]) -> Int[np.ndarray, "users nearest"]:
        """Rows of `self.positions`, the nearest first. Each place counts once."""
        return self.paths.drafts.neighbours.near(positions).users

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

    def waves(self, positions: Float[np.ndarray, "users 3"], key: int, skipped: int = 0) -> Waves:
        """One draw at each position."""
        return self._as_waves(self.paths.paths(positions, noise_for(8, key, skipped), skipped))

    def _as_waves(self, paths: Paths) -> Waves:
        rig, lattice = self.paths.rig, self.lattice
        way = -1 if rig.uplink else 1
        user, station = (lattice.rx, lattice.tx)[::way]
        ends = {"user": _corner(rig.user, user), "station": _corner(rig.station, station)}
        taps = port_coefficients(paths, replace(rig, **ends), curvature=False)
        shapes, level = split_level(taps, self.device)
        taps = shapes.view(taps.shape)
        turns = torch.cat([taps[:, :, 1:, 0], taps[:, :, 0, 1:]][::way], 2)
        cycles = [(turns * taps[:, :, :1, 0].conj()).angle() / (2 * math.pi)]
        if len(lattice.tones) > 1:
            cycles.append(-np.ptp(rig.tones_hz) / lattice.tones.max() * paths.delays_s[..., None])
        shares = power(taps).mean((2, 3)) / taps.shape[1]
        return Waves(shares, torch.cat(cycles, 2), level + math.log(taps.shape[1]))


def _corner(antennas: Antennas, ports: np.ndarray) -> Antennas:
    """The first port of a grid of them, and the next along each axis."""
    steps = [ports.take(1, axis).flat[0] for axis, size in enumerate(ports.shape) if size > 1]
    kept = [ports.flat[0], *steps]
    facings = None if antennas.facings is None else antennas.facings[kept]
    positions, slants = antennas.positions_m[kept], antennas.slants_deg[kept]
    return Antennas(positions, slants, antennas.axes, antennas.pattern, facings)
