"""Scores of several draws at each held-out position, with their uncertainty."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer
from scipy.spatial.distance import cdist
from scipy.stats import t as student

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics import beams
from chanforge.metrics.copying import copies
from chanforge.metrics.users import Users, View

CONFIDENCE = 0.95
_AGREEMENT = ("peak_exact", "peak_within_2", "power_kept", "copies")


class Estimate(NamedTuple):
    """A mean and the half-width of its 95% confidence interval."""

    mean: float
    error: float


@dataclass(frozen=True, eq=False)
class FoldScores:
    """One method on one fold."""

    # Each figure for each held-out user; NaN where it doesn't apply.
    values: dict[str, np.ndarray]
    # How much nearer draws are to their own user than to the others, and that sum's variance if
    # positions meant nothing: one row each for the beams, the gain and the coverage.
    matching: np.ndarray


def score_fold(held: ChannelSet, drawn: ChannelSet, learned: ChannelSet, view: View) -> FoldScores:
    """`drawn` holds the same number of consecutive draws for each user of `held`."""
    tries = len(drawn) // len(held)
    covered, drawn_covered = view.has_path(held), view.has_path(drawn).reshape(-1, tries)
    disagreement = np.abs(covered[:, None] - drawn_covered.mean(1))
    values = {name: np.full(len(held), np.nan) for name in (*_AGREEMENT, *_FEATURES)}
    values["coverage_agreement"] = 1 - np.diag(disagreement)
    matching = np.zeros((3, 2))
    matching[2] = _matching(disagreement)

    judged = np.flatnonzero(covered & (drawn_covered.sum(1) >= 2))
    if len(judged):
        # Draws with no path are passed over: those with one come first, and repeat to fill up.
        live = drawn_covered[judged].sum(1, keepdims=True)
        order = np.argsort(~drawn_covered[judged], axis=1, kind="stable")
        picks = np.take_along_axis(order, np.arange(tries) % live, 1)
        real = Users(held, view, judged)
        draws = Users(drawn, view, (tries * judged[:, None] + picks).ravel())

        features = {
            name: feature(draws).reshape(*picks.shape, -1) for name, feature in _FEATURES.items()
        }
        choices = features["beam_score"].argmax(2)
        found = _agreement(real, draws, choices, Users.with_path(learned, view))
        for row, (name, feature) in enumerate(_FEATURES.items()):
            found[name], distances = _energy(feature(real), features[name], picks)
            matching[row] = _matching(distances)
        for name, per_user in found.items():
            values[name][judged] = per_user
    return FoldScores(values, matching)


def estimate(
    values: Float[np.ndarray, " users"], groups: Integer[np.ndarray, " users"]
) -> Estimate:
    """The mean of the values that aren't NaN, taking groups, not users, as independent."""
    known = ~np.isnan(values)
    values, groups = values[known], np.unique(groups[known], return_inverse=True)[1]
    count = groups.max(initial=-1) + 1
    if count < 2:
        return Estimate(float(values.mean()) if count else np.nan, np.inf)
    sums = np.bincount(groups, values - values.mean())
    deviation = np.sqrt((sums**2).sum() * count / (count - 1)) / len(values)
    return Estimate(
        float(values.mean()), float(student.isf((1 - CONFIDENCE) / 2, count - 1) * deviation)
    )


def position_evidence(folds: list[FoldScores]) -> float:
    """Standard deviations by which draws fit their own user better than a random other."""
    advantage, variance = np.sum([fold.matching for fold in folds], axis=0).T
    return float((advantage / np.sqrt(np.where(variance > 1e-12, variance, np.inf))).max())


def _agreement(
    real: Users, draws: Users, choices: Integer[np.ndarray, "users tries"], learned: Users
) -> dict[str, np.ndarray]:
    """`choices` are the draws' best beams of the codebook."""
    tries = choices.shape[1]
    peaks = beams.peak_beams(real).repeat(tries)
    offsets = beams.peak_offsets(beams.peak_beams(draws), peaks, real.view)
    kept = beams.power_kept(real, choices)
    per_draw = np.stack([offsets == 0, offsets <= 2, kept.ravel(), copies(draws, learned)])
    return dict(zip(_AGREEMENT, per_draw.reshape(-1, len(real), tries).mean(2), strict=True))


def _beam_amplitudes(users: Users) -> np.ndarray:
    powers = users.map_shapes(lambda shapes: beams.codebook_powers(shapes, users.view))
    return np.sqrt(powers / powers.sum(1, keepdims=True))


_FEATURES = {
    "beam_score": _beam_amplitudes,
    "gain_score_db": lambda users: users.gain_db()[:, None],
}


def _energy(
    truth: Float[np.ndarray, "users features"],
    draws: Float[np.ndarray, "users tries features"],
    picks: Integer[np.ndarray, "users tries"],
) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users users"]]:
    """Each user's energy score, and the mean distance from each user to each user's draws.

    The score, E|X - y| - E|X - X'| / 2, is least for draws from the true distribution, so it
    punishes both a wrong guess and a sure one.
    """
    distances = np.column_stack([cdist(truth, own).mean(1) for own in draws])
    distinct = picks[:, :, None] != picks[:, None]
    variety = [cdist(own, own)[pairs].mean() for own, pairs in zip(draws, distinct, strict=True)]
    return np.diag(distances) - np.array(variety) / 2, distances


def _matching(distances: Float[np.ndarray, "users users"]) -> tuple[float, float]:
    """Minus the centred trace, and its exact variance over all orders of the columns."""
    centred = distances - distances.mean(0) - distances.mean(1, keepdims=True) + distances.mean()
    return float(-np.trace(centred)), float((centred**2).sum() / max(1, len(centred) - 1))
