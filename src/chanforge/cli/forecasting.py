"""`chanforge task beam-prediction`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from chanforge.cli.groups import Group, grouped
from chanforge.cli.options import BsSide, option
from chanforge.cli.task_runs import TaskRun, run_task, show_figures
from chanforge.errors import InputError

app = typer.Typer()


@dataclass(frozen=True, kw_only=True)
class BeamPrediction(Group):
    steps: Annotated[int | None, option("Training steps. Default: 4000.", "N")] = None
    bs_side: BsSide = None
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
def beam_prediction(run: TaskRun, training: BeamPrediction) -> None:
    """Learn the best beam of set A from the powers of set B, and report the accuracy."""
    set_b = {} if training.set_b is None else {"set_b": _count_or_rows(training.set_b)}
    show_figures(run_task("beam-prediction", run, training.given() | set_b), run.as_json)


def _count_or_rows(text: str) -> int | list[int]:
    try:
        numbers = [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--set-b is {text!r}. Give a count, such as 16, or rows, such as 0,4,8,12."
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]
