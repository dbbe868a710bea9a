"""Channels and positions as the published networks see them, and back."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.radio.beamspace import ArrayShape, from_beamspace, to_beamspace
from chanforge.storage.model_file import State

PLANES = 2
COORDINATES = 3


@dataclass(frozen=True)
class Encoding:
    """Channels as two real planes with a largest magnitude of one; positions about an origin.

    The paper feeds in raw metres with the base station at the origin. Positions are moved and
    scaled here so that any frame, UTM included, looks alike to the network.
    """

    rx_shape: ArrayShape
    tx_shape: ArrayShape
    beamspace: bool
    origin: tuple[float, ...]
    position_scale: float

    @classmethod
    def fit(cls, measured: ChannelSet, beamspace: bool, position_spread: float) -> "Encoding":
        """`position_spread` is the RMS length of the encoded positions: 0 hides them."""
        positions = measured.require_positions()
        origin = positions.mean(0)
        if measured.bs_position is not None:
            origin[:2] = measured.bs_position[:2]
        spread = np.sqrt(np.mean(np.sum((positions - origin) ** 2, axis=1)))
        scale = position_spread / max(float(spread), 1e-3)
        return cls(measured.rx_shape, measured.tx_shape, beamspace, tuple(origin.tolist()), scale)

    @property
    def image(self) -> tuple[int, int]:
        return int(np.prod(self.rx_shape)), int(np.prod(self.tx_shape))

    def conditions(self, positions: Float[np.ndarray, "users 3"]) -> Float[Tensor, "users 3"]:
        return torch.tensor((positions - self.origin) * self.position_scale, dtype=torch.float32)

    def planes(
        self, channels: Complex[np.ndarray, "users rx tx"]
    ) -> Float[Tensor, "users 2 rx tx"]:
        if self.beamspace:
            channels = to_beamspace(channels, self.rx_shape, self.tx_shape)
        channels = channels / np.abs(channels).max((1, 2), keepdims=True)
        return torch.tensor(np.stack([channels.real, channels.imag], 1), dtype=torch.float32)

    def channels(
        self, planes: Float[Tensor, "users 2 rx tx"]
    ) -> Complex[np.ndarray, "users rx tx"]:
        """The inverse of `planes`, but for each channel's scale."""
        channels = torch.complex(planes[:, 0], planes[:, 1]).cpu().numpy()
        return (
            from_beamspace(channels, self.rx_shape, self.tx_shape) if self.beamspace else channels
        )

    def state(self) -> State:
        return State(asdict(self))

    @classmethod
    def restore(cls, state: State) -> "Encoding":
        lists: dict[str, Any] = {
            name: tuple(v) for name, v in state.settings.items() if isinstance(v, list)
        }
        return cls(**(state.settings | lists))
