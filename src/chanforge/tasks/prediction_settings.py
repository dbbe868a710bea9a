"""The settings of the two tasks that predict, without torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chanforge.errors import InputError
from chanforge.tasks.settings import TaskSettings, setting

USUAL_HISTORY = 5
_LONGEST_HISTORY, _FURTHEST_AHEAD = 32, 1000


def _interval() -> Any:
    return setting(None, "Between snapshots. Default: as in the training set.", "SECONDS", 1e-9)


def _count_or_rows(text: str) -> int | list[int]:
    try:
        numbers = [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--set-b is {text!r}. Give a count, such as 16, or rows, such as 0,4,8,12."
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]


@dataclass(frozen=True, kw_only=True)
class ChannelPredictionSettings(TaskSettings):
    TUNABLE = ("steps", "snr")

    steps: int = setting(2_000, "Training steps.", "N", 1)
    history: int = setting(USUAL_HISTORY, "Snapshots that are known.", "K", 2, _LONGEST_HISTORY)
    ahead: int = setting(2, "Snapshots from the last to the predicted.", "N", 1, _FURTHEST_AHEAD)
    interval: int | float | None = _interval()
    snr: int | float = setting(10.0, "Of each entry of the known snapshots.", "DB", -30.0, 100.0)
    subband: int = setting(4, "Subcarriers that share an eigenvector in the SGCS.", "N", 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class BeamPredictionSettings(TaskSettings):
    """In Python, `codebook` may also be a matrix (beams, antennas), and `set_b` a list of rows."""

    TUNABLE = ("steps", "error_db")

    steps: int = setting(4_000, "Training steps.", "N", 1)
    codebook: Any = setting(  # noqa: RUF009
        None, "Set A: a matrix with a beam in each row. Default: DFT.", "FILE", kind=Path
    )
    oversampling: int | None = setting(None, "Of the DFT beams. Default: 2.", "N", 1, 8)
    set_b: Any = setting(  # noqa: RUF009
        None,
        "The measured beams: a count, or rows from 0. Default: a quarter.",
        "N|I,J,...",
        parse=_count_or_rows,
    )
    error_db: int | float = setting(1.0, "The deviation of each measured power.", "DB", 0.0, 30.0)
    ahead: int | None = setting(
        None, "Predict this many snapshots later, along routes.", "N", 1, _FURTHEST_AHEAD
    )
    history: int | None = setting(
        None, f"Snapshots of set B. Default: {USUAL_HISTORY}.", "K", 1, _LONGEST_HISTORY
    )
    interval: int | float | None = _interval()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.codebook is not None and self.oversampling is not None:
            raise InputError("Oversampling applies to DFT beams. Leave it out with a codebook.")
        if self.ahead is None and (self.history or self.interval):
            raise InputError("--history and --interval apply along routes. Add --ahead.")
