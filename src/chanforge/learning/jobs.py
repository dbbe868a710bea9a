"""One call of a `fit`: the processes that share it, and the stages in which it resumes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any

from chanforge.learning.checkpoints import Checkpoint, current_checkpoint
from chanforge.learning.digests import fingerprint
from chanforge.learning.processes import Processes, torchrun_processes
from chanforge.storage.model_file import State

logger = logging.getLogger(__name__)

PATIENCE = timedelta(seconds=60)


@dataclass(frozen=True)
class Stage:
    """A part of a job whose progress is kept, if there is a checkpoint. Rank 0 writes it."""

    name: str
    group: Processes
    checkpoint: Checkpoint | None

    def progress(self) -> State | None:
        """How far an earlier run got, if every process finds the same."""
        found = self.checkpoint.progress(self.name) if self.checkpoint else None
        first, *others = self.group.gather(found and found.settings)
        return found if all(other == first for other in others) else None

    def is_due(self) -> bool:
        return bool(self.group.gather(self.checkpoint is not None and self.checkpoint.is_due)[0])

    def record(self, progress: State) -> None:
        if self.checkpoint is not None and self.group.rank == 0:
            self.checkpoint.record(self.name, progress)


@dataclass(frozen=True)
class Job:
    name: str = ""
    group: Processes = field(default_factory=Processes)
    checkpoint: Checkpoint | None = None
    _stages: Iterator[int] = field(default_factory=count)

    def next_stage(self, *ingredients: Any, shared: bool = True) -> Stage:
        """A stage that isn't `shared` is one that each process goes through at its own speed."""
        group = self.group if shared else Processes(self.group.rank)
        if self.checkpoint is None:
            return Stage("", group, None)
        name = fingerprint(self.name, self.group.size, next(self._stages), ingredients)
        return Stage(name, group, self.checkpoint)

    def own_share(self, batch: int) -> int:
        """This process's part of a batch. Batch normalisation needs two rows."""
        return min(batch, max(2, -(-batch // self.group.size)))


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    return _current.get() or Job()


@contextmanager
def job(*ingredients: Any, distributed: bool = False) -> Iterator[None]:
    """Training in this block depends on `ingredients` alone, and so may be resumed.

    If `distributed`, it is shared with torchrun's other processes, where they have the same job.
    """
    checkpoint, everyone = (
        current_checkpoint.get(),
        torchrun_processes() if distributed else Processes(),
    )
    name = fingerprint(ingredients) if checkpoint or everyone.size > 1 else ""
    group = everyone.meet(name, PATIENCE)
    if group.size < everyone.size:
        logger.warning(
            f"Rank {everyone.rank} fits alone: not all of torchrun's processes came with the same "
            "data, settings and seed. If that is meant, distributed=False (--alone) saves the "
            "wait."
        )
    token = _current.set(Job(name, group, checkpoint))
    try:
        yield
    finally:
        _current.reset(token)
