"""Which source each measured path comes from.

One measurement gives a path's angles and delay, but not how they change as the user moves. Each
guess at its source predicts where the neighbours see it, and their own paths bear it out or don't.
How common each kind of source is on the site is learned with them, by expectation-maximisation.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from chanforge.measurement.aperture import modes, wrap
from chanforge.measurement.mounting import turn, unit
from chanforge.measurement.survey import Optics, Survey
from chanforge.site.neighbours import Neighbours
from chanforge.site.sources import Kind, Sources

_WITNESSES, _MATCHES = 15, 3
# A path's length over the least that its delay allows.
_DETOURS = torch.tensor([1.0, 1.1, 1.25, 1.45, 1.75, 2.2, 3.0])
# One bounce has no other unknown, so it can afford more.
_FINE_DETOURS = 5 ** torch.linspace(0, 1, 32) ** 1.3
_BEARINGS = 16
# A path counts as seen again within this share of a beam width, at most this many cycles, plus
# this share of how far it may have moved.
_MATCH_WIDTHS, _MATCH_CYCLES, _MATCH_MOTION = 0.03, 0.0025, 0.03
# The direct path may miss by this many times as much, as positions have errors.
_DIRECT_SLACK = 10
# The odds that a witness's path is the same one, before its coordinates are looked at.
_SEEN_AGAIN = 0.01
_DOUBT_OF_SOURCE = 80
_BATCH_TRIALS = 2**20
FAINTEST_LEVEL = -8.0


class _Guesses(NamedTuple):
    """For each path, sources that it may come from. Those of one family share a prior."""

    kinds: Tensor
    families: Tensor
    # Level unit vectors from the user towards the source, as complex numbers.
    bearings: Tensor
    lengths: Tensor
    # From the user to the source, over the whole length.
    last_legs: Tensor
    log_priors: Tensor


class _Seen(NamedTuple):
    """Paths, one after another, with their users' offsets from the base station."""

    away: Tensor
    departures: Tensor
    arrivals: Tensor
    delays: Tensor
    # Whether the delay counts from the direct path, which makes the length known.
    is_timed: Tensor

    def at(self, rows: Tensor) -> "_Seen":
        return _Seen(*(part[..., rows] for part in self))


def find_sources(survey: Survey, neighbours: Neighbours, rng: np.random.Generator) -> Sources:
    optics, paths, shares = survey.optics, survey.paths, survey.shares
    departures, arrivals = paths.departures.movedim(2, 0), paths.arrivals.movedim(2, 0)
    delays = paths.delays_s * optics.step_hz
    levels = shares.clamp(min=10**FAINTEST_LEVEL).log10()
    points = optics.coordinates(arrivals, departures, delays)
    is_direct = _direct_paths(optics, neighbours.positions, points, shares)

    away = optics.geometry.from_station(neighbours.positions)[..., None].expand_as(departures)
    is_clocked = optics.timing.flight and optics.timing.steady
    is_timed = (is_direct.any(1, keepdim=True) | is_clocked).expand_as(delays)
    seen = _Seen(*(part.flatten(-2) for part in (away, departures, arrivals, delays, is_timed)))
    tested = (shares > 0) & ~is_direct & (torch.arange(shares.shape[1]) < survey.distinct)

    kinds = torch.where(is_direct, Kind.DIRECT, Kind.CLUSTER).flatten()
    lengths = _least_lengths(optics, seen)
    anywhere = torch.exp(2j * math.pi * torch.from_numpy(rng.random(len(kinds), np.float32)))
    if optics.timing.per_metre:
        likely = lengths * torch.where(seen.is_timed, 1, _DETOURS.median())
        anywhere = _bearings_at(anywhere, seen.away, likely)
    bearings = torch.where(is_direct.flatten(), -_level(seen.away), anywhere)
    last_legs = torch.full_like(lengths, 0.5)
    if optics.geometry.at_station.found and tested.any():
        rows = tested.flatten().nonzero()[:, 0]
        best = _best_guesses(optics, neighbours, seen, rows, points, levels, survey.distinct)
        # Faint paths aren't seen again, and do as most of the others do.
        if (best.kinds != Kind.CLUSTER).float().mean() > 0.5:
            kinds[kinds == Kind.CLUSTER] = Kind.POINT
        is_placed = best.kinds != Kind.CLUSTER
        kinds[rows], lengths[rows], last_legs[rows] = best.kinds, best.lengths, best.last_legs
        bearings[rows[is_placed]] = best.bearings[is_placed]

    kinds, lengths, last_legs, bearings = (
        part.reshape(shares.shape) for part in (kinds, lengths, last_legs, bearings)
    )
    lengths = torch.where(kinds <= Kind.CLUSTER, away.norm(dim=0), lengths)
    rise = (-away[2:] / lengths).clamp(-1, 1)
    hints = torch.cat([torch.stack([bearings.real, bearings.imag]) * (1 - rise**2).sqrt(), rise])
    facings, arrivals = _arrivals(optics, points[optics.spans[0]], hints, rng)
    outward = departures * lengths
    inward = arrivals * lengths * torch.where(kinds == Kind.POINT, last_legs, 1)
    outward_map, inward_map = _maps(kinds, away, outward, inward)
    polarisations = paths.gains / shares.clamp(min=1e-20).sqrt()[..., None, None]
    if is_direct.any():
        # One phase for all direct paths, so that they stay one wave as a user changes donors.
        direct = polarisations[is_direct].flatten(1)
        turns = direct @ modes(direct.mH @ direct)[1][:, -1]
        polarisations[is_direct] *= torch.exp(-1j * turns.angle())[:, None, None]
    return Sources(
        kinds,
        outward,
        inward,
        outward_map * optics.geometry.at_station.found,
        inward_map,
        delays,
        levels,
        polarisations,
        facings,
    )


def _direct_paths(
    optics: Optics, positions: np.ndarray, points: Tensor, shares: Tensor
) -> Bool[Tensor, "users paths"]:
    """Each user's strongest path that leaves along the sightline and arrives first, if any."""
    if not optics.geometry.at_station.found:
        return torch.zeros_like(shares, dtype=torch.bool)
    misses = wrap(points - optics.direct(positions)[..., None]) / _tolerances(optics)[:, None, None]
    along = shares * (misses[optics.spans[1].start :].abs() < _DIRECT_SLACK).all(0)
    return (along > 0) & (along == along.amax(1, keepdim=True))


def _tolerances(optics: Optics) -> Float[Tensor, " coordinates"]:
    tolerances = torch.tensor(_MATCH_WIDTHS * optics.widths, dtype=torch.float32)
    tolerances[optics.spans[1]].clamp_(max=_MATCH_CYCLES)
    return tolerances


def _best_guesses(
    optics: Optics,
    neighbours: Neighbours,
    seen: _Seen,
    rows: Tensor,
    points: Tensor,
    levels: Tensor,
    distinct: int,
) -> _Guesses:
    """The likeliest source of each of the paths in `rows`."""
    nearby = neighbours.others_near(np.arange(len(levels)))
    witnesses = torch.from_numpy(nearby.users[:, :_WITNESSES])
    steps = torch.from_numpy(
        neighbours.positions[witnesses] - neighbours.positions[:, None]
    ).float()
    steps = torch.complex(steps[..., 0], steps[..., 1])
    count = _guesses(optics, seen.at(rows[:1])).kinds.shape[1]

    by_family, picks = [], []
    for some in rows.split(max(1, _BATCH_TRIALS // (count * _WITNESSES * _MATCHES))):
        users, paths = some // levels.shape[1], seen.at(some)
        guesses = _guesses(optics, paths)
        own = points.flatten(1)[:, some, None, None]
        gaps = wrap(points[:, witnesses[users], :distinct] - own)
        unlike = levels[witnesses[users], :distinct] - levels.flatten()[some, None, None]
        scores = guesses.log_priors + _log_likelihoods(
            optics, paths, guesses, steps[users], gaps, unlike
        )
        families = guesses.families[0]
        members = scores[:, None] + (families == families.unique()[:, None]).log()
        by_family.append(members.logsumexp(2))
        picks.append(torch.stack([part.gather(1, members.argmax(2)) + 0j for part in guesses]))

    evidence, weights = torch.cat(by_family), 10 ** (levels.flatten()[rows, None] / 2)
    shares = torch.ones(evidence.shape[1])
    for _ in range(30):
        posterior = (evidence + shares.log()).softmax(1)
        shares = (posterior * weights).sum(0) + 1e-3
    # Among many guesses one always fits, so where clusters are common a source needs more proof.
    posterior[:, 0] *= 1 + _DOUBT_OF_SOURCE * (shares[0] / shares.sum()) ** 2
    best = torch.cat(picks, 1)[:, torch.arange(len(rows)), posterior.argmax(1)]
    kinds, families, bearings, *rest = best
    return _Guesses(
        kinds.real.long(), families.real.long(), bearings, *(part.real for part in rest)
    )


def _guesses(optics: Optics, seen: _Seen) -> _Guesses:
    """A cluster; one bounce from a wall or a point; and any more, from any bearing that fits."""
    at_user, distance = optics.geometry.at_user, seen.away.norm(dim=0)[:, None]
    lengths, log_priors = _lengths(optics, seen, _DETOURS)
    one_lengths, one_prior = _lengths(optics, seen, _FINE_DETOURS)

    # One bounce lies where the ray from the base station meets the ellipse of that length.
    ahead = (seen.departures * seen.away).sum(0)[:, None]
    first_legs = (one_lengths**2 - distance**2) / (2 * (one_lengths - ahead)).clamp(min=1e-3)
    towards = seen.departures[..., None] * first_legs - seen.away[..., None]
    one_bounce, last_legs = _level(towards), (1 - first_legs / one_lengths).clamp(0.1, 1)
    if at_user.found:
        measured = at_user.frequencies(seen.arrivals)[..., None]
        misses = wrap(at_user.frequencies(unit(towards)) - measured)
        one_prior = one_prior + (_student(misses, 0.03) / 0.03).log().sum(0)
        # An array can't tell a direction from its mirror image.
        axis = torch.tensor(complex(*at_user.steps[np.abs(at_user.steps[:, 2]).argmin(), :2]))
        sides = [_level(seen.arrivals), _level(seen.arrivals).conj() * axis.sgn() ** 2]
        bearings = torch.stack(sides, 1)[:, None].expand(-1, len(_DETOURS), -1)
        cosines = -(bearings * _level(seen.away).conj()[:, None, None]).real
        side_priors = -(1.01 - cosines * (distance / lengths)[..., None]).log()
    else:
        even = torch.exp(2j * math.pi * (torch.arange(_BEARINGS) + 0.5) / _BEARINGS)
        bearings = _bearings_at(even, seen.away[..., None, None], lengths[..., None])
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
        (Kind.CLUSTER, -_level(seen.away)[:, None], distance, distance**0, 0 * distance),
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
    return _Guesses(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))


def _lengths(optics: Optics, seen: _Seen, detours: Tensor) -> tuple[Tensor, Tensor]:
    """The lengths that each path may have, and their log-priors."""
    lengths = _least_lengths(optics, seen)[:, None] * detours
    log_priors = torch.zeros_like(lengths)
    if optics.timing.per_metre:
        log_priors[:, 0] += math.log(8 * len(detours)) * seen.is_timed
    if len(optics.geometry.at_station.steps) > 1:
        # A panel sees how steeply a path falls, which gives its length.
        falls = seen.departures[2, :, None] - seen.away[2, :, None] / lengths
        log_priors += _student(falls, 0.03).log()
    return lengths, log_priors.log_softmax(1)


def _log_likelihoods(
    optics: Optics, seen: _Seen, guesses: _Guesses, steps: Tensor, gaps: Tensor, unlike: Tensor
) -> Float[Tensor, "paths guesses"]:
    """`gaps` (coordinates, paths, witnesses, their paths) against each guess's shifts."""
    shifts = _shifts(optics, seen, guesses, steps)
    reach = shifts.abs().amax(2, keepdim=True)
    tolerances = _tolerances(optics)[:, None, None, None]
    # Only the likeliest few of a witness's paths are tried against every guess.
    used = slice(None) if optics.geometry.at_user.found else slice(optics.spans[1].start, None)
    spans = (gaps / (reach.mT + _DIRECT_SLACK * tolerances)).square().clamp(max=4)[used].sum(0)
    matches = (spans + unlike**2).topk(min(_MATCHES, unlike.shape[2]), largest=False).indices
    gaps, unlike = gaps.take_along_dim(matches[None], 3), unlike.take_along_dim(matches, 2)

    widths = torch.hypot(tolerances, _MATCH_MOTION * reach)[..., None]
    ratios = _student(gaps[:, :, None] - shifts[..., None], widths) / widths
    likelihoods = (-(unlike[:, None] ** 2)).exp() * ratios[optics.spans[1]].prod(0)
    # Users may turn, and a delay may count from another first path: neither can rule a guess out.
    for span in optics.spans[::2] if optics.geometry.at_user.found else optics.spans[2:]:
        likelihoods = likelihoods * (0.2 + 0.8 * ratios[span].prod(0))
    likelihoods = likelihoods.sum(3)
    # Where paths crowd, any guess finds a match: the mean over guesses is what chance gives.
    by_chance = 1 / _SEEN_AGAIN + likelihoods.mean(1, keepdim=True)
    return (likelihoods / by_chance).log1p().sum(2)


def _shifts(
    optics: Optics, seen: _Seen, guesses: _Guesses, steps: Tensor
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

    outward = _level(seen.departures)[:, None, None] * torch.where(
        kinds == Kind.MIRRORED, after.conj(), after
    )
    departures = seen.departures[..., None, None]
    departures_after = unit(torch.stack([outward.real, outward.imag, fall.expand_as(stretch)]))
    rotation = after.angle()
    arrivals = seen.arrivals[..., None, None].expand(-1, *rotation.shape)
    arrivals = torch.where(kinds == Kind.CLUSTER, arrivals, _with_bearing(arrivals, bearings))
    level_away = torch.complex(*seen.away[:2, :, None, None])
    direct = torch.hypot((level_away + steps).abs(), seen.away[2, :, None, None])
    excess = stretch - (direct - seen.away.norm(dim=0)[:, None, None])
    return optics.coordinates(
        turn(arrivals, rotation) - arrivals,
        torch.where(is_point, 0, departures_after - departures),
        torch.where(kinds == Kind.CLUSTER, 0, excess * optics.timing.per_metre),
    )


def _arrivals(
    optics: Optics, frequencies: Tensor, hints: Tensor, rng: np.random.Generator
) -> tuple[Float[Tensor, " users"], Float[Tensor, "3 users paths"]]:
    """Each user's facing, and the measured arrivals on the side that their sources suggest."""
    at_user, facings = optics.geometry.at_user, torch.zeros(hints.shape[1])
    if not at_user.found:
        # The user is turned so that the strongest path comes from where its source lies.
        sides = torch.from_numpy(rng.standard_normal((3, len(facings), 1))).float()
        sides[2] = hints[2, :, :1]
        own = at_user.level_directions(
            frequencies[..., :1], _with_bearing(hints[..., :1], _level(sides))
        )
        facings = (_level(hints[..., 0]) * _level(own[..., 0]).conj()).angle()
    own = at_user.level_directions(frequencies, turn(hints, -facings[:, None]))
    return facings, turn(own, facings[:, None])


def _maps(kinds: Tensor, away: Tensor, outward: Tensor, inward: Tensor) -> tuple[Tensor, Tensor]:
    """`Sources.outward_map` and `Sources.inward_map`."""
    ground = torch.complex(*away[:2]).sgn() * torch.complex(*away[:2]).abs().clamp(
        min=0.05 * away.norm(dim=0)
    )
    turns, is_mirrored = kinds <= Kind.CLUSTER, kinds == Kind.MIRRORED
    travel = -_level(inward)
    factor = _level(outward) * torch.where(is_mirrored, travel, travel.conj())
    factor = torch.where(turns, torch.complex(*outward[:2]) / ground, factor) * (
        kinds != Kind.POINT
    )
    flip = 1 - 2 * is_mirrored.float()
    matrix = [
        factor.real,
        -flip * factor.imag,
        factor.imag,
        flip * factor.real,
        factor.abs().sign(),
    ]
    back = torch.where(kinds == Kind.CLUSTER, -torch.complex(*inward[:2]) / ground, 1)
    return torch.stack(matrix), torch.stack([back.real, back.imag])


def _least_lengths(optics: Optics, seen: _Seen) -> Tensor:
    return seen.away.norm(dim=0) + seen.delays.clamp(min=0) / (optics.timing.per_metre or math.inf)


def _level(vectors: Tensor) -> Tensor:
    """The bearing of `vectors` as a complex number of size one."""
    return torch.complex(vectors[0] + 1e-12, vectors[1]).sgn()


def _with_bearing(directions: Tensor, bearings: Tensor) -> Tensor:
    level = bearings * (1 - directions[2] ** 2).clamp(min=0).sqrt()
    return torch.stack([level.real, level.imag, directions[2]])


def _bearings_at(even: Tensor, away: Tensor, lengths: Tensor) -> Tensor:
    """`even` bearings, crowded towards the base station as those of paths of these lengths are.

    A bearing is as likely as its last leg can be long, which is a wrapped Cauchy law.
    """
    ratios = (away.norm(dim=0) / lengths).clamp(max=0.9999)
    focus = ratios / (1 + (1 - ratios**2).sqrt())
    return -_level(away) * (even + focus) / (1 + focus * even)


def _student(errors: Tensor, width: Tensor | float) -> Tensor:
    """The density of Student's law with three degrees of freedom, times `width`."""
    return 0.3676 / (1 + (errors / width).square() / 3).square()
