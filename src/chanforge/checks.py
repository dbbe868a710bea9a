"""Checks of plain arguments, made before any long work."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any

from chanforge.errors import InputError

LARGEST_SEED = 2**32 - 1


def whole_number(name: str, value: Any, least: int = 1, most: int | float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def checked_seed(seed: Any) -> int:
    return whole_number("The seed", seed, 0, LARGEST_SEED)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")
