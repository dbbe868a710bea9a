"""Channels as the images that CRNet compresses, and back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Integer

from chanforge.formats.slabs import slabs
from chanforge.metrics.users import Users, View
from chanforge.radio.beamspace import from_beamspace, to_beamspace

_BLOCK_ENTRIES, _PROFILE_ENTRIES = 2**20, 2**24
# As in CRNet's paper. Its linear layers grow with what is kept.
_FEWEST_TAPS = 32
# The share of power that may be cut off: an NMSE of -20 dB.
NEGLIGIBLE = 0.01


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
    most_taps: int | None = None
    first_tap: int = 0

    @property
    def tones(self) -> int:
        return math.prod(self.channel_shape[2:])

    @property
    def window(self) -> Integer[np.ndarray, " taps"]:
        return window(self.tones, self.most_taps or self.tones, self.first_tap)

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
        """The mean share of power in each tap, over an even sample of `users`."""
        some = users[:: 1 + len(users) * math.prod(self.channel_shape) // _PROFILE_ENTRIES]
        taps = (self._to_taps(channels) for channels in self.blocks(some))
        powers = np.concatenate([(np.abs(block) ** 2).sum((1, 3)) for block in taps])
        return (powers / powers.sum(1, keepdims=True)).mean(0)

    def oriented(self, channels: np.ndarray) -> Complex[np.ndarray, "users user bs tones"]:
        channels = channels.reshape(*channels.shape[:3], -1)
        return channels.swapaxes(1, 2) if self.view.uplink else channels

    def blocks(self, users: Users) -> Iterator[np.ndarray]:
        step = _BLOCK_ENTRIES // math.prod(self.channel_shape) + 1
        for rows in slabs(len(users), step):
            yield users.channel_set.channels[users.rows[rows]]

    def _to_taps(self, channels: np.ndarray) -> Complex[np.ndarray, "users user tones bs"]:
        beams = to_beamspace(self.oriented(channels), self.view.user_shape, self.view.bs_shape)
        taps = np.fft.fftshift(np.fft.ifft(beams, norm="ortho"), -1).swapaxes(2, 3)
        peaks = np.abs(taps).max((1, 2, 3), keepdims=True)
        return taps / np.where(peaks > 0, peaks, 1)

    def _from_taps(self, taps: Complex[np.ndarray, "users user tones bs"]) -> np.ndarray:
        beams = np.fft.fft(np.fft.ifftshift(taps.swapaxes(2, 3), -1), norm="ortho")
        channels = from_beamspace(beams, self.view.user_shape, self.view.bs_shape)
        return self.oriented(channels).reshape(-1, *self.channel_shape)


def window(tones: int, taps: int, first_tap: int) -> Integer[np.ndarray, " taps"]:
    """The kept taps, on an axis with zero delay in the middle. Delays wrap round."""
    return np.arange(tones) if taps >= tones else (tones // 2 + first_tap + np.arange(taps)) % tones


def best_first_tap(profile: Float[np.ndarray, " tones"], taps: int) -> int:
    return int(_held(profile, taps).argmax()) - len(profile) // 2


def enough_taps(profile: Float[np.ndarray, " tones"], least: int) -> int:
    """A power of two, from `least`, that cuts off a negligible share; or all there are."""
    taps = _FEWEST_TAPS
    while taps < len(profile) and (taps < least or _held(profile, taps).max() < 1 - NEGLIGIBLE):
        taps *= 2
    return min(taps, len(profile))


def _held(profile: Float[np.ndarray, " tones"], taps: int) -> Float[np.ndarray, " tones"]:
    """The share of power in a window that starts at each tap."""
    return np.convolve(np.append(profile, profile[: taps - 1]), np.ones(taps), "valid")
