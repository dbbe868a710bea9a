"""Moving values into an array of another type or order of axes, quickly and in little memory."""

import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

SLAB_BYTES = 2**20
_TILE_VALUES, _TILE_RUN = 2**17, 256
# A file is read at full speed in runs this long, wherever they lie.
RUN_VALUES = 8001
PART_NAMES = (("real", "imag"), ("real", "imaginary"), ("re", "im"), ("r", "i"), ("i", "q"))


def number_type(stored: np.dtype) -> np.dtype | None:
    """The type of the numbers stored as `stored`, where a pair of fields is one complex number."""
    if stored.names is None:
        return stored.newbyteorder("=") if stored.kind in "biufc" else None
    parts = _part_names(stored)
    return None if parts is None else np.result_type(np.complex64, stored[parts[0]])


def copy(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, where `source` may hold complex numbers as pairs of fields."""
    parts = _part_names(source.dtype) if source.dtype.names else None
    if parts is None:
        _copy_in_tiles(target, source)
    elif any(source.dtype == [(part, kind) for part in parts] for kind in ("f4", "f8")):
        _copy_in_tiles(target, source.view(f"c{source.dtype.itemsize}"))
    else:
        _copy_in_tiles(target.real, source[parts[0]])
        _copy_in_tiles(target.imag, source[parts[1]])


def fill_from_stream(target: np.ndarray, stream: Any, stored: np.dtype, pieces: int = 2) -> None:
    """Fill `target` from bytes in C order, holding about 1/`pieces` of them at most."""
    if target.flags.c_contiguous and target.dtype == stored:
        _read_exactly(stream, target)
        return
    target = np.atleast_1d(target.squeeze())
    row_bytes = math.prod(target.shape[1:]) * stored.itemsize
    # Each slab of a fast axis of the target sweeps all its memory, so those must be few.
    in_order = target.strides[0] == max(target.strides)
    can_jump = isinstance(stream, io.BufferedReader) and stream.seekable()
    if can_jump and not in_order and target.shape[np.argmax(target.strides)] > 2 * RUN_VALUES:
        _fill_in_runs(target, stream, stored)
        return
    step = max(1, SLAB_BYTES // row_bytes) if in_order else -(-len(target) // pieces)
    buffer = np.empty((min(step, len(target)), *target.shape[1:]), stored)
    for rows in slabs(len(target), step):
        slab = buffer[: rows.stop - rows.start]
        _read_exactly(stream, slab)
        copy(target[rows], slab)


def slabs(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def _fill_in_runs(target: np.ndarray, file: io.BufferedReader, stored: np.dtype) -> None:
    """Fill `target` in its own order, each slab from runs that lie all over the file."""
    axis, start = int(np.argmax(target.strides)), file.tell()
    before, length, after = target.shape[:axis], target.shape[axis], target.shape[axis + 1 :]
    step = max(1, RUN_VALUES // math.prod(after))
    runs = np.empty((math.prod(before), step, *after), stored)
    for rows in slabs(length, step):
        slab = runs[:, : rows.stop - rows.start]
        for index, run in enumerate(slab):
            file.seek(start + (index * length + rows.start) * runs.strides[1])
            _read_exactly(file, run)
        copy(target[(slice(None),) * axis + (rows,)], slab.reshape(*before, -1, *after))


def _copy_in_tiles(target: np.ndarray, source: np.ndarray) -> None:
    """A transposing copy is up to four times faster in tiles that fit the cache."""
    axes = [axis for axis in range(source.ndim) if source.shape[axis] > 1]
    fastest = [min(axes, key=array.strides.__getitem__, default=0) for array in (source, target)]
    if fastest[0] == fastest[1] or _stays_in_cache(source, fastest[0]):
        target[...] = source
    elif source.size <= _TILE_VALUES:
        target[...] = source.copy("K")
    else:
        axis = fastest[0]
        if source.shape[axis] <= _TILE_RUN:
            axis = max(set(axes) - {axis}, key=target.strides.__getitem__)
        # Odd lengths, since strides that are powers of two all fall in one set of the cache.
        middle = source.shape[axis] // 2 | 1
        for half in (slice(middle), slice(middle, None)):
            index = (slice(None),) * axis + (half,)
            _copy_in_tiles(target[index], source[index])


def _stays_in_cache(source: np.ndarray, fastest: int) -> bool:
    """Whether a cache line from each run of `source` fits at once, so that tiles gain nothing."""
    others = [axis for axis in range(source.ndim) if axis != fastest and source.shape[axis] > 1]
    runs = math.prod(source.shape[axis] for axis in others)
    return runs <= _TILE_RUN and any(source.strides[axis] % 512 for axis in others)


def _read_exactly(stream: Any, target: np.ndarray) -> None:
    memory = target.reshape(-1).view(np.uint8)
    for part in slabs(len(memory), SLAB_BYTES // 4):
        if stream.readinto(memory[part].data) != part.stop - part.start:
            raise EOFError("the data ends early")


def _part_names(stored: np.dtype) -> tuple[str, str] | None:
    fields = {name.lower(): name for name in stored.names or () if stored[name].kind in "iuf"}
    for real, imag in PART_NAMES:
        if set(fields) == {real, imag}:
            return fields[real], fields[imag]
    return None
