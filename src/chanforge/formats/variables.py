"""Arrays in a file, known by name, shape and type before their values are asked for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chanforge.formats.limits import check_memory

PART_NAMES = (("real", "imag"), ("real", "imaginary"), ("re", "im"), ("r", "i"), ("i", "q"))

# Indices in rising order, or None for all.
Rows = np.ndarray | None


@dataclass(frozen=True)
class Variable:
    """One array of a file, with its axes in the order that its author saw."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    # Gives the stored values at some rows of one axis.
    take: Callable[[Rows, int], np.ndarray] | None = None
    # For a variable that can't be read: what it is, and how to save it instead.
    problem: str = ""
    # MATLAB drops trailing axes of length 1.
    trimmed: bool = False
    # What NetCDF calls the axes.
    dimensions: tuple[str, ...] = ()
    # Its attribute `units` or, for a variable of text, that text.
    unit: str = ""

    @property
    def label(self) -> str:
        """The name without the groups or structs around it."""
        return self.name.rpartition("/")[2]

    @property
    def title(self) -> str:
        """The label with any unit, as the header of a column would give both."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def key(self) -> str:
        return self.label.lower()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def __str__(self) -> str:
        return f"{self.name} {self.shape}"

    def read(self, rows: Rows = None, axis: int = 0) -> np.ndarray:
        assert self.take is not None
        if rows is None or axis >= len(self.shape) or len(rows) == self.shape[axis]:
            rows = None
            check_memory(str(self), self.size * self.dtype.itemsize)
        values = self.take(rows, axis)
        if parts := _part_names(values.dtype):
            pairs, values = values, np.empty(values.shape, self.dtype)
            values.real, values.imag = (pairs[part] for part in parts)
        return values.astype(self.dtype, copy=False)


def unreadable(name: str, problem: str, text: str = "") -> Variable:
    return Variable(name, (), np.dtype(object), problem=problem, unit=text)


def stated_unit(attributes: Mapping[str, Any]) -> str:
    found = (np.ravel(attributes[name]) for name in attributes if name.lower() in ("unit", "units"))
    return "".join(t.decode("latin-1") if isinstance(t, bytes) else str(t) for t in next(found, ()))


def in_memory(name: str, values: np.ndarray, trimmed: bool = False) -> Variable:
    def take(rows: Rows, axis: int) -> np.ndarray:
        return values if rows is None else values[(slice(None),) * axis + (rows,)]

    return Variable(name, values.shape, values.dtype.newbyteorder("="), take, trimmed=trimmed)


def number_type(stored: np.dtype) -> np.dtype | None:
    """The type of the numbers stored as `stored`, where a pair of fields is one complex number."""
    if parts := _part_names(stored):
        return np.result_type(np.complex64, stored[parts[0]])
    return stored.newbyteorder("=") if stored.kind in "biufc" else None


def _part_names(stored: np.dtype) -> tuple[str, str] | None:
    fields = {name.lower(): name for name in stored.names or () if stored[name].kind in "iuf"}
    return next(((fields[a], fields[b]) for a, b in PART_NAMES if set(fields) == {a, b}), None)
