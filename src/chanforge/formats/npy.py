"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.blocks import Arrays, Blocks, placed
from chanforge.formats.limits import check_claim
from chanforge.formats.variables import Rows, Variable, number_type, unreadable

_SPOOL_BYTES = 2**24
PICKLED = (
    "pickled Python objects, which can run code and are never loaded. Save plain arrays instead: "
    "np.savez(FILE, channels=np.stack(channels), positions=np.stack(positions))"
)


@contextmanager
def open_npy(path: Path) -> Iterator[list[Variable]]:
    yield [_variable("values", partial(path.open, "rb"), path.stat().st_size)]


@contextmanager
def open_npz(path: Path) -> Iterator[list[Variable]]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members and any(name.endswith(".pkl") for name in archive.namelist()):
            raise InputError(f"this PyTorch file holds {PICKLED}.")
        if not members:
            raise InputError(
                "this ZIP archive holds no NumPy arrays. Unpack it, or if it is a spreadsheet of "
                "positions, save it as CSV."
            )
        yield [
            _variable(m.filename.removesuffix(".npy"), partial(archive.open, m), m.file_size)
            for m in members
        ]


def write_npz(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    """An archive takes one member at a time: the largest goes straight in, and the others wait."""
    largest, folder = max(arrays, key=lambda name: arrays[name].nbytes), str(path.parent)
    with zipfile.ZipFile(path, "w") as archive, ExitStack() as stack:
        waiting = {
            name: stack.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=folder))
            for name in arrays
            if name != largest
        }
        with _new_member(archive, largest, arrays) as member:
            for name, _, values in placed(arrays, blocks):
                waiting.get(name, member).write(
                    np.ravel(values.astype(arrays[name].dtype, copy=False)).view(np.uint8).data
                )
        for name, spool in waiting.items():
            spool.seek(0)
            with _new_member(archive, name, arrays) as member:
                shutil.copyfileobj(spool, member)


@contextmanager
def _new_member(archive: zipfile.ZipFile, name: str, arrays: Arrays) -> Iterator[Any]:
    descr = np.lib.format.dtype_to_descr(arrays[name].dtype)
    header = {"descr": descr, "fortran_order": False, "shape": arrays[name].shape}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        yield member


def _variable(name: str, open_stream: Callable[[], Any], size: int) -> Variable:
    with open_stream() as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran_order, stored = header(stream)
        start = stream.tell()
        short = stored.kind == "U" and stored.itemsize <= 256 and not shape
        text = np.frombuffer(stream.read(stored.itemsize), stored).item() if short else ""
    if stored.hasobject:
        return unreadable(name, PICKLED)
    dtype = number_type(stored)
    if dtype is None:
        return unreadable(name, "text or records. Save the numbers as a plain array", text)
    check_claim(f"{name} {shape}", math.prod(shape) * stored.itemsize, size - start)

    def take(rows: Rows, axis: int) -> np.ndarray:
        with open_stream() as stream:
            if rows is None:
                return np.lib.format.read_array(stream)
            layout, axis = (shape[::-1], len(shape) - 1 - axis) if fortran_order else (shape, axis)
            length, slabs = math.prod(layout[1:]) * stored.itemsize, []
            for index in range(layout[0]) if axis else rows.tolist():
                stream.seek(start + index * length)
                slab = np.frombuffer(stream.read(length), stored).reshape(layout[1:])
                slabs.append(slab.take(rows, axis - 1) if axis else slab)
            return np.stack(slabs).T if fortran_order else np.stack(slabs)

    return Variable(name, shape, dtype, take)
