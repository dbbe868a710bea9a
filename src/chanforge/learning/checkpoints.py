"""The file from which a fit that was cut short resumes."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from chanforge.checks import real_number
from chanforge.errors import InputError
from chanforge.storage.atomic import PathLike, check_output
from chanforge.storage.model_file import State, read_model, write_model

logger = logging.getLogger(__name__)


class Checkpoint:
    """The progress of each stage of work, under a name that stands for all that went into it."""

    def __init__(self, path: Path, every: float) -> None:
        self.path, self._every = path, every
        self._found = _read_stages(path) if path.exists() else {}
        self._own_file = _stamp(path)
        self._stages: dict[str, State] = {}
        self._written_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._written_at >= self._every

    def progress(self, stage: str) -> State | None:
        """How far an earlier run got with `stage`."""
        if stage not in self._found:
            return None
        if not self._stages:
            logger.info(f"Resuming from {self.path}.")
        self._stages[stage] = self._found.pop(stage)
        return self._stages[stage]

    def record(self, stage: str, progress: State) -> None:
        """Note the `progress` of `stage`. A run that never falls due writes no file."""
        self._stages[stage] = progress
        if not self.is_due:
            return
        try:
            if _stamp(self.path) not in (None, self._own_file):
                raise InputError(f"{self.path}: another file has taken this name.")
            state = State({"checkpoint": list(self._stages)})
            write_model(self.path, state.with_parts(**self._stages))
            self._own_file = _stamp(self.path)
        except InputError as error:
            logger.warning(f"{error} Going on without this checkpoint.")
        self._written_at = time.monotonic()

    def remove(self) -> None:
        if _stamp(self.path) == self._own_file:
            self.path.unlink(missing_ok=True)


current_checkpoint: ContextVar[Checkpoint | None] = ContextVar("checkpoint", default=None)


@contextmanager
def checkpoints(path: PathLike, every: Any = 30.0) -> Iterator[None]:
    """Keep the progress of training in `path`, and resume from what an earlier run left there.

    Run the same block again after a kill, and it ends with the result of an unbroken run. Progress
    on other data, settings or seeds is not used. The file is removed once the block ends well, so
    save the model inside it.

    Args:
        every: seconds between writes.
    """
    every = real_number("The seconds between checkpoints", every, 0, ends="[]")
    check_output(path)
    checkpoint = Checkpoint(Path(path), every)
    token = current_checkpoint.set(checkpoint)
    try:
        yield
    finally:
        current_checkpoint.reset(token)
    checkpoint.remove()


def _stamp(path: Path) -> tuple[int, ...] | None:
    """What tells a file from one that later takes its name."""
    with suppress(FileNotFoundError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _read_stages(path: Path) -> dict[str, State]:
    refusal = InputError(
        f"{path}: this is damaged, or not a checkpoint, and is left as it is. Delete it to start "
        "afresh, or name another file (--checkpoint)."
    )
    try:
        state = read_model(path)
    except InputError as error:
        raise refusal from error
    if "checkpoint" not in state.settings:
        raise refusal
    return {stage: state.part(stage) for stage in state.settings["checkpoint"]}
