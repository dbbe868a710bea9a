"""A first draft of the paths at a position: a measured user's, moved there."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.generators.site.geometry import Geometry
from chanforge.generators.site.motion import Motion
from chanforge.generators.site.neighbours import Neighbours
from chanforge.generators.site.paths import Link, Paths, wrap
from chanforge.generators.site.records import on_device

# A path with this share of the power shows where its user really stood.
_DOMINANT = 0.7
_JUDGES = 3


@dataclass(frozen=True, eq=False)
class Drafts:
    """The first `resolved` paths of each user are distinct. The rest stand for diffuse power."""

    link: Link
    geometry: Geometry
    positions: Float[np.ndarray, "users 3"]
    paths: Paths
    resolved: int
    # Each user's direct path, corrected for the error in their position.
    direct: Float[Tensor, "users dims"]
    motion: Motion
    users_turn: bool

    @classmethod
    def fit(
        cls, link: Link, geometry: Geometry, neighbours: Neighbours, paths: Paths, resolved: int
    ) -> "Drafts":
        positions, main = neighbours.positions, paths[:, :resolved]
        direct = geometry.direct(link, positions)
        if geometry.at_station is not None:
            direct[:, link.spans[1]] += _position_errors(link, geometry, positions, main, direct)
        motion = Motion.fit(link, main, direct, neighbours)
        users_turn = geometry.at_user is None and _arrivals_are_unrelated(link, main, neighbours)
        return cls(link, geometry, positions, paths, resolved, direct, motion, users_turn)

    def to(self, device: torch.device) -> "Drafts":
        """These drafts, for `at` to work out on `device`."""
        paths, motion = on_device(self.paths, device), on_device(self.motion, device)
        return replace(on_device(self, device), paths=paths, motion=motion)

    def at(
        self,
        positions: Float[np.ndarray, "users 3"],
        direct: Float[Tensor, "users dims"],
        donors: Int[np.ndarray, " users"],
        facing_as: Int[np.ndarray, " users"],
    ) -> Paths:
        """The paths of `donors` at `positions`. If users turn, they face as `facing_as` did."""
        device = direct.device
        rows = torch.from_numpy(donors).to(device)
        steps = torch.from_numpy((positions - self.positions[donors]).astype(np.float32))
        paths = self.paths[rows]
        turns = self.geometry.turns(self.link, paths.frequencies, self.direct[rows], direct)
        shifts = self.motion.shifts(rows, steps.to(device), turns)
        if self.users_turn:
            arrivals = self.paths.frequencies[:, :1, self.link.spans[0]]
            others = torch.from_numpy(facing_as).to(device)
            shifts[..., self.link.spans[0]] = arrivals[others] - arrivals[rows]
        return paths.shifted(shifts)

    def errors(
        self, neighbours: Neighbours, left_out_donors: Int[np.ndarray, " left_out"]
    ) -> tuple[Float[Tensor, " coordinates"], Float[Tensor, "users resolved"]]:
        """How far drafts usually miss on each coordinate, and each path's own miss against that."""
        weights = self.paths.powers[left_out_donors, : self.resolved].sqrt()
        # The strongest path is mostly the direct one, which never misses.
        weights[:, 0] *= 0.1
        misses = self._misses(left_out_donors, neighbours.left_out[0]).flatten(0, 1).numpy()
        medians = np.quantile(
            misses, 0.5, 0, weights=weights.flatten().numpy(), method="inverted_cdf"
        )
        usual = torch.from_numpy(medians).clamp(0.005 * self._widths, 0.5 * self._widths)

        everyone = np.arange(len(self.positions))
        judges = neighbours.others_near(everyone).users.T[:_JUDGES]
        own = torch.stack([self._misses(everyone, others) / usual for others in judges])
        return usual, own[..., :-1].square().mean(3).sqrt().median(0).values

    def _misses(self, donors: np.ndarray, targets: np.ndarray) -> Tensor:
        """How far each drafted path lies from its match at the target, in frequencies and level."""
        drafts = self.at(self.positions[targets], self.direct[targets], donors, targets)
        drafts, truths = drafts[:, : self.resolved], self.paths[targets, : self.resolved]
        frequencies = wrap(drafts.frequencies[:, :, None] - truths.frequencies[:, None])
        levels = drafts.levels[:, :, None] - truths.levels[:, None]
        gaps = torch.cat([frequencies, levels[..., None]], 3).abs()
        closest = (gaps / self._widths).square().sum(3).argmin(2)
        return gaps.take_along_dim(closest[..., None, None], 2)[:, :, 0]

    @property
    def _widths(self) -> Float[Tensor, " coordinates"]:
        return torch.tensor([*self.link.beam_widths, 1.0], dtype=torch.float32)


def _arrivals_are_unrelated(link: Link, paths: Paths, neighbours: Neighbours) -> bool:
    """Whether a neighbour's angle of arrival says no more than anyone's, as when users turn."""
    rows, nearby = neighbours.left_out
    arrivals = paths.frequencies[:, 0, link.spans[0]]
    near, anyone = arrivals[nearby.users[:, 0]], arrivals[np.roll(rows, len(rows) // 2)]
    return bool(
        wrap(near - arrivals[rows]).abs().sum() > 0.8 * wrap(anyone - arrivals[rows]).abs().sum()
    )


def _position_errors(
    link: Link, geometry: Geometry, positions: np.ndarray, paths: Paths, direct: Tensor
) -> Float[Tensor, "users station_dims"]:
    """How far each user's direct path lies from where their recorded position puts it.

    The size of such errors is read from users with one dominant path. A reflection also misses the
    sightline, but by much the same as at its neighbours.
    """
    offsets = wrap(paths.frequencies - direct[:, None])[..., link.spans[1]]
    shares = paths.powers / paths.powers.sum(1, keepdim=True)
    clear = np.flatnonzero(shares[:, 0] > _DOMINANT)
    if len(clear) < max(6, len(positions) / 20):
        return torch.zeros_like(offsets[:, 0])
    distances = torch.from_numpy(geometry.distances(positions)).float()
    sideways = (offsets[:, 0] * distances[:, None])[clear]
    rows, nearby = Neighbours(positions[clear], None).left_out
    unshared = (sideways[rows] - sideways[nearby.users[:, 0]]) / 2**0.5
    # A quarter of a normal variable's values lie within 0.32 deviations.
    size = torch.minimum(sideways.abs().quantile(0.25, 0), unshared.abs().quantile(0.25, 0)) / 0.32
    misses = (offsets * distances[:, None, None] / (size + 1e-9)).square().sum(2)
    scores, best = (2 * paths.levels * np.log(10) - misses / 2).max(1)
    plausible = scores > 2 * np.log(0.03)
    return offsets[torch.arange(len(best)), best] * plausible[:, None]
