"""The paths that measurements lend to places all over a site, and how they explain a channel."""

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.generators.model import Model
from chanforge.networks.magnitudes import power
from chanforge.uses.lent_paths import Lender
from chanforge.uses.own_paths import PathFinder
from chanforge.uses.path_match import Own, PathMatch
from chanforge.uses.position_posterior import PlaceEvidence, gain_evidence
from chanforge.uses.site_draws import hardware_phases, possible_positions, row_runs

_PLACES = 2**15
_DONORS = 6
_PATHS = 8
# A first look takes in a part of the places, with half of the donors and of the channel's paths.
_COARSE_SHARE = 1 / 16
_CANDIDATES = 768


class PathLibrary:
    """Its rehearsed users are the measured ones, each located without their own paths."""

    def __init__(self, model: Model, lender: Lender) -> None:
        self._finder, self._undo_hardware = (
            PathFinder(lender.lattice),
            hardware_phases(model).conj(),
        )
        self.places = possible_positions(model, _PLACES)
        self._loans, coarse = lender.loans(self.places, _DONORS), int(_COARSE_SHARE * _PLACES)
        self._coarse = self._loans.at(np.s_[None, :coarse, : _DONORS // 2])
        self._cells = torch.tensor(KDTree(self.places[:coarse]).query(self.places)[1])

        rows = lender.some_measured()
        self._true, self._hidden = lender.positions[rows], torch.tensor(rows)
        channels, self._levels = lender.measured_at(self._true)
        self._measured = self._own(channels)
        self._match = PathMatch(self._finder.beam_widths, len(lender.lattice.tones) > 1)
        at_home = lender.loans(self._true[:, None], _DONORS).allowed(self._hidden)[0]
        self._match.fit(lambda: self._match.untimed(self._measured, at_home))

    def rehearsal(self) -> tuple[PlaceEvidence, Float[np.ndarray, "users 3"]]:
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
            lent, expected = self._loans.at(places).allowed(hidden[rows])
            kinds = [
                gain_evidence(levels[rows].cpu(), expected),
                self._match.untimed(own.at(rows), lent),
            ]
            parts.append(PlaceEvidence(places, torch.stack(kinds, 1)))
        return PlaceEvidence.join(parts)

    def _own(self, channels: Tensor) -> Own:
        amplitudes, frequencies = self._finder.find(channels * self._undo_hardware, _PATHS)
        return Own(power(amplitudes), frequencies, torch.zeros(len(channels)))
