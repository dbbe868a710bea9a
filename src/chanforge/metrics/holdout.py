"""Scores of several draws at each held-out position."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics import beams
from chanforge.metrics.copying import copies
from chanforge.metrics.quantities import fading_depth_db
from chanforge.metrics.real_noise import RealNoise
from chanforge.metrics.similarity import beam_efficiency, eigenbeams, similarity
from chanforge.metrics.users import Users, View
from chanforge.metrics.wideband import coherences

SCORES = ("beam_score", "eigenbeam_score", "gain_score_db")
_AGREEMENT = (
    *("peak_exact", "peak_within_2", "power_kept", "copies"),
    *("similarity", "beam_efficiency", "gain_error_db"),
)
# Distributions pool all users, and so need only a few draws of each.
_POOLED_DRAWS = 4
_LAGS = 8
_JACKKNIFE_PARTS = 12


@dataclass(frozen=True, eq=False)
class FoldScores:
    """One method on some held-out users."""

    # Each figure for each user; NaN where it doesn't apply.
    values: dict[str, np.ndarray]
    # For each distance between distributions, what is compared: (users, 1 + draws, features),
    # the real channel first.
    samples: dict[str, np.ndarray]
    # How much nearer draws are to their own user than to the others, and that sum's variance if
    # positions meant nothing: one row for each score, and one for the coverage.
    matching: np.ndarray


def score_fold(
    held: ChannelSet,
    draws: Iterable[ChannelSet],
    learned: ChannelSet,
    view: View,
    noise: RealNoise | None = None,
) -> FoldScores:
    """Each of `draws` has a row for each user of `held`. Scores see them with the real `noise`."""
    covered, originals = view.has_path(held), Users.with_path(learned, view)
    real = Users(held, view, np.flatnonzero(covered))
    truth, pooled = _spread_out(_features(real), real), _spread_out(_pooled(real), real)
    samples = {name: [values] for name, values in pooled.items()}
    features, agreement = defaultdict(list), defaultdict(list)
    reached, lacking = [], None
    for index, drawn in enumerate(draws):
        if noise is not None:
            lacking = noise.lacking_in(drawn) if lacking is None else lacking
            drawn = noise.silenced(drawn, lacking)
        reached.append(view.has_path(drawn))
        both = np.flatnonzero(covered & reached[-1])
        given = heard = Users(drawn, view, both)
        if noise is not None and lacking:
            heard = Users(noise.added_to(drawn, lacking, index), view, both)
        seen = _features(heard)
        for name, values in _spread_out(seen, heard).items():
            features[name].append(values)
        if index < _POOLED_DRAWS:
            for name, values in _spread_out(_pooled(heard), heard).items():
                samples[name].append(values)
        if len(both):
            own = seen if heard is given else _features(given)
            true = {name: values[both] for name, values in truth.items()}
            found = _agreement(Users(held, view, both), true, given, own, originals)
            for name, values in _spread_out(found, given).items():
                agreement[name].append(values)

    live = np.column_stack(reached)
    judged = np.flatnonzero(covered & (live.sum(1) >= 2))
    scores = {name: np.full(len(held), np.nan) for name in (*_AGREEMENT, *SCORES)}
    disagreement = np.abs(covered[:, None] - live.mean(1))
    scores["coverage_agreement"] = 1 - np.diag(disagreement)
    scores["coverage_score"] = np.diag(disagreement) ** 2 - live.var(1) / (live.shape[1] - 1)
    matching = np.zeros((len(SCORES) + 1, 2))
    matching[-1] = _matching(disagreement)
    if len(judged):
        for name, per_draw in agreement.items():
            scores[name][judged] = np.nanmean(np.column_stack(per_draw)[judged], axis=1)
        for row, name in enumerate(SCORES):
            drawn_features = np.stack(features[name], axis=1)[judged]
            scores[name][judged], apart = _energy(truth[name][judged], drawn_features, live[judged])
            matching[row] = _matching(apart)
    return FoldScores(scores, {name: np.stack(each, 1) for name, each in samples.items()}, matching)


def position_evidence(folds: Sequence[FoldScores]) -> float:
    """Standard deviations by which draws fit their own user better than a random other."""
    advantage, variance = np.sum([fold.matching for fold in folds], axis=0).T
    # Differences under a hundredth, in a unit vector or in dB, are rounding.
    return float((advantage / np.sqrt(np.where(variance > 1e-4, variance, np.inf))).max())


def distances_without_parts(
    samples: Float[np.ndarray, "users real_and_draws features"],
    groups: Integer[np.ndarray, " users"],
) -> Float[np.ndarray, " whole_and_parts"]:
    """The distance of the draws from the real channels, as `jackknife_interval` takes it."""
    part = np.unique(groups, return_inverse=True)[1] % _JACKKNIFE_PARTS

    def distance(kept: np.ndarray) -> float:
        sides = (kept[:, 0], kept[:, 1:].reshape(-1, kept.shape[2]))
        real, drawn = (side[~np.isnan(side[:, 0])].T for side in sides)
        return max(map(wasserstein_distance, real, drawn)) if real.size and drawn.size else np.nan

    return np.array([distance(samples[part != left]) for left in range(-1, part.max() + 1)])


def _features(users: Users) -> dict[str, np.ndarray]:
    """What each energy score compares."""
    powers = users.map_shapes(lambda shapes: beams.codebook_powers(shapes, users.view))
    return {
        "beam_score": np.sqrt(powers / powers.sum(1, keepdims=True)),
        "eigenbeam_score": eigenbeams(users),
        "gain_score_db": users.gain_db()[:, None],
    }


def _pooled(users: Users) -> dict[str, np.ndarray]:
    """What each distance between distributions compares."""
    found = {"fading_distance_db": fading_depth_db(users)[:, None]}
    if users.view.wideband:
        lags = np.unique(np.geomspace(1, len(users.view.tones) - 1, _LAGS).round().astype(int))
        found["coherence_distance"] = coherences(users)[:, lags - 1]
    return found


def _spread_out(found: dict[str, np.ndarray], users: Users) -> dict[str, np.ndarray]:
    """Values of `users` in the rows of their whole set, and NaN in the others."""
    whole = {}
    for name, values in found.items():
        shape = len(users.channel_set), *values.shape[1:]
        whole[name] = np.full(shape, np.nan, np.result_type(values, float))
        whole[name][users.rows] = values
    return whole


def _agreement(
    real: Users,
    true: dict[str, np.ndarray],
    drawn: Users,
    own: dict[str, np.ndarray],
    learned: Users,
) -> dict[str, np.ndarray]:
    """`true` and `own` are the `_features` of `real` and of `drawn`."""
    offsets = beams.peak_offsets(beams.peak_beams(drawn), beams.peak_beams(real), real.view)
    aimed = np.take_along_axis(true["beam_score"], own["beam_score"].argmax(1)[:, None], 1)[:, 0]
    weights = own["eigenbeam_score"][:, None]
    return {
        "peak_exact": offsets == 0,
        "peak_within_2": offsets <= 2,
        "power_kept": (aimed / true["beam_score"].max(1)) ** 2,
        "copies": copies(drawn, learned),
        "similarity": similarity(real, drawn),
        "beam_efficiency": beam_efficiency(real, true["eigenbeam_score"], weights)[:, 0],
        "gain_error_db": np.abs(true["gain_score_db"] - own["gain_score_db"])[:, 0],
    }


def _energy(
    truth: np.ndarray, draws: np.ndarray, live: Bool[np.ndarray, "users tries"]
) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users users"]]:
    """Each user's energy score, and the mean distance from each user to each user's draws.

    The score, E|X - y| - E|X - X'| / 2, is least for draws from the true distribution, so it
    punishes both a wrong guess and a sure one.
    """
    owns = [own[kept] for own, kept in zip(draws, live, strict=True)]
    distances = np.column_stack([_apart(truth, own).mean(1) for own in owns])
    variety = [_apart(own, own).sum() / (len(own) * (len(own) - 1)) for own in owns]
    return np.diag(distances) - np.array(variety) / 2, distances


def _apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Euclidean distances; for complex unit vectors, the sine of their angle, blind to phase."""
    if np.iscomplexobj(first):
        return np.sqrt(np.maximum(1 - np.abs(first @ second.conj().T) ** 2, 0))
    return cdist(first, second)


def _matching(distances: Float[np.ndarray, "users users"]) -> tuple[float, float]:
    """Minus the centred trace, and its exact variance over all orders of the columns."""
    centred = distances - distances.mean(0) - distances.mean(1, keepdims=True) + distances.mean()
    return float(-np.trace(centred)), float((centred**2).sum() / max(1, len(centred) - 1))
