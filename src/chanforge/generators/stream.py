"""Fresh channels for a training loop, with nothing stored."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from chanforge.dataset.channel_set import ChannelSet

# Endless blocks of users, which depend on the given key alone.
BlockSource = Callable[[tuple[int, ...]], Iterator[ChannelSet]]


class ChannelStream(IterableDataset):
    """Endless complex64 channels, different for each worker, rank and pass.

    Workers take their share of the key from their `DataLoader`, as is usual in PyTorch: give the
    loader a seeded `generator` to repeat a run that has workers.
    """

    def __init__(self, blocks: BlockSource, with_positions: bool) -> None:
        self._blocks = blocks
        self._with_positions = with_positions
        self._passes = 0
        # Read here: a spawned worker is no member of its parent's process group.
        grouped = distributed.is_available() and distributed.is_initialized()
        self._rank = distributed.get_rank() if grouped else int(os.environ.get("RANK", 0))

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        self._passes += 1
        key = (self._rank, self._passes, *((worker.id + 1, worker.seed) if worker else (0, 0)))
        for block in self._blocks(key):
            channels = torch.from_numpy(block.channels)
            positions = torch.from_numpy(block.require_positions())
            yield from zip(channels, positions, strict=True) if self._with_positions else channels
