"""The measured paths, moved to places all over a site, and how they explain a channel."""

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.localisation.position_posterior import PlaceEvidence, gain_evidence
from chanforge.priors.path_finder import PathFinder
from chanforge.priors.path_match import Own, PathMatch
from chanforge.priors.path_prior import PathPrior
from chanforge.priors.site_draws import hardware_phases, possible_positions, row_runs
from chanforge.sampling.fitted_site import FittedSite

_PLACES = 2**15
_NEIGHBOURS = 6
_PATHS = 8
# A first look takes in a part of the places, with half of the neighbours and of their paths.
_COARSE_SHARE = 1 / 16
_CANDIDATES = 768


class PathFingerprints:
    """Its known users are the measured ones, each located without their own paths."""

    def __init__(self, model: FittedSite, path_prior: PathPrior) -> None:
        self._finder, self._undo_hardware = (
            PathFinder(path_prior.lattice),
            hardware_phases(model).conj(),
        )
        self.places = possible_positions(model, _PLACES)
        self._neighbour_paths, coarse = (
            path_prior.neighbour_paths(self.places, _NEIGHBOURS),
            int(_COARSE_SHARE * _PLACES),
        )
        self._coarse = self._neighbour_paths.at(np.s_[None, :coarse, : _NEIGHBOURS // 2])
        self._cells = torch.tensor(KDTree(self.places[:coarse]).query(self.places)[1])

        rows = path_prior.some_measured()
        self._true, self._hidden = path_prior.positions[rows], torch.tensor(rows)
        channels, self._levels = path_prior.measured_at(self._true)
        self._measured = self._own(channels)
        self._match = PathMatch(self._finder.beam_widths, len(path_prior.lattice.tones) > 1)
        at_home = path_prior.neighbour_paths(self._true[:, None], _NEIGHBOURS).allowed(
            self._hidden
        )[0]
        self._match.fit(lambda: self._match.untimed(self._measured, at_home))

    def known_users(self) -> tuple[PlaceEvidence, Float[np.ndarray, "users 3"]]:
        """The evidence for users whose positions are known, and those."""
        return self._evidence(self._measured, self._levels, self._hidden), self._true

    def evidence(
        self, channels: Complex[Tensor, "users entries"], levels: Float[Tensor, " users"]
    ) -> PlaceEvidence:
        """Of the gain and of the paths."""
        return self._evidence(self._own(channels), levels, torch.full((len(levels),), -1))

    def _evidence(self, own: Own, levels: Tensor, hidden: Int[Tensor, " users"]) -> PlaceEvidence:
        parts = []
        for rows in row_runs(len(hidden), 1, 1):
            first = self._match.untimed(
                own.at(rows, _PATHS // 2), self._coarse.allowed(hidden[rows])[0]
            )
            places = first[:, self._cells].topk(min(_CANDIDATES, len(self.places))).indices
            prior, expected = self._neighbour_paths.at(places).allowed(hidden[rows])
            kinds = [
                gain_evidence(levels[rows].cpu(), expected),
                self._match.untimed(own.at(rows), prior),
            ]
            parts.append(PlaceEvidence(places, torch.stack(kinds, 1)))
        return PlaceEvidence.join(parts)

    def _own(self, channels: Tensor) -> Own:
        amplitudes, frequencies = self._finder.find(channels * self._undo_hardware, _PATHS)
        return Own(power(amplitudes), frequencies, torch.zeros(len(channels)))
