"""The paths that measurements lend to places all over a site, and how well they explain a channel."""

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.generators.model import Model
from chanforge.measurement.aperture import Aperture, Link, unit_norm
from chanforge.measurement.pursuit import find_components
from chanforge.site.sources import Kind
from chanforge.uses.lent_paths import Lender, Waves
from chanforge.uses.path_match import Lent, PathMatch, strength
from chanforge.uses.position_posterior import Evidence, gain_evidence
from chanforge.uses.site_draws import possible_positions, hardware_phases, row_runs

_PLACES = 2**15
_DONORS = 6
_PATHS = 8
# A first look takes in a part of the places, with half of the donors and of the channel's paths.
_COARSE_SHARE = 1 / 16
_CANDIDATES = 768
_MOST_REHEARSED = 400


class PathLibrary:
    """Its rehearsed users are the measured ones, each located without their own paths."""

    def __init__(self, model: Model, lender: Lender) -> None:
        self._lender, lattice = lender.nearest_only().unredrawn(), lender.lattice
        self._undo_hardware = hardware_phases(model).conj()
        band = Aperture.at(1.0 * lattice.tones[:, None][:, : len(lattice.tones) > 1])
        self._link = Link(Aperture.grid(lattice.rx.shape), Aperture.grid(lattice.tx.shape), band)
        self.places = possible_positions(model, _PLACES)
        self._lent = self._lent_to(self.places)
        self._coarse = int(_COARSE_SHARE * len(self.places))
        self._cells = torch.tensor(KDTree(self.places[: self._coarse]).query(self.places)[1])

        # One user for each place: a second one there would give the first away.
        rows = np.unique(lender.nearest(lender.positions)[:, 0])
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_REHEARSED]
        self._true, self._hidden = lender.positions[rows], torch.tensor(rows)
        self._measured = self._own(*self._lender.channels(self._true, 0))
        self._match = PathMatch(torch.tensor(self._link.beam_widths).float(), band.axes > 0)
        at_home = [part[:, None] for part in self._lent_to(self._true)]
        self._match.fit(self._measured, _allowed(at_home, self._hidden)[0])

    def rehearsal(self) -> tuple[Evidence, Float[np.ndarray, "users 3"]]:
        """The evidence for users whose positions are known, and those."""
        return self._evidence(self._measured, self._hidden), self._true

    def evidence(
        self, channels: Complex[Tensor, "users entries"], levels: Float[Tensor, " users"]
    ) -> Evidence:
        """Of the gain and of the paths."""
        return self._evidence(self._own(channels, levels), torch.full((len(levels),), -1))

    def _evidence(self, own: Waves, hidden: Int[Tensor, " users"]) -> Evidence:
        parts = []
        coarse = [part[None, : self._coarse, : _DONORS // 2] for part in self._lent]
        for rows in row_runs(len(hidden), 1, 1):
            user = Waves(*(part[rows] for part in own))
            few = Waves(user.shares[:, : _PATHS // 2], user.frequencies[:, : _PATHS // 2], user.level)
            first = self._match(few, _allowed(coarse, hidden[rows])[0])
            places = first[:, self._cells].topk(min(_CANDIDATES, len(self.places))).indices
            lent, levels = _allowed([part[places] for part in self._lent], hidden[rows])
            kinds = [gain_evidence(user.level, levels), self._match(user, lent)]
            parts.append(Evidence(places, torch.stack(kinds, 1)))
        return Evidence.join(parts)

    def _own(self, channels: Tensor, levels: Tensor) -> Waves:
        lattice = self._lender.lattice
        channels = (channels * self._undo_hardware).cpu()
        channels = channels.view(len(channels), lattice.rx.size, lattice.tx.size, -1)
        channels = unit_norm(channels[:, lattice.rx.ravel()][:, :, lattice.tx.ravel()])
        count = min(_PATHS, self._link.most_paths)
        found = find_components(self._link, channels, count, rounds=2).strongest_first()
        return Waves(torch.nn.functional.normalize(found.powers, 1), found.frequencies, levels.cpu())

    def _lent_to(self, places: Float[np.ndarray, "places 3"]) -> list[Tensor]:
        """Donors, levels, frequencies and traits, whose second axis is of donors."""
        lender, parts = self._lender, []
        for rank, donors in enumerate(lender.nearest(places).T[:_DONORS]):
            shares, frequencies, level = (part.cpu() for part in lender.waves(places, 0, rank))
            shares, kept = shares.topk(min(_PATHS, shares.shape[1]))
            walked = np.linalg.norm(places - lender.positions[donors], axis=1) / lender.spacing
            kinds = lender.kinds[donors].gather(1, kept)
            traits = [strength(shares), torch.tensor(walked + 0.2).float().log()[:, None].expand_as(kept)]
            traits += [kinds == kind for kind in (Kind.DIRECT, Kind.CLUSTER, Kind.POINT)]
            frequencies = frequencies.take_along_dim(kept[..., None], 1)
            parts.append((torch.tensor(donors), level, frequencies, torch.stack(traits, 2)))
        return [torch.stack(column, 1) for column in zip(*parts, strict=True)]


def _allowed(parts: list[Tensor], hidden: Int[Tensor, " users"]) -> tuple[Lent, Tensor]:
    """The paths at each user's places without those of their `hidden` donor, and the level there."""
    donors, levels, frequencies, traits = parts
    is_hidden = donors == hidden[:, None, None]
    log_odds = (-30.0 * is_hidden).repeat_interleave(frequencies.shape[3], 2)
    nearest = levels.gather(2, is_hidden.byte().argmin(2, keepdim=True))[..., 0]
    return Lent(frequencies.flatten(2, 3), traits.flatten(2, 3), log_odds), nearest
