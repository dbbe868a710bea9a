"""Channels for sites with beams: a neighbour's paths, moved, redrawn by diffusion and summed."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from chanforge.generators.site.denoiser import PathDenoiser
from chanforge.generators.site.donors import usual_misses
from chanforge.generators.site.geometry import Geometry
from chanforge.generators.site.motion import Motion
from chanforge.generators.site.neighbours import Neighbours
from chanforge.generators.site.paths import Link, Paths, unit_norm, wrap
from chanforge.training.randomness import RowNoise, seeded_weights

_POSITION_VIEWS = 8
_POSITION_BLUR = 1.5
_STRENGTH = 0.8


@dataclass(frozen=True, eq=False)
class PathModel:
    """The first `resolved` paths of each user are diffused. The rest stand for diffuse scattering."""

    link: Link
    geometry: Geometry
    neighbours: Neighbours
    paths: Paths
    motion: Motion
    users_turn: bool = False
    denoiser: PathDenoiser | None = None

    @classmethod
    def fit(
        cls,
        link: Link,
        geometry: Geometry,
        neighbours: Neighbours,
        paths: Paths,
        resolved: int,
        left_out_donors: Int[np.ndarray, " rows"],
        steps: int,
        seed: int,
        device: torch.device,
    ) -> Self:
        positions = neighbours.positions
        direct = geometry.direct(link, positions)
        main = paths[:, :resolved]
        model = cls(link, geometry, neighbours, paths, Motion.fit(link, main, direct, neighbours))
        rows = neighbours.left_out[0]
        drafts = model._moved(left_out_donors, positions[rows], direct[rows])[:, :resolved]
        users_turn = geometry.at_user is None and _user_angles_are_unrelated(
            link, drafts, main[rows]
        )
        if users_turn:
            drafts = _turned_to(link, drafts, main.frequencies[rows, 0])
        units = usual_misses(link, drafts, main[rows])

        # Blurred positions keep the network from recognising a measurement by its place.
        blur = np.random.default_rng(seed).normal(
            0, neighbours.spacing * _POSITION_BLUR, (len(positions), _POSITION_VIEWS, 3)
        )
        views = (positions[:, None] + blur * [1, 1, 0]).reshape(-1, 3)
        conditions = model._conditions(views).unflatten(0, (len(positions), -1))
        with seeded_weights(seed):
            denoiser = PathDenoiser(resolved, units, conditions.shape[2]).to(device)
        data = (_points(main, direct), main.powers > 0, direct, conditions)
        denoiser.learn(*(part.to(device) for part in data), steps=steps, seed=seed)
        return replace(model, users_turn=users_turn, denoiser=denoiser)

    def draw(
        self,
        donors: Int[np.ndarray, " users"],
        positions: Float[np.ndarray, "users 3"],
        noise: RowNoise,
    ) -> Complex[Tensor, "users user station band"]:
        """Unit-norm channels."""
        assert self.denoiser is not None
        direct = self.geometry.direct(self.link, positions)
        draft = self._moved(donors, positions, direct)
        if self.users_turn:
            others = (noise.uniform(len(donors)) * len(self.paths.powers)).astype(int)
            draft = _turned_to(
                self.link, draft, self.paths.frequencies[others % len(self.paths.powers), 0]
            )

        # The further the donor, the less its paths say.
        walked = np.linalg.norm(positions - self.neighbours.positions[donors], axis=1)
        strength = _STRENGTH * np.sqrt(walked / self.neighbours.spacing).clip(0.3, 1.5)
        points, live = _points(draft, direct), draft.powers > 0
        inputs = (
            points,
            live,
            torch.from_numpy(strength).float(),
            direct,
            self._conditions(positions),
        )
        device = self.denoiser.units.device
        points, live, strengths, direct, conditions = (part.to(device) for part in inputs)
        shake = torch.from_numpy(noise.normal(*points.shape)).to(device)
        resolved = len(self.denoiser.rank)
        main = self.denoiser.redraw(
            points[:, :resolved],
            live[:, :resolved],
            strengths,
            direct,
            conditions,
            shake[:, :resolved],
        )
        diffuse = (
            points[:, resolved:]
            + strengths[:, None, None] * self.denoiser.units * shake[:, resolved:]
        )
        points = torch.cat([main, diffuse], 1)

        # A step of a few wavelengths gives every path a new phase.
        phases = 2 * math.pi * torch.from_numpy(noise.uniform(*live.shape)).to(device)
        amplitudes = torch.polar(live * 10 ** (points[..., -1] / 2), phases)
        paths = Paths(points[..., :-1] + direct[:, None], amplitudes, draft.weights.to(device))
        return unit_norm(self.link.synthesise(paths))

    def _moved(self, donors: np.ndarray, positions: np.ndarray, direct: Tensor) -> Paths:
        origins = self.neighbours.positions[donors]
        rows, steps = torch.from_numpy(donors), torch.from_numpy(positions - origins).float()
        shifts = self.motion.shifts(rows, steps, direct - self.geometry.direct(self.link, origins))
        paths = self.paths[rows]
        # Diffuse scattering goes where the strongest path goes.
        trailing = shifts[:, :1].expand(-1, paths.powers.shape[1] - shifts.shape[1], -1)
        return replace(paths, frequencies=paths.frequencies + torch.cat([shifts, trailing], 1))

    def _conditions(self, positions: np.ndarray) -> Float[Tensor, "users conditions"]:
        """Position within the measured area, distance, and the direct path's frequencies."""
        measured = self.neighbours.positions
        extent = np.sqrt(measured.var(0).sum()) or 1.0
        place = (positions - measured.mean(0))[:, :2] / extent
        place = place / np.maximum(np.linalg.norm(place, axis=1, keepdims=True) / 1.5, 1)
        distance = np.tanh(np.log(self.geometry.distances(positions) / extent))
        angles = 2 * math.pi * self.geometry.direct(self.link, positions)
        return torch.cat(
            [
                torch.from_numpy(np.column_stack([place, distance])).float(),
                angles.sin(),
                angles.cos(),
            ],
            1,
        )


def _points(paths: Paths, direct: Tensor) -> Float[Tensor, "users paths coordinates"]:
    return torch.cat(
        [paths.frequencies - direct[:, None], paths.levels.clamp(min=-5)[..., None]], 2
    )


def _user_angles_are_unrelated(link: Link, drafts: Paths, truths: Paths) -> bool:
    """Whether a neighbour's angle of arrival says no more than anyone's, as when users turn."""
    if link.user.dims == 0:
        return False
    draft, truth = (paths.frequencies[:, 0, link.spans[0]] for paths in (drafts, truths))
    anyone = truth.roll(len(truth) // 2, 0)
    return bool(wrap(draft - truth).abs().mean() > 0.8 * wrap(anyone - truth).abs().mean())


def _turned_to(link: Link, paths: Paths, strongest: Float[Tensor, "users dims"]) -> Paths:
    """`paths` as seen by users who face so that the strongest one arrives as in `strongest`."""
    turns = torch.zeros_like(strongest)
    turns[:, link.spans[0]] = (strongest - paths.frequencies[:, 0])[:, link.spans[0]]
    return replace(paths, frequencies=paths.frequencies + turns[:, None])
