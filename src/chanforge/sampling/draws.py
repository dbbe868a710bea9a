"""Users who are placed, and whose channels are generated block by block when asked for."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.formats.limits import check_memory
from chanforge.learning.devices import to_host
from chanforge.learning.pace import Pace
from chanforge.learning.randomness import JoinedNoise, RowNoise
from chanforge.progress import track
from chanforge.radio.paths import Paths
from chanforge.radio.rig import Rig
from chanforge.sampling.deployment import (
    Deployment,
    Pieces,
    block_rows,
    channel_bytes,
    silenced,
)
from chanforge.sampling.dropped_users import DroppedUsers
from chanforge.sampling.expected_channels import expected_channels
from chanforge.site.generator import PathGenerator

# Of all the channels that are being worked on at one time.
_BUSY_BYTES = 2**29


class Purpose(IntEnum):
    """The first part of a key for noise, which keeps its uses apart."""

    PLACES = 1
    COVERAGE = 2
    CHANNELS = 3
    FORECAST = 4
    ROUTES = 5
    MEAN = 6


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Each block of rows has noise of its own, so any of them can be made without the others.

    Attributes:
        mean: whether rows hold the expected channel, in place of a draw.
        background: whether to work with no threads and no progress bar.
    """

    deployment: Deployment
    users: DroppedUsers
    seed: int
    mean: bool = False
    background: bool = False

    def __len__(self) -> int:
        return len(self.users)

    def __repr__(self) -> str:
        return f"<Draws: {len(self):,} of {'×'.join(map(str, self.layout.channels.shape[1:]))}>"

    @property
    def positions(self) -> Float[np.ndarray, "users 3"]:
        return self.users.positions

    @property
    def layout(self) -> ChannelSet:
        """No users, but the shape and the description of those to come."""
        return self.deployment.layout

    @property
    def rig(self) -> Rig:
        """What renders `path_blocks` into `blocks`."""
        return self.deployment.rig

    def share(self, rank: int, size: int) -> range:
        """The rows of one of `size` processes: whole blocks, and so maybe none."""
        rows = self.deployment.noise_rows
        blocks = math.ceil(len(self) / rows)
        ends = (min(len(self), rows * math.ceil(blocks * r / size)) for r in (rank, rank + 1))
        return range(*ends)

    def blocks(self, rows: range | None = None) -> Iterator[ChannelSet]:
        """The users of `rows`, or all of them, in order and a few at a time."""
        wanted = self._run(rows)

        def made(drawn: slice) -> Iterable[ChannelSet]:
            parts = (
                self._set(self.users[piece], channels)[_within(piece, wanted)]
                for piece, channels in self._pieces(drawn)
            )
            return parts if self.deployment.is_bulky else list(parts)

        return filter(len, chain.from_iterable(self._each_batch(wanted, made)))

    def path_blocks(self, rows: range | None = None) -> Iterator[tuple[DroppedUsers, Paths]]:
        """As `blocks`, but where the users are and their NumPy paths, in place of channels."""
        self.deployment.path_generator("Giving paths")
        if self.mean:
            raise InputError("The expected channel (--mean) has no paths of its own. Drop one.")
        wanted = self._run(rows)

        def made(drawn: slice) -> tuple[DroppedUsers, Paths]:
            kept = _within(drawn, wanted)
            return self.users[drawn][kept], self._paths(drawn)[kept].map(to_host)

        return self._each_batch(wanted, made)

    def tensors(self) -> Iterator[torch.Tensor]:
        """The channels of `blocks` as tensors, which a method with paths leaves on its device."""
        if self.mean or not isinstance(self.deployment.generator, PathGenerator):
            return (torch.from_numpy(block.channels) for block in self.blocks())

        def made(drawn: slice) -> Iterable[torch.Tensor]:
            parts = (channels for _, channels in self.deployment.rendered(self._paths(drawn)))
            return parts if self.deployment.is_bulky else list(parts)

        return chain.from_iterable(self._each_batch(range(len(self)), made))

    def collect(self) -> ChannelSet:
        """All users, in memory."""
        check_memory_for(self.layout, len(self))
        channels = np.empty((len(self), *self.layout.channels.shape[1:]), np.complex64)

        def keep(drawn: slice) -> None:
            for piece, made in self._pieces(drawn, channels[drawn]):
                if made.base is not channels:
                    channels[piece] = made

        for _ in self._each_batch(range(len(self)), keep):
            pass
        return self._set(self.users, channels)

    def collect_paths(self) -> Paths:
        """All users' NumPy paths, in memory."""
        whole: dict[str, np.ndarray] = {}
        filled = 0
        for _, paths in self.path_blocks():
            parts = paths.parts()
            if not whole:
                size = len(self) * sum(part[0].nbytes for part in parts.values())
                check_memory(f"The paths of {len(self):,} users", size)
                whole = {n: np.empty((len(self), *p.shape[1:]), p.dtype) for n, p in parts.items()}
            for name, part in parts.items():
                whole[name][filled : filled + len(paths)] = part
            filled += len(paths)
        return Paths(**whole)

    def _run(self, rows: range | None) -> range:
        wanted = range(len(self)) if rows is None else rows
        if wanted and not (wanted.step == 1 and 0 <= wanted.start < wanted.stop <= len(self)):
            raise InputError(f"{wanted} is not a run of the {len(self):,} rows. Take a `share`.")
        return wanted

    def _each_batch(self, rows: range, work: Callable[[slice], Any]) -> Iterator[Any]:
        """The result of `work` on each batch of the blocks that hold `rows`."""
        size, pace = self.deployment.noise_rows, self.deployment.generator.pace()
        blocks = range(rows.start // size, math.ceil(rows.stop / size)) if rows else range(0)
        held = min(size, block_rows(self.layout)) * channel_bytes(self.layout)
        pace = Pace(1, pace.threads) if self.mean else pace
        pace = pace.within(len(blocks), 1 if self.background else max(1, _BUSY_BYTES // held))
        results = pace.map(
            lambda batch: work(slice(batch.start * size, min(len(self), batch.stop * size))), blocks
        )
        batches = math.ceil(len(blocks) / pace.blocks)
        return results if batches < 2 or self.background else track(results, "Generating", batches)

    def _paths(self, drawn: slice) -> Paths:
        noise = self._noise(Purpose.CHANNELS, drawn)
        paths = self.deployment.paths(self.users[drawn], noise, self.seed)
        covered = self._covered(drawn)
        return paths if covered is None else silenced(paths, covered)

    def _pieces(self, drawn: slice, out: np.ndarray | None = None) -> Pieces:
        """The channels of a batch, each with its rows among all."""
        users = self.users[drawn]
        if self.mean:
            key = (Purpose.MEAN, self.seed, drawn.start)
            pieces = expected_channels(self.deployment, users.positions, key)
        else:
            noise = self._noise(Purpose.CHANNELS, drawn)
            pieces = self.deployment.pieces(users, noise, self.seed, out)
        covered = self._covered(drawn)

        def placed(rows: slice, channels: np.ndarray) -> tuple[slice, np.ndarray]:
            if covered is not None:
                channels[~covered[rows]] = 0
            return slice(drawn.start + rows.start, drawn.start + rows.stop), channels

        return (placed(*piece) for piece in pieces)

    def _covered(self, drawn: slice) -> Bool[np.ndarray, " users"] | None:
        """Who has a path. None where the placing has settled that, or the routes' paths do."""
        if self.users.reached or self.users.route is not None:
            return None
        generator, positions = self.deployment.generator, self.positions[drawn]
        if self.mean:
            return generator.coverage_chance(positions) >= 0.5
        return generator.draw_coverage(positions, self._noise(Purpose.COVERAGE, drawn))

    def _noise(self, purpose: Purpose, drawn: slice) -> RowNoise:
        size = self.deployment.noise_rows
        blocks = range(drawn.start // size, math.ceil(drawn.stop / size))
        parts = [RowNoise(purpose, block, self.seed) for block in blocks]
        return JoinedNoise(parts, size, drawn.stop - drawn.start)

    def _set(self, users: DroppedUsers, channels: np.ndarray) -> ChannelSet:
        return self.layout.with_rows(
            channels=np.ascontiguousarray(channels),
            positions=users.positions,
            synthetic=np.ones(len(users), bool),
            route=users.route,
            time_s=users.time_s,
        )


def check_memory_for(layout: ChannelSet, count: int) -> None:
    check_memory(f"{count:,} users", count * (channel_bytes(layout) + 24))


def _within(rows: slice, wanted: range) -> slice:
    """The part of `rows` that is wanted, counted from their first."""
    return slice(max(0, wanted.start - rows.start), max(0, wanted.stop - rows.start))
