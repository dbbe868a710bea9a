"""What the site model leads one to expect of a user's spectrum, before anything is observed."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from chanforge.generators.model import Model
from chanforge.generators.site import SiteGenerator
from chanforge.networks.magnitudes import power
from chanforge.radio.paths import Paths
from chanforge.radio.render import port_coefficients, render
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.path_model import PathModel
from chanforge.uses.beam_grid import BeamGrid
from chanforge.uses.site_draws import channels_at, hardware_phases, noise_for, row_runs, split_level

_DRAWS = 16
# Of those, how many pass over the nearest measurements: one, then two, and so on.
_FURTHER = 8


class Expectation(NamedTuple):
    """For each user. A spectrum is each cell's share of the power.

    Attributes:
        likely: the mean spectrum of the model's draws.
        possible: a spectrum in which faint paths and further measurements have more say.
        site: the mean spectrum of the whole site.
        level: the logarithm of the power of an entry.
        placed: whether these are for the user's position. If not, all three spectra are the site's.
    """

    likely: Float[Tensor, "users cells"]
    possible: Float[Tensor, "users cells"]
    site: Float[Tensor, "users cells"]
    level: Float[Tensor, " users"]
    placed: Bool[Tensor, " users"]

    @classmethod
    def anywhere(cls, site: Float[Tensor, "users cells"], level: Tensor) -> "Expectation":
        level = level.expand(len(site))
        return cls(site, site, site, level, torch.zeros_like(level, dtype=torch.bool))

    def placing(self, placed: Tensor, likely: Tensor, possible: Tensor, level: Tensor) -> "Expectation":
        """With these values, one row for each user who is `placed`."""
        own = (self.likely, likely), (self.possible, possible), (self.level, level)
        likely, possible, level = (old.index_put((placed,), new) for old, new in own)
        return Expectation(likely, possible, self.site, level, placed)


def spectra_at(
    model: Model, grid: BeamGrid, positions: Float[np.ndarray, "users 3"], key: int, blind: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """`likely`, `possible` and `level`. If `blind`, as if the nearest measurement were missing."""
    paths, parts = _path_model(model), []
    on_grid = paths is not None and grid.lattice.exact
    for rows in row_runs(len(positions), grid.cells * (4 if on_grid else _DRAWS), 2**19):
        if paths is not None and on_grid:
            parts.append(_of_paths(paths, grid, positions[rows], key + rows.start, int(blind)))
        else:
            parts.append(_of_channels(model, grid, positions[rows], key + rows.start))
    likely, possible, level = map(torch.cat, zip(*parts, strict=True))
    return normalize(likely, 1), normalize(possible, 1), level


def measured_alike(
    model: Model, positions: Float[np.ndarray, "users 3"], key: int
) -> tuple[Tensor, Tensor]:
    """As `channels_at`, but from the nearest measurement alone, which `blind` spectra don't know."""
    if (paths := _path_model(model)) is None:
        return channels_at(model, positions, key)
    paths = replace(paths, donor_kernel=replace(paths.donor_kernel, sharpness=100.0, radial=1.0))
    parts = [
        split_level(render(paths.paths(positions[rows], noise_for(key, rows.start)), paths.rig), model.device)
        for rows in row_runs(len(positions), max(math.prod(model.channel_shape), 1024))
    ]
    shapes, levels = map(torch.cat, zip(*parts, strict=True))
    return shapes, levels


def _path_model(model: Model) -> PathModel | None:
    generator = model.generator
    if isinstance(generator, SiteGenerator) and isinstance(generator.model, PathModel):
        return generator.model
    return None


def _of_channels(model: Model, grid: BeamGrid, positions: np.ndarray, key: int) -> tuple[Tensor, ...]:
    shapes, levels = channels_at(model, positions.repeat(_DRAWS, axis=0), 1, key)
    spectra = power(grid.analyse(shapes * hardware_phases(model).conj())).unflatten(0, (-1, _DRAWS))
    return spectra.sum(1), spectra.sqrt().sum(1), levels.view(-1, _DRAWS).mean(1)


def _of_paths(
    model: PathModel, grid: BeamGrid, positions: np.ndarray, key: int, skipped: int
) -> tuple[Tensor, ...]:
    """Paths go straight into their cells: that is sharper than a channel's spectrum, and quicker."""
    # Redrawing would only blur what the network can blur for itself.
    drafts, noise, own = replace(model, redrawing=None), noise_for(1, key), _DRAWS - _FURTHER
    draws = [drafts.paths(positions.repeat(own, axis=0), noise, skipped)]
    draws += [drafts.paths(positions, noise, skipped + 1 + rank) for rank in range(_FURTHER)]
    parts = [_frequencies(paths, model.rig, grid) for paths in draws]
    powers, frequencies = (
        torch.cat([part.unflatten(0, (len(positions), -1)) for part in column], 1)
        for column in zip(*parts, strict=True)
    )
    totals = powers.sum(2, keepdim=True).clamp(min=1e-300)
    shares = (powers / totals).float()
    ranks = torch.arange(2, 2 + _FURTHER, device=shares.device)
    say = torch.cat([shares.new_full((own,), 1 / own), ranks**-_RANK])[:, None]
    say = say * shares.sqrt(), say**_LIKELY * shares * (torch.arange(_DRAWS)[:, None] < own) + say*shares*_MIX
    possible, likely = grid.deposit(frequencies.flatten(1, 2), torch.stack(say).flatten(2))
    return likely, possible, totals[:, :own, 0].log().mean(1).float()
_RANK=1.5
_LIKELY=1
_MIX=0


def _frequencies(paths: Paths, rig: Rig, grid: BeamGrid) -> tuple[Tensor, Tensor]:
    """Each path's power in an entry, and its cycles for each step along each axis of the grid."""
    lattice = grid.lattice
    user, station = (lattice.rx, lattice.tx)[:: -1 if rig.uplink else 1]
    few = replace(rig.ideal(), user=_corner(rig.user, user), station=_corner(rig.station, station))
    taps = port_coefficients(paths, few, curvature=False)
    # By way of the peak: the square of a float32 below 1e-19 underflows.
    peaks = torch.view_as_real(taps).flatten(1).abs().amax(1).clamp(min=1e-37)
    taps = taps * (1 / peaks)[:, None, None, None]
    turns = [taps[:, :, 1:, 0], taps[:, :, 0, 1:]][:: -1 if rig.uplink else 1]
    turns = torch.cat(turns, 2) * taps[:, :, :1, 0].conj()
    cycles = [turns.imag.contiguous().atan2(turns.real.contiguous()) / (2 * math.pi)]
    if len(lattice.tones) > 1:
        step_hz = np.ptp(rig.tones_hz) / lattice.tones.max()
        cycles.append(-step_hz * paths.delays_s[..., None])
    return power(taps).mean((2, 3)) * peaks.double()[:, None] ** 2, torch.cat(cycles, 2)


def _corner(antennas: Antennas, ports: np.ndarray) -> Antennas:
    """The first port of a grid of them, and the next along each axis."""
    steps = [ports.take(1, axis).flat[0] for axis, size in enumerate(ports.shape) if size > 1]
    kept = [ports.flat[0], *steps]
    facings = None if antennas.facings is None else antennas.facings[kept]
    positions, slants = antennas.positions_m[kept], antennas.slants_deg[kept]
    return replace(antennas, positions_m=positions, slants_deg=slants, facings=facings, responses=None)
