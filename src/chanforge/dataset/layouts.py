"""Arrays that a known program saved, rearranged into variables like anyone else's."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chanforge.dataset.values import is_offset
from chanforge.errors import InputError
from chanforge.formats.contents import choose_station
from chanforge.formats.naming import has_word
from chanforge.formats.variables import Rows, Variable, in_memory

_GENERATED = re.compile(r"(.*/user(?:\{(\d+)\})?)/channel")
_CSINET = (2, 32, 32)

Rearranged = tuple[list[Variable], str] | None


def deepmimo_cells(variables: Sequence[Variable], bs: int | None) -> Rearranged:
    """What DeepMIMO's MATLAB generator returns: dataset{bs}.user{j}.channel and .loc."""
    by_name = {variable.name: variable for variable in variables}
    stations = {int(m[2] or 1): m[1] for name in by_name if (m := _GENERATED.fullmatch(name))}
    if not stations:
        return None
    number, origin = choose_station(list(stations), bs)
    users = stations[number]
    names = {f"{users}/channel": "channels", f"{users}/loc": "positions"}
    found = [replace(by_name[old], name=new) for old, new in names.items() if old in by_name]
    if (places := by_name.get(f"{users.rpartition('/')[0]}/loc")) and places.size % 3 == 0:
        found.append(in_memory("bs_position", places.read().reshape(-1, 3)[number - 1]))
    return found, f"DeepMIMO's MATLAB generator, {origin}"


def csinet_rows(variables: Sequence[Variable]) -> Rearranged:
    """CsiNet's rows: real and imaginary planes of 32 angles by 32 delays, plus 0.5."""
    flat = [v for v in variables if v.shape[1:] == (2048,) and v.size and v.dtype.kind == "f"]
    if len(flat) != 1 or not is_offset(flat[0].read(np.arange(min(16, flat[0].shape[0])))):
        return None

    def take(rows: Rows, axis: int) -> np.ndarray:
        planes = np.subtract(flat[0].read(rows), 0.5, dtype=np.float32).reshape(-1, 1, *_CSINET)
        channels = planes[:, :, 0] + 1j * planes[:, :, 1]
        for channel in channels:
            channel[...] = np.fft.fftshift(np.fft.fft(np.fft.ifft(channel, axis=1)), -1)
        return channels

    shape = (flat[0].shape[0], 1, *_CSINET[1:])
    found = [Variable("channels", shape, np.dtype("c8"), take), in_memory("rx_shape", np.ones(1))]
    note = f"{flat[0]} as CsiNet's angles and delays, less 0.5, turned to antennas and subcarriers"
    return found + [variable for variable in variables if variable is not flat[0]], note


def user_grid(variables: Sequence[Variable]) -> Rearranged:
    """Users on several axes, as Techtile's (experiment, cycle), with NaN where there is none."""
    planes = [v for v in variables if has_word(v.label, "[xy]") and v.dtype.kind in "iuf"]
    planes = [v for v in planes if len(v.shape) > 1 and (v.dimensions or min(v.shape) > 1)]
    if len(planes) != 2 or (grid := planes[0].shape) != planes[1].shape:
        return None
    gridded = [v for v in variables if v.shape[: len(grid)] == grid]
    values = {v.name: v.read().reshape(-1, *v.shape[len(grid) :]) for v in gridded}
    measured = [each for each in values.values() if each.ndim > 1 or each is values[planes[0].name]]
    if len(measured) < 2:
        return None
    kept = ~np.any([np.isnan(each).reshape(len(each), -1).all(1) for each in measured], 0)
    if not kept.any():
        raise InputError("no user has both a position and a channel: all of them are NaN.")
    found = [
        replace(in_memory(v.name, values[v.name][kept]), dimensions=v.dimensions[len(grid) - 1 :])
        for v in gridded
    ]
    note = f"users on axes {grid}, less {(~kept).sum():,} with only NaN for a channel or position"
    return found + [variable for variable in variables if variable not in gridded], note
