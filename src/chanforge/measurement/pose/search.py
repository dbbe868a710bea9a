"""Finding the modes of a pose's posterior: random guesses, then the best under each hypothesis."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from chanforge.measurement.pose.frames import own_frames
from chanforge.measurement.pose.likelihood import Fits, Likelihood, rough_scores
from chanforge.measurement.pose.observed import Observed
from chanforge.measurement.pose.prior import (
    ANGLES,
    BEARING,
    OFFSETS,
    PLACE,
    QUESTIONS,
    STRETCH,
    UNKNOWNS,
    USUAL_TILT,
    Prior,
    Stated,
    Z,
)
from chanforge.radio.arrays import array_axes

# Jeffreys's odds for decisive evidence, and for strong evidence, as logs.
DECISIVE, STRONG = math.log(100), math.log(10)
# Poses closer than this, in radians of mounting or of parallax, are one.
_SAME_POSE = math.radians(10)
# These bound the time of a search.
_GUESSES, _FINALISTS, _MODES, _SEARCH_USERS, _ROUNDS = 2000, 16, 3, 64, 8
# About how far a guess is off, in cycles, if the station is known and if it is not.
_ROUGH = 0.005, 0.025


@dataclass(frozen=True, eq=False)
class Posterior:
    """The fits that a search ended with, the likeliest first, and their log evidence."""

    prior: Prior
    observed: Observed
    fits: Fits
    evidences: Float[np.ndarray, " fits"]

    @cached_property
    def best(self) -> Likelihood:
        return Likelihood(self.fits[:1], self.prior, self.observed)

    @cached_property
    def evidence(self) -> float:
        """Of the best pose, summed over the hypotheses that lead to it."""
        rows = np.flatnonzero(_alike(self.fits, 0, self.prior))
        firsts = np.unique(self.fits.hypotheses[rows], axis=0, return_index=True)[1]
        return float(np.logaddexp.reduce(self.evidences[rows[firsts]]))

    @property
    def station(self) -> Float[np.ndarray, "3"]:
        return self.fits.stations[0]

    @property
    def answers(self) -> dict[str, str]:
        return self.prior.names(self.fits.hypotheses[0])

    @property
    def is_unique(self) -> bool:
        """Whether the data rule out every other pose, such as its mirror image in a street."""
        rivals = self.evidences[~_alike(self.fits, 0, self.prior)]
        # An upright line has no bearing to find.
        is_vague = self.best.deviations[0, BEARING] > _SAME_POSE / 2
        is_vague &= self.fits.counting[0, :, :2].any()
        return not is_vague and bool(rivals.max(initial=-np.inf) < self.evidences[0] - STRONG)


def search(
    prior: Prior, observed: Observed, rng: np.random.Generator, like: Posterior | None = None
) -> Posterior:
    """`like` is the result of another search, whose best pose is worth a try."""
    is_free = prior.station is None
    # A search from a known place is cheap, and may hang on a few users in line of sight.
    few = observed[rng.permutation(len(observed))[: _SEARCH_USERS * (1 if is_free else 2)]]
    # Loud users are the likeliest to be in line of sight.
    ranks = 1 + few.gains.argsort().argsort()
    fits = _finalists(prior, few, few.chances * few.powers * ranks, rng)
    if like is not None:
        known = like.fits[:1]
        guess = known.stations, known.steps(like.prior), known.offsets
        fits = Fits.join([fits, *(_as_fits(prior, *guess, u, _ROUGH[0]) for u in (True, False))])
    fits, evidences = _refined(fits, prior, few, 2 * _ROUNDS)
    if is_free:
        # A fit may have caught only some of the direct paths, which make better guesses.
        caught = Likelihood(fits[[evidences.argmax()]], prior, few).direct[0]
        again = _finalists(prior, few, caught + 1e-9, rng)
        fits, evidences = _pooled((fits, evidences), _refined(again, prior, few, 2 * _ROUNDS))

    fits = fits[_leaders(fits, evidences, prior, 2 * _MODES)]
    fits = Fits.join([fits, _mirrored(fits[:1], prior)])
    fits, evidences = _refined(fits, prior, observed, _ROUNDS)
    tried: set[int] = set()
    for _ in QUESTIONS:
        leaders = _leaders(fits, evidences, prior, _MODES)
        leaders = [row for row in leaders if row not in tried]
        # No other answer makes up for so much.
        leaders = [row for row in leaders if evidences[row] > evidences.max() / 2 - 3 * DECISIVE]
        if not leaders:
            break
        tried |= set(leaders)
        rivals = _refined(_neighbours(fits[leaders], prior), prior, observed, _ROUNDS)
        # The same fit again, a little further converged, is no new leader.
        tried |= {
            len(fits) + row
            for row, evidence in enumerate(rivals[1])
            if np.abs(evidences[leaders] - evidence).min() < 0.5
        }
        fits, evidences = _pooled((fits, evidences), rivals)
    best = fits[[evidences.argmax()]]
    last = Fits.join([best, _mirrored(best, prior)])
    fits, evidences = _pooled((fits, evidences), _refined(last, prior, observed, _ROUNDS))
    order = np.argsort(-evidences, kind="stable")
    rival = max(0.0, _fixed_beam(fits[order[:1]], prior, observed))
    return Posterior(prior, observed, fits[order], evidences[order] - rival)


def stated_steps(
    layout: Float[np.ndarray, "axes 3"], stated: Stated
) -> Float[np.ndarray, "axes 3"]:
    """`layout` in the site's frame, turned as far as that is stated."""
    angles = np.radians([stated.bearing_deg or 0, stated.tilt_deg or 0])
    return layout @ array_axes(*angles).T


def _fixed_beam(fit: Fits, prior: Prior, observed: Observed) -> float:
    """The log evidence that the paths which `fit` explains leave one way, wherever users are."""
    weights = Likelihood(fit, prior, observed).direct[0]
    mean = (weights * np.exp(2j * math.pi * observed.frequencies)).sum((1, 2))
    # That is an array of no size, whose ports have offsets.
    point = replace(prior, layout=1e-9 * prior.layout, station=fit.stations[0], uncalibrated=True)
    unknowns = fit.unknowns.copy()
    unknowns[0, OFFSETS][: len(mean)] = np.angle(mean) / (2 * math.pi)
    still = replace(fit, hypotheses=0 * fit.hypotheses, unknowns=unknowns, errors=0 * fit.errors)
    return float(_refined(still, point, observed, 2 * _ROUNDS)[1][0])


def _refined(fits: Fits, prior: Prior, observed: Observed, rounds: int) -> tuple[Fits, np.ndarray]:
    for _ in range(rounds):
        fits = Likelihood(fits, prior, observed).improved()
    return fits, Likelihood(fits, prior, observed).evidence


def _pooled(*parts: tuple[Fits, np.ndarray]) -> tuple[Fits, np.ndarray]:
    return Fits.join([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _alike(fits: Fits, row: int, prior: Prior) -> Bool[np.ndarray, " fits"]:
    directions, station = fits.directions, fits.stations[row]
    turned = np.linalg.norm(directions - directions[row], axis=2).max(1)
    distance = np.median(np.linalg.norm(prior.positions - station, axis=1))
    moved = np.linalg.norm(fits.stations - station, axis=1)
    return (turned < _SAME_POSE) & (moved <= _SAME_POSE * distance)


def _leaders(fits: Fits, evidences: np.ndarray, prior: Prior, most: int) -> list[int]:
    """The best fit of each of the best modes."""
    rows: list[int] = []
    is_open = np.ones(len(fits), bool)
    while is_open.any() and len(rows) < most:
        rows.append(int(np.flatnonzero(is_open)[evidences[is_open].argmax()]))
        is_open &= ~_alike(fits, rows[-1], prior)
        is_open[rows[-1]] = False
    return rows


def _neighbours(fits: Fits, prior: Prior) -> Fits:
    """Each fit with another answer to one question, and with the likeliest to all but the last."""
    rows, hypotheses = [], []
    for row, own in enumerate(fits.hypotheses.tolist()):
        rivals = {(*[0] * (len(own) - 1), answer) for answer in range(len(prior.answers[-1]))}
        for question, answers in enumerate(prior.answers):
            rivals |= {(*own[:question], i, *own[question + 1 :]) for i in range(len(answers))}
        rows += [row] * len(rivals)
        hypotheses += sorted(rivals)
    fits = replace(fits[rows], hypotheses=np.array(hypotheses))
    is_logged = fits.hypotheses[:, -1:] == prior.hypothesis(positions="logged")[-1]
    # To begin with, errors of position are blamed for as much as the scatter is.
    squares = np.square(prior.positions - fits.stations[:, None]).sum(2)
    blamed = np.median(squares, 1) * (fits.scatters / prior.spacings**2).mean(1)
    fresh = np.minimum(blamed[:, None], [np.inf, prior.spreads[1] ** 2])
    return replace(fits, errors=is_logged * np.where(fits.errors > 0, fits.errors, fresh))


def _mirrored(fit: Fits, prior: Prior) -> Fits:
    """Its images in the ground and in the site's long axis, which users on those can't tell."""
    level = prior.positions[:, :2] - prior.positions[:, :2].mean(0)
    across = np.append(np.linalg.eigh(level.T @ level)[1][:, 0], 0)
    normals, centre = np.array([across, [0, 0, 1]]), prior.positions.mean(0)
    mirrors = np.eye(3) - 2 * normals[:, :, None] * normals[:, None]
    stations = centre + mirrors @ (fit.stations[0] - centre)
    if prior.station is not None:
        # The station stays, so the mirrors are those that hold its line of sight to the users.
        stations, away = fit.stations[[0, 0]], centre - fit.stations[0] + 1e-9
        normals[0] = np.cross([0, 0, 1], away)
        normals[1] = np.cross(normals[0], away)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        mirrors = np.eye(3) - 2 * normals[:, :, None] * normals[:, None]
    twins, steps = fit[[0, 0]], fit.steps(prior) @ mirrors
    angles, counting = own_frames(steps, _ahead(prior, stations))
    unknowns = twins.unknowns.copy()
    unknowns[:, PLACE], unknowns[:, ANGLES] = stations, angles
    return replace(twins, unknowns=unknowns, counting=counting)


def _finalists(
    prior: Prior, observed: Observed, weights: np.ndarray, rng: np.random.Generator
) -> Fits:
    """The best guesses of a usual array and of any array, from paths drawn by their `weights`."""
    is_free, parts = prior.station is None, []
    count, scatter = _GUESSES if is_free else _GUESSES // 4, _ROUGH[is_free or prior.uncalibrated]
    for is_usual in (True, False):
        stations = _stations(prior, count, rng)
        shape = (count, 1 if is_usual else 3 + prior.uncalibrated)
        drawn = rng.choice(weights.size, shape, p=weights.ravel() / weights.sum())
        paths, users = np.unravel_index(drawn, weights.shape)
        frequencies = observed.frequencies[:, paths, users].transpose(1, 2, 0)
        # A wide spacing, or an offset, wraps frequencies round: let some guesses undo that.
        may_wrap = (not is_usual) | (prior.spacings > 0.5)
        unwrapped = rng.random(frequencies.shape) < rng.choice([0, 0.3], (count, 1, 1)) * may_wrap
        frequencies = frequencies - np.sign(frequencies) * unwrapped
        units = observed.positions.T[users] - stations[:, None]
        units /= np.linalg.norm(units, axis=2, keepdims=True).clip(1e-9)
        if is_usual:
            steps, offsets = _usual_arrays(prior, units[:, 0], frequencies[:, 0], rng)
        else:
            steps, offsets = _any_arrays(prior, units, frequencies)

        away = (observed.positions - stations[..., None]).astype(np.float32)
        away /= np.sqrt(np.square(away).sum(1, keepdims=True)).clip(1e-9)
        scores = rough_scores(
            steps.astype(np.float32) @ away + offsets[..., None], observed, scatter
        )
        best = np.argsort(-scores)[:_FINALISTS]
        parts.append(_as_fits(prior, stations[best], steps[best], offsets[best], is_usual, scatter))
    if prior.stated.bearing_deg is not None and prior.station is not None:
        parts.append(_as_stated(prior, parts[0], scatter))
    return Fits.join(parts)


def _stations(prior: Prior, count: int, rng: np.random.Generator) -> np.ndarray:
    """At every scale, from beside a user to well outside the site."""
    if prior.station is not None:
        return np.tile(prior.station, (count, 1))
    reach = prior.extent * np.exp(rng.uniform(math.log(0.05), math.log(3), (count, 1)))
    offsets = reach * rng.standard_normal((count, 3))
    offsets[:, Z] = prior.extent * np.exp(rng.uniform(math.log(0.03), 0, count))
    return rng.choice(prior.positions, count) + offsets


def _usual_arrays(
    prior: Prior, units: np.ndarray, frequencies: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Steps and offsets of arrays with no roll and the expected spacing, that each fit one path."""
    count, axes = frequencies.shape
    counting = own_frames(prior.layout[None], np.eye(3)[:1])[1] * rng.choice(
        [1, -1], (count, axes, 1)
    )
    # A file's shape doesn't say which axis is upright.
    counting = np.where(rng.random((count, 1, 1)) < 0.2, counting[..., [0, 2, 1]], counting)
    _, left, up = ((frequencies / prior.spacings)[:, None] @ counting)[:, 0].T
    level = np.hypot(units[:, 0], units[:, 1]).clip(1e-9)
    bearings = np.arctan2(units[:, 1], units[:, 0]) - np.arcsin((left / level).clip(-1, 1))
    ahead = np.sqrt((level**2 - left**2).clip(1e-9))
    tilts = np.arcsin((up / np.hypot(ahead, units[:, Z])).clip(-1, 1)) - np.arctan2(
        units[:, Z], ahead
    )
    tilts *= counting[..., 2].any(1)
    if prior.uncalibrated:
        bearings, tilts = rng.uniform(0, 2 * math.pi, count), rng.normal(*USUAL_TILT, count)
    frames = array_axes(bearings, tilts)
    steps = prior.spacings[:, None] * counting @ frames.mT
    return steps, (frequencies - (steps @ units[..., None])[..., 0]) * prior.uncalibrated


def _any_arrays(
    prior: Prior, units: np.ndarray, frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Steps and offsets that fit a few paths each, by least squares."""
    design = np.concatenate([units, np.full_like(units[..., :1], prior.uncalibrated)], 2)
    solved = np.linalg.solve(design.mT @ design + 1e-3 * np.eye(4), design.mT @ frequencies).mT
    return solved[..., :3], solved[..., 3]


def _ahead(prior: Prior, stations: np.ndarray) -> np.ndarray:
    if prior.stated.bearing_deg is not None:
        bearing = math.radians(prior.stated.bearing_deg)
        return np.tile([math.cos(bearing), math.sin(bearing), 0], (len(stations), 1))
    away = prior.positions - stations[:, None]
    return (away / np.linalg.norm(away, axis=2, keepdims=True).clip(1e-9)).mean(1)


def _as_fits(
    prior: Prior,
    stations: np.ndarray,
    steps: np.ndarray,
    offsets: np.ndarray,
    is_usual: bool,
    scatter: float,
) -> Fits:
    count, axes = offsets.shape
    unknowns = np.zeros((count, UNKNOWNS))
    unknowns[:, ANGLES], counting = own_frames(steps + 1e-9, _ahead(prior, stations))
    unknowns[:, PLACE], unknowns[:, OFFSETS][:, :axes] = stations, offsets
    ratios = np.linalg.norm(steps, axis=2) / prior.spacings
    unknowns[:, STRETCH][:, :axes] = np.log(ratios.clip(1 / 3, 3))
    free = {"tilt": "tilted"} if is_usual else {"tilt": "any", "spacing": "any"}
    return Fits(
        np.tile(prior.hypothesis(bearing="any", **free), (count, 1)),
        unknowns,
        counting,
        np.full((count, axes), scatter**2),
        np.zeros((count, 2)),
        np.full((count, 2), 1 / 3),
    )


def _as_stated(prior: Prior, like: Fits, scatter: float) -> Fits:
    """The stated pose, with the ports counting either way along each axis."""
    axes = len(prior.layout)
    signs = 1 - 2 * np.indices([2] * axes).reshape(axes, -1).T
    steps = signs[..., None] * stated_steps(prior.layout, prior.stated)
    fits = _as_fits(prior, like.stations[: len(steps)], steps, 0.0 * signs, True, scatter)
    return replace(fits, hypotheses=0 * fits.hypotheses)
