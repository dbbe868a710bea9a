"""`chanforge task`: train what channels are generated for, and score it on real ones."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from chanforge.cli import options
from chanforge.cli.generate import BsSide
from chanforge.cli.options import Device, Json, Reading, Seed
from chanforge.errors import InputError
from chanforge.storage.atomic import check_output

logger = logging.getLogger(__name__)

app = typer.Typer(no_args_is_help=True, help="Train for a task, and score it on real channels.")


def _option(text: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Train = Annotated[Path | None, _option("Channels to train on: measured or augmented.", "FILE")]
Test = Annotated[Path, _option("Real channels that are not in the training set.", "FILE")]
Out = Annotated[Path | None, _option("A .safetensors file for the trained model.", "MODEL")]
Saved = Annotated[Path | None, _option("Score this saved model, and train none.", "FILE")]
Steps = Annotated[
    int | None, _option("Training steps. Default: a few minutes' worth at most.", "N")
]


@app.command()
@options.reads_channels
def compression(
    test: Test,
    reading: Reading,
    train: Train = None,
    ratio: Annotated[float | None, _option("Of the channel to its code. Default: 8.", "R")] = None,
    bits: Annotated[int | None, _option("Quantise each number of the code word.", "N")] = None,
    runs: Annotated[int | None, _option("Keep the best of this many, by validation.", "K")] = None,
    random_phase: Annotated[
        bool, typer.Option("--random-phase", help="Give each drawn channel a fresh common phase.")
    ] = False,
    steps: Steps = None,
    batch: Annotated[int | None, _option("Default: 200, or fewer of large channels.", "N")] = None,
    learning_rate: Annotated[
        float | None, _option("Published: 2e-3. Default: higher, the fewer the steps.", "RATE")
    ] = None,
    bs_side: BsSide = None,
    out: Out = None,
    model: Saved = None,
    as_json: Json = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train CRNet for CSI feedback, and report its NMSE and SGCS."""
    settings = {
        "ratio": ratio,
        "bits": bits,
        "runs": runs,
        "random_phase": random_phase or None,
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
        "bs_side": bs_side,
    }
    _run("compression", train, test, reading, settings, out, model, as_json, seed, device)


@app.command()
@options.reads_channels
def alignment(
    test: Test,
    reading: Reading,
    train: Train = None,
    probes: Annotated[int | None, _option("Beam pairs measured. Default: 16.", "K")] = None,
    features: Annotated[
        str | None, _option("linear is as published. Default: scale-free.", "scale-free|linear")
    ] = None,
    tx_power_dbm: Annotated[float | None, _option("Default: 35.", "DBM")] = None,
    bandwidth_hz: Annotated[float | None, _option("Default: 100e6.", "HZ")] = None,
    noise_figure_db: Annotated[
        float | None, _option("Default: 13, for noise of -81 dBm in 100 MHz.", "DB")
    ] = None,
    spreading_gain: Annotated[float | None, _option("Of each probe. Default: 16.", "G")] = None,
    initial_access: Annotated[
        float | None, _option("The initial-access term's share of the loss. Default: 0.", "SHARE")
    ] = None,
    access_snr_db: Annotated[
        float | None, _option("The SNR at which a probe finds a user. Default: -5.", "DB")
    ] = None,
    steps: Steps = None,
    bs_side: BsSide = None,
    out: Out = None,
    model: Saved = None,
    as_json: Json = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train the grid-free beam alignment engine, and report its SNR beside four references."""
    settings = {
        "probes": probes,
        "features": features,
        "tx_power_dbm": tx_power_dbm,
        "bandwidth_hz": bandwidth_hz,
        "noise_figure_db": noise_figure_db,
        "spreading_gain": spreading_gain,
        "initial_access": initial_access,
        "access_snr_db": access_snr_db,
        "steps": steps,
        "bs_side": bs_side,
    }
    _run("alignment", train, test, reading, settings, out, model, as_json, seed, device)


@app.command()
@options.reads_channels
def beam_prediction(
    test: Test,
    reading: Reading,
    train: Train = None,
    codebook: Annotated[
        Path | None, _option("Set A: a matrix with a beam in each row. Default: DFT.", "FILE")
    ] = None,
    oversampling: Annotated[int | None, _option("Of the DFT beams. Default: 2.", "N")] = None,
    set_b: Annotated[
        str | None,
        _option("The measured beams: a count, or rows from 0. Default: a quarter.", "N|I,J,..."),
    ] = None,
    error_db: Annotated[
        float | None, _option("The deviation of each measured power. Default: 1.", "DB")
    ] = None,
    steps: Steps = None,
    bs_side: BsSide = None,
    out: Out = None,
    model: Saved = None,
    as_json: Json = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Learn the best beam of set A from the powers of set B, and report the accuracy."""
    settings = {
        "codebook": codebook,
        "oversampling": oversampling,
        "set_b": None if set_b is None else _count_or_rows(set_b),
        "error_db": error_db,
        "steps": steps,
        "bs_side": bs_side,
    }
    _run("beam-prediction", train, test, reading, settings, out, model, as_json, seed, device)


def _count_or_rows(text: str) -> int | list[int]:
    try:
        numbers = [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--set-b is {text!r}. Give a count, such as 16, or rows, such as 0,4,8,12."
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]


def _run(
    task: str,
    train: Path | None,
    test: Path,
    reading: Reading,
    settings: dict[str, Any],
    out: Path | None,
    saved: Path | None,
    as_json: bool,
    seed: int,
    device: str | None,
) -> None:
    from chanforge.dataset.files import load_all
    from chanforge.dataset.saving import check_extension
    from chanforge.reporting.terminal import numbers_text

    if (train is None) == (saved is None):
        raise InputError("Give either channels to train on (--train) or a saved model (--model).")
    given = [name for name, value in (settings | {"out": out}).items() if value is not None]
    if saved is not None and given:
        option = given[0].replace("_", "-")
        raise InputError(f"--{option} applies to training. Leave it out with --model.")
    if out is not None:
        check_output(out, [train, test, settings.get("codebook"), reading.get("positions")])
        check_extension(out, "a model", ".safetensors")
    tested, trained = load_all([test, train], **reading)

    from chanforge.tasks.training import TASKS, train_task

    if saved is not None:
        figures = TASKS[task].load(saved, device=device).score(tested, seed=seed)
    else:
        model, figures = train_task(task, trained, tested, seed=seed, device=device, **settings)
        if out is not None:
            model.save(out)
            logger.info(f"Wrote the model to {out}.")
    if as_json:
        options.print_json(figures)
    else:
        references = figures.pop("references", {})
        counts = {name: value for name, value in figures.items() if isinstance(value, int)}
        scores = {name: value for name, value in figures.items() if name not in counts}
        print(numbers_text({"trained": scores} | references))
        print(", ".join(f"{name} {count:,}" for name, count in counts.items()))
