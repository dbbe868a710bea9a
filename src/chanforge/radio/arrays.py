"""Antenna arrays as physical objects, and their response to plane waves.

In an array's own frame x is the boresight, columns run along y and rows along z.
"""

import math
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace, is_torch_namespace
from jaxtyping import Complex, Float, Integer

from chanforge.radio.paths import Array

SPEED_OF_LIGHT = 299_792_458.0


@dataclass(frozen=True, eq=False)
class AntennaArray:
    """Each port's place, in wavelengths in the array's own frame, and its polarisation index."""

    coordinates: Float[np.ndarray, "ports 3"]
    polarisations: Integer[np.ndarray, " ports"]

    @classmethod
    def uniform(cls, shape: tuple[int, ...], spacing: float = 0.5) -> "AntennaArray":
        """A line (n,) or a panel (rows, columns) of one polarisation, columns counting fastest."""
        rows, columns = np.indices((1, *shape)[-2:]).reshape(2, -1)
        coordinates = spacing * np.column_stack([np.zeros(len(rows)), columns, rows])
        return cls(coordinates, np.zeros(len(rows), int))

    def __len__(self) -> int:
        return len(self.coordinates)


def steering_vectors(
    array: AntennaArray, directions: Float[np.ndarray, "*batch 3"]
) -> Complex[np.ndarray, "*batch ports"]:
    """Response of `array` to plane waves along unit `directions`, in the array's own frame."""
    return phasors(directions @ array.coordinates.T.astype(directions.dtype))


def phasors(cycles: Float[Array, "*shape"]) -> Complex[Array, "*shape"]:
    """exp(2πj·cycles) as complex64, exact to single precision however many cycles there are."""
    xp = array_namespace(cycles)
    angles = xp.astype(cycles - xp.round(cycles), xp.float32, copy=False) * (2 * math.pi)
    # Both libraries vectorise the real sine and cosine, and not the complex exponential.
    if is_torch_namespace(xp):
        return xp.complex(angles.cos(), angles.sin())
    values = np.empty(angles.shape, np.complex64)
    values.real, values.imag = np.cos(angles), np.sin(angles)
    return values


def unit_vectors(
    azimuth: Float[np.ndarray, "*batch"], elevation: Float[np.ndarray, "*batch"]
) -> Float[np.ndarray, "*batch 3"]:
    """Directions from radians: azimuth from x towards y, elevation up from the horizon."""
    level = np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=-1)


def array_axes(
    bearing: float | np.ndarray, tilt: float | np.ndarray = 0.0, roll: float | np.ndarray = 0.0
) -> Float[np.ndarray, "*mountings 3 3"]:
    """A mounted array's axes as columns, so `directions @ axes` is in the array's own frame.

    Radians, as in 3GPP TR 38.901 section 7.1.3: the boresight's azimuth, its tilt below the
    horizon, and the roll about it.
    """
    angles = np.broadcast_arrays(bearing, tilt, roll)
    (cb, ct, cr), (sb, st, sr) = np.cos(angles), np.sin(angles)
    rows = [
        [cb * ct, cb * st * sr - sb * cr, cb * st * cr + sb * sr],
        [sb * ct, sb * st * sr + cb * cr, sb * st * cr - cb * sr],
        [-st, ct * sr, ct * cr],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))
