"""A first draft of the paths at a position: a measured user's, moved there."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.measurement.aperture import wrap
from chanforge.measurement.mounting import turn
from chanforge.measurement.survey import Optics
from chanforge.site.neighbours import Neighbours
from chanforge.site.sources import Moved, Sources
from chanforge.site.tracking import FAINTEST_LEVEL

_JUDGES = 3


class Draft(NamedTuple):
    """`arrivals` are as the user's own array sees them, and `delays` are after the first path."""

    moved: Moved
    arrivals: Float[Tensor, "3 users paths"]
    delays: Float[Tensor, "users paths"]
    levels: Float[Tensor, "users paths"]


@dataclass(frozen=True, eq=False)
class Drafts:
    """The first `distinct` paths of each user are distinct. The rest stand for diffuse power."""

    optics: Optics
    neighbours: Neighbours
    sources: Sources
    distinct: int

    @property
    def device(self) -> torch.device:
        return self.sources.levels.device

    def to(self, device: torch.device) -> "Drafts":
        return replace(self, sources=self.sources.to(device))

    def at(
        self,
        positions: Float[np.ndarray, "users 3"],
        donors: Int[np.ndarray, " users"],
        facings: Float[Tensor, " users"] | None,
        paths: int | None = None,
    ) -> Draft:
        """The first `paths` of `donors` at `positions`, for users turned by `facings`."""
        rows, origins = torch.from_numpy(donors).to(self.device), self.neighbours.positions[donors]
        moved = self.sources.moved(rows, self.steps(positions, donors), paths)
        delays, levels = (part[rows, :paths] for part in (self.sources.delays, self.sources.levels))
        timing, geometry = self.optics.timing, self.optics.geometry
        if timing.per_metre:
            after = delays + timing.per_metre * moved.stretches
            if timing.flight:
                further = geometry.distances(positions) - geometry.distances(origins)
                after -= timing.per_metre * torch.from_numpy(further).to(after)[:, None]
            else:
                # The clock follows the path that set it, at no delay. Of several, the strong one:
                # a faint one may be a late path that has wrapped round.
                misfits = delays.abs() * (10 / self.optics.widths[-1]) - levels
                first = misfits.masked_fill(levels <= FAINTEST_LEVEL, math.inf).argmin(1, True)
                after -= (after - delays).gather(1, first)
            delays = torch.maximum(after, delays.clamp(max=0))
        arrivals = moved.arrivals if facings is None else turn(moved.arrivals, -facings[:, None])
        return Draft(moved, arrivals, delays, levels)

    def steps(
        self, positions: Float[np.ndarray, "users 3"], donors: Int[np.ndarray, " users"]
    ) -> Float[Tensor, "3 users"]:
        offsets = (positions - self.neighbours.positions[donors]).T
        return torch.from_numpy(np.ascontiguousarray(offsets, np.float32)).to(self.device)

    def measured(self, rows: Int[np.ndarray, " users"]) -> Draft:
        return self.at(self.neighbours.positions[rows], rows, self._facings(rows))

    def points(
        self, draft: Draft, direct: Float[Tensor, "dims users"]
    ) -> Float[Tensor, "coordinates users paths"]:
        """What the diffusion works on: coordinates less the direct path's, then the level."""
        seen = self.optics.coordinates(draft.arrivals, draft.moved.departures, draft.delays)
        return torch.cat([seen - direct[..., None], draft.levels[None]])

    def users_turn(self) -> bool:
        """Whether a neighbour's angle of arrival says no more than anyone's."""
        if self.optics.geometry.at_user.found:
            return False
        rows, nearby = self.neighbours.left_out
        arrivals = self.measured(np.arange(len(self.neighbours.positions))).arrivals[..., 0]
        angles = self.optics.geometry.at_user.frequencies(arrivals).T
        near, anyone = angles[nearby.users[:, 0]], angles[np.roll(rows, len(rows) // 2)]
        return bool(
            wrap(near - angles[rows]).abs().sum() >= 0.8 * wrap(anyone - angles[rows]).abs().sum()
        )

    def kept_facings(
        self, positions: Float[np.ndarray, "users 3"], donors: Int[np.ndarray, " users"]
    ) -> Float[Tensor, " users"] | None:
        """For users who don't turn: each stands to the base station as their donor did."""
        if (facings := self._facings(donors)) is None:
            return None
        from_station = self.optics.geometry.from_station
        (x, y, _), (x0, y0, _) = (
            from_station(positions),
            from_station(self.neighbours.positions[donors]),
        )
        return facings + (y.atan2(x) - y0.atan2(x0)).to(facings)

    def errors(
        self, left_out_donors: Int[np.ndarray, " left_out"]
    ) -> tuple[Float[Tensor, " coordinates"], Float[Tensor, "users distinct"]]:
        """How far drafts usually miss on each coordinate, and each path's own miss against that."""
        weights = 10 ** (self.sources.levels[left_out_donors, : self.distinct] / 2)
        # The strongest path is mostly the direct one, which never misses.
        weights[:, 0] *= 0.1
        misses = self._misses(left_out_donors, self.neighbours.left_out[0]).flatten(0, 1).numpy()
        medians = np.quantile(
            misses, 0.5, 0, weights=weights.flatten().numpy(), method="inverted_cdf"
        )
        usual = torch.from_numpy(medians).clamp(0.005 * self._widths, 0.5 * self._widths)

        everyone = np.arange(len(self.neighbours.positions))
        judges = self.neighbours.others_near(everyone).users.T[:_JUDGES]
        own = torch.stack([self._misses(everyone, others) / usual for others in judges])
        return usual, own[..., :-1].square().mean(3).sqrt().nan_to_num(1).median(0).values

    def _misses(self, donors: np.ndarray, targets: np.ndarray) -> Tensor:
        """How far each drafted path lies from its match at the target, in each coordinate."""
        positions = self.neighbours.positions[targets]
        direct = self.optics.direct(positions)
        drafts, truths = (
            self.points(draft, direct)[..., : self.distinct].movedim(0, 2)
            for draft in (
                self.at(positions, donors, self._facings(targets)),
                self.measured(targets),
            )
        )
        gaps = drafts[:, :, None] - truths[:, None]
        gaps[..., :-1] = wrap(gaps[..., :-1])
        closest = (gaps / self._widths).square().sum(3).argmin(2)
        return gaps.take_along_dim(closest[..., None, None], 2)[:, :, 0].abs()

    def _facings(self, rows: np.ndarray) -> Tensor | None:
        return None if self.optics.geometry.at_user.found else self.sources.facings[rows]

    @property
    def _widths(self) -> Float[Tensor, " coordinates"]:
        return torch.tensor([*self.optics.widths, 1.0], dtype=torch.float32)
