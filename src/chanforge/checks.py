"""Checks of plain arguments, made before any long work."""

import math
import secrets
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from chanforge.errors import InputError

LARGEST_SEED = 2**32 - 1
# A quarter of the way round the Earth.
FARTHEST_M = 1e7


def whole_number(name: str, value: Any, least: int = 1, most: int | float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
    if int(value) > sys.maxsize:
        raise InputError(f"{name} is too large: no array holds more than {sys.maxsize:.1e} items.")
    return int(value)


def checked_count(count: Any) -> int:
    """A number of users, which may be written as 1e6."""
    is_whole = isinstance(count, float) and count.is_integer()
    return whole_number("The count", int(count) if is_whole else count)


def real_number(
    name: str, value: Any, least: int | float, most: int | float = math.inf, ends: str = "[)"
) -> float:
    """`value`, if it lies in the interval. A square bracket in `ends` includes that end."""
    number = _as_float(value) if isinstance(value, Real) else math.nan
    closed_ends = [end for end, mark in zip((least, most), ends, strict=True) if mark in "[]"]
    if not (least < number < most or number in closed_ends):
        span = f"{'of at least' if ends[0] == '[' else 'above'} {least:g}"
        if most < math.inf:
            span += f" and {'at most' if ends[1] == ']' else 'below'} {most:g}"
        raise InputError(f"{name} must be a number {span}, not {value!r}.")
    return number


def positive_number(name: str, value: Any) -> float:
    return real_number(name, value, 0, ends="()")


def checked_ring(ring: Any) -> tuple[float, float]:
    try:
        inner, outer = map(_as_float, [] if isinstance(ring, str) else ring)
    except (TypeError, ValueError):
        inner = outer = math.nan
    if not 0 <= inner < outer < math.inf:
        raise InputError(
            f"A ring is two distances in metres, the smaller first, such as 100,200; not {ring!r}."
        )
    if outer > FARTHEST_M:
        raise InputError(
            f"A ring out to {outer:g} m is larger than any site. Give at most {FARTHEST_M:,.0f} m."
        )
    return inner, outer


def checked_seed(seed: Any) -> int:
    """`seed`, or a fresh one for None. Call it once, and pass the result on."""
    if seed is None:
        return secrets.randbelow(LARGEST_SEED + 1)
    return whole_number("The seed", seed, 0, LARGEST_SEED)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.nan
