"""What the commands of `chanforge task` share: their options, and a run from files to figures."""

import logging
from collections.abc import Callable
from dataclasses import Field, dataclass, fields, make_dataclass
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
    option,
    switch,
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
        given = [*vars(self.reading).values(), *settings.values()]
        return [self.train, self.test, self.model, *(f for f in given if isinstance(f, Path))]


def task_command(task: str, settings: type, text: str) -> Callable[..., None]:
    """The command that runs `task`, with an option for each field of its `TaskSettings`."""

    def command(run: TaskRun, options: Any) -> None:
        show_figures(run_task(task, run, given_settings(settings, options)), run.as_json)

    command.__annotations__["options"], command.__doc__ = options_of(settings), text
    return grouped(command)


def options_of(settings: type) -> Any:
    """A group of options for the fields of `settings`. What isn't typed stays None."""
    options = [(each.name, *_option(each)) for each in fields(settings)]
    return make_dataclass("TaskOptions", options, bases=(Group,), frozen=True, kw_only=True)


def given_settings(settings: type, options: Group) -> dict[str, Any]:
    parsers = {each.name: each.metadata.get("parse") for each in fields(settings)}
    given = options.given().items()
    return {name: parse(typed) if (parse := parsers[name]) else typed for name, typed in given}


def run_task(task: str, run: TaskRun, settings: dict[str, Any]) -> dict[str, Any]:
    """Train, fine-tune or only load a model, write it if asked, and return its figures."""
    from chanforge.dataset.files import load_all

    if run.train is None:
        _check_only_scoring(run, settings)
    if run.out is not None:
        _check_out(task, run.out, run.inputs(settings))
    with run.resuming.keeping(run.train and run.out, run.inputs(settings)):
        tested, trained = load_all([run.test, run.train], **run.reading.given())

        from chanforge.tasks.training import as_task_model, train_task

        if trained is None:
            model = as_task_model(task, run.model, run.device)
            figures = model.score(tested, seed=run.seed)
        else:
            model, figures = train_task(
                task, trained, tested, seed=run.seed, device=run.device, model=run.model, **settings
            )
        if run.out is not None:
            model.save(run.out)
            logger.info(f"Wrote the model to {', '.join(map(str, model.files_at(run.out)))}.")
    return figures


def show_figures(figures: dict[str, Any], as_json: bool) -> None:
    from chanforge.reporting.terminal import numbers_text

    if as_json:
        print_json(figures)
        return
    references = figures.pop("references", {})
    counts = {name: value for name, value in figures.items() if isinstance(value, int)}
    scores = {name: value for name, value in figures.items() if name not in counts}
    print(numbers_text({"trained": scores} | {n: r for n, r in references.items() if r}))
    print(", ".join(f"{name} {count:,}" for name, count in counts.items()))


def _option(setting: Field[Any]) -> tuple[Any, Any]:
    """The annotation and the default of a setting's option."""
    text, metavar, bounds = (setting.metadata[key] for key in ("text", "metavar", "bounds"))
    if setting.default is False:
        return Annotated[bool, switch(_flag(setting.name), text)], False
    if (default := setting.default) is not None:
        text += f" Default: {default:g}." if bounds else f" Default: {default}."
    kind = setting.metadata.get("kind", type(bounds[0]) if bounds else str)
    return Annotated[kind | None, option(text, metavar)], None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_only_scoring(run: TaskRun, settings: dict[str, Any]) -> None:
    if run.model is None:
        raise InputError("Give channels to train on (--train), a saved model (--model), or both.")
    if for_training := [*settings, *run.resuming.given()]:
        raise InputError(
            f"{_flag(for_training[0])} applies to training. Leave it out, or add --train."
        )


def _check_out(task: str, out: Path, inputs: list[Path | None]) -> None:
    check_output(out, inputs)
    check_extension(out, "a model", ".safetensors", ".onnx")

    from chanforge.tasks.exporting import is_onnx, require_onnx
    from chanforge.tasks.training import TASKS

    if is_onnx(out):
        require_onnx(out)
    for file in TASKS[task].files_at(out):
        check_output(file, inputs)
