"""Checks of what users state about an array: its bearing, tilt and spacing."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.checks import real_number
from chanforge.dataset.validation import numeric
from chanforge.errors import InputError
from chanforge.measurement.pose.prior import Stated

# In wavelengths. A closer or wider step is far likelier to be in another unit.
SPACINGS = 0.1, 10.0


def stated_mounting(bearing: Any, tilt: Any, spacing: Any) -> Stated:
    """The keywords of `fit` that describe the measured array, checked."""
    steps = None
    if spacing is not None:
        name = "The measured array's spacing in wavelengths"
        rows, columns = (real_number(name, step, *SPACINGS, "[]") for step in spacings(spacing))
        steps = rows, columns
    return Stated(
        optional_number("The bearing in degrees", bearing, -360, 360),
        optional_number("The tilt in degrees", tilt, -90, 90),
        steps,
    )


def spacings(spacing: Any) -> list[float]:
    """Between rows and between columns, from one number or two."""
    steps = numbers(0.5 if spacing is None else spacing, "The spacing")
    if len(steps) not in (1, 2):
        raise InputError("Give one spacing, or those between rows and columns, such as 0.8,0.5.")
    name = "The spacing in wavelengths"
    return [real_number(name, step, 0, 1000, "(]") for step in steps[[0, -1]].tolist()]


def numbers(values: Any, name: str) -> Float[np.ndarray, " values"]:
    """From numbers, or from text with commas between them."""
    try:
        values = [float(part) for part in values.split(",")] if isinstance(values, str) else values
    except ValueError:
        values = math.nan
    found = numeric(values, name, "iuf").astype(float).ravel()
    if not np.isfinite(found).all():
        raise InputError(f"{name} must be finite numbers, with commas between them.")
    return found


def optional_number(name: str, value: Any, least: int | float, most: int | float) -> float | None:
    return None if value is None else real_number(name, value, least, most, "[]")
