"""The sources that a measured path may come from, and how each would move it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.aperture import wrap
from chanforge.measurement.mounting import turn, unit
from chanforge.measurement.survey import Optics
from chanforge.site.sources import Kind

# A path's length over the least that its delay allows.
DETOURS = torch.tensor([1.0, 1.1, 1.25, 1.45, 1.75, 2.2, 3.0])
# One bounce has no other unknown, so it can afford more.
_FINE_DETOURS = 5 ** torch.linspace(0, 1, 32) ** 1.3
_BEARINGS = 16


class Guesses(NamedTuple):
    """For each path, sources that it may come from. Those of one family share a prior."""

    kinds: Tensor
    families: Tensor
    # Level unit vectors from the user towards the source, as complex numbers.
    bearings: Tensor
    lengths: Tensor
    # From the user to the source, over the whole length.
    last_legs: Tensor
    log_priors: Tensor


class Seen(NamedTuple):
    """Paths, one after another, with their users' offsets from the base station."""

    away: Tensor
    departures: Tensor
    arrivals: Tensor
    delays: Tensor
    # Whether the delay counts from the direct path, which makes the length known.
    is_timed: Tensor

    def at(self, rows: Tensor) -> "Seen":
        return Seen(*(part[..., rows] for part in self))


def guesses_at(optics: Optics, seen: Seen) -> Guesses:
    """A cluster; one bounce from a wall or a point; and any more, from any bearing that fits."""
    at_user, distance = optics.geometry.at_user, seen.away.norm(dim=0)[:, None]
    lengths, log_priors = _lengths(optics, seen, DETOURS)
    one_lengths, one_prior = _lengths(optics, seen, _FINE_DETOURS)

    # One bounce lies where the ray from the base station meets the ellipse of that length.
    ahead = (seen.departures * seen.away).sum(0)[:, None]
    first_legs = (one_lengths**2 - distance**2) / (2 * (one_lengths - ahead)).clamp(min=1e-3)
    towards = seen.departures[..., None] * first_legs - seen.away[..., None]
    one_bounce, last_legs = bearing_of(towards), (1 - first_legs / one_lengths).clamp(0.1, 1)
    if at_user.found:
        measured = at_user.frequencies(seen.arrivals)[..., None]
        misses = wrap(at_user.frequencies(unit(towards)) - measured)
        one_prior = one_prior + (student(misses, 0.03) / 0.03).log().sum(0)
        # An array can't tell a direction from its mirror image.
        axis = torch.tensor(complex(*at_user.steps[np.abs(at_user.steps[:, 2]).argmin(), :2]))
        sides = [bearing_of(seen.arrivals), bearing_of(seen.arrivals).conj() * axis.sgn() ** 2]
        bearings = torch.stack(sides, 1)[:, None].expand(-1, len(DETOURS), -1)
        cosines = -(bearings * bearing_of(seen.away).conj()[:, None, None]).real
        side_priors = -(1.01 - cosines * (distance / lengths)[..., None]).log()
    else:
        even = torch.exp(2j * math.pi * (torch.arange(_BEARINGS) + 0.5) / _BEARINGS)
        bearings = bearings_at(even, seen.away[..., None, None], lengths[..., None])
        side_priors = torch.zeros(bearings.shape)

    def crossed(values: Tensor) -> Tensor:
        return values.repeat_interleave(bearings.shape[2], 1)

    any_bounce = (
        bearings.flatten(1).to(one_bounce),
        crossed(lengths),
        torch.full_like(crossed(lengths), 0.5),
        crossed(log_priors) + side_priors.log_softmax(2).flatten(1),
    )
    families = [
        (Kind.CLUSTER, -bearing_of(seen.away)[:, None], distance, distance**0, 0 * distance),
        *(
            (kind, one_bounce, one_lengths, last_legs, one_prior)
            for kind in (Kind.POINT, Kind.MIRRORED)
        ),
        *((kind, *any_bounce) for kind in (Kind.POINT, Kind.MIRRORED, Kind.TURNED)),
    ]
    parts = [
        (torch.full(rest[0].shape, int(kind)), torch.full(rest[0].shape, number), *rest)
        for number, (kind, *rest) in enumerate(families)
    ]
    return Guesses(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))


def _lengths(optics: Optics, seen: Seen, detours: Tensor) -> tuple[Tensor, Tensor]:
    """The lengths that each path may have, and their log-priors."""
    lengths = least_lengths(optics, seen)[:, None] * detours
    log_priors = torch.zeros_like(lengths)
    if optics.timing.per_metre:
        log_priors[:, 0] += math.log(8 * len(detours)) * seen.is_timed
    if len(optics.geometry.at_station.steps) > 1:
        # A panel sees how steeply a path falls, which gives its length.
        falls = seen.departures[2, :, None] - seen.away[2, :, None] / lengths
        log_priors += student(falls, 0.03).log()
    return lengths, log_priors.log_softmax(1)


def shifts_by(
    optics: Optics, seen: Seen, guesses: Guesses, steps: Tensor
) -> Float[Tensor, "coordinates paths guesses witnesses"]:
    """How each guess changes a path's coordinates over the level `steps` to the witnesses."""
    kinds, lengths, bearings = (
        part[..., None] for part in (guesses.kinds, guesses.lengths, guesses.bearings)
    )
    is_point, steps = kinds == Kind.POINT, steps[:, None]
    fall = seen.departures[2, :, None, None] * lengths
    ground = (lengths**2 - fall**2).clamp(min=1e-6).sqrt()
    ground_after = torch.where(is_point, ground * guesses.last_legs[..., None], ground)
    # A step in the frame of the arriving wave: along it, and across.
    after = ground_after - steps * bearings.conj()
    stretch = (after.abs() - ground_after) * ground / lengths

    outward = bearing_of(seen.departures)[:, None, None] * torch.where(
        kinds == Kind.MIRRORED, after.conj(), after
    )
    departures = seen.departures[..., None, None]
    departures_after = unit(torch.stack([outward.real, outward.imag, fall.expand_as(stretch)]))
    rotation = after.angle()
    arrivals = seen.arrivals[..., None, None].expand(-1, *rotation.shape)
    arrivals = torch.where(kinds == Kind.CLUSTER, arrivals, with_bearing(arrivals, bearings))
    level_away = torch.complex(*seen.away[:2, :, None, None])
    direct = torch.hypot((level_away + steps).abs(), seen.away[2, :, None, None])
    excess = stretch - (direct - seen.away.norm(dim=0)[:, None, None])
    return optics.coordinates(
        turn(arrivals, rotation) - arrivals,
        torch.where(is_point, 0, departures_after - departures),
        torch.where(kinds == Kind.CLUSTER, 0, excess * optics.timing.per_metre),
    )


def least_lengths(optics: Optics, seen: Seen) -> Tensor:
    return seen.away.norm(dim=0) + seen.delays.clamp(min=0) / (optics.timing.per_metre or math.inf)


def bearing_of(vectors: Tensor) -> Tensor:
    """The bearing of `vectors` as a complex number of size one."""
    return torch.complex(vectors[0] + 1e-12, vectors[1]).sgn()


def with_bearing(directions: Tensor, bearings: Tensor) -> Tensor:
    level = bearings * (1 - directions[2] ** 2).clamp(min=0).sqrt()
    return torch.stack([level.real, level.imag, directions[2]])


def bearings_at(even: Tensor, away: Tensor, lengths: Tensor) -> Tensor:
    """`even` bearings, crowded towards the base station as those of paths of these lengths are.

    A bearing is as likely as its last leg can be long, which is a wrapped Cauchy law.
    """
    ratios = (away.norm(dim=0) / lengths).clamp(max=0.9999)
    focus = ratios / (1 + (1 - ratios**2).sqrt())
    return -bearing_of(away) * (even + focus) / (1 + focus * even)


def student(errors: Tensor, width: Tensor | float) -> Tensor:
    """The density of Student's law with three degrees of freedom, times `width`."""
    return 0.3676 / (1 + (errors / width).square() / 3).square()
