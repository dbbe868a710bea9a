"""`chanforge.train_task`: train for a task on one set, and score on another."""

from os import PathLike
from typing import Any, NamedTuple

from chanforge.checks import check_choice
from chanforge.errors import InputError
from chanforge.tasks.alignment.model import Aligner
from chanforge.tasks.beam_prediction.model import BeamPredictor
from chanforge.tasks.compression.model import Compressor
from chanforge.tasks.feedback.model import FeedbackCodec
from chanforge.tasks.model import Figures, TaskModel, as_sets
from chanforge.tasks.prediction.model import ChannelPredictor

TASKS: dict[str, type[TaskModel]] = {
    model.task: model
    for model in (FeedbackCodec, Compressor, Aligner, BeamPredictor, ChannelPredictor)
}


class TaskResult(NamedTuple):
    """The trained model, and its figures on the test set."""

    model: Any
    figures: Figures


def train_task(
    task: str,
    train: Any,
    test: Any,
    *,
    bs_ports: Any = None,
    seed: Any = 0,
    device: str | None = None,
    model: Any = None,
    **settings: Any,
) -> TaskResult:
    """Train on `train`, and score once on `test`, which has no say in the model.

    Args:
        task: the name of a command of `chanforge task`, such as "feedback".
        train, test: sets, or their files, with the same arrays and no channel in common. Users
            with no path are left out of both.
        bs_ports: a table of the base station's ports, for the standard's codebooks.
        model: a model of this task, or its file, to fine-tune instead of starting afresh.
        settings: the task's own (see docs/tasks.md). None stands for the default.
    """
    check_choice("task", task, TASKS)
    train, test = as_sets(bs_ports, train=train, test=test)
    if model is None:
        model = TASKS[task].fit(train, held_out=test, seed=seed, device=device, **settings)
    else:
        model = as_task_model(task, model, device)
        model = model.fine_tune(train, held_out=test, seed=seed, **settings)
    return TaskResult(model, model.score(test, seed=seed))


def as_task_model(task: str, model: Any, device: str | None = None) -> Any:
    if isinstance(model, str | PathLike):
        return TASKS[task].load(model, device=device)
    if not isinstance(model, TASKS[task]):
        raise InputError(f"The model must be one for {task}, or its file, not {model!r}.")
    return model
