"""Each task's settings, declared once for Python and the command line, and without torch."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from chanforge.checks import check_choice, real_number, whole_number
from chanforge.errors import InputError

THERMAL_NOISE_DBM_HZ = -174.0
USUAL_HISTORY = 5
_LONGEST_HISTORY, _FURTHEST_AHEAD = 32, 1000


def setting(default: Any, text: str, metavar: str = "", *bounds: Any, **option: Any) -> Any:
    """A field of `TaskSettings`, with the help of its option.

    Args:
        bounds: of a number: the least and, if there is one, the most. With an int for the least,
            the number must be whole.
        option: for other values, their `kind` on the command line if not `str`, and a function
            `parse` that turns what was typed into the value.
    """
    described = {"text": text, "metavar": metavar, "bounds": bounds}
    return field(default=default, metadata=described | option)


def _counts(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split() or [""]]
    except ValueError:
        raise InputError(f"--payload is {text!r}. Give bits, such as 62 or 34,62,111.") from None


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


def keep_bounded(settings: Any, **bounds: tuple[Any, ...]) -> None:
    """Check the named fields of frozen `settings` that aren't None, and make them plain numbers."""
    for name, (least, *rest) in bounds.items():
        value, most = getattr(settings, name), rest[0] if rest else math.inf
        if value is None:
            continue
        if isinstance(least, int):
            value = whole_number(name, value, least, most)
        else:
            value = real_number(name, value, least, most, "[]" if rest else "[)")
        object.__setattr__(settings, name, value)


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSettings:
    """What every task has. Fine-tuning may change the `TUNABLE`, and scoring the `SCORING`."""

    TUNABLE: ClassVar[tuple[str, ...]] = ("steps",)
    SCORING: ClassVar[tuple[str, ...]] = ()

    steps: int | None = setting(
        None, "Training steps. Default: a few minutes' worth at most.", "N", 1
    )
    bs_side: str | None = setting(
        None, "The base station's side. Default: the one with more antennas.", "tx|rx"
    )

    def __post_init__(self) -> None:
        bounds = {each.name: each.metadata.get("bounds") for each in fields(self)}
        keep_bounded(self, **{name: ends for name, ends in bounds.items() if ends})


@dataclass(frozen=True, kw_only=True)
class SubbandSettings(TaskSettings):
    """Of the tasks that are scored by SGCS."""

    subband: int = setting(4, "Subcarriers that share a precoder.", "N", 1)


@dataclass(frozen=True, kw_only=True)
class FeedbackSettings(SubbandSettings):
    TUNABLE = ("steps", "snr")
    SCORING = ("snr",)

    steps: int = setting(8, "Rounds of Lloyd's algorithm for each table.", "N", 1, 1000)
    payload: int = setting(
        62, "Bits in a report. A list gives a curve.", "BITS,...", 1, 1024, kind=str, parse=_counts
    )
    rank: int = setting(1, "Layers in a report.", "N", 1, 4)
    snr: float = setting(10.0, "For the spectral efficiency, at one antenna.", "DB", -50.0, 100.0)


@dataclass(frozen=True, kw_only=True)
class CompressionSettings(SubbandSettings):
    TUNABLE = ("steps", "random_phase", "batch", "learning_rate", "subband")
    SCORING = ("subband",)

    ratio: int | float = setting(8.0, "Real numbers in a channel for each in its code.", "R", 1.0)
    taps: int | None = setting(
        None, "Delay taps of a wide band to keep. Default: 99% of the power.", "N", 1
    )
    first_tap: int | None = setting(
        None, "The earliest of them. Default: where the power is.", "TAP", -(2**20), 2**20
    )
    bits: int | None = setting(None, "Quantise each number of the code word.", "N", 1, 16)
    runs: int = setting(1, "Keep the best of this many, by validation.", "K", 1, 100)
    random_phase: bool = setting(False, "Give each drawn channel a fresh common phase.")
    batch: int | None = setting(None, "Default: 200, or fewer of large channels.", "N", 2, 2**14)
    learning_rate: float | None = setting(
        None, "Published: 2e-3. Default: higher, the fewer the steps.", "RATE", 1e-4, 1.0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "random_phase", bool(self.random_phase))


@dataclass(frozen=True, kw_only=True)
class AlignmentSettings(TaskSettings):
    """The link's defaults are the paper's: 35 dBm against noise of -81 dBm."""

    steps: int = setting(6_000, "Training steps.", "N", 1)
    probes: int = setting(16, "Beam pairs measured.", "K", 1, 4096)
    features: str = setting("scale-free", "linear is as published.", "scale-free|linear")
    tx_power_dbm: float = setting(35.0, "The transmitted power.", "DBM", -200.0, 200.0)
    bandwidth_hz: float = setting(100e6, "Of the noise.", "HZ", 1.0, 1e12)
    noise_figure_db: float = setting(13.0, "Of the receiver.", "DB", 0.0, 100.0)
    spreading_gain: float = setting(16.0, "How much weaker the noise is on a probe.", "G", 1.0)
    initial_access: float = setting(
        0.0, "The share of the loss for users whom no probe finds.", "SHARE", 0.0, 0.99
    )
    access_snr_db: float = setting(
        -5.0, "The SNR at which a probe finds a user.", "DB", -100.0, 100.0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind of features", self.features, ("scale-free", "linear"))
        if self.probes == 1 and self.features == "scale-free":
            raise InputError(
                "Scale-free features compare the probes, so one alone says nothing. Give at least "
                "2 probes, or --features linear."
            )

    @property
    def noise_dbm(self) -> float:
        return THERMAL_NOISE_DBM_HZ + 10 * math.log10(self.bandwidth_hz) + self.noise_figure_db

    @property
    def link_db(self) -> float:
        """The SNR through a gain of one."""
        return self.tx_power_dbm - self.noise_dbm


@dataclass(frozen=True, kw_only=True)
class ChannelPredictionSettings(SubbandSettings):
    TUNABLE = ("steps", "snr")

    steps: int = setting(2_000, "Training steps.", "N", 1)
    history: int = setting(USUAL_HISTORY, "Snapshots that are known.", "K", 2, _LONGEST_HISTORY)
    ahead: int = setting(2, "Snapshots from the last to the predicted.", "N", 1, _FURTHEST_AHEAD)
    interval: int | float | None = _interval()
    snr: int | float = setting(10.0, "Of each entry of the known snapshots.", "DB", -30.0, 100.0)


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
