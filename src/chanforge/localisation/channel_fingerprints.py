"""Generated channels all over a site, and how well each explains a given channel."""

import math

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor
from torch.nn.functional import embedding_bag

from chanforge.localisation.position_posterior import PlaceEvidence, gain_evidence
from chanforge.priors.site_draws import (
    channels_at,
    noise_for,
    possible_positions,
    row_runs,
    split_level,
)
from chanforge.priors.spatial_profiles import SpatialProfiler, spatial_similarity
from chanforge.progress import track
from chanforge.sampling.fitted_site import FittedSite

_MOST_PLACES = 2**14
# Of all the channels that are drawn.
_MOST_ENTRIES = 2**27
_PROFILE_CELLS = 96
_ORIGINS = 3
_KNOWN_USERS = 300
_KNOWN_SNR_DB = 20
_GAIN_ERROR_DB = 3.0


class ChannelFingerprints:
    """Keeps what it needs of one draw, and of the model's mean if it has one, at many places."""

    def __init__(self, model: FittedSite) -> None:
        self._model, self._viewer = model, SpatialProfiler(model)
        viewer, entries = self._viewer, math.prod(model.channel_shape)
        positions = possible_positions(
            model, min(_MOST_PLACES, max(1024, _MOST_ENTRIES // entries))
        )
        parts = []
        for rows in track(list(row_runs(len(positions), entries, 2**19)), "Drawing the site"):
            channels, levels = channels_at(model, positions[rows], 4, rows.start)
            profiles = viewer.profiles(channels, 1)[:, 0]
            amplitudes, cells = profiles.topk(min(_PROFILE_CELLS, profiles.shape[1]), sorted=False)
            part = [
                cells,
                torch.nn.functional.normalize(amplitudes),
                levels,
                viewer.looks(channels),
            ]
            if (means := model.generator.mean(positions[rows])) is not None:
                part.append(viewer.looks(split_level(means, model.device)[0]))
            parts.append(part)
        self._cells, self._amplitudes, self._levels, *looks = map(
            torch.cat, zip(*parts, strict=True)
        )
        # Each subcarrier's matrix in one piece, as the products read it.
        self._looks = [each.transpose(0, 1).contiguous().transpose(0, 1) for each in looks]
        self.places = positions

    def known_users(self) -> tuple[PlaceEvidence, Float[np.ndarray, "users 3"]]:
        """The evidence for generated users, spoiled as real ones would be, and their positions."""
        true = possible_positions(self._model, _KNOWN_USERS, seed=1)
        shapes, levels = channels_at(self._model, true, 6)
        noise = noise_for(9)
        added = torch.from_numpy(noise.complex_normal(*shapes.shape)).to(shapes.device)
        errors = torch.from_numpy(noise.normal(len(levels))).to(shapes.device)
        shapes = shapes + added * 10 ** (-_KNOWN_SNR_DB / 20)
        levels = levels + errors * (_GAIN_ERROR_DB * math.log(10) / 10)
        runs = row_runs(len(true), len(self.places), 2**19)
        return PlaceEvidence.join(
            [self.evidence(shapes[rows], levels[rows]) for rows in runs]
        ), true

    def evidence(
        self, channels: Complex[Tensor, "users entries"], levels: Float[Tensor, " users"]
    ) -> PlaceEvidence:
        """Of the gain, the profile and the ports' covariance.

        A Gaussian residual of unknown power has a likelihood that is a power of 1 - similarity.
        """
        profiles = self._viewer.profiles(channels, _ORIGINS).flatten(0, 1).T.contiguous()
        overlaps = embedding_bag(
            self._cells, profiles, per_sample_weights=self._amplitudes, mode="sum"
        )
        similarities = [overlaps.T.unflatten(0, (-1, _ORIGINS)).amax(1).square()]
        looks = self._viewer.looks(channels)[None]
        similarities += [spatial_similarity(looks, known[None])[0] for known in self._looks]
        scores = [
            gain_evidence(levels, self._levels[None]),
            *(-(1.002 - each).log() for each in similarities),
        ]
        everywhere = torch.arange(len(self.places)).expand(len(levels), -1)
        return PlaceEvidence(everywhere, torch.stack(scores, 1).cpu())
