"""What a channel set accepts, and the types that it stores."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from chanforge.errors import InputError
from chanforge.formats.slabs import slabs

_BLOCK_VALUES = 2**17
# Beyond the moon, and where a double still holds a small part of any wavelength.
_MAX_METRES = 1e9


def row_blocks(values: np.ndarray) -> Iterator[slice]:
    """Slices of the first axis small enough for temporaries to stay in the cache."""
    return slabs(len(values), max(1, _BLOCK_VALUES // max(1, math.prod(values.shape[1:]))))


def as_channels(values: Any) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
    channels = numeric(values, "channels")
    if channels.ndim not in (3, 4) or 0 in channels.shape[1:]:
        raise InputError(
            f"the channels have shape {channels.shape}. "
            "Give (users, rx, tx) or (users, rx, tx, subcarriers)."
        )
    return narrowed(lambda: channels.astype(np.complex64, order="C", copy=False))


def narrowed(convert: Callable[[], np.ndarray]) -> np.ndarray:
    """The complex64 array that `convert` makes, unless single precision can't hold its values."""
    faults: set[str] = set()
    with np.errstate(all="call", call=lambda fault, _: faults.add(fault)):
        channels = convert()
    if "overflow" in faults or ("underflow" in faults and np.abs(channels).max() < 1e-36):
        raise InputError(
            "the channels are outside the range of complex64, 1e-36 to 3e38. Scale them, and "
            "check that the file holds channels."
        )
    return channels


def as_positions(values: Any, users: int) -> Float[np.ndarray, "users 3"] | None:
    if values is None:
        return None
    positions = numeric(values, "positions", "iuf")
    if positions.ndim != 2 or positions.shape[1] not in (2, 3):
        raise InputError(
            f"the positions have shape {positions.shape}. Give (users, 3) or (users, 2)."
        )
    if len(positions) != users:
        raise InputError(
            f"there are {users:,} channels and {len(positions):,} positions. "
            "Give one position for each channel, in the same order."
        )
    if positions.shape[1] == 2:
        positions = np.column_stack([positions, np.zeros(users)])
    positions = np.ascontiguousarray(positions, np.float64)
    check_distances(positions, "positions")
    return positions


def check_distances(metres: np.ndarray, name: str) -> None:
    far = np.abs(metres).max(initial=0, where=np.isfinite(metres))
    if far > _MAX_METRES:
        raise InputError(f"{name}: {far:.3g} is no coordinate in metres. The limit is 1e9.")


def finite_rows(values: np.ndarray) -> Bool[np.ndarray, " users"]:
    finite = np.ones(len(values), bool)
    for rows in row_blocks(values):
        block = np.ascontiguousarray(values[rows])
        # NumPy tests real numbers several times faster than complex ones.
        entries = np.isfinite(block.view(block.real.dtype))
        if not entries.all():
            finite[rows] = entries.reshape(len(block), -1).all(1)
    return finite


def check_finite(channels: np.ndarray, positions: np.ndarray | None) -> None:
    faults = {"channel": ~finite_rows(channels)}
    if positions is not None:
        faults["position"] = ~finite_rows(positions)
    invalid = np.logical_or.reduce(list(faults.values()))
    if invalid.any():
        first = int(invalid.argmax())
        part = next(name for name, rows in faults.items() if rows[first])
        raise InputError(
            f"NaN or infinite values in {invalid.sum():,} of {len(invalid):,} rows, first in the "
            f"{part} at index {first} (counting from 0). Leave them out with --drop-invalid."
        )


def parse_array_shape(shape: Any, side: str) -> tuple[int, ...]:
    """(antennas,) or (rows, columns) from numbers, or from text like "4x4"; () if not given."""
    if shape is None:
        return ()
    if isinstance(shape, str):
        sizes = [float(n) if n.isdecimal() else 0 for n in re.split(r"\s*[xX×,]\s*", shape.strip())]
    else:
        sizes = numeric(shape, f"{side}_shape", "iuf").ravel().tolist()
    if len(sizes) > 2 or not all(size >= 1 and size % 1 == 0 for size in sizes):
        raise InputError(
            f"{shape!r} is not the shape of an array. Give the number of antennas, or rows and "
            f"columns, as in --{side} 4x4."
        )
    return tuple(int(size) for size in sizes)


def as_array_shape(shape: Any, side: str, antennas: int) -> tuple[int, ...]:
    sizes = parse_array_shape(shape, side) or (antennas,)
    if math.prod(sizes) != antennas:
        raise InputError(
            f"a {side} array of {'x'.join(map(str, sizes))} has {math.prod(sizes)} antennas, but "
            f"the channels have {antennas}. Correct --{side}, or name the axes with --axes."
        )
    return sizes


def columns_fastest(channels: np.ndarray, *shapes: tuple[int, ...]) -> np.ndarray:
    """Renumber the antennas of the rx and tx panels, from counting down each column first."""
    if all(len(shape) < 2 for shape in shapes):
        return channels
    rx, tx = (np.arange(math.prod(shape)).reshape(shape, order="F").ravel() for shape in shapes)
    return np.ascontiguousarray(channels[:, rx[:, None], tx])


def as_vector(values: Any, name: str, length: int) -> Float[np.ndarray, " length"] | None:
    if values is None:
        return None
    vector = numeric(values, name, "iuf").astype(np.float64).ravel()
    if len(vector) != length or not np.isfinite(vector).all():
        shown = np.array2string(vector, threshold=6)
        raise InputError(f"{name} is {shown}. It must hold {length} finite number(s).")
    return vector


def parse_numbers(text: str, option: str, example: str) -> tuple[float, ...]:
    """As many comma-separated numbers as `example` has."""
    try:
        numbers = tuple(float(part) for part in text.split(","))
    except ValueError:
        numbers = ()
    if len(numbers) != len(example.split(",")):
        raise InputError(f"{option} is {text!r}. Give numbers, as in {option} {example}.")
    return numbers


def parse_triple(values: Any, option: str, example: str) -> Float[np.ndarray, "3"] | None:
    """Three finite numbers, from numbers or from text like `example`."""
    numbers = parse_numbers(values, option, example) if isinstance(values, str) else values
    return as_vector(numbers, option, 3)


def as_station(values: Any, name: str, positions: Any) -> Float[np.ndarray, "3"] | None:
    """The base station's position. Beside `positions` without heights, it needs none either."""
    flat = np.shape(positions)[1:] == (2,)
    if isinstance(values, str):
        values = parse_numbers(values, name, "0,0" if flat and values.count(",") == 1 else "0,0,25")
    if flat and values is not None and numeric(values, name).size == 2:
        values = np.append(values, 0)
    station = as_vector(values, name, 3)
    if station is not None:
        check_distances(station, name)
    return station


def as_frequency(value: Any) -> float | None:
    hertz = as_vector(value, "carrier_hz", 1)
    if hertz is not None and hertz[0] <= 0:
        raise InputError(f"carrier_hz is {hertz[0]:g}. Give a frequency in hertz, such as 28e9.")
    return None if hertz is None else float(hertz[0])


def as_offsets(values: Any, channels: np.ndarray) -> Float[np.ndarray, " subcarriers"] | None:
    return as_vector(values, "subcarrier_offsets_hz", math.prod(channels.shape[3:]))


def as_flags(values: Any, users: int) -> Bool[np.ndarray, " users"]:
    flags = numeric(False if values is None else values, "synthetic", "biuf").astype(bool)
    if flags.ndim and flags.size != users:
        raise InputError(
            f"`synthetic` has {flags.size:,} flags for {users:,} channels. "
            "Select the same rows of both, or leave it out."
        )
    return flags.ravel() if flags.ndim else np.full(users, flags)


def as_route(values: Any, users: int) -> Int[np.ndarray, " users"] | None:
    numbers = as_vector(values, "route", users)
    if numbers is not None and ((numbers % 1).any() or (np.abs(numbers) > 2**53).any()):
        raise InputError("`route` must hold a whole number for each row.")
    return None if numbers is None else numbers.astype(np.int64)


def rows_by_route(route: np.ndarray, time_s: np.ndarray | None) -> list[np.ndarray]:
    """The rows of each route, in order of route number and then of time."""
    order = np.lexsort((route,) if time_s is None else (time_s, route))
    return np.split(order, np.flatnonzero(np.diff(route[order])) + 1) if len(route) else []


def as_utm_zone(value: Any) -> int | None:
    code = as_vector(value, "projection_epsg", 1)
    if code is not None and not (code[0] // 100 in (326, 327) and 1 <= code[0] % 100 <= 60):
        raise InputError(f"projection_epsg is {code[0]:g}. Give a UTM zone's code, such as 32633.")
    return None if code is None else int(code[0])


def numeric(values: Any, name: str, kinds: str = "iufc") -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers ({error}).") from None
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise InputError(f"{name} must be an array of {wanted}, not of {array.dtype}.")
    return array
