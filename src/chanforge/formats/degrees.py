"""Latitude and longitude, to UTM metres and back."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError

_WGS84 = 4326
# In degrees, a site is a speck far from the origin. In metres, even a table-top testbed isn't.
_SPECK = 0.02
_DRIVE_DEGREES = 2


def looks_like_degrees(positions: Float[np.ndarray, "users columns"], widest: float = 0.02) -> bool:
    """Whether the first two columns are likelier latitude and longitude than metres.

    Where metres are expected, only a site that would then be under 2 cm wide is doubted.
    """
    spread, distance = _extent(positions)
    return 0 < spread < min(_SPECK * distance, widest)


def could_be_degrees(positions: Float[np.ndarray, "users columns"]) -> bool:
    """As `looks_like_degrees`, but also near (0, 0), where small testbeds in metres lie too."""
    return 0 < _extent(positions)[0] < _DRIVE_DEGREES


def _extent(positions: Float[np.ndarray, "users columns"]) -> tuple[float, float]:
    """The spread and the distance from the origin, or zeros where degrees are ruled out."""
    ground = positions[:: 1 + len(positions) // 4096, :2]
    ground = ground[np.isfinite(ground).all(1)]
    # Receivers log (0, 0) until they have a fix.
    ground = ground[ground.any(1)]
    if len(ground) < 2 or not ground.any(0).all():
        return 0.0, 0.0
    low, high = np.quantile(ground, (0.05, 0.95), axis=0)
    near, far = np.sort(np.abs(high))
    return (float((high - low).max()), float(far)) if near <= 90 and far <= 360 else (0.0, 0.0)


def utm_zone(degrees: Float[np.ndarray, "users columns"]) -> int:
    """The EPSG code of the UTM zone that holds the middle of these latitudes and longitudes."""
    known = degrees[np.isfinite(degrees[:, :2]).all(1), :2]
    latitude, longitude = np.quantile(known, 0.5, axis=0, method="lower") if len(known) else (0, 0)
    return (32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6)


def to_metres(
    degrees: Float[np.ndarray, "users columns"], epsg: int
) -> Float[np.ndarray, "users columns"]:
    """(latitude, longitude[, height]) as (easting, northing[, height])."""
    east, north = _transformer(epsg).transform(degrees[:, 1].tolist(), degrees[:, 0].tolist())
    return np.column_stack([east, north, degrees[:, 2:]])


def to_degrees(
    metres: Float[np.ndarray, "users columns"], epsg: int
) -> Float[np.ndarray, "users columns"]:
    """The inverse of `to_metres`."""
    longitude, latitude = _transformer(epsg).transform(
        metres[:, 0].tolist(), metres[:, 1].tolist(), direction="INVERSE"
    )
    # Rounding at a micrometre removes the projection's noise, so typed degrees return exactly.
    return np.column_stack([np.round(latitude, 11), np.round(longitude, 11), metres[:, 2:]])


@cache
def _transformer(epsg: int) -> Any:
    try:
        from pyproj import Transformer
    except ImportError as error:
        raise InputError(
            "Positions in latitude and longitude need pyproj. Install it with `pip install pyproj`."
        ) from error
    return Transformer.from_crs(_WGS84, epsg, always_xy=True)
