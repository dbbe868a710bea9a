"""Beam prediction as 3GPP studies it (TR 38.843, BM-Case 1): measure set B, choose from set A."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Integer
from torch import Tensor, nn

from chanforge.checks import whole_number
from chanforge.errors import InputError
from chanforge.metrics.beams import CODEBOOK_OVERSAMPLING
from chanforge.metrics.users import Users
from chanforge.tasks.checks import keep_bounded
from chanforge.tasks.codebooks import dft_codebook, dft_grid, own_codebook, spread_beams
from chanforge.tasks.model import Figures, TaskModel, decibels, draw_rows
from chanforge.training.loop import TrainingSettings, train

TOP_COUNTS = (1, 3, 5)
# A report gives each beam's power against the strongest, and no lower than this.
REPORT_RANGE_DB = 30.0
# Beams this close to the best are as good: single precision can't rank them.
_TIE_DB = 1e-4
_WIDTH, _BATCH = 256, 256


@dataclass(frozen=True, eq=False)
class PredictionSettings:
    """
    Attributes:
        codebook: set A, as a matrix (beams, antennas) or a file with one. By default, DFT beams.
        oversampling: of the DFT beams, along each axis of the array. By default, 2.
        set_b: the measured beams: how many, spread evenly, or a list of rows of set A. By default,
            a quarter of set A.
        error_db: the standard deviation of the error on each measured power.
    """

    codebook: Any = None
    oversampling: int | None = None
    set_b: Any = None
    error_db: float = 1.0
    steps: int = 4_000
    bs_side: str | None = None

    def __post_init__(self) -> None:
        keep_bounded(self, oversampling=(1, 8), error_db=(0.0, 30.0), steps=(1,))
        if self.codebook is not None and self.oversampling is not None:
            raise InputError("Oversampling applies to DFT beams. Leave it out with a codebook.")


class BeamPredictor(TaskModel):
    """A classifier from the powers of set B to the best beam of set A.

    A beam's power is what all the user's antennas gather, as the mean over subcarriers.
    `settings.codebook` holds set A, and `settings.set_b` the rows of it that are measured.
    """

    task = "beam-prediction"
    Settings = PredictionSettings

    def measure(self, channels: Any) -> Float[np.ndarray, "users set_b"]:
        """The exact powers of set B in dB, for a `ChannelSet` or an array of channels."""
        return self._powers_db(self._all_users(channels))[:, self.settings.set_b]

    @torch.no_grad()
    def predict(self, powers_db: Any, *, top: Any = 1) -> Integer[np.ndarray, "users top"]:
        """The `top` likeliest rows of set A, from the powers of set B in dB on any scale."""
        top = whole_number("The number of beams", top, 1, len(self.settings.codebook))
        reported = self._tensor(self._as_rows(powers_db, "powers", len(self.settings.set_b)))
        return self.network(_features(reported)).topk(top).indices.cpu().numpy()

    def _completed(self, settings: PredictionSettings) -> PredictionSettings:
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
            *(nn.Linear(len(self.settings.set_b), _WIDTH), nn.ReLU()),
            *(nn.Linear(_WIDTH, _WIDTH), nn.ReLU()),
            nn.Linear(_WIDTH, len(self.settings.codebook)),
        )

    def _train(self, users: Users, seed: int) -> None:
        powers = self._tensor(self._powers_db(users))
        measured, best = powers[:, self.settings.set_b], powers.argmax(1)

        def batch_loss(random: torch.Generator) -> Tensor:
            rows = draw_rows(len(best), _BATCH, random)
            features = _features(self._with_error(measured[rows], random))
            return nn.functional.cross_entropy(self.network(features), best[rows])

        schedule = TrainingSettings(
            self.settings.steps, learning_rate=3e-3, weight_decay=0.1, replayable=True
        )
        train(self.network, batch_loss, schedule, seed, "Training the predictor")

    def _score(self, users: Users, random: torch.Generator) -> Figures:
        powers, set_b = self._powers_db(users), np.array(self.settings.set_b)
        reported = self._with_error(self._tensor(powers[:, set_b]), random).cpu().numpy()
        predicted = self.predict(reported, top=min(max(TOP_COUNTS), powers.shape[1]))
        strongest = set_b[np.argsort(-reported, axis=1)]
        return _summary(powers, predicted) | {
            "set_a": powers.shape[1],
            "set_b": len(set_b),
            "references": {"strongest_measured": _summary(powers, strongest)},
        }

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


def _features(powers_db: Float[Tensor, "users set_b"]) -> Float[Tensor, "users set_b"]:
    """From 0 at the foot of the report's range to 3 for the strongest beam."""
    return (powers_db - powers_db.amax(1, keepdim=True) + REPORT_RANGE_DB).clamp(min=0) / 10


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
