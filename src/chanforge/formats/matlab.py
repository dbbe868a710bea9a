"""MATLAB files of versions 5 to 7. Version 7.3 is HDF5.

Plain arrays are streamed from the file here, because scipy.io can neither tell complex from real
without loading a variable nor load one in less than twice its size. Structs and cells go to it.
It can't write a variable in blocks either.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from chanforge.formats.blocks import Arrays, Blocks, ColumnMajor, Pending, pieces
from chanforge.formats.copying import SLAB_BYTES, fill_from_stream
from chanforge.formats.limits import check_claim
from chanforge.formats.variables import Variable, in_memory, unreadable

# MATLAB loads no variable of 2 GiB or more, header included, from these versions.
MAX_V5_BYTES = 2**31 - 1024

_HEADER_BYTES = 128
# Written as a number, these two letters show the byte order.
_MI = int.from_bytes(b"MI")
_MATRIX, _COMPRESSED = 14, 15
_CELL, _STRUCT, _OPAQUE = 1, 2, 17
_COMPLEX_FLAG, _LOGICAL_FLAG = 0x800, 0x200
_CLASSES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=6))
_STORED = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
NOT_AN_ARRAY = (
    "a MATLAB object, table, text or cell. Save plain arrays instead, such as cat(3, H{:}) or "
    "table2array(T)"
)


@contextmanager
def open_mat(path: Path) -> Iterator[list[Variable]]:
    variables: list[Variable] = []
    start, end = _HEADER_BYTES, path.stat().st_size
    check_claim("the file", start + 8, end)
    while start < end:
        with _Element(path, start) as element:
            check_claim("a variable", element.end, end)
            variables += _variables(element)
            start = element.end
    yield variables


def file_header(text: str, version: int) -> bytes:
    """The first bytes of a MATLAB file: `version` is 1 up to MATLAB 7, and 2 for 7.3."""
    return text.encode().ljust(_HEADER_BYTES - 12) + bytes(8) + struct.pack("HH", version << 8, _MI)


def write_mat5(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    """Write arrays of two or more axes, uncompressed."""
    with path.open("wb") as file:
        file.write(file_header("MATLAB 5.0 MAT-file, written by chanforge", 1))
        places = {name: _reserve(file, name, array) for name, array in arrays.items()}
        file.truncate()
        for name, values in pieces(arrays, blocks):
            places[name].append(values)


def _reserve(file: BinaryIO, name: str, array: np.ndarray | Pending) -> ColumnMajor:
    """Write all of a variable but its values, and move to its end."""
    kind = array.dtype.kind
    parts = 2 if kind == "c" else 1
    part = {"c": "f", "b": "u"}.get(kind, kind) + str(array.dtype.itemsize // parts)
    flags = _code(_CLASSES, part) | {"c": _COMPLEX_FLAG, "b": _LOGICAL_FLAG}.get(kind, 0)
    header = (
        _small_element("u4", [flags, 0])
        + _small_element("i4", list(array.shape))
        + _small_element("i1", list(name.encode()))
    )
    size = array.nbytes // parts
    padded = size + -size % 8
    file.write(struct.pack("II", _MATRIX, len(header) + parts * (8 + padded)) + header)
    offsets = []
    for _ in range(parts):
        file.write(struct.pack("II", _code(_STORED, part), size))
        offsets.append(file.tell())
        file.seek(padded, io.SEEK_CUR)
    return ColumnMajor(file, array, *offsets)


def _small_element(dtype: str, values: list[int]) -> bytes:
    data = np.array(values, dtype).tobytes()
    return struct.pack("II", _code(_STORED, dtype), len(data)) + data + bytes(-len(data) % 8)


def _code(codes: dict[int, str], dtype: str) -> int:
    return next(code for code, name in codes.items() if name == dtype)


class _Inflater(io.RawIOBase):
    def __init__(self, file: io.BufferedReader) -> None:
        self.file, self.state = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self.state.eof:
            packed = self.state.unconsumed_tail or self.file.read(SLAB_BYTES // 16)
            data = self.state.decompress(packed, len(buffer))
            if not packed and not data:
                raise EOFError("the data ends early")
        buffer[: len(data)] = data
        return len(data)


class _Element:
    """One variable of the file, opened and read up to its values."""

    def __init__(self, path: Path, start: int) -> None:
        self.path, self.start = path, start

    def __enter__(self) -> "_Element":
        self.stream = self.file = self.path.open("rb")
        try:
            self._read_header()
        except BaseException:
            self.file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def _read_header(self) -> None:
        self.order = "<" if self.file.read(_HEADER_BYTES).endswith(b"IM") else ">"
        self.file.seek(self.start)
        kind, size = self._unpack("II")
        self.end = self.start + 8 + size
        if kind == _COMPRESSED:
            self.stream = io.BufferedReader(_Inflater(self.file))
            kind, _ = self._unpack("II")
        if kind != _MATRIX:
            raise ValueError(f"no variable starts at byte {self.start}")
        flags = int(self._small_array()[0])
        self.matlab_class, self.is_complex = flags & 0xFF, bool(flags & _COMPLEX_FLAG)
        self.shape = () if self.matlab_class == _OPAQUE else tuple(self._small_array().tolist())
        self.name = self._small_array().tobytes().decode(errors="replace")

    def read_values(self, target: np.ndarray) -> None:
        for part in (target.real, target.imag) if self.is_complex else (target,):
            stored, size, padding = self._tag()
            if size != part.size * stored.itemsize:
                raise ValueError(f"the shape of {self.name} doesn't match its data")
            fill_from_stream(part.T, self.stream, stored, pieces=1 if self.is_complex else 2)
            self.stream.read(padding)
        # Reaching the end of a compressed stream verifies its checksum.
        self.stream.read(8)

    def _unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(self.order + layout, self.stream.read(4 * len(layout)))

    def _tag(self) -> tuple[np.dtype, int, int]:
        """Type, length and padding of the values that follow. Up to four bytes share the tag."""
        (word,) = self._unpack("I")
        size = word >> 16 or self._unpack("I")[0]
        stored = np.dtype(self.order + _STORED.get(word & 0xFFFF, "u1"))
        return stored, size, -size % (4 if word >> 16 else 8)

    def _small_array(self) -> np.ndarray:
        stored, size, padding = self._tag()
        if size > 1024:
            raise ValueError(f"the variable at byte {self.start} has no valid header")
        return np.frombuffer(self.stream.read(size + padding)[:size], stored)


def _variables(element: _Element) -> list[Variable]:
    name, shape = element.name, element.shape
    if not name:
        return []
    if element.matlab_class not in (_CELL, _STRUCT, *_CLASSES):
        return [unreadable(name, NOT_AN_ARRAY)]
    # Deflate packs 1,032 bytes into one at best, and no value takes less than a byte.
    packing = 1 if element.stream is element.file else 1032
    check_claim(f"{name} {shape}", math.prod(shape), packing * (element.end - element.start))
    if element.matlab_class not in _CLASSES:
        from scipy.io import loadmat

        with element.path.open("rb") as file:
            return _unpacked(name, loadmat(file, variable_names=[name])[name])
    dtype = np.dtype(_CLASSES[element.matlab_class])
    dtype = np.result_type(dtype, np.complex64) if element.is_complex else dtype
    return [Variable(name, shape, dtype, partial(_fill, element.path, element.start), trimmed=True)]


def _fill(path: Path, start: int, target: np.ndarray) -> None:
    with _Element(path, start) as element:
        element.read_values(target)


def _unpacked(name: str, value: Any) -> list[Variable]:
    """The arrays inside a struct or cell. One array for each user is stacked, users first."""
    if type(value) is not np.ndarray:
        return [unreadable(name, NOT_AN_ARRAY)]
    if value.dtype.names:
        return [v for f in value.dtype.names for v in _unpacked(f"{name}/{f}", value[f])]
    if value.dtype.kind in "biufc":
        return [in_memory(name, value, trimmed=True)]
    if value.dtype.hasobject and value.size == 1:
        return _unpacked(name, value.item())
    plain = all(type(item) is np.ndarray and item.dtype.kind in "biufc" for item in value.flat)
    if plain and value.squeeze().ndim == 1 and len({item.shape for item in value.flat}) == 1:
        return [in_memory(name, np.stack(list(value.flat)), trimmed=True)]
    return [unreadable(name, NOT_AN_ARRAY)]
