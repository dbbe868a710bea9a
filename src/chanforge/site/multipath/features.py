"""What the encoder reads: the measurements near a place, as seen from there.

Nothing here changes if the site is turned or moved, or if the unit of gain changes.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from chanforge.site.multipath.association import (
    Association,
    is_present,
    measured_coordinates,
    separations,
)
from chanforge.site.multipath.campaign import DRAWN_PATHS, FAINTEST_DB, angles_of, wrapped
from chanforge.site.multipath.sources import lengths

CANDIDATES = 28
PATH_NEIGHBOURS = 10
_NEAREST, _IN_BEARING = 16, 8


class Features(NamedTuple):
    """Candidates are the direct path, and then the distinct paths of the nearest measurements.

    Attributes:
        rows: each candidate's row of the sources, under the first hypothesis.
        sightings: whether and how strongly each of those neighbours has it, and where they stand.
        outcomes: each neighbour's level and profile, in dB.
    """

    rows: Int[Tensor, "places candidates"]
    live: Bool[Tensor, "places candidates"]
    site: Float[Tensor, "places _"]
    users: Float[Tensor, "places users _"]
    paths: Float[Tensor, "places candidates _"]
    hypotheses: Float[Tensor, "places candidates hypotheses _"]
    sightings: Float[Tensor, "places candidates neighbours _"]
    outcomes: Float[Tensor, "places neighbours _"]

    def to(self, device: torch.device) -> "Features":
        return Features(*(part.to(device) for part in self))


class Surroundings:
    """Gives the `Features` of any place."""

    def __init__(self, association: Association) -> None:
        self.association, self.campaign = association, association.campaign

    def at(self, places: Float[Tensor, "places 3"], skipped: int = 0) -> Features:
        """`skipped` passes over that many nearest measurements, to try a prediction at one."""
        association, campaign = self.association, self.campaign
        sources, to = association.sources, places.T[..., None]
        distances, straight = lengths(to), angles_of(to)
        near = campaign.nearest_heard(places, PATH_NEIGHBOURS, skipped)

        # The direct path, and then each neighbour's paths under their likeliest hypotheses.
        owners = torch.cat([near[:, :1], near.repeat_interleave(DRAWN_PATHS, 1)], 1)
        ranks = torch.cat([torch.tensor([-1]), torch.arange(DRAWN_PATHS).repeat(PATH_NEIGHBOURS)])
        direct = sources.rows(near[:, :1], -1)
        moved = sources.moved(torch.cat([direct, association.likeliest[near].flatten(1)], 1), to)
        likeliest = moved.coordinates(distances)
        present = torch.cat([direct >= 0, self._present[near].flatten(1)], 1)
        misses = self._misses(likeliest, present)
        kept, live = _distinct(misses, present)

        def of_kept(values: Tensor) -> Tensor:
            return values.gather(-1, kept.expand(*values.shape[:-2], -1, -1))

        owners, ranks, likeliest = of_kept(owners), ranks[kept], of_kept(likeliest)
        rows = sources.rows(owners, ranks)
        expected = sources.expected(rows, places)
        travel = -torch.complex(*of_kept(moved.inward[:2])).sgn()
        if campaign.resolution.arrivals and not campaign.resolution.seen[3]:
            travel = torch.polar(torch.ones_like(likeliest[0]), likeliest[0])

        steps = places[:, None] - campaign.offsets[near]
        gaps = steps.norm(dim=2)
        local = gaps[:, -1:].clamp(min=1e-3)
        own = self._paths[owners, ranks + 1]
        step, bearing = places[:, None] - campaign.offsets[owners], torch.complex(*to[:2]).sgn()
        along_ray = torch.complex(*to[:2]) * torch.polar(
            torch.ones_like(own[..., 0]), -likeliest[0]
        )
        paths = [
            *_signed(wrapped(likeliest[0] - straight[0]), 0.02),
            *_signed(likeliest[1] - straight[1], 0.02),
            *_signed(along_ray.imag, 5),
            likeliest[2] / 3,
            _soft(likeliest[1], 0.1),
            (travel * bearing.conj()).real,
            (lengths(of_kept(moved.outward)) / distances).log(),
            *_step_features(step, bearing, local),
            *_step_features(step, travel, local)[:3],
            ranks < 0,
            _soft(step[..., 2].abs(), 1),
        ]

        own_azimuths = self._measured[0, owners, ranks.clamp(min=0)].where(ranks >= 0, straight[0])
        hypotheses = [
            _soft(wrapped(expected[0] - own_azimuths[..., None]).abs(), 0.005),
            _soft(wrapped(expected[0] - likeliest[0, ..., None]).abs(), 0.005),
            _soft((expected[1] - likeliest[1, ..., None]).abs(), 0.005),
        ]
        closeness = misses[torch.arange(len(kept))[:, None], kept, 1:].add_(1).reciprocal_()
        closeness = closeness.unflatten(2, (PATH_NEIGHBOURS, DRAWN_PATHS))
        strengths = self._strengths[near][:, None]
        sightings = [
            closeness.amax(3),
            closeness.amax(3) ** 8,
            (closeness.square() * strengths).amax(3),
            (closeness.square() * campaign.shares[near, :DRAWN_PATHS][:, None]).sum(3),
            owners[..., None] == near[:, None],
            campaign.levels_db[near][:, None] / 20,
            _soft(steps[:, None, :, 2].abs(), 1),
            *_step_features(steps[:, None], travel[..., None], local[..., None]),
        ]
        site = [(distances / 100).log(), (local / 30).log(), straight[1] * 3, _soft(-to[2], 10)]
        return Features(
            rows,
            live,
            torch.cat([*site, self._site.expand(len(places), -1)], 1),
            self._users(places, local, skipped),
            torch.cat([own, _stacked(paths)], 2),
            torch.cat([self._evidence[owners, ranks + 1], _stacked(hypotheses)], 3),
            _stacked(sightings),
            self._outcomes[near],
        )

    def _misses(self, coordinates: Tensor, present: Tensor) -> Float[Tensor, "places paths paths"]:
        """The squared gap between each two paths, where one is the least that tells them apart."""
        across, down = separations(self.campaign.resolution)
        azimuth, elevation, excess, _ = coordinates
        points = [across * azimuth.cos(), across * azimuth.sin(), down * elevation, excess]
        stacked = torch.stack(points, 2)
        # About the direct path, or single precision would lose the small gaps.
        stacked = stacked - stacked[:, :1]
        return torch.cdist(stacked, stacked).square_().add_(1e6 * ~present[:, None])

    def _users(self, places: Tensor, local: Tensor, skipped: int) -> Tensor:
        """Those who heard nothing count here too."""
        campaign = self.campaign
        rows = campaign.nearest(places, _NEAREST, _IN_BEARING, skipped)
        steps, ground = (
            places[:, None] - campaign.offsets[rows],
            torch.complex(*places.T[:2, :, None]),
        )
        theirs = torch.complex(*campaign.offsets[rows].movedim(2, 0)[:2])
        heard = campaign.heard[rows]
        columns = [
            *_step_features(steps, ground.sgn(), local),
            *_signed((ground * theirs.conj()).angle(), 0.02),
            *_signed(steps[..., 2], 1),
            _soft((ground.abs() / theirs.abs().clamp(min=1e-3) + 1e-3).log(), 0.1),
            heard * _soft(wrapped(self._measured[0, rows, 0] - ground.angle()), 0.02),
            torch.arange(rows.shape[1]) < _NEAREST,
        ]
        return torch.cat([self._own[rows], _stacked(columns)], 2)

    @cached_property
    def _present(self) -> Tensor:
        return is_present(self.campaign)

    @cached_property
    def _measured(self) -> Tensor:
        return measured_coordinates(self.campaign)

    @cached_property
    def _outcomes(self) -> Tensor:
        return torch.column_stack([self.campaign.levels_db, self.campaign.profiles_db])

    @cached_property
    def _path_levels_db(self) -> Tensor:
        shares = self.campaign.shares[:, :DRAWN_PATHS]
        return self.campaign.levels_db[:, None] + 10 * shares.clamp(min=1e-4).log10()

    @cached_property
    def _strengths(self) -> Tensor:
        """Zero for an absent path, and about two for one in free space."""
        return (2 + self._path_levels_db / 40).clamp(min=0.1) * self._present

    @cached_property
    def _off_straight(self) -> Float[Tensor, "2 users drawn"]:
        return wrapped(self._measured[:2] - angles_of(self.campaign.offsets.T)[..., None])

    @cached_property
    def _paths(self) -> Float[Tensor, "users paths _"]:
        """Of the direct path, which has none of its own, and then of the drawn ones."""
        shares = self.campaign.shares[:, :DRAWN_PATHS]
        columns = [
            shares,
            shares.clamp(min=1e-4).log10() / 2,
            torch.arange(DRAWN_PATHS) / 3,
            self._path_levels_db / 20,
            self.campaign.levels_db[:, None] / 20,
            self.association.direct_shares[:, None],
            _soft(self._off_straight[0].abs(), 0.02),
            _soft(self._off_straight[1], 0.02),
            self._measured[2] / 3,
        ]
        return torch.nn.functional.pad(_stacked(columns), (0, 0, 1, 0))

    @cached_property
    def _evidence(self) -> Float[Tensor, "users paths hypotheses _"]:
        association = self.association
        chances = association.log_chances[..., None]
        evidence = torch.cat([association.support / 2, chances.exp(), chances / 5], 3)
        return torch.nn.functional.pad(evidence, (0, 0, 0, 0, 1, 0))

    @cached_property
    def _own(self) -> Float[Tensor, "users _"]:
        campaign, direct = self.campaign, self.association.direct_shares
        columns = [
            campaign.heard,
            campaign.levels_db / 20,
            direct,
            direct > 0,
            (direct > 0) * (campaign.levels_db + 10 * direct.clamp(min=1e-4).log10()) / 20,
            *(1 - campaign.profiles_db[:, [0, 2, -1]].T / FAINTEST_DB),
            _soft(self._off_straight[0, :, 0], 0.02),
            _soft(self._off_straight[1, :, 0], 0.02),
        ]
        return _stacked(columns) * campaign.heard[:, None]

    @cached_property
    def _site(self) -> Float[Tensor, " _"]:
        """What holds for the campaign as a whole."""
        campaign, resolution = self.campaign, self.campaign.resolution
        heard, levels = campaign.heard, campaign.levels_db[campaign.heard]
        widths = [resolution.azimuth_rad, resolution.elevation_rad, resolution.length_m / 30]
        decades = campaign.offsets[heard].norm(dim=1).clamp(min=1e-3).log10()
        decades = decades - decades.mean()
        indirect = self._present & ~self.association.is_direct
        spreads = [*self._off_straight.abs(), self._measured[2].abs() / 10]
        numbers = [
            *(0 if width == math.inf else math.log1p(1 / width) / 2 for width in widths),
            *resolution.seen,
            resolution.posed,
            resolution.flight,
            math.log(len(campaign) / 100),
            math.log(campaign.spacing_m / 20),
            heard.float().mean(),
            (self.association.direct_shares[heard] > 0).float().mean(),
            *(levels.quantile(torch.tensor([0, 0.25, 0.5, 0.75])) / 20),
            (campaign.gains_db[heard].min() - campaign.free_space_db(campaign.offsets).median())
            / 20,
            (decades @ levels) / (decades @ decades + 0.3) / 20,
            *(campaign.profiles_db[heard].mean(0) / 10 + 2),
            *(campaign.profiles_db[heard].std(0, correction=0) / 5),
            *((_soft(s, 0.02) * indirect).sum() / (indirect.sum() + 1) for s in spreads),
            *(self.association.log_priors / 3 + 1),
            (self.association.support.amax(2)[..., 0] * indirect).sum() / (indirect.sum() + 1),
        ]
        return torch.tensor([float(number) for number in numbers])


def _distinct(misses: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """The candidates: strong paths of near users first, and each physical path only once."""
    index = torch.arange(misses.shape[1]) - 1
    neighbours, ranks = index.div(DRAWN_PATHS, rounding_mode="floor"), index % DRAWN_PATHS
    priority = (neighbours + 1.7 * ranks).where(index >= 0, -1)
    replaces = (priority < priority[:, None]) & (neighbours != neighbours[:, None])
    live = present & (misses.masked_fill(~replaces, 1).amin(2) >= 1)
    kept = (priority + 100 * ~live).topk(CANDIDATES, largest=False).indices
    return kept, live.gather(1, kept)


def _step_features(steps: Tensor, way: Tensor, local: Tensor) -> list[Tensor]:
    """A step along and across a `way`, in metres and against the `local` spacing."""
    x, y, _ = steps.unbind(-1)
    along, across = x * way.real + y * way.imag, y * way.real - x * way.imag
    length = steps.norm(dim=-1)
    return [_soft(along, 5), *_signed(across, 3), _soft(length, 3), (length / local).clamp(max=3)]


def _signed(values: Tensor, scale: int | float) -> list[Tensor]:
    softened = _soft(values, scale)
    return [softened, softened.abs()]


def _soft(values: Tensor, scale: int | float) -> Tensor:
    """Linear within `scale` of zero, and logarithmic beyond."""
    return (values.abs() / scale).log1p_().copysign_(values).div_(2.5)


def _stacked(columns: list[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*(column.float() for column in columns)), -1)
