"""Generated channels all over a site, and how well each explains a given channel."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor
from torch.nn.functional import embedding_bag

from chanforge.generators.model import Model
from chanforge.progress import track
from chanforge.uses.likeness import Viewer, spatial_likeness
from chanforge.uses.site_draws import channels_at, covered_positions, row_runs, split_level

_MOST_PLACES = 2**14
# Of all the channels that are drawn.
_MOST_ENTRIES = 2**27
_PROFILE_CELLS = 96
_ORIGINS = 3


@dataclass(frozen=True)
class Library:
    """What is kept of one draw, and of the model's mean if it has one, at each of many places.

    Attributes:
        looks: of the draws, and then of the means.
        cells, amplitudes: the strongest part of each draw's profile.
    """

    viewer: Viewer
    positions: Float[np.ndarray, "places 3"]
    looks: list[Tensor]
    cells: Int[Tensor, "places kept"]
    amplitudes: Float[Tensor, "places kept"]
    levels: Float[Tensor, " places"]

    @classmethod
    def of(cls, model: Model) -> "Library":
        viewer, entries = Viewer(model), math.prod(model.channel_shape)
        positions = covered_positions(model, min(_MOST_PLACES, max(1024, _MOST_ENTRIES // entries)))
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
        cells, amplitudes, levels, *looks = map(torch.cat, zip(*parts, strict=True))
        # Each subcarrier's matrix in one piece, as the products read it.
        looks = [each.transpose(0, 1).contiguous().transpose(0, 1) for each in looks]
        return cls(viewer, positions, looks, cells, amplitudes, levels)

    def evidence(
        self, channels: Complex[Tensor, "users entries"], levels: Float[Tensor, " users"]
    ) -> Float[Tensor, "users kinds places"]:
        """Log-likelihoods up to a factor each: of the gain, the profile and the ports' covariance.

        A Gaussian residual of unknown power has a likelihood that is a power of 1 - likeness.
        """
        profiles = self.viewer.profiles(channels, _ORIGINS).flatten(0, 1).T.contiguous()
        overlaps = embedding_bag(
            self.cells, profiles, per_sample_weights=self.amplitudes, mode="sum"
        )
        likenesses = [overlaps.T.unflatten(0, (-1, _ORIGINS)).amax(1).square()]
        looks = self.viewer.looks(channels)[None]
        likenesses += [spatial_likeness(looks, known[None])[0] for known in self.looks]
        gain = (levels[:, None] - self.levels).square().log1p()
        return -torch.stack([gain, *((1.002 - each).log() for each in likenesses)], 1)
