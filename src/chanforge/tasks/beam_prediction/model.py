"""Beam prediction as 3GPP studies it (TR 38.843): measure set B, and choose from set A.

The choice is for now (BM-Case 1) or, along routes, for a later time (BM-Case 2).
"""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Integer
from torch import Tensor, nn

from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.validation import numeric
from chanforge.errors import InputError
from chanforge.learning.loop import TrainingSettings
from chanforge.metrics.beams import CODEBOOK_OVERSAMPLING
from chanforge.metrics.users import Users
from chanforge.tasks.codebooks import dft_codebook, dft_grid, own_codebook, spread_beams
from chanforge.tasks.exporting import OnnxGraph
from chanforge.tasks.model import Figures, TaskModel, decibels, draw_rows
from chanforge.tasks.settings import USUAL_HISTORY, BeamPredictionSettings
from chanforge.tasks.windows import find_windows, report_unused, usual_interval

TOP_COUNTS = (1, 3, 5)
# A report gives each beam's power against the strongest, and no lower than this.
REPORT_RANGE_DB = 30.0
# Beams this close to the best are as good: single precision can't rank them.
_TIE_DB = 1e-4
# In training, a beam this far under the best counts 1/e as much: a near miss loses little power.
_SOFTNESS_DB = 0.6
_WIDTH, _BATCH = 256, 256


class BeamPredictor(TaskModel):
    """A classifier from the powers of set B to the best beam of set A.

    A beam's power is what all the user's antennas gather, as the mean over subcarriers.
    `settings.codebook` holds set A, and `settings.set_b` the rows of it that are measured.
    """

    task = "beam-prediction"
    Settings = BeamPredictionSettings

    def measure(self, channels: Any) -> Float[np.ndarray, "users set_b"]:
        """The exact powers of set B in dB, for a `ChannelSet` or an array of channels."""
        return self._powers_db(self._all_users(channels))[:, self.settings.set_b]

    @torch.no_grad()
    def predict(self, powers_db: Any, *, top: Any = 1) -> Integer[np.ndarray, "users top"]:
        """The `top` likeliest rows of set A, from the powers of set B in dB on any scale.

        They have shape (users, set B), or with `settings.ahead` (users, history, set B), oldest
        first.
        """
        top = whole_number("The number of beams", top, 1, len(self.settings.codebook))
        shape = self._report_shape()
        if self.settings.ahead is not None:
            given = numeric(powers_db, "powers", "iuf")
            if given.shape[-2:] != shape or given.ndim > 3:
                raise InputError(
                    f"The powers have shape {given.shape}. Give (users, {shape[0]}, {shape[1]}): "
                    "set B in each snapshot, with the oldest first."
                )
            powers_db = given.reshape(-1, shape[1])
        reported = self._tensor(self._as_rows(powers_db, "powers", shape[-1])).reshape(-1, *shape)
        return self.network(_features(reported)).topk(top).indices.cpu().numpy()

    @classmethod
    def _suited_to(cls, train: ChannelSet, settings: Any) -> Any:
        if settings.ahead is None:
            return settings
        interval = settings.interval or usual_interval(train)
        return replace(settings, history=settings.history or USUAL_HISTORY, interval=interval)

    def _users(self, channel_set: ChannelSet, fewest: int) -> Users:
        users = super()._users(channel_set, fewest)
        if self.settings.ahead is not None:
            # So that a test set with no window is refused before training.
            find_windows(users, self.settings)
        return users

    def _completed(self, settings: BeamPredictionSettings) -> BeamPredictionSettings:
        shape = self.view.bs_shape
        if settings.codebook is None:
            oversampling = settings.oversampling or CODEBOOK_OVERSAMPLING
            codebook, grid = dft_codebook(shape, oversampling), dft_grid(shape, oversampling)
        else:
            codebook = own_codebook(settings.codebook, int(np.prod(shape)))
            grid = (len(codebook),)
        if len(codebook) < 2:
            raise InputError("The base station has one antenna, so there is no beam to predict.")
        return replace(
            settings, codebook=codebook, oversampling=None, set_b=_set_b(settings.set_b, grid)
        )

    def _build(self) -> nn.Module:
        return nn.Sequential(
            *(nn.Linear(math.prod(self._report_shape()), _WIDTH), nn.ReLU()),
            *(nn.Linear(_WIDTH, _WIDTH), nn.ReLU()),
            nn.Linear(_WIDTH, len(self.settings.codebook)),
        )

    def _train(self, users: Users, seed: int) -> None:
        powers = self._tensor(self._powers_db(users))
        known, later = (torch.from_numpy(rows).to(self.device) for rows in self._cases(users))
        measured, worth = powers[:, self.settings.set_b], (powers / _SOFTNESS_DB).softmax(1)

        def batch_loss(random: torch.Generator) -> Tensor:
            cases = draw_rows(len(later), _BATCH, random)
            features = _features(self._with_error(measured[known[cases]], random))
            return nn.functional.cross_entropy(self.network(features), worth[later[cases]])

        schedule = TrainingSettings(self.settings.steps, learning_rate=3e-3, weight_decay=0.1)
        self._descend(batch_loss, schedule, seed)

    def _score(self, users: Users, random: torch.Generator) -> Figures:
        powers, set_b = self._powers_db(users), np.array(self.settings.set_b)
        known, later = self._cases(users)
        reported = self._with_error(self._tensor(powers[:, set_b]), random).cpu().numpy()
        predicted = self.predict(reported[known], top=min(max(TOP_COUNTS), powers.shape[1]))
        last = known.reshape(len(known), -1)[:, -1]
        rankings = {"strongest_measured": set_b[np.argsort(-reported[last], axis=1)]}
        counts = {"set_a": powers.shape[1], "set_b": len(set_b)}
        if self.settings.ahead is not None:
            swept = self._with_error(self._tensor(powers), random).cpu().numpy()
            swept[:, set_b] = reported
            rankings["last_sweep"] = np.argsort(-swept[last], axis=1)
            rankings["last_best"] = np.argsort(-powers[last], axis=1)
            counts["test_windows"] = len(later)
        references = {name: _summary(powers[later], ranked) for name, ranked in rankings.items()}
        return _summary(powers[later], predicted) | counts | {"references": references}

    def _graphs(self) -> list[OnnxGraph]:
        def chances(powers_db: Tensor) -> Tensor:
            return self.network(_features(powers_db)).softmax(1)

        return [OnnxGraph(chances, {"powers_db": self._report_shape()}, ("chances",))]

    def _cases(self, users: Users) -> tuple[np.ndarray, np.ndarray]:
        """For each case, the users' rows in which set B is measured, and the row that is judged."""
        if self.settings.ahead is None:
            return np.arange(len(users)), np.arange(len(users))
        windows = find_windows(users, self.settings)
        report_unused(users, windows)
        return windows[:, :-1], windows[:, -1]

    def _report_shape(self) -> tuple[int, ...]:
        beams = len(self.settings.set_b)
        return (beams,) if self.settings.ahead is None else (self.settings.history, beams)

    def _powers_db(self, users: Users) -> Float[np.ndarray, "users set_a"]:
        """The power of every beam, no lower than single precision resolves under the best."""
        beams, parts = self.settings.codebook.T, []
        for block in users.blocks(users.view.tones):
            arriving = np.tensordot(block, beams, (2, 0))
            powers = (arriving.real**2 + arriving.imag**2).sum(1).mean(1)
            parts.append(decibels(np.maximum(powers, 1e-12 * powers.max(1, keepdims=True))))
        return np.concatenate(parts)

    def _with_error(self, powers_db: Tensor, random: torch.Generator) -> Tensor:
        error = torch.randn(powers_db.shape, generator=random, device=self.device)
        return powers_db + self.settings.error_db * error


def _features(powers_db: Float[Tensor, "users *history set_b"]) -> Float[Tensor, "users features"]:
    """From 0 at the foot of each report's range to 3 for its strongest beam."""
    over_foot = powers_db - powers_db.amax(-1, keepdim=True) + REPORT_RANGE_DB
    return over_foot.clamp(min=0).flatten(1) / 10


def _set_b(given: Any, grid: tuple[int, ...]) -> list[int]:
    beams = int(np.prod(grid))
    if given is None or isinstance(given, Integral):
        count = max(2, beams // 4) if given is None else given
        return spread_beams(grid, whole_number("The size of set B", count, 2, beams)).tolist()
    rows = [
        whole_number("Each beam of set B", row, 0, beams - 1) for row in np.ravel(given).tolist()
    ]
    if len(rows) < 2 or len(set(rows)) < len(rows):
        raise InputError(f"Set B is {rows}. Give at least two beams, each once.")
    return rows


def _summary(
    powers_db: Float[np.ndarray, "users set_a"], ranked: Integer[np.ndarray, "users tries"]
) -> dict[str, float]:
    lost = powers_db.max(1, keepdims=True) - np.take_along_axis(powers_db, ranked, 1)
    hits = {f"top_{k}": float((lost[:, :k].min(1) <= _TIE_DB).mean()) for k in TOP_COUNTS}
    return hits | {"power_loss_db": float(lost[:, 0].mean())}
