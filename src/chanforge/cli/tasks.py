"""`chanforge task`: train what channels are generated for, and score it on real ones."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from chanforge.cli.groups import Group, grouped
from chanforge.cli.options import (
    BsSide,
    Device,
    Json,
    Reading,
    Resuming,
    Seed,
    check_model_output,
    option,
    switch,
)
from chanforge.cli.printing import print_json
from chanforge.errors import InputError

logger = logging.getLogger(__name__)

app = typer.Typer(no_args_is_help=True, help="Train for a task, and score it on real channels.")


@dataclass(frozen=True, kw_only=True)
class Run(Group):
    """What every task's command takes."""

    test: Annotated[Path, option("Real channels that are not in the training set.", "FILE")]
    train: Annotated[
        Path | None, option("Channels to train on: measured or augmented.", "FILE")
    ] = None
    out: Annotated[Path | None, option("A .safetensors file for the model.", "MODEL")] = None
    model: Annotated[Path | None, option("Score this saved model, and train none.", "FILE")] = None
    as_json: Json = False
    seed: Seed = 0
    device: Device = None
    resuming: Resuming
    reading: Reading


@dataclass(frozen=True, kw_only=True)
class Training(Group):
    """The settings of `train_task` that all tasks have."""

    steps: Annotated[
        int | None, option("Training steps. Default: a few minutes' worth at most.", "N")
    ] = None
    bs_side: BsSide = None


@dataclass(frozen=True, kw_only=True)
class Compression(Training):
    ratio: Annotated[float | None, option("Of the channel to its code. Default: 8.", "R")] = None
    taps: Annotated[
        int | None, option("Delay taps of a wide band to keep. Default: 99% of the power.", "N")
    ] = None
    first_tap: Annotated[
        int | None, option("The earliest of them. Default: where the power is.", "TAP")
    ] = None
    bits: Annotated[int | None, option("Quantise each number of the code word.", "N")] = None
    runs: Annotated[int | None, option("Keep the best of this many, by validation.", "K")] = None
    random_phase: Annotated[
        bool, switch("--random-phase", "Give each drawn channel a fresh common phase.")
    ] = False
    batch: Annotated[int | None, option("Default: 200, or fewer of large channels.", "N")] = None
    learning_rate: Annotated[
        float | None, option("Published: 2e-3. Default: higher, the fewer the steps.", "RATE")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Alignment(Training):
    probes: Annotated[int | None, option("Beam pairs measured. Default: 16.", "K")] = None
    features: Annotated[
        str | None, option("linear is as published. Default: scale-free.", "scale-free|linear")
    ] = None
    tx_power_dbm: Annotated[float | None, option("Default: 35.", "DBM")] = None
    bandwidth_hz: Annotated[float | None, option("Default: 100e6.", "HZ")] = None
    noise_figure_db: Annotated[
        float | None, option("Default: 13, for noise of -81 dBm in 100 MHz.", "DB")
    ] = None
    spreading_gain: Annotated[float | None, option("Of each probe. Default: 16.", "G")] = None
    initial_access: Annotated[
        float | None, option("The initial-access term's share of the loss. Default: 0.", "SHARE")
    ] = None
    access_snr_db: Annotated[
        float | None, option("The SNR at which a probe finds a user. Default: -5.", "DB")
    ] = None


@dataclass(frozen=True, kw_only=True)
class BeamPrediction(Training):
    codebook: Annotated[
        Path | None, option("Set A: a matrix with a beam in each row. Default: DFT.", "FILE")
    ] = None
    oversampling: Annotated[int | None, option("Of the DFT beams. Default: 2.", "N")] = None
    set_b: Annotated[
        str | None,
        option("The measured beams: a count, or rows from 0. Default: a quarter.", "N|I,J,..."),
    ] = None
    error_db: Annotated[
        float | None, option("The deviation of each measured power. Default: 1.", "DB")
    ] = None


@app.command()
@grouped
def compression(run: Run, training: Compression) -> None:
    """Train CRNet for CSI feedback, and report its NMSE and SGCS."""
    _run("compression", run, training.given())


@app.command()
@grouped
def alignment(run: Run, training: Alignment) -> None:
    """Train the grid-free beam alignment engine, and report its SNR beside four references."""
    _run("alignment", run, training.given())


@app.command()
@grouped
def beam_prediction(run: Run, training: BeamPrediction) -> None:
    """Learn the best beam of set A from the powers of set B, and report the accuracy."""
    set_b = {} if training.set_b is None else {"set_b": _count_or_rows(training.set_b)}
    _run("beam-prediction", run, training.given() | set_b)


def _count_or_rows(text: str) -> int | list[int]:
    try:
        numbers = [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--set-b is {text!r}. Give a count, such as 16, or rows, such as 0,4,8,12."
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]


def _run(task: str, run: Run, settings: dict[str, Any]) -> None:
    from chanforge.dataset.files import load_all

    if (run.train is None) == (run.model is None):
        raise InputError("Give either channels to train on (--train) or a saved model (--model).")
    for_training = [*settings, *["out"] * (run.out is not None), *run.resuming.given()]
    if run.model is not None and for_training:
        flag = for_training[0].replace("_", "-")
        raise InputError(f"--{flag} applies to training. Leave it out with --model.")
    inputs = [run.train, run.test, settings.get("codebook"), run.reading.positions]
    if run.out is not None:
        check_model_output(run.out, inputs)
    with run.resuming.keeping(run.out, inputs):
        tested, trained = load_all([run.test, run.train], **run.reading.given())

        from chanforge.tasks.training import TASKS, train_task

        if run.model is not None:
            figures = TASKS[task].load(run.model, device=run.device).score(tested, seed=run.seed)
        else:
            model, figures = train_task(
                task, trained, tested, seed=run.seed, device=run.device, **settings
            )
            if run.out is not None:
                model.save(run.out)
                logger.info(f"Wrote the model to {run.out}.")
    _show(figures, run.as_json)


def _show(figures: dict[str, Any], as_json: bool) -> None:
    from chanforge.reporting.terminal import numbers_text

    if as_json:
        print_json(figures)
    else:
        references = figures.pop("references", {})
        counts = {name: value for name, value in figures.items() if isinstance(value, int)}
        scores = {name: value for name, value in figures.items() if name not in counts}
        print(numbers_text({"trained": scores} | references))
        print(", ".join(f"{name} {count:,}" for name, count in counts.items()))
