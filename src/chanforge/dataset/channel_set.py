"""The one form in which channels pass through the package."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float


@dataclass(frozen=True, eq=False)
class ChannelSet:
    """Channels of one base station, with the positions of their users."""

    channels: np.ndarray
    positions: np.ndarray | None = None
    rx_shape: tuple[int, ...] = ()
    tx_shape: tuple[int, ...] = ()
    bs_position: np.ndarray | None = None
    carrier_hz: float | None = None
    subcarrier_offsets_hz: np.ndarray | None = None
    synthetic: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    source: str = "channels"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rx_shape", tuple(self.rx_shape) or self.channels.shape[1:2])
        object.__setattr__(self, "tx_shape", tuple(self.tx_shape) or self.channels.shape[2:3])
        if not len(self.synthetic):
            object.__setattr__(self, "synthetic", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, rows: Any) -> "ChannelSet":
        positions = None if self.positions is None else self.positions[rows]
        return replace(
            self, channels=self.channels[rows], positions=positions, synthetic=self.synthetic[rows]
        )

    @property
    def power(self) -> Float[np.ndarray, " users"]:
        """Squared Frobenius norm of each channel, as the mean over subcarriers."""
        squares = np.abs(self.channels).astype(np.float64) ** 2
        return squares.sum(axis=(1, 2)).reshape(len(self), -1).mean(1)

    @property
    def has_path(self) -> Bool[np.ndarray, " users"]:
        return self.channels.reshape(len(self), -1).any(1)

    def require_positions(self) -> Float[np.ndarray, "users 3"]:
        assert self.positions is not None
        return self.positions

    def description(self) -> dict[str, Any]:
        """What holds for all users, as JSON: `ChannelSet(channels, positions, **description)`."""
        names = ("rx_shape", "tx_shape", "bs_position", "carrier_hz", "subcarrier_offsets_hz")
        return {name: np.asarray(getattr(self, name)).tolist() for name in names}
