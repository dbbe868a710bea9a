"""Files of named arrays: read as what their first bytes say, and written as their name says."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from chanforge.errors import InputError
from chanforge.formats import matlab, npy, shards
from chanforge.formats.blocks import Arrays, Blocks, Pending
from chanforge.formats.variables import Variable, in_memory, stated_unit
from chanforge.storage.inputs import check_input, reading

_HDF5 = b"\x89HDF\r\n\x1a\n"
WRITTEN_SUFFIXES = (".npz", ".mat", ".h5", ".hdf5")
_READABLE = "Channels are read from .mat, .npz, .npy, HDF5, NetCDF and .tfrecords files"


def file_kind(path: Path) -> str:
    """One of "NumPy .npy", "NumPy .npz", "HDF5", "NetCDF", "MATLAB" and "text"."""
    with check_input(path).open("rb") as file:
        head = file.read(4104)
    if head.startswith(b"\x93NUMPY"):
        return "NumPy .npy"
    if head.startswith(b"PK"):
        return "NumPy .npz"
    if any(head[start:].startswith(_HDF5) for start in (0, 512, 1024, 2048, 4096)):
        return "HDF5"
    if head.startswith((b"CDF\x01", b"CDF\x02")):
        return "NetCDF"
    if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return "MATLAB"
    if head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        problem = f"the file holds {npy.PICKLED}"
    elif head.startswith(b"# Created by Octave"):
        problem = "this is Octave's text format. Save it with `save -v7`"
    elif head.startswith(b"version https://git-lfs"):
        problem = "this is a Git LFS pointer, not the data. Fetch that with `git lfs pull`"
    elif head[8:10] == b'{"':
        problem = "this is a model, not data. Generate channels from it with `chanforge sample`"
    elif path.suffix.lower() in (*WRITTEN_SUFFIXES, ".npy", ".nc"):
        problem = f"truncated, or not a {path.suffix} file inside. Save or copy it again"
    else:
        return "text"
    raise InputError(f"{path}: {problem}.")


@contextmanager
def open_variables(path: Path) -> Iterator[list[Variable]]:
    """The arrays of a file, or of all the shards that it is the index of.

    A fault within the block is reported under the file's name.
    """
    with _open_one(path) as variables:
        index = shards.Index.among(variables)
        yield variables if index is None else shards.joined(path, index, variables, _open_one)


def only_array(path: Path) -> np.ndarray:
    """The array of a file that holds one."""
    with open_variables(path) as variables:
        if variables[0].problem:
            raise InputError(f"{variables[0].name} holds {variables[0].problem}.")
        return variables[0].read()


def shard_index(path: Path) -> shards.Index | None:
    """The index in `path`, or None if that is any other file, or none."""
    with suppress(InputError, OSError):
        if path.stat().st_size <= shards.LARGEST_INDEX_BYTES:
            with _open_one(path) as variables:
                return shards.Index.among(variables)
    return None


def write_variables(path: Path, suffix: str, arrays: Arrays, blocks: Blocks = ()) -> None:
    """Write `arrays` in the format of `suffix`, taking the rows of pending ones from `blocks`."""
    suffix = suffix.lower()
    if suffix == ".mat":
        arrays = {name: _for_matlab(array) for name, array in arrays.items()}
        blocks = ({k: v if v.ndim > 1 else v[:, None] for k, v in b.items()} for b in blocks)
    if suffix == ".npz":
        npy.write_npz(path, arrays, blocks)
    elif suffix == ".mat" and sum(a.nbytes for a in arrays.values()) <= matlab.MAX_V5_BYTES:
        matlab.write_mat5(path, arrays, blocks)
    else:
        from chanforge.formats import hdf5

        (hdf5.write_mat73 if suffix == ".mat" else hdf5.write_hdf5)(path, arrays, blocks)


def _for_matlab(array: np.ndarray | Pending) -> np.ndarray | Pending:
    """A row for each user, and doubles for counts: MATLAB's integers round what they touch."""
    if isinstance(array, Pending):
        dtype = np.dtype(float) if array.dtype.kind == "i" else array.dtype
        return Pending(array.shape if len(array.shape) > 1 else (*array.shape, 1), dtype)
    return np.atleast_2d(array).astype(float) if array.dtype.kind == "i" else np.atleast_2d(array)


@contextmanager
def _open_one(path: Path) -> Iterator[list[Variable]]:
    kind = file_kind(path)
    openers = {"NumPy .npy": npy.open_npy, "NumPy .npz": npy.open_npz, "MATLAB": matlab.open_mat}
    openers["NetCDF"] = _open_netcdf
    if kind == "HDF5":
        from chanforge.formats.hdf5 import open_hdf5

        openers[kind] = open_hdf5
    if kind not in openers:
        raise InputError(
            f"{path}: this is not a file of arrays. {_READABLE}; a table of positions goes with "
            "--positions."
        )
    with reading(path, f"{kind} file"), openers[kind](path) as variables:
        yield variables


@contextmanager
def _open_netcdf(path: Path) -> Iterator[list[Variable]]:
    """Version 3. Version 4 is HDF5."""
    from scipy.io import netcdf_file

    with path.open("rb") as stream, netcdf_file(stream, mmap=False, maskandscale=True) as file:
        yield [
            replace(
                in_memory(name, np.ma.filled(stored[...] * 1.0, np.nan)),
                dimensions=stored.dimensions,
                unit=stated_unit(vars(stored)),
            )
            for name, stored in file.variables.items()
            if stored.typecode() != "c"
        ]
