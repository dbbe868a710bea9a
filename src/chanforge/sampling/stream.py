"""Fresh channels for a training loop, with nothing stored."""

import os
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from chanforge.dataset.validation import rows_by_route
from chanforge.sampling.deployment import Deployment, block_rows
from chanforge.sampling.draws import Draws
from chanforge.sampling.service_area import Population


class ChannelStream(IterableDataset):
    """Endless complex64 channels, or whole routes, different for each worker, rank and pass.

    Workers take their share of the key from their `DataLoader`, as is usual in PyTorch: give the
    loader a seeded `generator` to repeat a run that has workers.
    """

    def __init__(
        self, deployment: Deployment, population: Population, seed: int, with_positions: bool
    ) -> None:
        self.deployment, self.population, self._seed = deployment, population, seed
        self._with_positions = with_positions
        self._passes = 0
        # Read here: a spawned worker is no member of its parent's process group.
        grouped = distributed.is_available() and distributed.is_initialized()
        self._rank = distributed.get_rank() if grouped else int(os.environ.get("RANK", 0))

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        self._passes += 1
        key = (self._rank, self._passes, *((worker.id + 1, worker.seed) if worker else (0, 0)))
        for turn in count():
            entropy = np.random.SeedSequence((self._seed, *key, turn))
            for channels, positions in self._items(int(entropy.generate_state(1)[0])):
                yield (channels, positions) if self._with_positions else channels

    def _items(self, seed: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """One population's users or routes, each with its positions."""
        users = self.population.place(seed)
        if users.route is None:
            for block in Draws(self.deployment, users, seed, background=True).blocks():
                positions = torch.tensor(block.positions)
                yield from zip(torch.from_numpy(block.channels), positions, strict=True)
            return
        routes = rows_by_route(users.route, users.time_s)
        step = max(1, block_rows(self.deployment.layout) // max(map(len, routes)))
        for start in range(0, len(routes), step):
            few = routes[start : start + step]
            draws = Draws(self.deployment, users[np.concatenate(few)], seed, background=True)
            parts, lengths = (draws.collect().channels, draws.positions), list(map(len, few))
            yield from zip(*(torch.from_numpy(part).split(lengths) for part in parts), strict=True)
