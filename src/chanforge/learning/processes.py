"""The processes that torchrun starts.

A script may call chanforge from only some of them, and may set up a process group of its own before
or after. So they first meet in torchrun's store, and hold a process group only while they train.
"""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import distributed


@dataclass(frozen=True)
class Processes:
    """Processes that work together. By default, this one alone."""

    rank: int = 0
    size: int = 1
    store: Any = None
    _calls: Iterator[int] = field(default_factory=count)

    def meet(self, purpose: str, patience: timedelta) -> "Processes":
        """The group, if all its processes come for `purpose` in time; else this process alone."""
        if self.size == 1:
            return self
        self.store.add(f"{purpose}/{self.rank}", 1)
        for _ in _polling(patience.total_seconds()):
            # The store outlives commands and restarts. Keys named by every rank's count of visits
            # can't have been left by an earlier meeting.
            visits = [self.store.add(f"{purpose}/{rank}", 0) for rank in range(self.size)]
            room = distributed.PrefixStore(f"{purpose}/{visits}", self.store)
            room.set(str(self.rank), "present")
            if everyone := room.check(self._ranks):
                break
        # The first verdict stands, in case one process gives up just as another comes.
        if room.compare_set("verdict", "", "together" if everyone else "alone") == b"alone":
            return Processes()
        group = Processes(self.rank, self.size, room)
        # Nobody may visit again until all have found this room.
        group.gather(None)
        return group

    def gather(self, value: Any) -> list[Any]:
        """Every process's JSON `value`, by rank, once all have given theirs."""
        if self.size == 1:
            return [value]
        store = self._fresh_keys()
        store.set(str(self.rank), json.dumps(value))
        for _ in _polling():
            if store.check(self._ranks):
                break
        return [json.loads(store.get(rank)) for rank in self._ranks]

    @contextmanager
    def process_group(self, device: torch.device) -> Iterator[Any]:
        """A process group for tensors on `device`, or None for a process alone."""
        if self.size == 1:
            yield None
            return
        own_gpus = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
        nccl = device.type == "cuda" and own_gpus and distributed.is_nccl_available()
        backend = "nccl" if nccl else "gloo"
        if distributed.is_initialized():
            group = distributed.new_group(backend=backend)
        else:
            distributed.init_process_group(
                backend, store=self._fresh_keys(), rank=self.rank, world_size=self.size
            )
            group = distributed.group.WORLD
        try:
            yield group
        finally:
            distributed.destroy_process_group(group)

    @property
    def _ranks(self) -> list[str]:
        return [str(rank) for rank in range(self.size)]

    def _fresh_keys(self) -> Any:
        return distributed.PrefixStore(f"call {next(self._calls)}", self.store)


def _polling(seconds: float = math.inf) -> Iterator[None]:
    """The store's own wait lets no signal through. torchrun ends all processes if one fails."""
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(0.1, waited / 10))
        yield


@cache
def torchrun_processes() -> Processes:
    """All processes of this run of torchrun; outside one, this process alone."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return Processes()
    store, rank, size = next(distributed.rendezvous("env://"))
    return Processes(rank, size, distributed.PrefixStore("chanforge", store))
