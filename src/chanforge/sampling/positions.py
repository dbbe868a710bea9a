"""Checks of the positions that users ask for, made before any long work."""

import os
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import load_positions
from chanforge.errors import InputError
from chanforge.formats.degrees import to_metres

RING_WITHOUT_STATION = (
    "A ring needs the base station's position, which this method neither was given nor finds. "
    "Fit with --bs-position X,Y,Z, or sample at given positions (--at)."
)
# No coordinate on Earth is larger, in any frame of metres.
_LARGEST_M = 1e8


def checked_positions(
    at: Any, site: ChannelSet, usual_height: float
) -> Float[np.ndarray, "users 3"]:
    """`at` in the frame of `site`, at `usual_height` where it gives no height."""
    if isinstance(at, ChannelSet):
        at = at.in_frame_of(site).require_positions()
    elif isinstance(at, str | os.PathLike):
        at = load_positions(at, site.description())
    try:
        positions = np.array(at, np.float64, ndmin=2)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Positions must be an array of numbers ({error}).") from error
    if positions.ndim != 2 or positions.shape[1] not in (2, 3):
        raise InputError(
            f"Positions have shape {positions.shape}. Give one row of x, y, z (or x, y) a user."
        )
    if not len(positions):
        raise InputError("There are no positions. Give at least one.")
    if len(invalid := np.flatnonzero(~np.isfinite(positions).all(1))):
        raise InputError(
            f"NaN or infinite values in {len(invalid):,} of the positions, first at index "
            f"{invalid[0]} (counting from 0). Remove those rows."
        )
    if len(invalid := np.flatnonzero((np.abs(positions) > _LARGEST_M).any(1))):
        raise InputError(
            f"The position at index {invalid[0]} (counting from 0) is "
            f"{positions[invalid[0]].tolist()}, which is not on Earth. Give metres, in the "
            "coordinates of the measurements."
        )
    # No UTM easting is this small, so these are the latitudes and longitudes that the user knows.
    if site.projection_epsg is not None and np.all(np.abs(positions[:, :2]) <= (90, 360)):
        positions = to_metres(positions, site.projection_epsg)
    if positions.shape[1] == 2:
        return np.column_stack([positions, np.full(len(positions), usual_height)])
    return positions
