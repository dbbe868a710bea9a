"""Arrays in a file, known by name, shape and type before any of their values is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chanforge.formats.copying import copy
from chanforge.formats.limits import check_memory


@dataclass(frozen=True)
class Variable:
    """One array of a file, with its axes in the order that its author saw.

    `fill` writes the values into an array of this shape, of any type and strides. Reading into a
    view of the final array is what keeps a second copy of a large file out of memory.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fill: Callable[[np.ndarray], None] | None = None
    # For a variable that can't be read: what it is, and how to save it instead.
    problem: str = ""
    # MATLAB drops trailing axes of length 1.
    trimmed: bool = False

    @property
    def label(self) -> str:
        """The name without the groups or structs around it."""
        return self.name.rpartition("/")[2]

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

    def read(self) -> np.ndarray:
        check_memory(str(self), self.size * self.dtype.itemsize)
        values = np.empty(self.shape, self.dtype)
        self.read_into(values)
        return values

    def read_into(self, target: np.ndarray) -> None:
        assert self.fill is not None
        if self.size:
            self.fill(target)


def unreadable(name: str, problem: str) -> Variable:
    return Variable(name, (), np.dtype(object), problem=problem)


def in_memory(name: str, values: np.ndarray, trimmed: bool = False) -> Variable:
    return Variable(name, values.shape, values.dtype, lambda t: copy(t, values), trimmed=trimmed)
