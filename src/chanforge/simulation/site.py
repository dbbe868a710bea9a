"""What the built-in sites share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Complex, Float

from chanforge.checks import positive_number, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.progress import track
from chanforge.radio.arrays import SPEED_OF_LIGHT

BLOCK_ENTRIES = 2**16
BLOCK_ROWS = 512
MOST_ANTENNAS = 4096
MOST_SUBCARRIERS = 16_384
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True, eq=False, kw_only=True)
class Site(ABC):
    """One site for each seed. The channel is a function of the position alone."""

    # For positions that come without one.
    user_height: ClassVar[float]

    seed: int = 0
    carrier_hz: float
    subcarriers: int = 1
    subcarrier_spacing_hz: float = 2.5e6

    def __post_init__(self) -> None:
        positive_number("carrier_hz", self.carrier_hz)
        positive_number("subcarrier_spacing_hz", self.subcarrier_spacing_hz)
        whole_number("The number of subcarriers", self.subcarriers, most=MOST_SUBCARRIERS)
        for antennas in self._antennas():
            whole_number("The number of antennas", antennas, most=MOST_ANTENNAS)

    @property
    def wavelength(self) -> float:
        return SPEED_OF_LIGHT / self.carrier_hz

    @property
    def offsets_hz(self) -> Float[np.ndarray, " subcarriers"]:
        return (np.arange(self.subcarriers) - self.subcarriers // 2) * self.subcarrier_spacing_hz

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """The keywords of `ChannelSet` for the arrays and the base station."""

    @abstractmethod
    def place_users(
        self, count: int, ring: Sequence[float] | None, rng: np.random.Generator
    ) -> Float[np.ndarray, "users 3"]:
        """Where a measurement campaign would put `count` users."""

    @abstractmethod
    def respond(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Complex[np.ndarray, "users rx tx subcarriers"]:
        """The channels of one block of users."""

    def channel_shape(self, count: int) -> tuple[int, int, int, int]:
        """The shape of `count` channels, if they are within the limit on memory."""
        rx, tx = self._antennas()
        size = 8 * count * rx * tx * self.subcarriers
        if size > MAX_BYTES:
            raise InputError(
                f"{count:,} channels would take {size / 2**30:,.0f} GiB, and the limit is "
                f"{MAX_BYTES // 2**30} GiB. Ask for fewer users, antennas or subcarriers."
            )
        return count, rx, tx, self.subcarriers

    def measure(self, positions: Float[np.ndarray, "users 3"]) -> ChannelSet:
        """The true channel at each position."""
        channels = np.empty(self.channel_shape(len(positions)), np.complex64)
        rows = min(BLOCK_ROWS, max(1, BLOCK_ENTRIES // channels[0].size))
        for start in track(range(0, len(positions), rows), "Simulating"):
            channels[start : start + rows] = self.respond(positions[start : start + rows])
        wideband = self.subcarriers > 1
        return ChannelSet(
            channels if wideband else channels[..., 0],
            positions,
            carrier_hz=self.carrier_hz,
            subcarrier_offsets_hz=self.offsets_hz if wideband else None,
            source="the simulated site",
            **self.description(),
        )

    def _antennas(self) -> list[int]:
        return [math.prod(self.description()[side]) for side in ("rx_shape", "tx_shape")]
