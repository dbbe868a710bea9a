"""How much of a request is worked on at once. The rows that come out don't depend on it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from threading import Barrier
from typing import TypeVar

import torch

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pace:
    """Batches of `blocks` blocks of rows, on `threads` threads."""

    blocks: int = 1
    threads: int = 1

    def within(self, blocks: int, at_once: int | float = math.inf) -> "Pace":
        """This pace, cut down to a request of `blocks` blocks, with no more than `at_once` busy."""
        threads = int(max(1, min(self.threads, math.ceil(blocks / self.blocks), at_once)))
        return Pace(int(max(1, min(self.blocks, blocks, at_once / threads))), threads)

    def map(self, work: Callable[[range], Result], blocks: range) -> Iterator[Result]:
        """The result of `work` on each batch of `blocks`, in order, and only a little ahead."""
        batches = (blocks[i : i + self.blocks] for i in range(0, len(blocks), self.blocks))
        return map(work, batches) if self.threads == 1 else self._ahead(work, batches)

    def _ahead(self, work: Callable[[range], Result], batches: Iterable[range]) -> Iterator[Result]:
        with _workers(self.threads) as pool:
            submitted = (pool.submit(work, batch) for batch in batches)
            pending: deque[Future[Result]] = deque(islice(submitted, self.threads))
            while pending:
                result = pending.popleft().result()
                pending.extend(islice(submitted, 1))
                yield result


@contextmanager
def _workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose threads divide torch's own among them."""
    usual, started = torch.get_num_threads(), Barrier(count + 1)

    def start() -> None:
        # Asked first, or torch's lazy start in this thread would undo the setting.
        torch.get_num_threads()
        torch.set_num_threads(max(1, usual // count))
        started.wait()

    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count):
                pool.submit(start)
            started.wait()
        finally:
            # After a Ctrl-C, the workers must not wait for this thread.
            started.abort()
            # Their setting is also what any later thread would start from.
            torch.set_num_threads(usual)
        yield pool
