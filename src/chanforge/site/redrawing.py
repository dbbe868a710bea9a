"""The diffusion's place in a draw: a draft is noised by as much as drafts miss, and denoised."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.site.denoiser import Given, PathDenoiser
from chanforge.site.drafts import Draft, Drafts
from chanforge.site.sources import Kind
from chanforge.site.tracking import FAINTEST_LEVEL
from chanforge.training.randomness import RowNoise, seeded_weights
from chanforge.training.weights import export_weights, import_weights

_POSITION_VIEWS = 8
# The starting noise level for 100 measurements, one spacing from the donor, in units of the miss.
_STRENGTH = 0.8
_LEAST_DOUBT = 0.2


@dataclass(frozen=True, eq=False)
class Redrawing:
    """A trained denoiser, with the usual miss in each coordinate and each path's own."""

    units: Float[Tensor, " coordinates"]
    doubts: Float[Tensor, "users distinct"]
    weights: dict[str, np.ndarray]

    @classmethod
    def fit(
        cls,
        drafts: Drafts,
        left_out_donors: Int[np.ndarray, " left_out"],
        steps: int,
        seed: int,
        device: torch.device,
    ) -> "Redrawing":
        units, misses = drafts.errors(left_out_donors)
        # A miss read from three neighbours is rough, so it is only partly believed.
        doubts = (misses**0.85).clamp(_LEAST_DOUBT, 6)
        # A source moves exactly, even where it is hidden from the neighbours. Its place is as sure
        # as its path is strong.
        kinds, levels = (
            part[:, : drafts.distinct] for part in (drafts.sources.kinds, drafts.sources.levels)
        )
        limits = _LEAST_DOUBT * 10 ** (levels.amax(1, keepdim=True) - levels)
        untrained = cls(units, doubts.minimum(limits.where(kinds >= Kind.POINT, math.inf)), {})

        # Blurred positions keep the network from recognising a measurement by its place.
        positions = drafts.neighbours.positions
        blur = np.random.default_rng(seed).standard_normal((_POSITION_VIEWS, *positions.shape))
        views = [
            _features(drafts, view, drafts.optics.direct(view))
            for view in positions + blur * drafts.neighbours.spacing * [1.5, 1.5, 0]
        ]
        direct = drafts.optics.direct(positions)
        points = drafts.points(drafts.measured(np.arange(len(positions))), direct)
        points = points[..., : drafts.distinct].movedim(0, 2).contiguous()
        live = points[..., -1] > FAINTEST_LEVEL
        given = Given(live, untrained.doubts, direct.T, torch.stack(views, 1))
        network = untrained._new_network(seed).to(device)
        network.learn(points.to(device), given.to(device), steps, seed)
        return replace(untrained, weights=export_weights(network))

    @cached_property
    def network(self) -> PathDenoiser:
        network = self._new_network(0)
        import_weights(network, self.weights)
        return network

    def changes(
        self,
        drafts: Drafts,
        draft: Draft,
        positions: Float[np.ndarray, "users 3"],
        donors: Int[np.ndarray, " users"],
        walked: Float[np.ndarray, " users"],
        noise: RowNoise,
    ) -> Float[Tensor, "coordinates users paths"]:
        """What to add to each coordinate of a draft that was carried `walked` metres."""
        # More noise for a distant donor, and less where many donors give variety by themselves.
        scarcity = min(1.0, 100 / len(self.doubts)) ** 0.3
        sigma = _STRENGTH * scarcity * np.sqrt(walked / drafts.neighbours.spacing).clip(0.3, 1.5)
        direct = drafts.optics.direct(positions)
        inputs = (
            torch.from_numpy(sigma).float(),
            torch.from_numpy(noise.normal(*draft.levels.shape, len(self.units))),
            self.doubts[donors],
            _features(drafts, positions, direct),
            direct,
        )
        levels, shake, doubts, features, direct = (values.to(drafts.device) for values in inputs)
        count, live = drafts.distinct, draft.levels > FAINTEST_LEVEL
        points = drafts.points(draft, direct)[..., :count].movedim(0, 2).contiguous()
        given = Given(live[:, :count], doubts, direct.T, features)
        redrawn = self.network.redraw(points, levels, given, shake[:, :count])
        # Diffuse paths have no shape to keep: they are only shaken.
        changes = shake * (levels[:, None, None] * self.network.units)
        changes[..., -1] = 0
        changes[:, :count] = redrawn - points
        return changes.movedim(2, 0).contiguous().mul_(live)

    def _new_network(self, seed: int) -> PathDenoiser:
        with seeded_weights(seed):
            return PathDenoiser(self.doubts.shape[1], self.units, 2 * len(self.units) + 1)


def _features(
    drafts: Drafts, positions: np.ndarray, direct: Tensor
) -> Float[Tensor, "users features"]:
    """Place within the measured area, distance, and the direct path's angles."""
    centre, extent = drafts.neighbours.area
    place = (positions - centre)[:, :2] / extent
    place /= np.maximum(np.linalg.norm(place, axis=1, keepdims=True) / 1.5, 1)
    distance = np.tanh(np.log(drafts.optics.geometry.distances(positions) / extent))
    angles = 2 * math.pi * direct.T
    plain = torch.from_numpy(np.column_stack([place, distance])).float()
    return torch.cat([plain, angles.sin(), angles.cos()], 1)
