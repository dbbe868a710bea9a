"""Channels as the images that CRNet compresses, and back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Integer

from chanforge.metrics.users import Users, View
from chanforge.radio.beamspace import from_beamspace, to_beamspace

_BLOCK_ENTRIES, _PROFILE_ENTRIES = 2**20, 2**24


@dataclass(frozen=True)
class Imaging:
    """A column for each base-station beam, and a row for each user beam and kept delay tap.

    Each channel is divided by its largest magnitude there.

    Attributes:
        most_taps: how many taps in a row are kept. None keeps all.
        first_tap: the earliest of them, counted from zero delay.
    """

    view: View
    channel_shape: tuple[int, ...]
    most_taps: int | None
    first_tap: int

    @property
    def tones(self) -> int:
        return math.prod(self.channel_shape[2:])

    @property
    def window(self) -> Integer[np.ndarray, " taps"]:
        """The kept taps, on an axis with zero delay in the middle."""
        if self.most_taps is None or self.most_taps >= self.tones:
            return np.arange(self.tones)
        return (self.tones // 2 + self.first_tap + np.arange(self.most_taps)) % self.tones

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.view.user_shape) * len(self.window), math.prod(self.view.bs_shape)

    def images(self, users: Users) -> Complex[np.ndarray, "users rows columns"]:
        kept = [self._to_taps(channels)[:, :, self.window] for channels in self.blocks(users)]
        return np.concatenate(kept).reshape(-1, *self.shape)

    def channels(
        self, images: Complex[np.ndarray, "users rows columns"]
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        """The inverse of `images`, but for each channel's scale and the taps that were cut."""
        kept = images.reshape(len(images), -1, len(self.window), self.shape[1])
        taps = np.zeros((*kept.shape[:2], self.tones, self.shape[1]), images.dtype)
        taps[:, :, self.window] = kept
        return self._from_taps(taps)

    def scaled(self, channels: np.ndarray) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        """Whole `channels` at the scale of their images."""
        return self._from_taps(self._to_taps(channels))

    def delay_profile(self, users: Users) -> Float[np.ndarray, " tones"]:
        """The mean share of power in each tap, over the first of `users`."""
        some = users[: _PROFILE_ENTRIES // math.prod(self.channel_shape) + 1]
        taps = (self._to_taps(channels) for channels in self.blocks(some))
        powers = np.concatenate([(np.abs(block) ** 2).sum((1, 3)) for block in taps])
        return (powers / powers.sum(1, keepdims=True)).mean(0)

    def best_first_tap(self, profile: Float[np.ndarray, " tones"]) -> int:
        """Where the window holds the most power. Delays wrap round."""
        taps = len(self.window)
        held = np.convolve(np.append(profile, profile[: taps - 1]), np.ones(taps), "valid")
        return int(held.argmax()) - self.tones // 2

    def oriented(self, channels: np.ndarray) -> Complex[np.ndarray, "users user bs tones"]:
        channels = channels.reshape(*channels.shape[:3], -1)
        return channels.swapaxes(1, 2) if self.view.uplink else channels

    def blocks(self, users: Users) -> Iterator[np.ndarray]:
        step = _BLOCK_ENTRIES // math.prod(self.channel_shape) + 1
        for start in range(0, len(users), step):
            yield users.channel_set.channels[users.rows[start : start + step]]

    def _to_taps(self, channels: np.ndarray) -> Complex[np.ndarray, "users user tones bs"]:
        beams = to_beamspace(self.oriented(channels), self.view.user_shape, self.view.bs_shape)
        taps = np.fft.fftshift(np.fft.ifft(beams, norm="ortho"), -1).swapaxes(2, 3)
        peaks = np.abs(taps).max((1, 2, 3), keepdims=True)
        return taps / np.where(peaks > 0, peaks, 1)

    def _from_taps(self, taps: Complex[np.ndarray, "users user tones bs"]) -> np.ndarray:
        beams = np.fft.fft(np.fft.ifftshift(taps.swapaxes(2, 3), -1), norm="ortho")
        channels = from_beamspace(beams, self.view.user_shape, self.view.bs_shape)
        return self.oriented(channels).reshape(-1, *self.channel_shape)
