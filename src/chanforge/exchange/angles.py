"""Directions as other tools state them."""

import numpy as np
from jaxtyping import Bool, Float

from chanforge.radio.arrays import unit_vectors
from chanforge.radio.paths import Paths

# How far off the straight line a path may leave and arrive, and still be called direct.
_DIRECT_DEG = 1.0


def to_degrees(
    directions: Float[np.ndarray, "*batch 3"],
) -> tuple[Float[np.ndarray, "*batch"], Float[np.ndarray, "*batch"]]:
    """The azimuth and the zenith angle, as in 3GPP TR 38.901, section 7.1.1."""
    x, y, z = np.moveaxis(directions, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(np.hypot(x, y), z))


def from_degrees(
    azimuth: Float[np.ndarray, "*batch"], zenith: Float[np.ndarray, "*batch"]
) -> Float[np.ndarray, "*batch 3"]:
    return unit_vectors(np.radians(azimuth), np.radians(90 - zenith))


def line_of_sight(
    paths: Paths,
    positions: Float[np.ndarray, "users 3"],
    bs_position: Float[np.ndarray, "3"] | None,
) -> Bool[np.ndarray, "users paths"]:
    """Marks each user's strongest path along the straight line from the base station, if any."""
    if bs_position is None or not paths.delays_s.size:
        return np.zeros(paths.delays_s.shape, bool)
    straight = positions - bs_position
    least = np.cos(np.radians(_DIRECT_DEG)) * np.linalg.norm(straight, axis=1, keepdims=True)
    along = np.minimum(
        paths.departures @ straight[..., None], paths.arrivals @ -straight[..., None]
    )
    powers = paths.powers * (along[..., 0] >= least)
    return (powers > 0) & (np.arange(powers.shape[1]) == powers.argmax(1, keepdims=True))
