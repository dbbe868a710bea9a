"""Tells delays apart that a comb of subcarriers folds onto each other.

Pilots on every s-th subcarrier show a path's delay only modulo 1/s of the band's range. Its angles
and that remainder are known to a small part of a cell, which is enough to recognise it among the
paths that measurements nearby lend, and theirs have whole delays.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor, nn

from chanforge.generators.model import Model
from chanforge.measurement.aperture import wrap
from chanforge.networks.magnitudes import power
from chanforge.radio.arrays import phasors
from chanforge.uses.lent_paths import Lender, Loans
from chanforge.uses.own_paths import PathFinder
from chanforge.uses.path_match import Own, PathMatch
from chanforge.uses.site_draws import hardware_phases, possible_positions, row_runs

_PATHS = 10
_DONORS = 6
# A stated position stands for this many places around it, scattered by this much along each axis.
_PLACES_AROUND, _POSITION_ERROR_M = 40, 3.5
# Without one, the user may be at any of this many.
_PLACES_ANYWHERE, _DONORS_ANYWHERE = 512, 2
# The paths' errors are not independent, so their joint likelihood is too sure of the place.
_TEMPERING = 0.6
_BINS_PER_TAP = 4


class Unfolded(NamedTuple):
    """The sum of the paths that were found, and the NMSE to expect from their doubtful delays."""

    channels: Complex[Tensor, "users entries"]
    nmse: Float[Tensor, " users"]


class Unfolder(nn.Module):
    """Its buffer is the density of all the site's delays. It works on the CPU."""

    delay_density: Tensor

    def __init__(self, model: Model, lender: Lender) -> None:
        super().__init__()
        self._lender, self._phases = lender, hardware_phases(model).cpu()
        self._anywhere = lender.loans(
            possible_positions(model, _PLACES_ANYWHERE)[None], _DONORS_ANYWHERE
        )
        self.match = PathMatch(PathFinder(lender.lattice).beam_widths, True)
        taps = int(lender.lattice.tones.max()) + 1
        self.register_buffer("delay_density", torch.ones(_BINS_PER_TAP * taps))

    def fit(self) -> None:
        """On the measured users, each without their own paths."""
        lender, rows = self._lender, self._lender.some_measured()
        places, bins = lender.positions[rows], len(self.delay_density)
        channels = lender.measured_at(places)[0].cpu() * self._phases.conj()
        amplitudes, frequencies = PathFinder(lender.lattice).find(channels, _PATHS)
        own = Own(power(amplitudes), frequencies, torch.zeros(len(rows)))

        delays, tap = -frequencies[..., -1].flatten(), _BINS_PER_TAP / bins
        # Long delays are fewer, and so each stands for a wider range.
        widths = 0.1 * tap + 0.05 * ((delays + tap) % 1)
        gaps = wrap(torch.arange(bins)[:, None] / bins + delays) / widths
        density = (1 + gaps**2) ** -2 @ (amplitudes.abs().flatten() / widths)
        self.delay_density.copy_(density / density.mean())

        lent = lender.loans(places[:, None], _DONORS).allowed(torch.tensor(rows))[0]
        usual, unshifted = self._usual(frequencies[None, ..., -1]), torch.zeros(1)
        self.match.fit(
            lambda: (own.say * self.match.timed(own, lent, unshifted, usual)[0].log()).sum(2)
        )

    def unfold(
        self,
        channels: Complex[Tensor, "users entries"],
        tones: Int[np.ndarray, " seen"],
        noise: Float[Tensor, " users"],
        positions: Float[np.ndarray, "users 3"] | None,
    ) -> Unfolded:
        """From `channels` that are right on `tones`. `noise` is what it would give to a path."""
        lattice, total = (
            self._lender.lattice,
            power(channels.unflatten(1, (-1, len(self._lender.lattice.tones)))[..., tones]).mean(
                (1, 2)
            )
            + 1e-20,
        )
        finder = PathFinder(lattice, tones)
        amplitudes, frequencies = finder.find(channels * self._phases.conj(), _PATHS)
        own = Own(power(amplitudes) / total[:, None], frequencies, noise / total)
        shifts = torch.arange(finder.stride) / finder.stride
        around = (
            None
            if positions is None
            else self._lender.loans(positions[:, None] + _scatter(), _DONORS)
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
        return Unfolded(summed * self._phases, (own.shares * (1 - chances.square().sum(2))).sum(1))

    def _chances(self, own: Own, shifts: Tensor, loans: Loans) -> Float[Tensor, "users own shifts"]:
        """That each path's delay is the one found less each shift, over the places of `loans`."""
        lent = loans.allowed(torch.tensor([-1]))[0]
        usual = self._usual(own.frequencies[..., -1] + shifts[:, None, None])
        densities = self.match.timed(own, lent, shifts, usual)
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
