"""The true rays of a site's users, whether they were traced or drawn from a statistical model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from chanforge.radio.arrays import SPEED_OF_LIGHT


class Rays(NamedTuple):
    """In a frame whose origin is the station, which faces x. A spare ray has no amplitude.

    Attributes:
        departures, arrivals: azimuth and elevation.
    """

    offsets: Float[np.ndarray, "users 3"]
    amplitudes: Complex[np.ndarray, "users rays"]
    lengths: Float[np.ndarray, "users rays"]
    departures: Float[np.ndarray, "users rays 2"]
    arrivals: Float[np.ndarray, "users rays 2"]

    @classmethod
    def traced(cls, path: Path) -> "Rays":
        """From a file of `pretraining.tracing`, between vertical antennas."""
        with np.load(path) as site:
            bearing, lengths = np.radians(site["bs_azimuth_deg"]), site["lengths"]
            x, y, z = (site["positions"] - site["bs_position"]).T
            ground = (x + 1j * y) * np.exp(-1j * bearing)
            cycles = lengths.astype(float) * site["carrier_hz"] / SPEED_OF_LIGHT
            angles = site["angles"] * [1, -1, 1, -1] + [-bearing, np.pi / 2] * 2
            return cls(
                np.column_stack([ground.real, ground.imag, z]),
                (site["jones"][..., 0, 0] * np.exp(-2j * np.pi * cycles)).astype(np.complex64),
                lengths,
                *np.split(angles.astype(np.float32), 2, axis=2),
            )

    def of(self, users: np.ndarray) -> "Rays":
        return Rays(*(part[users] for part in self))


def angles_of(vectors: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], -1)


def log_uniform(rng: np.random.Generator, least: float, most: float) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))
