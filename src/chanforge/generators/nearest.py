"""Baselines that repeat measurements: the closest user's channel, as it is or with noise."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from scipy.spatial import KDTree

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.generators.interface import Generator
from chanforge.storage.model_file import State
from chanforge.training.randomness import RowNoise


@dataclass(frozen=True)
class NearestSettings:
    """`added_snr` is each channel's power over that of the noise added to it, in dB."""

    added_snr: float | None = None

    def __post_init__(self) -> None:
        snr = self.added_snr
        if snr is not None and not (isinstance(snr, Real) and math.isfinite(snr)):
            raise InputError(f"added_snr must be a number of dB, not {snr!r}.")


class NearestGenerator(Generator):
    """Each position gets the channel, and the coverage, of the closest measured user."""

    Settings = NearestSettings

    def __init__(self, measured: ChannelSet, settings: NearestSettings) -> None:
        self._measured, self._settings = measured, settings
        self._has_path = measured.has_path
        self._channels = measured.channels[self._has_path]
        self._everyone = KDTree(measured.require_positions())
        self._reached = KDTree(measured.require_positions()[self._has_path])

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: NearestSettings, seed: int, device: torch.device
    ) -> Self:
        return cls(measured, settings)

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        channels = self._channels[self._reached.query(positions)[1]]
        if self._settings.added_snr is None:
            return channels
        entries = tuple(range(1, channels.ndim))
        power = np.mean(np.abs(channels) ** np.float64(2), entries, keepdims=True)
        deviation = np.sqrt(power * 10 ** (-self._settings.added_snr / 10)).astype(np.float32)
        return channels + deviation * noise.complex_normal(*channels.shape)

    def draw_coverage(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Bool[np.ndarray, " users"]:
        return self.coverage_chance(positions) > 0

    def coverage_chance(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, " users"]:
        return self._has_path[self._everyone.query(positions)[1]].astype(float)

    def state(self) -> State:
        measured = self._measured
        arrays = {"channels": measured.channels, "positions": measured.require_positions()}
        return State(asdict(self._settings), arrays)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> Self:
        measured = ChannelSet(state.arrays["channels"], state.arrays["positions"])
        return cls(measured, NearestSettings(**state.settings))
