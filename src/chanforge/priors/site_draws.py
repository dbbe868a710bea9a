"""What the uses ask of a site model, in the forms that they work with."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.formats.slabs import slabs
from chanforge.learning.randomness import RowNoise
from chanforge.radio.regions import UNIFORMS_PER_POSITION
from chanforge.sampling.deployment import draw
from chanforge.sampling.fitted_site import FittedSite
from chanforge.site.generator import PathGenerator

# The first part of a key for noise, apart from those of `Purpose`.
_PURPOSE = 100
_UNFORESEEN_COVERAGE = 0.1


def row_runs(rows: int, values_per_row: int, values: int = 2**21) -> Iterator[slice]:
    """Runs of rows with about `values` values in each."""
    return slabs(rows, max(1, values // values_per_row))


def noise_for(*key: int) -> RowNoise:
    return RowNoise(_PURPOSE, *key)


def covered_positions(model: FittedSite, count: int, seed: int = 0) -> Float[np.ndarray, "count 3"]:
    """Positions spread over the part of the measured region that has a path."""
    return model.draws(count, seed=seed).positions


def possible_positions(
    model: FittedSite, count: int, seed: int = 0
) -> Float[np.ndarray, "count 3"]:
    """Where a user with a path may be: also a little beyond the region, and in unlikely spots."""
    rng, measured = np.random.default_rng(seed), np.unique(model.region.positions, axis=0)
    spacing = np.median(KDTree(measured).query(measured, [min(2, len(measured))])[0])
    offered = model.region.draw(rng.random((2 * count, UNIFORMS_PER_POSITION)))
    offered += spacing * rng.normal(size=offered.shape) * [1, 1, 0]
    chances = model.generator.coverage_chance(offered) + _UNFORESEEN_COVERAGE
    return offered[rng.permutation(np.argsort(rng.exponential(size=2 * count) / chances)[:count])]


def channels_at(
    model: FittedSite, positions: Float[np.ndarray, "users 3"], *key: int
) -> tuple[Complex[Tensor, "users entries"], Float[Tensor, " users"]]:
    """One draw with a path at each position, split as by `split_level`."""
    entries = math.prod(model.channel_shape)
    shapes = torch.empty(len(positions), entries, dtype=torch.complex64, device=model.device)
    levels = torch.empty(len(positions), device=model.device)
    for rows in row_runs(len(positions), max(entries, 1024)):
        drawn = draw(model.generator, positions[rows], noise_for(*key, rows.start))
        shapes[rows], levels[rows] = split_level(drawn, model.device)
    return shapes, levels


def split_level(
    channels: Complex[np.ndarray | Tensor, "users ..."], device: torch.device
) -> tuple[Complex[Tensor, "users entries"], Float[Tensor, " users"]]:
    """Flat channels whose entries have unit mean power, and the logarithm of that power."""
    if isinstance(channels, np.ndarray):
        channels = torch.from_numpy(np.require(channels, np.complex64, ["C", "W"]))
    flat = channels.to(device).flatten(1)
    parts = torch.view_as_real(flat).flatten(1)
    # By way of the peak: the square of a float32 below 1e-19 underflows.
    peaks = parts.abs().amax(1, keepdim=True).clamp(min=1e-37)
    parts = parts / peaks
    sizes = (parts.norm(dim=1, keepdim=True) / math.sqrt(flat.shape[1])).clamp(min=1e-9)
    shapes = torch.view_as_complex(parts.div_(sizes).unflatten(1, (-1, 2)))
    return shapes, 2 * (peaks.log() + sizes.log())[:, 0]


def hardware_phases(model: FittedSite) -> Complex[Tensor, " entries"]:
    """The phase that the ports' cables and filters give each entry, where the model found it."""
    phases = np.ones((*model.channel_shape, 1)[:3], np.complex64)
    if isinstance(model.generator, PathGenerator):
        rig = model.generator.rig
        ends = (rig.station, rig.user) if rig.uplink else (rig.user, rig.station)
        for other_axis, end in zip((1, 0), ends, strict=True):
            if end.responses is not None:
                phases *= np.expand_dims(np.exp(1j * np.angle(end.responses)), other_axis)
    return torch.tensor(phases.ravel(), device=model.device)
