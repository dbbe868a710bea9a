"""Channel sets as the figures read them: base station last, at unit power, a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.radio.band import tone_spacing

BLOCK_ENTRIES = 2**17


@dataclass(frozen=True, eq=False)
class View:
    """How to read the sets of one comparison."""

    user_shape: tuple[int, ...]
    bs_shape: tuple[int, ...]
    uplink: bool
    # The subcarriers that carry anything, in order of frequency.
    tones: np.ndarray
    tone_spacing_hz: float | None

    @classmethod
    def of(cls, real: ChannelSet, bs_side: str | None = None) -> "View":
        uplink = real.is_uplink(bs_side)
        if not real.has_path.any():
            raise InputError(f"{real.source}: no user has a path, so there is nothing to judge by.")
        shapes = (real.tx_shape, real.rx_shape) if uplink else (real.rx_shape, real.tx_shape)

        tones, spacing = np.flatnonzero(_with_tones(real.channels).any(axis=(0, 1, 2))), None
        if real.subcarrier_offsets_hz is not None and len(tones) > 1:
            tones = tones[np.argsort(real.subcarrier_offsets_hz[tones])]
            spacing = tone_spacing(real.subcarrier_offsets_hz[tones])
        return cls(*shapes, uplink, tones, spacing)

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

    @property
    def positions(self) -> Float[np.ndarray, "users 3"]:
        return self.channel_set.require_positions()[self.rows]

    def blocks(self, tones: np.ndarray) -> Iterator[Complex[np.ndarray, "users user bs tones"]]:
        """The channels on `tones`, in double precision: squares of raw gains can underflow."""
        channels = _with_tones(self.channel_set.channels)
        step = max(1, BLOCK_ENTRIES // (math.prod(channels.shape[1:3]) * len(tones)))
        for start in range(0, len(self), step):
            rows = self.rows[start : start + step]
            block = (
                channels[rows].take(tones, 3)
                if len(tones) > 1
                else channels[rows, :, :, tones[0], None]
            )
            block = block.astype(np.complex128)
            yield block.swapaxes(1, 2) if self.view.uplink else block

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


def _with_tones(channels: np.ndarray) -> np.ndarray:
    return channels if channels.ndim == 4 else channels[..., None]


def _power(channels: np.ndarray) -> np.ndarray:
    flat = channels.reshape(len(channels), -1)
    return np.vecdot(flat, flat).real


def _unit(channels: np.ndarray) -> np.ndarray:
    norms = np.sqrt(_power(channels))
    return channels * (1 / np.where(norms > 0, norms, 1))[:, None, None]
