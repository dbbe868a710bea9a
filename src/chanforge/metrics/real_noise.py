"""The noise in real channels, which generated ones must be given before the two are compared.

Paths fill only some delays and directions. So the covariance of short runs of subcarriers, or of
antennas, has a flat floor of eigenvalues where there is noise, and a falling tail where there is
none. Across antennas, rich scattering makes such a floor too. There it counts as noise only if it
is the same for strong and weak users, or if an SNR is stated.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Complex, Float
from numpy.lib.stride_tricks import sliding_window_view

from chanforge.checks import real_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics.users import Users, View, flat_rows

_USERS, _TONES, _LINES, _WINDOW = 128, 64, 32, 16
_FEWEST_TONES, _FEWEST_ANTENNAS = 8, 4
# Noise 40 dB under the channels changes no figure.
_NEGLIGIBLE = 1e-4
# A floor may slope this much more than that of white noise, seen in as few samples.
_FLAT = 1.5
# A floor is the same for all users if it varies at most this much of what their SNRs do, in dB.
_SAME_FLOOR = 0.7
_LARGEST_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class RealNoise:
    """White noise in a real set.

    Attributes:
        level: its variance if `same_for_all`, and otherwise its share of each user's power.
        floor: the same, as the eigenvalues show it. None for channels too small to show it.
        snr_db: of the median user.
    """

    view: View
    level: float
    floor: float | None
    same_for_all: bool
    snr_db: float

    @classmethod
    def find(cls, real: ChannelSet, view: View, snr: Any = None) -> "RealNoise | None":
        """The noise that `real` shows, or that of the stated `snr` in dB. None if there is none."""
        if snr is not None and real_number("The SNR in dB", snr, -20, ends="(]") > 300:
            return None
        users = Users.with_path(real, view).some(_USERS)
        powers, floor, same_for_all, shown = users.mean_power(), None, False, False
        if (lines := _lines(users)) is not None:
            floors, is_noise = _floors(lines)
            shares = floors / powers
            same_for_all = _spread(floors) < _SAME_FLOOR * _spread(shares)
            floor = float(np.median(floors if same_for_all else shares))
            shown = is_noise and (same_for_all or _even_band(view) is not None)
            shown = shown and np.quantile(shares, 0.9) > _NEGLIGIBLE
        if snr is not None:
            level = (powers.mean() if same_for_all else 1) / (1 + 10 ** (snr / 10))
        elif shown and floor is not None:
            level = floor
        else:
            return None
        share = min(level / np.median(powers) if same_for_all else level, _LARGEST_SHARE)
        snr_db = 10 * math.log10(1 / share - 1)
        return cls(view, float(level if same_for_all else share), floor, same_for_all, snr_db)

    def silenced(self, channel_set: ChannelSet, lacking: float = 0.0) -> ChannelSet:
        """`channel_set`, with no path for the users whom this noise would hide.

        `lacking` is the part of the noise that the set doesn't hold yet.
        """
        if not self.same_for_all:
            return channel_set
        users = Users.with_path(channel_set, self.view)
        entries = math.prod(channel_set.channels.shape[1:3]) * len(self.view.tones)
        # Three deviations of the power of noise alone, and a tenth for the error in its level.
        silent = users.rows[users.mean_power() < self.level * (1.1 + 3 / entries**0.5 - lacking)]
        if not len(silent):
            return channel_set
        channels = channel_set.channels.copy()
        channels[silent] = 0
        return replace(channel_set, channels=channels)

    def lacking_in(self, generated: ChannelSet) -> float:
        """The part of this noise, 0 to 1, that brings the floor of `generated` up to the real one.

        Both floors come from one estimator, so its bias cancels.
        """
        few = generated[Users.with_path(generated, self.view).some(_USERS).rows]
        if self.floor is None or not len(few):
            return 1.0
        bare, full = (self._floor_of(self.added_to(few, part)) for part in (0.0, 1.0))
        part = (self.floor - bare) / (full - bare) if full > bare else 0.0
        # Less than a tenth is within the error of the floors.
        return min(part, 1.0) if part > 0.1 else 0.0

    def added_to(self, channel_set: ChannelSet, part: float, seed: int = 0) -> ChannelSet:
        """`channel_set` with that `part` of this noise on each user who has a path."""
        users, rng = Users.with_path(channel_set, self.view), np.random.default_rng(seed)
        if not part or not len(users):
            return channel_set
        scale = np.ones(len(users)) if self.same_for_all else users.mean_power() / (1 - self.level)
        deviations = np.zeros(len(channel_set), np.float32)
        deviations[users.rows] = np.sqrt(part * self.level * scale / 2)
        parts = rng.standard_normal((*channel_set.channels.shape, 2), np.float32)
        channels = parts.view(np.complex64)[..., 0]
        channels *= deviations.reshape(-1, *[1] * (channels.ndim - 1))
        channels += channel_set.channels
        return replace(channel_set, channels=channels)

    def _floor_of(self, channel_set: ChannelSet) -> float:
        users = Users.with_path(channel_set, self.view)
        lines = _lines(users)
        assert lines is not None
        return float(
            np.median(_floors(lines)[0] / (1 if self.same_for_all else users.mean_power()))
        )


def _lines(users: Users) -> Complex[np.ndarray, "users lines samples"] | None:
    """Even samples along the band or else the base station. None where both are too short."""
    view, band, found = users.view, _even_band(users.view), []
    if band is None and max(view.bs_shape) < _FEWEST_ANTENNAS:
        return None
    for block in users.blocks(np.array([view.centre]) if band is None else band):
        if band is None:
            grid = block.reshape(*block.shape[:2], *view.bs_shape)
            block = np.moveaxis(grid, 2 + int(np.argmax(view.bs_shape)), -1)
        lines = block.reshape(len(block), -1, block.shape[-1])
        found.append(lines[:, :: -(-lines.shape[1] // _LINES)])
    return np.concatenate(found)


def _floors(
    lines: Complex[np.ndarray, "users lines samples"],
) -> tuple[Float[np.ndarray, " users"], bool]:
    """Each user's floor as a variance, and whether it is like noise: flat, and not shared."""
    noise = np.random.default_rng(0).standard_normal((_USERS, *lines.shape[1:], 2)) @ [1, 1j]
    lowest, white = _lowest_eigenvalues(lines), _lowest_eigenvalues(noise / 2**0.5)
    slope, white_slope = (np.median(each[:, -1] / each[:, 0]) for each in (lowest, white))
    # Leakage adds one matrix to every user. However ragged that is, it isn't noise.
    rows = flat_rows(lines)
    common = np.linalg.eigh(rows @ rows.conj().T).eigenvectors[:, -1:]
    own = _lowest_eigenvalues((rows - common @ (common.conj().T @ rows)).reshape(lines.shape))
    is_noise = slope < _FLAT * white_slope and np.median(own / lowest) > 0.5
    return lowest.mean(1) / np.median(white.mean(1)), bool(is_noise)


def _lowest_eigenvalues(
    lines: Complex[np.ndarray, "users lines samples"],
) -> Float[np.ndarray, "users lowest"]:
    """The lowest quarter, of the covariance of every run of samples."""
    samples = lines.shape[2]
    window = int(np.clip(samples // (2 if lines.shape[1] > 1 else 3), 3, _WINDOW))
    runs = sliding_window_view(lines, window, -1).reshape(len(lines), -1, window)
    covariances = runs.swapaxes(1, 2) @ runs.conj() / runs.shape[1]
    # A run read backwards and conjugated holds the same paths, and so doubles the samples.
    values = np.linalg.eigvalsh(covariances + covariances[:, ::-1, ::-1].conj())
    return np.maximum(values, 1e-15 * values[:, -1:] + 1e-200)[:, : max(2, window // 4)]


def _even_band(view: View) -> np.ndarray | None:
    """The longest stretch of evenly spaced subcarriers, if it is long enough."""
    stretch = max(view.even_stretches, key=len)
    return stretch[:_TONES] if len(stretch) >= _FEWEST_TONES else None


def _spread(values: np.ndarray) -> float:
    return float(np.subtract(*np.quantile(np.log(values), [0.8, 0.2])))
