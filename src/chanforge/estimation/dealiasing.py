"""Tells delays apart that a comb of subcarriers folds onto each other.

Pilots on every s-th subcarrier show a path's delay only modulo 1/s of the band's range. Its angles
and that remainder are known to a small part of a cell, which is enough to recognise it among the
paths of the measurements nearby, and theirs have whole delays.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor, nn

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import wrap
from chanforge.priors.path_finder import PathFinder
from chanforge.priors.path_match import Own, PathMatch
from chanforge.priors.path_prior import NeighbourPaths, PathPrior
from chanforge.priors.site_draws import hardware_phases, possible_positions, row_runs
from chanforge.radio.arrays import phasors
from chanforge.sampling.fitted_site import FittedSite

_PATHS = 10
_NEIGHBOURS = 6
# A stated position stands for this many places around it, scattered by this much along each axis.
_PLACES_AROUND, _POSITION_ERROR_M = 40, 3.5
# Without one, the user may be at any of this many.
_PLACES_ANYWHERE, _NEIGHBOURS_ANYWHERE = 512, 2
# The paths' errors are not independent, so their joint likelihood is too sure of the place.
_TEMPERING = 0.6
_BINS_PER_TAP = 4


class Dealiased(NamedTuple):
    """The sum of the paths that were found, and the NMSE to expect from their ambiguous delays."""

    channels: Complex[Tensor, "users entries"]
    nmse: Float[Tensor, " users"]


class Dealiaser(nn.Module):
    """Its buffer is the density of all the site's delays. It works on the CPU."""

    delay_density: Tensor

    def __init__(self, model: FittedSite, path_prior: PathPrior) -> None:
        super().__init__()
        self._path_prior, self._phases = path_prior, hardware_phases(model).cpu()
        self._anywhere = path_prior.neighbour_paths(
            possible_positions(model, _PLACES_ANYWHERE)[None], _NEIGHBOURS_ANYWHERE
        )
        self.match = PathMatch(PathFinder(path_prior.lattice).beam_widths, True)
        taps = int(path_prior.lattice.tones.max()) + 1
        self.register_buffer("delay_density", torch.ones(_BINS_PER_TAP * taps))

    def fit(self) -> None:
        """On the measured users, each without their own paths."""
        path_prior, rows = self._path_prior, self._path_prior.some_measured()
        places, bins = path_prior.positions[rows], len(self.delay_density)
        channels = path_prior.measured_at(places)[0].cpu() * self._phases.conj()
        amplitudes, frequencies = PathFinder(path_prior.lattice).find(channels, _PATHS)
        own = Own(power(amplitudes), frequencies, torch.zeros(len(rows)))

        delays, tap = -frequencies[..., -1].flatten(), _BINS_PER_TAP / bins
        # Long delays are fewer, and so each stands for a wider range.
        widths = 0.1 * tap + 0.05 * ((delays + tap) % 1)
        gaps = wrap(torch.arange(bins)[:, None] / bins + delays) / widths
        density = (1 + gaps**2) ** -2 @ (amplitudes.abs().flatten() / widths)
        self.delay_density.copy_(density / density.mean())

        prior = path_prior.neighbour_paths(places[:, None], _NEIGHBOURS).allowed(
            torch.tensor(rows)
        )[0]
        usual, unshifted = self._usual(frequencies[None, ..., -1]), torch.zeros(1)
        self.match.fit(
            lambda: (own.say * self.match.timed(own, prior, unshifted, usual)[0].log()).sum(2)
        )

    def dealias(
        self,
        channels: Complex[Tensor, "users entries"],
        tones: Int[np.ndarray, " seen"],
        noise: Float[Tensor, " users"],
        positions: Float[np.ndarray, "users 3"] | None,
    ) -> Dealiased:
        """From `channels` that are right on `tones`. `noise` is what it would give to a path."""
        lattice, total = (
            self._path_prior.lattice,
            power(
                channels.unflatten(1, (-1, len(self._path_prior.lattice.tones)))[..., tones]
            ).mean((1, 2))
            + 1e-20,
        )
        finder = PathFinder(lattice, tones)
        amplitudes, frequencies = finder.find(channels * self._phases.conj(), _PATHS)
        own = Own(power(amplitudes) / total[:, None], frequencies, noise / total)
        shifts = torch.arange(finder.stride) / finder.stride
        around = (
            None
            if positions is None
            else self._path_prior.neighbour_paths(positions[:, None] + _scatter(), _NEIGHBOURS)
        )
        chances = torch.cat(
            [
                self._chances(
                    own.at(rows), shifts, self._anywhere if around is None else around.at(rows)
                )
                for rows in row_runs(len(channels), 1, 1 if around is None else 8)
            ]
        )
        turns = phasors(shifts[:, None] * torch.tensor(lattice.tones - lattice.tones[tones[0]]))
        summed = finder.summed(amplitudes, frequencies, chances.to(turns) @ turns)
        return Dealiased(summed * self._phases, (own.shares * (1 - chances.square().sum(2))).sum(1))

    def _chances(
        self, own: Own, shifts: Tensor, neighbour_paths: NeighbourPaths
    ) -> Float[Tensor, "users own shifts"]:
        """That each path's delay is the one found less each shift, over the given places."""
        prior = neighbour_paths.allowed(torch.tensor([-1]))[0]
        usual = self._usual(own.frequencies[..., -1] + shifts[:, None, None])
        densities = self.match.timed(own, prior, shifts, usual)
        folded = densities.sum(0)
        where = (_TEMPERING * (own.say * folded.log()).sum(2)).softmax(1)
        return torch.einsum("up,supo->uos", where, densities / folded)

    def _usual(self, frequencies: Tensor) -> Tensor:
        bins = len(self.delay_density)
        return self.delay_density[(frequencies * bins).round().long() % bins]


def _scatter() -> Float[np.ndarray, "places 3"]:
    """A sunflower's spiral with a Gaussian's density, from its centre outwards."""
    steps = np.arange(_PLACES_AROUND)
    radii = _POSITION_ERROR_M * np.sqrt(-2 * np.log(1 - steps / _PLACES_AROUND))
    turns = np.pi * (3 - np.sqrt(5)) * steps
    return np.column_stack([radii * np.cos(turns), radii * np.sin(turns), 0 * radii])
