"""HDF5, and the MATLAB 7.3 files that are built on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from chanforge.formats.limits import check_claim
from chanforge.formats.matlab import NOT_AN_ARRAY
from chanforge.formats.variables import (
    SLAB_BYTES,
    Variable,
    copy,
    in_memory,
    number_type,
    slabs,
    unreadable,
)

_MATLAB_HEADER = b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"
_MATLAB_CLASSES = {"float32": "single", "float64": "double", "bool": "logical"}
# HDF5 reads at full speed in slabs this large, whose runs of adjacent values are this long.
_SLAB_BYTES, _RUN_VALUES = 4 * SLAB_BYTES, 9000


@contextmanager
def open_hdf5(path: Path) -> Iterator[list[Variable]]:
    with h5py.File(path) as file:
        datasets: dict[str, h5py.Dataset] = {}
        # Unlike indexing, a visit follows no link into another file.
        file.visititems(lambda n, i: datasets.update({n: i} if isinstance(i, h5py.Dataset) else {}))
        variables = [_variable(n, d) for n, d in datasets.items() if not n.startswith("#")]
        attributes = {name: np.asarray(value) for name, value in file.attrs.items()}
        yield variables + [in_memory(n, a) for n, a in attributes.items() if a.dtype.kind in "iuf"]


def write_hdf5(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values


def write_mat73(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write arrays of two or more axes as MATLAB does: axes reversed, complex as two fields."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            part = values.real.dtype
            pair = np.dtype([("real", part), ("imag", part)])
            stored = {"c": pair, "b": np.dtype(np.uint8)}.get(values.dtype.kind, part)
            dataset = file.create_dataset(name, values.shape[::-1], stored)
            dataset.attrs["MATLAB_class"] = np.bytes_(_MATLAB_CLASSES[part.name])
            if values.dtype == bool:
                dataset.attrs["MATLAB_int_decode"] = np.int32(1)
            step = max(1, 64 * _SLAB_BYTES * len(values) // max(1, values.nbytes))
            for rows in slabs(len(values), step):
                slab = np.empty(values[rows].T.shape, values.dtype)
                copy(slab, values[rows].T)
                dataset[..., rows] = slab.view(stored)
    with path.open("rb+") as file:
        file.write(_MATLAB_HEADER)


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
    step = max(_SLAB_BYTES * length // dataset.nbytes, min(_RUN_VALUES, length // 2) if axis else 1)
    step = chunk * max(1, step // chunk)
    for rows in slabs(length, step):
        index = (slice(None),) * axis + (rows,)
        copy(target[index], dataset[index])
