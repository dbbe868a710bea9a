"""What the built-in sites share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int

from chanforge.checks import positive_number, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.progress import track
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.radio.paths import Paths
from chanforge.radio.render import render
from chanforge.radio.rig import Antennas, Rig

BLOCK_ENTRIES = 2**18
BLOCK_ROWS = 512
MOST_ANTENNAS = 4096
MOST_SUBCARRIERS = 16_384
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True, eq=False, kw_only=True)
class Site(ABC):
    """One site for each seed. The channel of a user who stands is a function of the position."""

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

    @cached_property
    def rig(self) -> Rig:
        offsets = (np.arange(self.subcarriers) - self.subcarriers // 2) * self.subcarrier_spacing_hz
        return Rig(*self.arrays(), self.carrier_hz, offsets if self.subcarriers > 1 else None)

    @abstractmethod
    def arrays(self) -> tuple[Antennas, Antennas]:
        """The base station's and the user's."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """The keywords of `ChannelSet` for the arrays and the base station."""

    @abstractmethod
    def place_users(
        self, count: int, ring: Sequence[float] | None, rng: np.random.Generator
    ) -> Float[np.ndarray, "users 3"]:
        """Where a measurement campaign would put `count` users."""

    @abstractmethod
    def trace(
        self,
        positions: Float[np.ndarray, "users 3"],
        starts: Int[np.ndarray, " users"],
        blocks: Sequence[slice],
    ) -> Iterator[Paths]:
        """The paths of each block of rows in turn.

        A route is a run of rows in order of time, and `starts` gives each row its route's first.
        """

    def confine(self, points: Float[np.ndarray, "*points 3"]) -> Float[np.ndarray, "*points 3"]:
        """Where users get to who walk straight towards `points`."""
        return points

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

    def measure(
        self,
        positions: Float[np.ndarray, "users 3"],
        route: Int[np.ndarray, " users"] | None = None,
        time_s: Float[np.ndarray, " users"] | None = None,
    ) -> ChannelSet:
        """The true channel at each position. Rows with the same `route` are one user in motion."""
        entries = math.prod(self.channel_shape(len(positions))[1:])
        channels = np.empty((len(positions), *self.rig.channel_shape), np.complex64)
        order = starts = np.arange(len(positions))
        if route is not None and time_s is not None:
            order = np.lexsort((time_s, route))
            starts = np.searchsorted(route[order], route[order])
        rows = min(BLOCK_ROWS, max(1, BLOCK_ENTRIES // entries))
        blocks = [slice(start, start + rows) for start in range(0, len(positions), rows)]
        traced = self.trace(positions[order], starts, blocks)
        for block, paths in zip(track(blocks, "Simulating"), traced, strict=True):
            channels[order[block]] = render(paths, self.rig)
        return ChannelSet(
            channels,
            positions,
            carrier_hz=self.carrier_hz,
            subcarrier_offsets_hz=self.rig.offsets_hz,
            route=route,
            time_s=time_s,
            bs_side="tx",
            source="the simulated site",
            **self.description(),
        )

    def _antennas(self) -> list[int]:
        return [math.prod(self.description()[side]) for side in ("rx_shape", "tx_shape")]
