"""Users who are placed, and whose channels are generated block by block when asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.formats.limits import check_memory
from chanforge.generators.interface import Generator
from chanforge.progress import track
from chanforge.training.randomness import JoinedNoise, RowNoise

BLOCK_ROWS = 2048
# Large channels come in shorter blocks, so that working memory doesn't grow with them.
_BLOCK_BYTES = 2**24
# Of all the channels that are being worked on at one time.
_BUSY_BYTES = 2**29


class Purpose(IntEnum):
    """The first part of a key for noise, which keeps its uses apart."""

    PLACES = 1
    COVERAGE = 2
    CHANNELS = 3
    FORECAST = 4


@dataclass(frozen=True, eq=False)
class Draws:
    """Each block of rows has noise of its own, so any of them can be made without the others.

    Attributes:
        layout: no users, but the shape and the description of those to come.
        all_reached: whether the positions were chosen for having a path.
    """

    generator: Generator
    layout: ChannelSet
    positions: Float[np.ndarray, "users 3"]
    seed: int
    all_reached: bool

    def __len__(self) -> int:
        return len(self.positions)

    def share(self, rank: int, size: int) -> range:
        """The rows of one of `size` processes: whole blocks, and so maybe none."""
        rows = block_rows(self.layout)
        blocks = math.ceil(len(self) / rows)
        ends = (min(len(self), rows * math.ceil(blocks * r / size)) for r in (rank, rank + 1))
        return range(*ends)

    def blocks(self, rows: range | None = None) -> Iterator[ChannelSet]:
        """The users of `rows`, or all of them, in order and a few at a time."""
        wanted = range(len(self)) if rows is None else rows
        if wanted and not (wanted.step == 1 and 0 <= wanted.start < wanted.stop <= len(self)):
            raise InputError(f"{wanted} is not a run of the {len(self):,} rows. Take a `share`.")

        def users(drawn: slice, channels: np.ndarray) -> ChannelSet:
            kept = slice(max(0, wanted.start - drawn.start), wanted.stop - drawn.start)
            return generated(self.layout, channels[kept], self.positions[drawn][kept])

        return self._each_batch(wanted, users)

    def collect(self) -> ChannelSet:
        """All users, in memory."""
        check_memory_for(self.layout, len(self))
        channels = np.empty((len(self), *self.layout.channels.shape[1:]), np.complex64)

        def keep(rows: slice, drawn: np.ndarray) -> None:
            channels[rows] = generated(self.layout, drawn, self.positions[rows]).channels

        for _ in self._each_batch(range(len(self)), keep):
            pass
        return self.layout._with_checked_rows(channels, self.positions, np.ones(len(self), bool))

    def _each_batch(self, rows: range, use: Callable[[slice, np.ndarray], Any]) -> Iterator[Any]:
        size = block_rows(self.layout)
        blocks = range(rows.start // size, math.ceil(rows.stop / size)) if rows else range(0)
        at_once = max(1, _BUSY_BYTES // (size * channel_bytes(self.layout)))
        pace = self.generator.pace().within(len(blocks), at_once)

        def work(batch: range) -> Any:
            drawn = slice(batch.start * size, batch.stop * size)
            positions = self.positions[drawn]

            def noise(purpose: Purpose) -> RowNoise:
                parts = [RowNoise(purpose, block, self.seed) for block in batch]
                return JoinedNoise(parts, size, len(positions))

            channels = draw(self.generator, positions, noise(Purpose.CHANNELS))
            if not self.all_reached:
                channels[~self.generator.draw_coverage(positions, noise(Purpose.COVERAGE))] = 0
            return use(drawn, channels)

        results, batches = pace.map(work, blocks), math.ceil(len(blocks) / pace.blocks)
        return results if batches < 2 else track(results, "Generating", batches)


def channel_bytes(layout: ChannelSet) -> int:
    return layout.channels.itemsize * math.prod(layout.channels.shape[1:])


def block_rows(layout: ChannelSet) -> int:
    return min(BLOCK_ROWS, max(1, _BLOCK_BYTES // channel_bytes(layout)))


def check_memory_for(layout: ChannelSet, count: int) -> None:
    check_memory(f"{count:,} users", count * (channel_bytes(layout) + 24))


@torch.no_grad()
def draw(
    generator: Generator, positions: Float[np.ndarray, "users 3"], noise: RowNoise
) -> np.ndarray:
    return np.require(generator.draw(positions, noise), np.complex64, "W")


def generated(layout: ChannelSet, channels: np.ndarray, positions: np.ndarray) -> ChannelSet:
    return ChannelSet(
        channels, positions, synthetic=True, source="generated", **layout.description()
    )
