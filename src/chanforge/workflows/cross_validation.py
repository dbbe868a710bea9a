"""Fit a method on some of the measurements, and score its draws at the positions of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Bool, Integer

from chanforge.dataset.channel_set import ChannelSet
from chanforge.methods import find_method
from chanforge.metrics.beams import loss_db
from chanforge.metrics.folds import FOLDS, Folds
from chanforge.metrics.holdout import FoldScores, distances_without_parts, score_fold
from chanforge.metrics.intervals import Interval, jackknife_interval, mean_interval
from chanforge.metrics.real_noise import RealNoise
from chanforge.metrics.users import View
from chanforge.model import Model, fit
from chanforge.workflows.quiet import quiet_generators

DRAWS = 16
# In each fold: users with a path, and users in all.
MOST_REACHED = 500
MOST_HELD_OUT = 2000


@dataclass(frozen=True, eq=False)
class Trial:
    """One method's results. `rows` are the held-out users, in the order of the other fields."""

    rows: np.ndarray
    groups: np.ndarray
    folds: list[FoldScores]
    generated: ChannelSet

    def values(self, name: str) -> np.ndarray:
        """A figure for each held-out user; NaN where it doesn't apply."""
        return np.concatenate([fold.values[name] for fold in self.folds])

    def figures(self) -> dict[str, Interval]:
        found = {
            name: mean_interval(self.values(name), self.groups) for name in self.folds[0].values
        }
        kept, error = found.pop("power_kept")
        # To first order, a relative error of e is 10·e / ln 10 in dB.
        found["beam_loss_db"] = Interval(loss_db(kept), float(10 * error / (kept * np.log(10))))
        return found | {name: jackknife_interval(d) for name, d in self._distances.items()}

    def lead_over(self, rival: "Trial", name: str) -> Interval:
        """By how much this method's score or distance is the lower, taken user by user."""
        if name in self._distances:
            return jackknife_interval(rival._distances[name] - self._distances[name])
        return mean_interval(rival.values(name) - self.values(name), self.groups)

    @cached_property
    def _distances(self) -> dict[str, np.ndarray]:
        return {
            name: distances_without_parts(
                np.concatenate([fold.samples[name] for fold in self.folds]), self.groups
            )
            for name in self.folds[0].samples
        }


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What is the same for every method, so that their scores can be compared user by user.

    Attributes:
        measured: what methods learn from, with all that is known of its arrays.
        truth: what they are scored against: the same, but users with only noise have no path.
        settings: each goes to every method that has it.
    """

    measured: ChannelSet
    truth: ChannelSet
    view: View
    noise: RealNoise | None
    folds: Folds
    settings: Mapping[str, Any]
    seed: int
    device: str | None

    def fit(self, method: str, rows: np.ndarray | slice = slice(None)) -> Model:
        known = {setting.name for setting in fields(find_method(method).load().Settings)}
        own = {name: value for name, value in self.settings.items() if name in known}
        with quiet_generators():
            return fit(
                self.measured[rows],
                method,
                seed=self.seed,
                device=self.device,
                distributed=False,
                **own,
            )

    def trial(self, method: str) -> Trial:
        """Each fold, scored with a fit on the other two."""
        return self._joined([self._scored(method, self.folds.fold != k, [k]) for k in range(FOLDS)])

    def smaller_trial(self, method: str, learned: Bool[np.ndarray, " users"]) -> Trial:
        """All folds but the first, scored with one fit on `learned`, a part of the first."""
        return self._joined([self._scored(method, learned, range(1, FOLDS))])

    def _scored(
        self, method: str, learned: Bool[np.ndarray, " users"], folds: Sequence[int]
    ) -> list[tuple[np.ndarray, FoldScores, ChannelSet]]:
        model, found = self.fit(method, learned), []
        for fold in folds:
            rng = np.random.default_rng([self.seed, fold])
            rows = self._held_out(fold, rng)
            held = replace(self.truth[rows], route=None, time_s=None)
            draws = (model.sample(at=held, seed=each) for each in rng.integers(2**32, size=DRAWS))
            with quiet_generators():
                first = next(draws)
                scores = score_fold(
                    held, chain([first], draws), self.measured[learned], self.view, self.noise
                )
            found.append((rows, scores, first))
        return found

    def _held_out(self, fold: int, rng: np.random.Generator) -> Integer[np.ndarray, " held"]:
        rows = rng.permutation(np.flatnonzero(self.folds.fold == fold))[:MOST_HELD_OUT]
        return rows[self.view.has_path(self.truth)[rows].cumsum() <= MOST_REACHED]

    def _joined(self, fits: list[list[tuple[np.ndarray, FoldScores, ChannelSet]]]) -> Trial:
        parts, scores, drawn = zip(*chain(*fits), strict=True)
        rows = np.concatenate(parts)
        # Each fit may have found its own station, so only the channels are joined.
        channels = np.concatenate([part.channels for part in drawn])
        generated = replace(
            self.truth[rows],
            channels=channels,
            synthetic=np.ones(len(rows), bool),
            source="generated",
        )
        return Trial(rows, self.folds.group[rows], list(scores), generated)
