"""Channel sets as the figures read them: base station last, at unit power, a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float, Integer

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.tones import live_tones
from chanforge.errors import InputError
from chanforge.radio.band import tone_spacing
from chanforge.radio.port_grids import port_grid

BLOCK_ENTRIES = 2**17
# Fewer routes than this are cut into as many stretches, so that some can be set against others.
FEWEST_GROUPS = 12


@dataclass(frozen=True, eq=False)
class View:
    """How to read the sets of one comparison."""

    user_shape: tuple[int, ...]
    bs_shape: tuple[int, ...]
    uplink: bool
    # The subcarriers that carry anything, in order of frequency.
    tones: np.ndarray
    tone_spacing_hz: float | None
    # The same subcarriers, cut wherever one is missing or the spacing changes.
    even_stretches: tuple[np.ndarray, ...] = ()
    # The order in which to read the user's and the base station's ports, if not as stored.
    port_orders: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, real: ChannelSet, bs_side: str | None = None) -> "View":
        uplink = real.is_uplink(bs_side)
        if not real.has_path.any():
            raise InputError(f"{real.source}: no user has a path, so there is nothing to judge by.")
        shapes = (real.tx_shape, real.rx_shape) if uplink else (real.rx_shape, real.tx_shape)

        tones, spacing = np.flatnonzero(live_tones(real.channels)), None
        steps = np.diff(tones).astype(float)
        if real.subcarrier_offsets_hz is not None and len(tones) > 1:
            tones = tones[np.argsort(real.subcarrier_offsets_hz[tones])]
            spacing = tone_spacing(real.subcarrier_offsets_hz[tones])
            steps = np.diff(real.subcarrier_offsets_hz[tones])
        uneven = ~np.isclose(steps, np.median(steps) if len(steps) else 0, rtol=0.01)
        return cls(*shapes, uplink, tones, spacing, (*np.split(tones, np.flatnonzero(uneven) + 1),))

    @classmethod
    def by_port_tables(cls, real: ChannelSet) -> "View":
        """As `of`, but an end whose table of ports forms a line or a panel is read as that."""
        view, grids = cls.of(real), []
        for table, shape in ((real.ue_ports, view.user_shape), (real.bs_ports, view.bs_shape)):
            grid = None if table is None else port_grid(table.coordinates, table.polarisations)
            if grid is None or len(grid) > 1 or grid.size == 1:
                grid = np.arange(math.prod(shape)).reshape(1, *shape)
            grids.append(grid[0])
        user, station = grids
        stored = all((np.diff(grid.ravel()) == 1).all() for grid in grids)
        orders = None if stored else (user.ravel(), station.ravel())
        return replace(view, user_shape=user.shape, bs_shape=station.shape, port_orders=orders)

    @property
    def wideband(self) -> bool:
        return len(self.tones) > 1

    @property
    def centre(self) -> int:
        return int(self.tones[len(self.tones) // 2])

    def has_path(self, channel_set: ChannelSet) -> Bool[np.ndarray, " users"]:
        return np.asarray(_with_tones(channel_set.channels)[..., self.centre].any(axis=(1, 2)))


@dataclass(frozen=True, eq=False)
class Users:
    """Some rows of a channel set, chosen without copying their channels."""

    channel_set: ChannelSet
    view: View
    rows: np.ndarray

    @classmethod
    def with_path(cls, channel_set: ChannelSet, view: View) -> "Users":
        return cls(channel_set, view, np.flatnonzero(view.has_path(channel_set)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Users":
        return replace(self, rows=self.rows[chosen])

    def some(self, count: int) -> "Users":
        """At most `count` users, in their order. Sets of one size keep the same rows."""
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:count])]

    @property
    def groups(self) -> Integer[np.ndarray, " users"]:
        """Numbers from 0 that the snapshots of a route share, as they are near twins."""
        route, time_s = self.channel_set.route, self.channel_set.time_s
        if route is None:
            return np.arange(len(self))
        numbers, groups = np.unique(route[self.rows], return_inverse=True)
        if len(numbers) >= FEWEST_GROUPS:
            return groups
        order = np.lexsort((self.rows if time_s is None else time_s[self.rows], groups))
        return np.argsort(order) * min(FEWEST_GROUPS, len(self)) // len(self)

    @property
    def positions(self) -> Float[np.ndarray, "users 3"]:
        return self.channel_set.require_positions()[self.rows]

    def blocks(self, tones: np.ndarray) -> Iterator[Complex[np.ndarray, "users user bs tones"]]:
        """The channels on `tones`, in double precision: squares of raw gains can underflow."""
        channels = _with_tones(self.channel_set.channels)
        step = max(1, BLOCK_ENTRIES // (math.prod(channels.shape[1:3]) * len(tones)))
        # No users give one empty block, so that every figure has its shape.
        for start in range(0, max(1, len(self)), step):
            rows = self.rows[start : start + step]
            block = (
                channels[rows].take(tones, 3)
                if len(tones) > 1
                else channels[rows, :, :, tones[0], None]
            )
            block = block.astype(np.complex128)
            block = block.swapaxes(1, 2) if self.view.uplink else block
            if self.view.port_orders is not None:
                block = block.take(self.view.port_orders[0], 1).take(self.view.port_orders[1], 2)
            yield block

    def mean_power(self) -> Float[np.ndarray, " users"]:
        """The mean squared magnitude of each user's entries, over the whole band."""
        blocks = self.blocks(self.view.tones)
        return np.concatenate([_power(block) / math.prod(block.shape[1:]) for block in blocks])

    def gain_db(self) -> Float[np.ndarray, " users"]:
        """Squared Frobenius norm on the centre subcarrier."""
        blocks = self.blocks(np.array([self.view.centre]))
        return 10 * np.log10(np.concatenate([_power(block[..., 0]) for block in blocks]))

    def map_shapes(
        self, function: Callable[[np.ndarray], np.ndarray], tone: int | None = None
    ) -> np.ndarray:
        """`function` of the channels at unit power on one subcarrier, by default the centre."""
        blocks = self.blocks(np.array([self.view.centre if tone is None else tone]))
        return np.concatenate([function(_unit(block[..., 0])) for block in blocks])


def flat_rows(values: np.ndarray) -> np.ndarray:
    """One row for each user, even where there are none."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _with_tones(channels: np.ndarray) -> np.ndarray:
    return channels if channels.ndim == 4 else channels[..., None]


def _power(channels: np.ndarray) -> np.ndarray:
    flat = flat_rows(channels)
    return np.vecdot(flat, flat).real


def _unit(channels: np.ndarray) -> np.ndarray:
    norms = np.sqrt(_power(channels))
    return channels * (1 / np.where(norms > 0, norms, 1))[:, None, None]
