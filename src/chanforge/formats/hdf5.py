"""HDF5, and the MATLAB 7.3 files that are built on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from chanforge.formats.blocks import Arrays, Blocks, placed
from chanforge.formats.limits import check_claim
from chanforge.formats.matlab import NOT_AN_ARRAY, unpacked
from chanforge.formats.slabs import slabs
from chanforge.formats.variables import (
    Rows,
    Variable,
    in_memory,
    number_type,
    stated_unit,
    unreadable,
)

_MATLAB_HEADER = b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"
_MATLAB_CLASSES = {"float32": "single", "float64": "double", "bool": "logical"}
_CHUNK_BYTES = 2**19
# HDF5's time to select rows grows faster than their number.
_SELECTED_ROWS = 256


@contextmanager
def open_hdf5(path: Path) -> Iterator[list[Variable]]:
    with h5py.File(path) as file:
        datasets: dict[str, h5py.Dataset] = {}
        # Unlike indexing, a visit follows no link into another file.
        file.visititems(lambda n, i: datasets.update({n: i} if isinstance(i, h5py.Dataset) else {}))
        variables = [v for n, d in datasets.items() if n[0] != "#" for v in _variables(n, d)]
        attributes = {name: np.asarray(value) for name, value in file.attrs.items()}
        if unit := stated_unit(file.attrs):
            variables.append(unreadable("units", "text", unit))
        yield variables + [in_memory(n, a) for n, a in attributes.items() if a.dtype.kind in "iuf"]


def write_hdf5(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    with _created(path, arrays) as file:
        datasets = {name: file.create_dataset(name, a.shape, a.dtype) for name, a in arrays.items()}
        for name, rows, values in placed(arrays, blocks):
            datasets[name][rows] = values


def write_mat73(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    """Write arrays of two or more axes as MATLAB does: axes reversed, complex as two fields."""
    with _created(path, arrays, userblock_size=512) as file:
        datasets = {name: _for_matlab(file, name, array) for name, array in arrays.items()}
        for name, rows, values in placed(arrays, blocks):
            stored = np.ascontiguousarray(values.T, arrays[name].dtype)
            datasets[name][..., rows] = stored.view(datasets[name].dtype)
    with path.open("r+b") as stream:
        stream.write(_MATLAB_HEADER)


@contextmanager
def _created(path: Path, arrays: Arrays, **settings: Any) -> Iterator[h5py.File]:
    """A new file with its room taken first: a dataset that meets a full disk crashes HDF5."""
    # Spare room for indices and last chunks, which HDF5 gives back when it closes the file.
    size = sum(a.nbytes * 1.001 + min(a.nbytes, 2 * _CHUNK_BYTES) + 2**13 for a in arrays.values())
    with path.open("w+b") as stream, h5py.File(stream, "w", **settings) as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(stream.fileno(), 0, int(size))
        else:
            stream.truncate(int(size))
        yield file


def _for_matlab(file: h5py.File, name: str, array: Any) -> h5py.Dataset:
    part = np.empty(0, array.dtype).real.dtype
    stored = {"c": [("real", part), ("imag", part)], "b": np.uint8}.get(array.dtype.kind, part)
    # Whole rows in each chunk, or every block would be scattered over the file.
    rows = min(array.shape[0], 1 + _CHUNK_BYTES * array.shape[0] // max(1, array.nbytes))
    chunks = (*array.shape[:0:-1], rows) if array.nbytes else None
    dataset = file.create_dataset(name, array.shape[::-1], stored, chunks=chunks)
    dataset.attrs["MATLAB_class"] = np.bytes_(_MATLAB_CLASSES[part.name])
    if array.dtype == bool:
        dataset.attrs["MATLAB_int_decode"] = np.int32(1)
    return dataset


def _variables(name: str, dataset: h5py.Dataset) -> list[Variable]:
    if h5py.check_ref_dtype(dataset.dtype):
        return unpacked(name, _tree(dataset))
    return [replace(_variable(name, dataset), unit=stated_unit(dataset.attrs))]


def _tree(item: h5py.Group | h5py.Dataset) -> Any:
    """A MATLAB cell or struct, in the form that `unpacked` takes."""
    if isinstance(item, h5py.Group):
        own = (f for f in item if isinstance(item.get(f, getlink=True), h5py.HardLink))
        return {field: _tree(item[field]) for field in own}
    if h5py.check_ref_dtype(item.dtype):
        is_list = item.size == max(item.shape, default=0)
        return [_tree(item.file[link]) for link in item[()].flat] if is_list else None
    variable = _variable("", item)
    return None if variable.problem else variable.read()


def _variable(name: str, dataset: h5py.Dataset) -> Variable:
    matlab_class = dataset.attrs.get("MATLAB_class")
    octave = name.endswith("/value") and "OCTAVE_NEW_FORMAT" in dataset.parent.attrs
    name = name.removesuffix("/value") if octave else name
    dtype = number_type(dataset.dtype)
    if dataset.external or dataset.is_virtual:
        return unreadable(name, "a link to other files. Copy the values into this one")
    if dtype is None or matlab_class == b"char" or "MATLAB_object_decode" in dataset.attrs:
        return unreadable(name, NOT_AN_ARRAY if matlab_class else "no numbers. Save plain arrays")
    if dataset.shape is None or dataset.attrs.get("MATLAB_empty"):
        return in_memory(name, np.zeros((0, 0)))
    if matlab_class is None and not octave:
        return Variable(name, dataset.shape, dtype, partial(_take, dataset))

    def reversed_take(rows: Rows, axis: int) -> np.ndarray:
        return _take(dataset, rows, dataset.ndim - 1 - axis).T

    return Variable(name, dataset.shape[::-1], dtype, reversed_take, trimmed=True)


def _take(dataset: h5py.Dataset, rows: Rows, axis: int) -> np.ndarray:
    if not dataset.id.get_storage_size():
        check_claim(dataset.name, dataset.nbytes, 0)
    if rows is None:
        return np.asarray(dataset[()])
    runs = (rows[run] for run in slabs(len(rows), _SELECTED_ROWS))
    return np.concatenate([dataset[(slice(None),) * axis + (run,)] for run in runs], axis)
