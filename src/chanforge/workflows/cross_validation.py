"""Fit a method without each fold, and score its draws at that fold's positions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.generators.model import fit
from chanforge.metrics.folds import FOLDS, Folds
from chanforge.metrics.holdout import FoldScores, score_fold
from chanforge.metrics.users import View
from chanforge.workflows.quiet import quiet_generators

DRAWS = 24
# In each fold: users with a path, and users in all.
MOST_REACHED = 500
MOST_HELD_OUT = 2000


@dataclass(frozen=True, eq=False)
class Trial:
    """One method's results. `rows` are the held-out users, in the order of the other fields."""

    rows: np.ndarray
    folds: list[FoldScores]
    generated: ChannelSet

    def values(self, name: str) -> np.ndarray:
        """A figure for each held-out user; NaN where it doesn't apply."""
        return np.concatenate([fold.values[name] for fold in self.folds])


def cross_validate(
    measured: ChannelSet,
    folds: Folds,
    view: View,
    method: str,
    settings: Mapping[str, Any],
    seed: int,
    device: str | None,
) -> Trial:
    # The same for every method, so that their scores can be compared user by user.
    rng = np.random.default_rng(seed)
    narrow = _one_tone(measured, view)
    narrow_view = replace(view, tones=np.zeros(1, int))
    rows, scores, first_draws = [], [], []
    for fold in range(FOLDS):
        learned = folds.fold != fold
        held = rng.permutation(np.flatnonzero(~learned))[:MOST_HELD_OUT]
        held = held[narrow[held].has_path.cumsum() <= MOST_REACHED]
        first_seed, *seeds = rng.integers(2**32, size=DRAWS)
        with quiet_generators():
            model = fit(
                measured[learned], method, seed=seed, device=device, distributed=False, **settings
            )
            first = model.sample(at=narrow[held], seed=first_seed)
            others = (_one_tone(model.sample(at=narrow[held], seed=each), view) for each in seeds)
            drawn = ChannelSet.concatenate([_one_tone(first, view), *others])
        by_user = np.arange(len(drawn)).reshape(DRAWS, -1).T.ravel()
        rows.append(held)
        scores.append(score_fold(narrow[held], drawn[by_user], narrow[learned], narrow_view))
        first_draws.append(first)
    return Trial(np.concatenate(rows), scores, ChannelSet.concatenate(first_draws))


def _one_tone(channel_set: ChannelSet, view: View) -> ChannelSet:
    if channel_set.channels.ndim == 3:
        return channel_set
    channels = channel_set.channels[..., view.centre].copy()
    return replace(channel_set, channels=channels, subcarrier_offsets_hz=None)
