"""Data association: how well the users nearby bear out each hypothesis about a measured path."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from chanforge.site.multipath.campaign import (
    DRAWN_PATHS,
    FAINTEST_DB,
    Campaign,
    Resolution,
    angles_of,
    wrapped,
)
from chanforge.site.multipath.sources import HYPOTHESES, Hypothesis, Sources, excess_scale, lengths

_NEIGHBOURS = 10
_USERS_AT_ONCE = 128
# A search for paths separates those that differ by about this share of a beam width, or of a tap.
_SEPARATION = 0.1
# What a reflection as strong as the direct path adds to the power of the paths.
_TWO_RAYS_DB = 3.0


@dataclass(frozen=True, eq=False)
class Association:
    """The campaign's sources, and the evidence for each.

    Attributes:
        support: the log of how many neighbours have a path where a hypothesis says: closely in
            departure, roughly so, in delay as well, and in arrival as well.
        log_chances: of each hypothesis by that evidence, and `log_priors` over the whole site.
        likeliest: the row of each drawn path in `sources`. For a direct path it is that one's.
        direct_shares: of each user's power, on the direct path.
    """

    campaign: Campaign
    sources: Sources
    support: Float[Tensor, "users drawn hypotheses 4"]
    log_chances: Float[Tensor, "users drawn hypotheses"]
    log_priors: Float[Tensor, " hypotheses"]
    likeliest: Int[Tensor, "users drawn"]
    is_direct: Bool[Tensor, "users drawn"]

    @classmethod
    def of(cls, campaign: Campaign) -> "Association":
        is_direct, users = _direct_paths(campaign), torch.arange(len(campaign))
        is_timed = is_direct.any(1) | campaign.resolution.flight
        sources = Sources.of(campaign, is_timed)
        rows = sources.rows(users[:, None], torch.arange(DRAWN_PATHS))
        support = torch.cat(
            [_support(campaign, sources, some) for some in users.split(_USERS_AT_ONCE)]
        )
        weights = campaign.shares[:, :DRAWN_PATHS].sqrt() * ~is_direct
        log_chances, log_priors = _posterior(support.sum(3), weights)
        likeliest = (rows + log_chances.argmax(2)).where(~is_direct, sources.clocks[:, None])
        earliest = campaign.excess_m[:, :DRAWN_PATHS].abs().where(is_present(campaign), torch.inf)
        clocks = sources.clocks.where(is_timed, likeliest[users, earliest.argmin(1)])
        sources = replace(sources, clocks=clocks)
        return cls(campaign, sources, support, log_chances, log_priors, likeliest, is_direct)

    @property
    def direct_shares(self) -> Float[Tensor, " users"]:
        return (self.campaign.shares[:, :DRAWN_PATHS] * self.is_direct).sum(1)

    @property
    def highest_level_db(self) -> float:
        """Once direct paths show what free space gives, no user gets much more than the best."""
        levels = self.campaign.levels_db[self.campaign.heard]
        return float(levels.max()) + _TWO_RAYS_DB if self.is_direct.any() else torch.inf

    def likely_sources(self) -> Float[np.ndarray, "sources 4"]:
        """Where the paths that neighbours bear out seem to start, and their shares of all power."""
        campaign = self.campaign
        chances, hypotheses = self.log_chances.exp().max(2)
        shares = campaign.shares[:, :DRAWN_PATHS] * chances * ~self.is_direct
        users, paths = (shares * (hypotheses >= Hypothesis.CORNER)).nonzero().T
        places = campaign.offsets[users] + self.sources.starts[:3, self.likeliest[users, paths]].T
        return torch.column_stack([places, shares[users, paths] / campaign.heard.sum()]).numpy()


def is_present(campaign: Campaign) -> Bool[Tensor, "users drawn"]:
    shares = campaign.shares[:, :DRAWN_PATHS]
    return shares > shares[:, :1] * 10 ** (FAINTEST_DB / 10)


def measured_coordinates(campaign: Campaign) -> Float[Tensor, "4 users drawn"]:
    """As `Moved.coordinates`."""
    distances = lengths(campaign.offsets.T)[:, None]
    parts = (*campaign.departures.unbind(2), campaign.excess_m, campaign.arrivals[..., 0])
    azimuth, elevation, excess, arrival = (part[:, :DRAWN_PATHS] for part in parts)
    return torch.stack([azimuth, elevation, excess_scale(excess, distances), arrival])


def arrival_gaps(first: Tensor, second: Tensor, axis_rad: Tensor | float) -> Tensor:
    """Between two azimuths of arrival, for an array that can't tell the sides of its axis apart."""
    return wrapped(first - axis_rad).abs() - wrapped(second - axis_rad).abs()


def separations(resolution: Resolution) -> tuple[float, float]:
    """One over the least gaps in azimuth and elevation that mean another path, or zero."""
    widths = resolution.azimuth_rad, resolution.elevation_rad
    azimuth, elevation = (
        0.0 if width == torch.inf else 1 / min(max(_SEPARATION * width, 0.005), 0.04)
        for width in widths
    )
    return azimuth, elevation


def _direct_paths(campaign: Campaign) -> Bool[Tensor, "users drawn"]:
    """Each user's strongest path that can't be told from the straight line, if there is one."""
    resolution = campaign.resolution
    gaps = wrapped(campaign.departures[:, :DRAWN_PATHS] - angles_of(campaign.offsets.T).T[:, None])
    misses = (gaps * torch.tensor(separations(resolution))).square().sum(2)
    misses += (campaign.excess_m[:, :DRAWN_PATHS] / (3 * _SEPARATION * resolution.length_m)) ** 2
    along = (misses < 1) & is_present(campaign) & resolution.posed
    return along & (along.cumsum(1) == 1)


def _support(campaign: Campaign, sources: Sources, users: Tensor) -> Tensor:
    resolution = campaign.resolution
    others = campaign.nearest_heard(campaign.offsets[users], _NEIGHBOURS, skipped=1)
    places = campaign.offsets[others].movedim(2, 0)[:, :, :, None]
    rows = sources.rows(users, 0)[:, None, None] + torch.arange(DRAWN_PATHS * HYPOTHESES)
    # (coordinates, users, neighbours, their paths, own paths under each hypothesis)
    moved = sources.moved(rows.expand(-1, _NEIGHBOURS, -1), places)
    expected = moved.coordinates(lengths(places))[:, :, :, None]
    found = measured_coordinates(campaign[others.flatten()]).unflatten(1, others.shape)[..., None]
    absent = ~is_present(campaign)[others][..., None]

    across, down = separations(resolution)
    misses = wrapped(found[0] - expected[0]).mul_(across).square_()
    misses += (found[1] - expected[1]).mul_(down).square_().add_(1e6 * absent)
    late = (found[2] - expected[2]).square_().mul_(4)
    aside = arrival_gaps(found[3], expected[3], resolution.arrival_axis_rad).square_().mul_(25)
    totals = (8 * misses, misses / 2, late.add_(misses), aside.add_(misses))
    counts = torch.stack([(1 + total.amin(2)).pow(-2).sum(1) for total in totals], 2)
    counts *= torch.cat([torch.ones(2), resolution.seen[2:]])
    return (4 * counts).log1p().unflatten(1, (DRAWN_PATHS, HYPOTHESES))


def _posterior(evidence: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """How common each hypothesis is on this site is found by expectation-maximisation."""
    allowed = torch.arange(HYPOTHESES) != Hypothesis.NEW
    log_priors = torch.zeros(HYPOTHESES)
    for _ in range(12):
        chances = (evidence + log_priors + allowed.log()).softmax(2)
        log_priors = (0.2 + (chances * weights[..., None]).sum((0, 1))).log().log_softmax(0)
    return (chances + 1e-4).log(), log_priors
