"""Channels for sites with beams: a draft of the paths, redrawn by diffusion, and summed."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from chanforge.generators.site.denoiser import Given, PathDenoiser
from chanforge.generators.site.drafts import Drafts
from chanforge.generators.site.neighbours import Neighbours, any_row
from chanforge.generators.site.paths import Paths, unit_norm
from chanforge.training.randomness import RowNoise, seeded_weights
from chanforge.training.weights import export_weights, import_weights

_POSITION_VIEWS = 8
# The starting noise level for 100 measurements, one spacing from the donor, in units of the miss.
_STRENGTH = 0.8


@dataclass(frozen=True, eq=False)
class PathModel:
    drafts: Drafts
    # The usual distance between measured places.
    spacing: float
    units: Float[Tensor, " coordinates"]
    doubts: Float[Tensor, "users resolved"]
    weights: dict[str, np.ndarray]

    @classmethod
    def fit(
        cls,
        drafts: Drafts,
        neighbours: Neighbours,
        left_out_donors: Int[np.ndarray, " left_out"],
        steps: int,
        seed: int,
        device: torch.device,
    ) -> "PathModel":
        units, misses = drafts.errors(neighbours, left_out_donors)
        # A miss read from three neighbours is rough, so it is only partly believed.
        model = cls(drafts, neighbours.spacing, units, (misses**0.85).clamp(0.2, 6), {})

        # Blurred positions keep the network from recognising a measurement by its place.
        blur = np.random.default_rng(seed).standard_normal(
            (_POSITION_VIEWS, *drafts.positions.shape)
        )
        views = [
            model._features(p, drafts.geometry.direct(drafts.link, p))
            for p in drafts.positions + blur * model.spacing * [1.5, 1.5, 0]
        ]
        paths = drafts.paths[:, : drafts.resolved]
        given = Given(paths.live, model.doubts, drafts.direct, torch.stack(views, 1))
        network = model._new_network(seed).to(device)
        network.learn(_points(paths, drafts.direct).to(device), given.to(device), steps, seed)
        return replace(model, weights=export_weights(network))

    @cached_property
    def network(self) -> PathDenoiser:
        network = self._new_network(0)
        import_weights(network, self.weights)
        return network

    def draw(
        self,
        donors: Int[np.ndarray, " users"],
        positions: Float[np.ndarray, "users 3"],
        noise: RowNoise,
    ) -> Complex[Tensor, "users user station band"]:
        """Unit-norm channels."""
        drafts, count = self.drafts, len(donors)
        direct = drafts.geometry.direct(drafts.link, positions)
        facing_as = any_row(len(drafts.positions), noise.uniform(count))
        paths = drafts.paths.amplitudes.shape[1]
        inputs = (
            direct,
            self._features(positions, direct),
            self.doubts[donors],
            torch.from_numpy(self._noise_levels(donors, positions)).float(),
            torch.from_numpy(noise.normal(count, paths, len(self.units))),
            torch.from_numpy(noise.uniform(count, paths)),
        )
        direct, *rest = (values.to(self.device) for values in inputs)
        draft = self._drafts_on_device.at(positions, direct, donors, facing_as)
        return unit_norm(drafts.link.synthesise(self._redrawn(draft, direct, *rest)))

    @property
    def device(self) -> torch.device:
        return self.network.units.device

    @cached_property
    def _drafts_on_device(self) -> Drafts:
        return self.drafts.to(self.device)

    def _redrawn(
        self,
        draft: Paths,
        direct: Float[Tensor, "users dims"],
        features: Float[Tensor, "users features"],
        doubts: Float[Tensor, "users resolved"],
        sigma: Float[Tensor, " users"],
        shake: Float[Tensor, "users paths coordinates"],
        turns: Float[Tensor, "users paths"],
    ) -> Paths:
        live, points, resolved = draft.live, _points(draft, direct), self.drafts.resolved
        given = Given(live[:, :resolved], doubts, direct, features)
        main, diffuse = np.s_[:, :resolved], np.s_[:, resolved:, :-1]
        points[main] = self.network.redraw(points[main], sigma, given, shake[main])
        points[diffuse] += sigma[:, None, None] * self.network.units[:-1] * shake[diffuse]

        # A step of a few wavelengths gives every path a new phase.
        phases = 2 * math.pi * turns
        sizes = live * (points[..., -1] * (math.log(10) / 2)).exp()
        amplitudes = torch.complex(sizes * phases.cos(), sizes * phases.sin())
        return Paths(points[..., :-1] + direct[:, None], amplitudes, draft.weights)

    def _noise_levels(
        self, donors: np.ndarray, positions: np.ndarray
    ) -> Float[np.ndarray, " users"]:
        """More noise for a distant donor, and less where many donors give variety by themselves."""
        walked = np.linalg.norm(positions - self.drafts.positions[donors], axis=1)
        scarcity = min(1.0, 100 / len(self.drafts.positions)) ** 0.3
        return _STRENGTH * scarcity * np.sqrt(walked / self.spacing).clip(0.3, 1.5)

    def _features(self, positions: np.ndarray, direct: Tensor) -> Float[Tensor, "users features"]:
        """Place within the measured area, distance, and the direct path's frequencies."""
        centre, extent = self._area
        place = (positions - centre)[:, :2] / extent
        place /= np.maximum(np.linalg.norm(place, axis=1, keepdims=True) / 1.5, 1)
        distance = np.tanh(np.log(self.drafts.geometry.distances(positions) / extent))
        angles = 2 * math.pi * direct
        plain = torch.from_numpy(np.column_stack([place, distance])).float()
        return torch.cat([plain, angles.sin(), angles.cos()], 1)

    @cached_property
    def _area(self) -> tuple[np.ndarray, float]:
        measured = self.drafts.positions
        return measured.mean(0), float(np.sqrt(measured.var(0).sum())) or 1.0

    def _new_network(self, seed: int) -> PathDenoiser:
        features = self._features(self.drafts.positions[:1], self.drafts.direct[:1]).shape[1]
        with seeded_weights(seed):
            return PathDenoiser(self.drafts.resolved, self.units, features)


def _points(paths: Paths, direct: Tensor) -> Float[Tensor, "users paths coordinates"]:
    return torch.cat([paths.frequencies - direct[:, None], paths.levels[..., None]], 2)
