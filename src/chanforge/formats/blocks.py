"""Arrays on their way into a file, whose values may arrive a block of rows at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Pending:
    """An array whose rows are still to come."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


# Every writer takes a path, `Arrays`, and `Blocks` that hold the next rows of each pending one.
Arrays = Mapping[str, np.ndarray | Pending]
Blocks = Iterable[Mapping[str, np.ndarray]]


def placed(arrays: Arrays, blocks: Blocks) -> Iterator[tuple[str, Any, np.ndarray]]:
    """The whole arrays and then all the blocks: a name, the rows that they fill, and values."""
    done = dict.fromkeys(arrays, 0)
    whole = {name: array for name, array in arrays.items() if not isinstance(array, Pending)}
    for block in chain([whole], blocks):
        for name, values in block.items():
            start, done[name] = done[name], done[name] + math.prod(values.shape[:1])
            if values.size:
                yield name, slice(start, done[name]) if values.ndim else (), values
    if short := [
        name for name, array in arrays.items() if done[name] != math.prod(array.shape[:1])
    ]:
        raise ValueError(f"The blocks don't fill the arrays {short}.")
