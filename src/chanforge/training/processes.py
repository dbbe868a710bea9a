"""The processes that torchrun starts.

They talk through torchrun's own store, and hold a process group only while they train. A script
can therefore set up its own group before or after calling chanforge.
"""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import distributed


@dataclass(frozen=True)
class Group:
    """Processes that work together. By default, this one alone."""

    rank: int = 0
    size: int = 1
    store: Any = None

    def gather(self, value: Any) -> list[Any]:
        """Every process's JSON `value`, by rank, once all have given theirs."""
        if self.size == 1:
            return [value]
        store = self._next("gather")
        store.set(str(self.rank), json.dumps(value))
        ranks = [str(rank) for rank in range(self.size)]
        _wait(store, ranks)
        return [json.loads(store.get(rank)) for rank in ranks]

    def meet(self, purpose: str, patience: timedelta) -> "Group":
        """The group, if all its processes come for `purpose` in time; else this process alone."""
        if self.size == 1:
            return self
        store = self._next(purpose)
        everyone = store.add("present", 1) == self.size
        if not everyone:
            _wait(store, ["verdict"], patience.total_seconds())
        # The first verdict stands, so that a latecomer doesn't wait for those who have left.
        verdict = store.compare_set("verdict", "", "together" if everyone else "alone")
        return replace(self, store=store) if verdict == b"together" else Group()

    @contextmanager
    def process_group(self, device: torch.device) -> Iterator[Any]:
        """A process group for tensors on `device`, or None for a process alone."""
        if self.size == 1:
            yield None
            return
        # NCCL wants a GPU for each process.
        enough = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
        backend = "nccl" if device.type == "cuda" and enough else "gloo"
        if distributed.is_initialized():
            group = distributed.new_group(backend=backend)
        else:
            store = self._next("process group")
            distributed.init_process_group(
                backend, store=store, rank=self.rank, world_size=self.size
            )
            group = distributed.group.WORLD
        try:
            yield group
        finally:
            distributed.destroy_process_group(group)

    def _next(self, purpose: str) -> Any:
        """Fresh keys, the same for each process on its nth call for `purpose`."""
        # Counted in the store, which outlives a command in a script that runs several.
        call = self.store.add(f"{purpose}/calls of {self.rank}", 1)
        return distributed.PrefixStore(f"{purpose}/{call}", self.store)


def _wait(store: Any, keys: list[str], seconds: float = math.inf) -> None:
    """Polls, as the store's own wait lets no signal through. torchrun ends all if one fails."""
    start = time.monotonic()
    while not store.check(keys) and (waited := time.monotonic() - start) < seconds:
        time.sleep(min(0.1, waited / 10))


@cache
def torchrun_group() -> Group:
    """All processes of this run of torchrun; outside one, this process alone."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return Group()
    store, rank, size = next(distributed.rendezvous("env://"))
    prefix = f"chanforge/{os.environ['TORCHELASTIC_RESTART_COUNT']}"
    return Group(rank, size, distributed.PrefixStore(prefix, store))
