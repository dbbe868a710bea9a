"""Places with figures beside them, as CSV."""

import csv
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.storage.atomic import PathLike, atomic_path


def place_columns(
    positions: Float[np.ndarray, "rows 3"], in_degrees: bool
) -> dict[str, np.ndarray]:
    """Named so that every command reads them back as positions."""
    names = ("latitude", "longitude", "height") if in_degrees else ("x", "y", "z")
    return dict(zip(names, positions.T, strict=True))


def write_columns(file: Any, columns: Mapping[str, np.ndarray]) -> None:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    csv.writer(file, lineterminator="\n").writerows([columns, *rows])


def save_columns(path: PathLike, columns: Mapping[str, np.ndarray]) -> None:
    with atomic_path(path) as partial, partial.open("w", newline="") as file:
        write_columns(file, columns)
