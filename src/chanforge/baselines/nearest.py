"""Baselines that repeat measurements: the closest user's channel, as it is or with noise."""

import math
from dataclasses import asdict, dataclass
from numbers import Real

import numpy as np
import torch
from jaxtyping import Complex, Float

from chanforge.baselines.baseline import Baseline, MeasuredUsers
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.learning.randomness import RowNoise
from chanforge.storage.model_file import State


@dataclass(frozen=True)
class NearestSettings:
    """`added_snr` is each channel's power over that of the noise added to it, in dB."""

    added_snr: float | None = None

    def __post_init__(self) -> None:
        snr = self.added_snr
        if snr is not None and not (isinstance(snr, Real) and math.isfinite(snr)):
            raise InputError(f"added_snr must be a number of dB, not {snr!r}.")


class NearestGenerator(Baseline):
    """Each position gets the channel of the closest measured user."""

    Settings = NearestSettings

    def __init__(
        self, settings: NearestSettings, users: MeasuredUsers, channels: np.ndarray
    ) -> None:
        self.settings, self.users, self._channels = settings, users, channels

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: NearestSettings, seed: int, device: torch.device
    ) -> "NearestGenerator":
        return cls(settings, MeasuredUsers.of(measured), measured.channels[measured.has_path])

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        channels = self._channels[self.users.closest_reached(positions)]
        if self.settings.added_snr is None:
            return channels
        entries = tuple(range(1, channels.ndim))
        power = np.mean(np.abs(channels).astype(np.float64) ** 2, entries, keepdims=True)
        deviation = np.sqrt(power * 10 ** (-self.settings.added_snr / 10)).astype(np.float32)
        return channels + deviation * noise.complex_normal(*channels.shape)

    def state(self) -> State:
        own = State(asdict(self.settings), {"channels": self._channels})
        return State().with_parts(nearest=own, users=self.users.state())

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "NearestGenerator":
        own, users = state.part("nearest"), MeasuredUsers.restore(state.part("users"))
        return cls(NearestSettings(**own.settings), users, own.arrays["channels"])
