"""What the commands of `chanforge task` share: their options, and a run from files to figures."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from chanforge.cli.groups import Group, grouped
from chanforge.cli.options import (
    Device,
    Json,
    Reading,
    Resuming,
    Seed,
    check_extension,
    flag_of,
    option,
    options_of,
)
from chanforge.cli.printing import print_json
from chanforge.errors import InputError
from chanforge.storage.atomic import check_output

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TaskRun(Group):
    """What every task's command takes."""

    test: Annotated[Path, option("Real channels that are not in the training set.", "FILE")]
    train: Annotated[
        Path | None, option("Channels to train on: measured or generated.", "FILE")
    ] = None
    out: Annotated[
        Path | None, option("A .safetensors file for the model, or .onnx to export it.", "MODEL")
    ] = None
    model: Annotated[
        Path | None, option("A saved model to score or, with --train, to fine-tune.", "FILE")
    ] = None
    as_json: Json = False
    seed: Seed = 0
    device: Device = None
    resuming: Resuming
    reading: Reading

    def inputs(self, settings: dict[str, Any]) -> list[Path | None]:
        given = [*vars(self.reading).values(), *settings.values(), *self.scoring().values()]
        return [self.train, self.test, self.model, *(f for f in given if isinstance(f, Path))]

    def scoring(self) -> dict[str, Any]:
        """The keywords that both `train_task` and a model's `score` take."""
        return {"seed": self.seed}


def task_command(
    task: str, settings: type, text: str, run_options: type = TaskRun
) -> Callable[..., None]:
    """The command that runs `task`, with an option for each field of its `TaskSettings`."""

    def command(run: TaskRun, options: Any) -> None:
        (result,) = run_tasks(task, run, {"": given_settings(settings, options)})
        show_figures(result.figures, run.as_json)

    command.__annotations__ |= {"run": run_options, "options": options_of(settings)}
    command.__doc__ = text
    return grouped(command)


def given_settings(settings: type, options: Group) -> dict[str, Any]:
    parsers = {each.name: each.metadata.get("parse") for each in fields(settings)}
    given = options.given().items()
    return {name: parse(typed) if (parse := parsers[name]) else typed for name, typed in given}


def run_tasks(task: str, run: TaskRun, variants: dict[str, dict[str, Any]]) -> list[Any]:
    """A `TaskResult` for each of several settings, whose key ends the name of its model."""
    from chanforge.dataset.loading import load_all

    settings = next(iter(variants.values()))
    inputs, results = run.inputs(settings), []
    if run.train is None:
        _check_only_scoring(run)
    if run.out is not None:
        check_output(run.out, inputs)
        check_extension(run.out, "a model", ".safetensors", ".onnx")
    outs = [run.out and run.out.with_stem(run.out.stem + ending) for ending in variants]
    for file in filter(None, outs):
        _check_model_files(task, file, inputs)
    with run.resuming.keeping(run.train and run.out, inputs):
        test, train = load_all([run.test, run.train], **run.reading.given())

        from chanforge.tasks.training import TaskResult, as_task_model, train_task

        for out, settings in zip(outs, variants.values(), strict=True):
            if train is None:
                model = as_task_model(task, run.model, run.device)
                figures = model.score(test, **run.scoring() | settings)
            else:
                model, figures = train_task(
                    task,
                    train,
                    test,
                    device=run.device,
                    model=run.model,
                    **run.scoring() | settings,
                )
            if out is not None:
                model.save(out)
                logger.info(f"Wrote the model to {', '.join(map(str, model.files_at(out)))}.")
            results.append(TaskResult(model, figures))
    return results


def show_figures(figures: dict[str, Any], as_json: bool) -> None:
    from chanforge.reporting.terminal import numbers_text, wrapped

    if as_json:
        print_json(figures)
        return
    references = figures.get("references", {})
    columns = {name for reference in references.values() for name in reference}
    counts = {n: v for n, v in figures.items() if isinstance(v, int) and n not in columns}
    rows = {"trained": {name: v for name, v in figures.items() if name not in counts}}
    notes = [", ".join(f"{name}={count:,}" for name, count in counts.items())]
    for name, reference in references.items():
        if "least_bits" not in reference:
            rows[name] = reference
        elif least := reference["least_bits"]:
            notes.append(f"{name} needs at least {least:,} bits.")
    for name, row in rows.items():
        later = enumerate(row.get("layer_sgcs", [])[1:], 2)
        rows[name] = row | {f"sgcs_layer_{layer}": sgcs for layer, sgcs in later}
    print(numbers_text(rows), *map(wrapped, notes), sep="\n")


def _check_only_scoring(run: TaskRun) -> None:
    if run.model is None:
        raise InputError("Give channels to train on (--train), a saved model (--model), or both.")
    if for_training := list(run.resuming.given()):
        raise InputError(
            f"{flag_of(for_training[0])} applies to training. Leave it out, or add --train."
        )


def _check_model_files(task: str, out: Path, inputs: list[Path | None]) -> None:
    from chanforge.tasks.exporting import is_onnx, require_onnx
    from chanforge.tasks.training import TASKS

    if is_onnx(out):
        require_onnx(out)
    for file in TASKS[task].files_at(out):
        check_output(file, inputs)
