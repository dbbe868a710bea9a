"""Channels from propagation paths."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Complex, Float

from chanforge.errors import InputError
from chanforge.formats.copying import slabs
from chanforge.formats.naming import listing
from chanforge.radio.arrays import AntennaArray, phasors, steering_vectors, unit_vectors

_BLOCK_VALUES = 2**18

# The rows of a table of rays. Angles are in degrees, with the polar angle counted from the zenith.
RAY_FIELDS = ("phase", "delay", "power", "aoa_az", "aoa_el", "aod_az", "aod_el")


@dataclass(frozen=True, eq=False)
class Scenario:
    """What a scenario holds for one base station, with its paths already summed."""

    channels: Complex[np.ndarray, "users rx tx subcarriers"]
    positions: Float[np.ndarray, "users 3"] | None
    bs_position: Float[np.ndarray, "3"] | None
    carrier_hz: float | None
    # What was read, for the user.
    origin: str


@dataclass(frozen=True, eq=False)
class Mount:
    """An array, and its axes as columns in the scenario's frame."""

    array: AntennaArray
    axes: Float[np.ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))

    def response(self, azimuth: np.ndarray, polar: np.ndarray) -> np.ndarray:
        directions = unit_vectors(np.deg2rad(azimuth), np.deg2rad(90 - polar))
        return steering_vectors(self.array, directions @ self.axes)


def choose_station(numbers: list[int], bs: int | None) -> tuple[int, str]:
    """The base station that `bs` asks for, or the first, and how to tell the user so."""
    numbers = sorted(set(numbers))
    chosen = numbers[0] if bs is None else bs
    if chosen not in numbers:
        raise InputError(f"there is no base station {bs}. Give --bs {listing(numbers, 'or')}.")
    others = f" (of {len(numbers)}; choose with --bs)" if len(numbers) > 1 else ""
    return chosen, f"base station {chosen}{others}"


def sum_rays(
    rays: Float[np.ndarray, "7 users paths"],
    rx: Mount,
    tx: Mount,
    offsets_hz: Float[np.ndarray, " subcarriers"],
    channels: Complex[np.ndarray, "users rx tx subcarriers"],
) -> None:
    """Sum `RAY_FIELDS`, with power gains in dB and NaN for padding, into zeroed `channels`."""
    receivers, transmitters, tones = channels.shape[1:]
    present = ~np.isnan(rays[2])
    covered = np.flatnonzero(present.any(1))
    widest = max(rays.shape[2], transmitters) * receivers * tones
    for block in slabs(len(covered), max(1, _BLOCK_VALUES // widest)):
        users = covered[block]
        paths = np.flatnonzero(present[users].any(0))[-1] + 1
        real = present[users, :paths]
        phase, delay, power, *angles = np.where(real, rays[:, users, :paths], 0).astype(np.float64)
        amplitudes = np.where(real, 10 ** (power / 20), 0).astype(np.float32)
        gains = amplitudes[..., None] * phasors(
            phase[..., None] / 360 - delay[..., None] * offsets_hz
        )
        arriving = rx.response(*angles[:2]).swapaxes(1, 2)[..., None] * gains[:, None]
        channels[users] = tx.response(*angles[2:]).swapaxes(1, 2)[:, None] @ arriving


def sum_paths(
    coefficients: Complex[np.ndarray, "*batch paths"],
    delays: Float[np.ndarray, "#*batch paths"],
    offsets_hz: Float[np.ndarray, " subcarriers"],
) -> Complex[np.ndarray, "*batch subcarriers"]:
    """The frequency response of paths with `delays` in seconds, at offsets from the carrier."""
    turns = phasors(-delays[..., None].astype(np.float64) * offsets_hz)
    return (coefficients[..., None, :] @ turns)[..., 0, :]
