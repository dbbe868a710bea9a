"""Which axis of a stored array is which. Where two readings fit, the user is asked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from chanforge.dataset.validation import narrowed
from chanforge.errors import InputError
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.naming import listing
from chanforge.formats.variables import Variable

Axes = tuple[str, ...]

_ORDER = ("users", "rx", "tx", "subcarriers")
_SPELLINGS = {
    "users": "users?|ues?|samples?",
    "rx": "rx",
    "tx": "tx",
    "subcarriers": "subcarriers?|carriers?|sc|freq|frequency|tones?",
    "complex": "complex|re/?im|real/?imag|ri|iq",
    "_": "_|1",
}


@dataclass(frozen=True)
class Hints:
    """What is known about a stored array of channels besides its shape."""

    users: int | None = None
    rx: tuple[int, ...] = ()
    tx: tuple[int, ...] = ()
    # The variable has one of the names whose layout is fixed.
    standard: bool = False
    paper: bool = False


def given_axes(text: Any, variable: Variable, is_complex: bool) -> Axes:
    """The axes that the user named, checked against the variable."""
    names = re.split(r"[,\s]+", text.strip()) if isinstance(text, str) else list(text)
    axes = tuple(
        next((a for a, s in _SPELLINGS.items() if re.fullmatch(s, str(name).lower())), "?")
        for name in names
    )
    repeated = any(axes.count(axis) > 1 for axis in axes if axis != "_")
    if "?" in axes or "users" not in axes or repeated:
        raise InputError(
            f"--axes is {text!r}. Name each axis once, users among them, from users, rx, tx, "
            "subcarriers, complex (real and imaginary parts) and _ (an axis of length 1)."
        )
    dropped = len(axes) - len(variable.shape)
    if dropped < 0 or (dropped and not variable.trimmed):
        raise InputError(
            f"--axes names {len(axes)} axes, and {variable} has {len(variable.shape)}. "
            "Name each of them, in order."
        )
    for axis, length in zip(axes, (*variable.shape, *[1] * dropped), strict=True):
        if axis == "complex" and is_complex:
            raise InputError(f"{variable} is complex already. Leave complex out of --axes.")
        if length != {"complex": 2, "_": 1}.get(axis, length):
            raise InputError(f"the axis {axis} of {variable} has length {length}. Correct --axes.")
    return axes


def infer_axes(variable: Variable, is_complex: bool, hints: Hints) -> Axes:
    """The one reading that fits: users where the positions match, then rx, tx and subcarriers."""
    shape = variable.shape
    readings = [
        axes
        for users in _user_axes(variable, hints)
        for parts in _complex_axes(shape, users, is_complex, hints)
        for axes in _in_order(shape, users, parts, hints)
    ]
    readings = [axes for axes in readings if _fits(shape, axes, hints)] or readings
    if len(readings) == 1:
        return readings[0]
    if not readings:
        raise InputError(
            f"{variable} has more axes than users, rx, tx and subcarriers. Save one snapshot of "
            "one base station, or name the axes with --axes, using _ for those of length 1."
        )
    doubt = ", so the axes are ambiguous"
    if len({axes.index("users") for axes in readings}) > 1:
        evidence = "no" if hints.users is None else f"{hints.users:,}"
        doubt = f" and there are {evidence} positions, so the user axis is ambiguous"
    elif len({"complex" in axes for axes in readings}) > 1:
        doubt = (
            " and real values, so an axis of length 2 could be two antennas or the real and "
            "imaginary parts (powers without phase can't be used)"
        )
    elif "complex" in readings[0]:
        doubt = ", so the real/imaginary axis is ambiguous"
    choices = listing(["--axes " + ",".join(axes) for axes in readings], "or")
    raise InputError(f"{variable.name} has shape {shape}{doubt}. Name the axes: {choices}.")


def read_channels(parts: Sequence[Variable], axes: Axes) -> np.ndarray:
    """One variable, or a real and an imaginary one, as complex64 (users, rx, tx[, subcarriers])."""
    lengths = dict(zip(axes, parts[0].shape, strict=False))
    order = _ORDER if "subcarriers" in axes else _ORDER[:3]
    shape = tuple(lengths.get(axis, 1) for axis in order)
    check_channel_shape(shape)

    def read() -> np.ndarray:
        channels = np.zeros(shape, np.complex64)
        if "complex" in axes:
            targets: list[np.ndarray] = [channels.view(np.float32).reshape(*shape, 2)]
        else:
            targets = [channels] if parts[0].is_complex else [channels.real, channels.imag]
        for part, target in zip(parts, targets, strict=False):
            part.read_into(_as_stored(target, (*order, "complex"), axes[: len(part.shape)]))
        return channels

    return narrowed(read)


def _as_stored(target: np.ndarray, order: Axes, axes: Axes) -> np.ndarray:
    """A view of `target`, whose axes are `order`, with the stored array's `axes`."""
    kept = [axis for axis in order if axis in axes]
    view = target[tuple(slice(None) if axis in kept else 0 for axis in order[: target.ndim])]
    view = view.transpose([kept.index(axis) for axis in axes if axis != "_"])
    return view[tuple(None if axis == "_" else slice(None) for axis in axes)]


def _user_axes(variable: Variable, hints: Hints) -> list[int]:
    shape = variable.shape

    def longest(axis: int) -> bool:
        return shape[axis] > max(shape[:axis] + shape[axis + 1 :], default=0)

    if hints.users is None:
        sure = hints.standard or hints.paper or longest(0)
        return [0] if sure else [0, len(shape) - 1]
    matching = [axis for axis, length in enumerate(shape) if length == hints.users]
    hint = ""
    if (hints.standard or hints.paper) and matching:
        # Users come first under these names. An antenna axis may match by chance; the longest not.
        hint = " If the users are not on the first axis, name the axes with --axes."
        matching = [axis for axis in matching if axis == 0 or longest(axis)]
    if not matching:
        raise InputError(
            f"{variable.name} has shape {shape}, which doesn't match the {hints.users:,} "
            f"positions. Give one position for each channel, in the same order.{hint}"
        )
    return matching


def _complex_axes(
    shape: tuple[int, ...], users: int, is_complex: bool, hints: Hints
) -> list[int | None]:
    pairs: list[int | None] = [a for a, length in enumerate(shape) if length == 2 and a != users]
    if is_complex or not pairs:
        return [None]
    if hints.paper:
        return [1] if 1 in pairs else pairs
    if len(shape) < 4:
        return [None] if hints.standard else [None, *pairs]
    if hints.standard and len(shape) == 4 and users == 0:
        # These names fix rx and tx, but people also save two planes under them.
        return [3] if 3 in pairs else [None, *pairs]
    return pairs


def _in_order(shape: tuple[int, ...], users: int, parts: int | None, hints: Hints) -> list[Axes]:
    rest = [axis for axis in range(len(shape)) if axis not in (users, parts)]
    long = {axis for axis in rest if shape[axis] > 1}
    if len(shape) == 6 and users == 0 and parts is None and shape[2] == shape[4] == 1:
        # Sionna's (receivers, rx, transmitters, tx, time, frequency).
        rest = [1, 3, 5]
    elif len(rest) > 3 and long <= set(rest[:2]):
        rest = rest[:2]
    # Spare axes of length 1 can be left out in several ways, of which many give the same array.
    ways = {
        tuple(shape[axis] for axis in kept): kept
        for kept in combinations(rest, min(3, len(rest)))
        if long <= set(kept)
    }
    readings = []
    for lengths, kept in ways.items():
        roles: Axes = _ORDER[1:3] if lengths[2:] == (1,) and not hints.standard else _ORDER[1:]
        if hints.tx and lengths == (math.prod(hints.tx),):
            roles = ("tx",)
        names = {users: "users", parts: "complex"} | dict(zip(kept, roles, strict=False))
        readings.append(tuple(names.get(axis, "_") for axis in range(len(shape))))
    return readings


def _fits(shape: tuple[int, ...], axes: Axes, hints: Hints) -> bool:
    lengths = dict(zip(axes, shape, strict=True))
    sides = (("rx", hints.rx), ("tx", hints.tx))
    return all(math.prod(given) == lengths.get(side, 1) for side, given in sides if given)
