"""Checks of what users pass to generators, made before any long work."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.files import load_positions
from chanforge.errors import InputError

FEWEST_USERS = 10
LARGEST_SEED = 2**32 - 1
RING_WITHOUT_STATION = (
    "A ring needs the base station's position, which this method neither was given nor finds. "
    "Fit with --bs-position X,Y,Z, or sample at given positions (--at)."
)


def whole_number(name: str, value: Any, least: int = 1, most: int | float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def checked_seed(seed: Any) -> int:
    return whole_number("The seed", seed, 0, LARGEST_SEED)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")


def checked_ring(ring: Any) -> tuple[float, float]:
    try:
        inner, outer = (float(radius) for radius in np.asarray(ring, float))
    except (TypeError, ValueError):
        inner = outer = math.nan
    if not 0 <= inner < outer < math.inf:
        raise InputError(
            f"A ring is two distances in metres, the smaller first, such as 100,200; not {ring!r}."
        )
    return inner, outer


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
    except (TypeError, ValueError) as error:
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
    if positions.shape[1] == 2:
        return np.column_stack([positions, np.full(len(positions), usual_height)])
    return positions


def check_room(count: int, channel_shape: tuple[int, ...]) -> None:
    needed = count * (8 * math.prod(channel_shape) + 24)
    # Where memory can't be asked for (Windows), allocation itself fails at once.
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise InputError(
            f"So many channels need {needed / 1e9:,.0f} GB, more than this machine's memory. "
            "Generate them in parts with different seeds, or train from `Model.stream()`."
        )


def check_learnable(measured: ChannelSet) -> None:
    measured.require_positions()
    users = int(measured.has_path.sum())
    if users < FEWEST_USERS:
        raise InputError(
            f"{measured.source}: only {users} of the {len(measured):,} users have a path, and a "
            f"model needs at least {FEWEST_USERS}. Add measurements."
        )
