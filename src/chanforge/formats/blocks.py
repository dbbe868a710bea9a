"""Arrays on their way into a file, whose values may arrive a block of rows at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

import numpy as np

from chanforge.formats.copying import copy

# A column-major file takes one write for each column, so rows are gathered for it: enough to fill
# a page of each column, within these bounds on their bytes.
_GATHERED_ROWS, _GATHERED_BYTES = 1024, (2**25, 2**29)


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


def pieces(arrays: Arrays, blocks: Blocks) -> Iterator[tuple[str, np.ndarray]]:
    """The whole arrays and then all the blocks' rows, by name. They must fill each array."""
    whole = {name: array for name, array in arrays.items() if not isinstance(array, Pending)}
    missing = {name: array.nbytes for name, array in arrays.items()}
    for block in chain([whole], blocks):
        for name, values in block.items():
            missing[name] -= values.nbytes
            if values.size:
                yield name, values
    if any(missing.values()):
        raise ValueError(f"The blocks don't fill their arrays. Bytes missing: {missing}")


def raw_bytes(values: np.ndarray) -> memoryview:
    """The bytes of `values` in C order, with no copy where they lie so."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


class RowMajor:
    """The place in a file, from `offset` on, of an array in C order."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._file, self._offset = file, offset

    def append(self, rows: np.ndarray) -> None:
        self._file.seek(self._offset)
        self._offset += self._file.write(raw_bytes(rows))


class ColumnMajor:
    """The place in a file of an array whose first axis counts fastest, as MATLAB's does.

    With two `offsets`, the real and the imaginary parts lie apart.
    """

    def __init__(self, file: BinaryIO, array: np.ndarray | Pending, *offsets: int) -> None:
        self._file, self._offsets, self._length = file, offsets, array.shape[0]
        fewest, most = (size * self._length // max(1, array.nbytes) for size in _GATHERED_BYTES)
        rows = min(self._length, max(1, fewest, min(_GATHERED_ROWS, most)))
        # An odd length, since strides that are powers of two all fall in one set of the cache.
        shape = (len(offsets), *array.shape[:0:-1], rows if rows == self._length else rows | 1)
        dtype = np.empty(0, array.dtype).real.dtype if len(offsets) == 2 else array.dtype
        self._gathered = np.empty(shape, dtype)
        self._written = self._held = 0

    def append(self, rows: np.ndarray) -> None:
        capacity = self._gathered.shape[-1]
        while len(rows):
            taken, rows = rows[: capacity - self._held], rows[capacity - self._held :]
            parts = (taken.real, taken.imag) if len(self._offsets) == 2 else (taken,)
            for gathered, part in zip(self._gathered, parts, strict=True):
                copy(gathered[..., self._held : self._held + len(taken)], part.T)
            self._held += len(taken)
            if self._held in (capacity, self._length - self._written):
                self._flush()

    def _flush(self) -> None:
        for offset, gathered in zip(self._offsets, self._gathered, strict=True):
            # When all the rows are here, the columns adjoin, and go in one write.
            run = gathered.size if self._held == self._length else gathered.shape[-1]
            unused = gathered.shape[-1] - self._held
            for index, column in enumerate(gathered.reshape(-1, run)[:, : run - unused]):
                self._file.seek(offset + (index * self._length + self._written) * column.itemsize)
                self._file.write(column.view(np.uint8).data)
        self._written, self._held = self._written + self._held, 0
