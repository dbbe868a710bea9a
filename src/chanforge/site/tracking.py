"""Which source each measured path comes from.

One measurement gives a path's angles and delay, but not how they change as the user moves. Each
guess at its source predicts where the neighbours see it, and their own paths bear it out or don't.
How common each kind of source is on the site is learned with them, by expectation-maximisation.
"""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from chanforge.measurement.aperture import modes, wrap
from chanforge.measurement.mounting import turn
from chanforge.measurement.survey import Optics, Survey
from chanforge.site.guesses import (
    DETOURS,
    Guesses,
    Seen,
    bearing_of,
    bearings_at,
    guesses_at,
    least_lengths,
    shifts_by,
    student,
    with_bearing,
)
from chanforge.site.neighbours import Neighbours
from chanforge.site.sources import Kind, Sources

_WITNESSES, _MATCHES = 15, 3
# A path counts as seen again within this share of a beam width, at most this many cycles, plus
# this share of how far it may have moved.
_MATCH_WIDTHS, _MATCH_CYCLES, _MATCH_MOTION = 0.03, 0.0025, 0.03
# The direct path may miss by this many times as much, as positions have errors.
_DIRECT_SLACK = 10
# The odds that a witness's path is the same one, before its coordinates are looked at.
_SEEN_AGAIN = 0.01
_DOUBT_OF_SOURCE = 80
# Where users are dense, paths are not moved far, and only the strongest need a source.
_MOST_TESTED = 6000
_BATCH_TRIALS = 2**20
FAINTEST_LEVEL = -8.0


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
    seen = Seen(*(part.flatten(-2) for part in (away, departures, arrivals, delays, is_timed)))
    tested = (shares > 0) & ~is_direct & (torch.arange(shares.shape[1]) < survey.distinct)

    kinds = torch.where(is_direct, Kind.DIRECT, Kind.CLUSTER).flatten()
    lengths = least_lengths(optics, seen)
    anywhere = torch.exp(2j * math.pi * torch.from_numpy(rng.random(len(kinds), np.float32)))
    if optics.timing.per_metre:
        likely = lengths * torch.where(seen.is_timed, 1, DETOURS.median())
        anywhere = bearings_at(anywhere, seen.away, likely)
    bearings = torch.where(is_direct.flatten(), -bearing_of(seen.away), anywhere)
    last_legs = torch.full_like(lengths, 0.5)
    if optics.geometry.at_station.found and tested.any():
        rows = tested.flatten().nonzero()[:, 0]
        rows = rows[shares.flatten()[rows].argsort(descending=True)[:_MOST_TESTED]].sort().values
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
    seen: Seen,
    rows: Tensor,
    points: Tensor,
    levels: Tensor,
    distinct: int,
) -> Guesses:
    """The likeliest source of each of the paths in `rows`."""
    nearby = neighbours.others_near(np.arange(len(levels)))
    witnesses = torch.from_numpy(nearby.users[:, :_WITNESSES])
    steps = torch.from_numpy(
        neighbours.positions[witnesses] - neighbours.positions[:, None]
    ).float()
    steps = torch.complex(steps[..., 0], steps[..., 1])
    count = guesses_at(optics, seen.at(rows[:1])).kinds.shape[1]

    by_family, picks = [], []
    for some in rows.split(max(1, _BATCH_TRIALS // (count * _WITNESSES * _MATCHES))):
        users, paths = some // levels.shape[1], seen.at(some)
        guesses = guesses_at(optics, paths)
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
    return Guesses(kinds.real.long(), families.real.long(), bearings, *(part.real for part in rest))


def _log_likelihoods(
    optics: Optics, seen: Seen, guesses: Guesses, steps: Tensor, gaps: Tensor, unlike: Tensor
) -> Float[Tensor, "paths guesses"]:
    """`gaps` (coordinates, paths, witnesses, their paths) against each guess's shifts."""
    shifts = shifts_by(optics, seen, guesses, steps)
    reach = shifts.abs().amax(2, keepdim=True)
    tolerances = _tolerances(optics)[:, None, None, None]
    # Only the likeliest few of a witness's paths are tried against every guess.
    used = slice(None) if optics.geometry.at_user.found else slice(optics.spans[1].start, None)
    spans = (gaps / (reach.mT + _DIRECT_SLACK * tolerances)).square().clamp(max=4)[used].sum(0)
    matches = (spans + unlike**2).topk(min(_MATCHES, unlike.shape[2]), largest=False).indices
    gaps, unlike = gaps.take_along_dim(matches[None], 3), unlike.take_along_dim(matches, 2)

    widths = torch.hypot(tolerances, _MATCH_MOTION * reach)[..., None]
    ratios = student(gaps[:, :, None] - shifts[..., None], widths) / widths
    likelihoods = (-(unlike[:, None] ** 2)).exp() * ratios[optics.spans[1]].prod(0)
    # Users may turn, and a delay may count from another first path: neither can rule a guess out.
    for span in optics.spans[::2] if optics.geometry.at_user.found else optics.spans[2:]:
        likelihoods = likelihoods * (0.2 + 0.8 * ratios[span].prod(0))
    likelihoods = likelihoods.sum(3)
    # Where paths crowd, any guess finds a match: the mean over guesses is what chance gives.
    by_chance = 1 / _SEEN_AGAIN + likelihoods.mean(1, keepdim=True)
    return (likelihoods / by_chance).log1p().sum(2)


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
            frequencies[..., :1], with_bearing(hints[..., :1], bearing_of(sides))
        )
        facings = (bearing_of(hints[..., 0]) * bearing_of(own[..., 0]).conj()).angle()
    own = at_user.level_directions(frequencies, turn(hints, -facings[:, None]))
    return facings, turn(own, facings[:, None])


def _maps(kinds: Tensor, away: Tensor, outward: Tensor, inward: Tensor) -> tuple[Tensor, Tensor]:
    """`Sources.outward_map` and `Sources.inward_map`."""
    ground = torch.complex(*away[:2]).sgn() * torch.complex(*away[:2]).abs().clamp(
        min=0.05 * away.norm(dim=0)
    )
    turns, is_mirrored = kinds <= Kind.CLUSTER, kinds == Kind.MIRRORED
    travel = -bearing_of(inward)
    factor = bearing_of(outward) * torch.where(is_mirrored, travel, travel.conj())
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
