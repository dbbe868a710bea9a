"""What the baselines share: gain and coverage are those of the closest measured user."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Complex, Float, Int
from scipy.spatial import KDTree

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.learning.randomness import RowNoise
from chanforge.site.generator import Generator
from chanforge.storage.model_file import State


@dataclass(frozen=True, eq=False)
class MeasuredUsers:
    """Where each user was, and the power of their channel: zero with no path."""

    positions: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, measured: ChannelSet) -> "MeasuredUsers":
        return cls(measured.require_positions().copy(), measured.power)

    def closest_has_path(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Bool[np.ndarray, " users"]:
        return self.power[self._everyone.query(positions)[1]] > 0

    def closest_reached(self, positions: Float[np.ndarray, "users 3"]) -> Int[np.ndarray, " users"]:
        """The closest user who has a path, counting only those who do."""
        return self.reached.query(positions)[1]

    def with_closest_gain(
        self,
        channels: Complex[np.ndarray, "users rx tx *subcarriers"],
        positions: Float[np.ndarray, "users 3"],
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        power = self.power[self.power > 0][self.closest_reached(positions)]
        scale = np.sqrt(power / ChannelSet(channels).power)
        return (channels * scale.reshape(-1, *[1] * (channels.ndim - 1))).astype(np.complex64)

    def state(self) -> State:
        return State(arrays={"positions": self.positions, "power": self.power})

    @classmethod
    def restore(cls, state: State) -> "MeasuredUsers":
        return cls(**state.arrays)

    @cached_property
    def reached(self) -> KDTree:
        """The positions of the users who have a path."""
        return KDTree(self.positions[self.power > 0])

    @cached_property
    def _everyone(self) -> KDTree:
        return KDTree(self.positions)


class Baseline(Generator):
    """A method with no model of coverage of its own."""

    users: MeasuredUsers

    def draw_coverage(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Bool[np.ndarray, " users"]:
        return self.users.closest_has_path(positions)

    def coverage_chance(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, " users"]:
        return self.users.closest_has_path(positions).astype(float)


def narrowband_with_path(measured: ChannelSet) -> ChannelSet:
    """The users that a narrowband method can learn from, or a refusal of wideband channels."""
    reached = measured[measured.has_path]
    if reached.channels[0, 0, 0].size > 1:
        raise InputError(
            f"{measured.source}: the channels have {reached.channels.shape[3]} subcarriers, and "
            "this method handles one. Use the default method, or keep a single subcarrier."
        )
    channels = reached.channels.reshape(reached.channels.shape[:3])
    return ChannelSet(
        channels, reached.positions, reached.rx_shape, reached.tx_shape, reached.bs_position
    )
