"""Tells what a file is by its first bytes, whatever its name, and lists its arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chanforge.errors import InputError
from chanforge.formats import matlab, npy
from chanforge.formats.variables import Variable
from chanforge.storage.inputs import check_input, reading

_HDF5 = b"\x89HDF\r\n\x1a\n"
_BINARY_SUFFIXES = (".mat", ".npz", ".npy", ".h5", ".hdf5")
_READABLE = "Channels are read from .mat, .npz, .npy and HDF5 files, and from DeepMIMO folders"


def file_kind(path: Path) -> str:
    """One of "NumPy .npy", "NumPy .npz", "HDF5", "MATLAB" and "text"."""
    with check_input(path).open("rb") as file:
        head = file.read(4104)
    if head.startswith(b"\x93NUMPY"):
        return "NumPy .npy"
    if head.startswith(b"PK"):
        return "NumPy .npz"
    if any(head[start:].startswith(_HDF5) for start in (0, 512, 1024, 2048, 4096)):
        return "HDF5"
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
    elif path.suffix.lower() in _BINARY_SUFFIXES:
        problem = f"truncated, or not a {path.suffix} file inside. Save or copy it again"
    else:
        return "text"
    raise InputError(f"{path}: {problem}.")


@contextmanager
def open_variables(path: Path) -> Iterator[list[Variable]]:
    """The arrays of a file. A fault within the block is reported under the file's name."""
    kind = file_kind(path)
    openers = {"NumPy .npy": npy.open_npy, "NumPy .npz": npy.open_npz, "MATLAB": matlab.open_mat}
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
