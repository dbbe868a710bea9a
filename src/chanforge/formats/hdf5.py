"""HDF5, and the MATLAB 7.3 files that are built on it.

h5py can crash when a disk fills under it. So it only lays a new file out, in memory, and the values
are written to their places here.
"""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from chanforge.formats.blocks import Arrays, Blocks, ColumnMajor, RowMajor, pieces
from chanforge.formats.copying import RUN_VALUES, SLAB_BYTES, copy, number_type, slabs
from chanforge.formats.limits import check_claim
from chanforge.formats.matlab import NOT_AN_ARRAY, file_header
from chanforge.formats.variables import Variable, in_memory, unreadable

_MATLAB_CLASSES = {"float32": "single", "float64": "double", "bool": "logical"}
# HDF5 reads at full speed in slabs this large.
_SLAB_BYTES = 4 * SLAB_BYTES


@contextmanager
def open_hdf5(path: Path) -> Iterator[list[Variable]]:
    with h5py.File(path) as file:
        datasets: dict[str, h5py.Dataset] = {}
        # Unlike indexing, a visit follows no link into another file.
        file.visititems(lambda n, i: datasets.update({n: i} if isinstance(i, h5py.Dataset) else {}))
        variables = [_variable(n, d) for n, d in datasets.items() if not n.startswith("#")]
        attributes = {name: np.asarray(value) for name, value in file.attrs.items()}
        yield variables + [in_memory(n, a) for n, a in attributes.items() if a.dtype.kind in "iuf"]


def write_hdf5(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    with path.open("wb") as file:
        offsets = _write_outline(file, arrays, for_matlab=False)
        places = {name: RowMajor(file, offset) for name, offset in offsets.items()}
        for name, values in pieces(arrays, blocks):
            places[name].append(values)


def write_mat73(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    """Write arrays of two or more axes as MATLAB does: axes reversed, complex as two fields."""
    with path.open("wb") as file:
        file.write(file_header("MATLAB 7.3 MAT-file, HDF5 schema 1.00 .", 2))
        offsets = _write_outline(file, arrays, for_matlab=True)
        places = {name: ColumnMajor(file, arrays[name], at) for name, at in offsets.items()}
        for name, values in pieces(arrays, blocks):
            places[name].append(values)


class _Outline(io.RawIOBase):
    """A file that notes what is written where, and takes no memory for the gaps."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.offsets: dict[str, int] = {}
        self.position = self.size = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def write(self, data: Any) -> int:
        self.writes.append((self.position, bytes(data)))
        self.size = max(self.size, self.seek(len(data), io.SEEK_CUR))
        return len(data)

    def truncate(self, size: Any = None) -> int:
        self.size = size
        return self.size


def _write_outline(file: BinaryIO, arrays: Arrays, for_matlab: bool) -> dict[str, int]:
    """Write all but the values, and return the offset at which each array's go."""
    # In a thread, where Ctrl-C can't be raised inside HDF5's calls to the outline.
    with ThreadPoolExecutor(1) as thread:
        outline = thread.submit(_lay_out, arrays, for_matlab).result()
    for offset, data in outline.writes:
        file.seek(offset)
        file.write(data)
    file.truncate(outline.size)
    return outline.offsets


def _lay_out(arrays: Arrays, for_matlab: bool) -> _Outline:
    outline = _Outline()
    with h5py.File(outline, "w", userblock_size=512 if for_matlab else None) as file:
        for name, array in arrays.items():
            if for_matlab:
                part = np.empty(0, array.dtype).real.dtype
                pair = np.dtype([("real", part), ("imag", part)])
                stored = {"c": pair, "b": np.dtype(np.uint8)}.get(array.dtype.kind, part)
                dataset = _reserve(file, name, array.shape[::-1], stored)
                dataset.attrs["MATLAB_class"] = np.bytes_(_MATLAB_CLASSES[part.name])
                if array.dtype == bool:
                    dataset.attrs["MATLAB_int_decode"] = np.int32(1)
            else:
                dataset = _reserve(file, name, array.shape, array.dtype)
            if array.nbytes:
                outline.offsets[name] = dataset.id.get_offset()
    return outline


def _reserve(file: h5py.File, name: str, shape: tuple[int, ...], dtype: np.dtype) -> h5py.Dataset:
    """A contiguous dataset that has its place in the file, with nothing written there."""
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    # h5py ignores those settings for a scalar, which gets its place from a first value.
    return file.create_dataset(name, shape, dtype, None if shape else 0, dcpl=creation)


def _variable(name: str, dataset: h5py.Dataset) -> Variable:
    matlab_class = dataset.attrs.get("MATLAB_class")
    octave = "OCTAVE_NEW_FORMAT" in dataset.parent.attrs
    name = name.removesuffix("/value") if octave else name
    dtype = number_type(dataset.dtype)
    if dataset.external or dataset.is_virtual:
        return unreadable(name, "a link to other files. Copy the values into this one")
    if dtype is None or matlab_class == b"char" or "MATLAB_object_decode" in dataset.attrs:
        return unreadable(name, NOT_AN_ARRAY if matlab_class else "no numbers. Save plain arrays")
    if dataset.shape is None or dataset.attrs.get("MATLAB_empty"):
        return in_memory(name, np.zeros((0, 0)))
    if matlab_class is None and not octave:
        return Variable(name, dataset.shape, dtype, partial(_fill, dataset))
    return Variable(name, dataset.shape[::-1], dtype, lambda t: _fill(dataset, t.T), trimmed=True)


def _fill(dataset: h5py.Dataset, target: np.ndarray) -> None:
    if not dataset.id.get_storage_size():
        check_claim(dataset.name, dataset.nbytes, 0)
    if target.flags.c_contiguous and target.dtype == dataset.dtype:
        dataset.read_direct(target)
        return
    if dataset.nbytes <= _SLAB_BYTES:
        copy(target, np.asarray(dataset[()]))
        return
    # Cut across the target's slowest axis, and between chunks so that each is unpacked once.
    chunks = dataset.chunks or (1,) * target.ndim
    axis = max(range(target.ndim), key=lambda a: (chunks[a] < target.shape[a], target.strides[a]))
    length, chunk = target.shape[axis], chunks[axis]
    step = max(_SLAB_BYTES * length // dataset.nbytes, min(RUN_VALUES, length // 2) if axis else 1)
    # An odd multiple, since strides that are powers of two all fall in one set of the cache.
    step = chunk * (step // chunk | 1)
    # One buffer for all slabs: fresh memory costs as much as the reading.
    buffer = np.empty(dataset.size // length * min(step, length), dataset.dtype)
    for rows in slabs(length, step):
        index = (slice(None),) * axis + (rows,)
        slab = buffer[: target[index].size].reshape(target[index].shape)
        dataset.read_direct(slab, index)
        copy(target[index], slab)
