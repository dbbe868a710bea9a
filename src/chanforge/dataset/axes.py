"""Which axis of a stored array is which. Where two readings fit, the user is asked."""

import math
import re
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.naming import has_word, listing
from chanforge.formats.variables import Variable

Axes = tuple[str, ...]

# What the last axis of wideband channels may be stored as.
BANDS = ("subcarriers", "taps", "paths")
_SPELLINGS = {
    "users": "users?|ues?|samples?",
    "rx": "rx",
    "tx": "tx",
    "subcarriers": "subcarriers?|carriers?|sc|freq|frequency|tones?",
    "taps": "taps?",
    "paths": "paths?",
    "complex": "complex|parts|re/?im|real/?imag|ri|iq",
    "_": "_|1",
}


@dataclass(frozen=True)
class Hints:
    """What is known about a stored array of channels besides its shape."""

    users: int | None = None
    rx: tuple[int, ...] = ()
    tx: tuple[int, ...] = ()
    # The variable has one of the names whose layout is fixed, and perhaps our description too.
    standard: bool = False
    described: bool = False
    paper: bool = False
    # What a third axis would be, and whether anything says that there is one.
    band: str = "subcarriers"
    wideband: bool = False


def given_axes(text: Any, variable: Variable, is_complex: bool) -> Axes:
    """The axes that the user named, checked against the variable."""
    names = re.split(r"[,\s]+", text.strip()) if isinstance(text, str) else list(text)
    axes = tuple(
        next((a for a, s in _SPELLINGS.items() if re.fullmatch(s, str(name).lower())), "?")
        for name in names
    )
    kinds = [BANDS[0] if axis in BANDS else axis for axis in axes if axis != "_"]
    if "?" in axes or "users" not in axes or len(set(kinds)) < len(kinds):
        raise InputError(
            f"--axes is {text!r}. Name each axis once, users among them, from users, rx, tx, "
            "subcarriers (or taps, or paths), complex (two parts) and _ (an axis of length 1)."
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
    if len(shape) == 2 and has_word("".join(variable.dimensions[1:]), "antennas?|host(name)?"):
        return ("users", "tx")
    usual = [
        axes
        for users in _user_axes(variable, hints)
        for parts in _complex_axes(shape, users, is_complex, hints)
        for axes in _in_order(shape, users, parts, hints)
    ]
    if not usual:
        raise InputError(
            f"{variable} has more axes than users, rx, tx and subcarriers. Save one snapshot of "
            "one base station, or name the axes with --axes, using _ for those of length 1."
        )
    others = [other for axes in usual for other in _reorderings(shape, axes, hints.band)]
    fitting = [axes for axes in usual if _fits(shape, axes, hints)]
    readings = fitting or usual
    if len(readings) == 1 and not hints.standard:
        if fitting and ((hints.rx and hints.tx) or _is_usual(shape, fitting[0], hints)):
            return fitting[0]
        readings = [axes for axes in others if _fits(shape, axes, hints)] or readings
    if len(readings) == 1:
        return readings[0]
    doubt, more = ", and antennas look like subcarriers", ", or give --tx and --rx"
    if len({axes.index("users") for axes in readings}) > 1:
        evidence = "no" if hints.users is None else f"{hints.users:,}"
        doubt, more = f" and there are {evidence} positions, so the user axis is ambiguous", ""
        more += " (with subcarriers in place of rx or tx for a band)" * (len(shape) < 4)
    elif len({"complex" in axes for axes in readings}) > 1:
        doubt = (
            " and real values, so an axis of length 2 could be two antennas or the real and "
            "imaginary parts (powers without phase can't be used)"
        )
    elif len({axes.index("complex") for axes in readings if "complex" in axes}) > 1:
        doubt = ", so the real/imaginary axis is ambiguous"
    choices = listing(["--axes " + ",".join(axes) for axes in readings], "or")
    raise InputError(f"{variable.name} has shape {shape}{doubt}. Name the axes: {choices}{more}.")


def in_standard_order(values: np.ndarray, axes: Axes) -> np.ndarray:
    """A view of `values` as (users, rx, tx[, band][, complex])."""
    order = ["users", "rx", "tx", *(axis for axis in (*BANDS, "complex") if axis in axes)]
    lengths = dict(zip(axes, values.shape, strict=False))
    stored = sorted(range(values.ndim), key=lambda a: [*order, "_"].index(axes[a]))
    return values.transpose(stored).reshape([lengths.get(axis, 1) for axis in order])


def is_sionna(shape: tuple[int, ...]) -> bool:
    """Whether this is (receivers, rx, one transmitter, tx) and two more axes."""
    return len(shape) == 6 and shape[2] == 1 and 1 in shape[4:]


def _is_usual(shape: tuple[int, ...], axes: Axes, hints: Hints) -> bool:
    """Whether the lengths are those of two arrays, which a band would rarely have."""
    lengths = dict(zip(axes, shape, strict=True))
    rx, tx, banded = lengths.get("rx", 1), lengths.get("tx", 1), hints.band in axes
    if is_sionna(shape) and axes[0] == "users":
        return shape[4] == 1 or hints.band != "subcarriers"
    small = rx <= min(8, max(4, tx)) if banded else min(rx, tx) <= 8 and not hints.wideband
    return hints.paper or (small and rx.bit_count() == tx.bit_count() == 1)


def _reorderings(shape: tuple[int, ...], axes: Axes, band: str) -> list[Axes]:
    """Every way to call the long axes rx, tx and the band."""
    free = [a for a, axis in enumerate(axes) if axis not in ("users", "complex")]
    long = [a for a in free if shape[a] > 1]
    ways = (
        dict(zip(long, roles, strict=True)) for roles in permutations(("rx", "tx", band), len(long))
    )
    return [
        tuple(w.get(a, "_") if a in free else axis for a, axis in enumerate(axes)) for w in ways
    ]


def _user_axes(variable: Variable, hints: Hints) -> list[int]:
    shape, last = variable.shape, len(variable.shape) - 1

    def longest(axis: int) -> bool:
        return shape[axis] > max(shape[:axis] + shape[axis + 1 :], default=0)

    def usual(users: int) -> bool:
        return any(_is_usual(shape, axes, hints) for axes in _in_order(shape, users, None, hints))

    if hints.users is None:
        named = hints.standard and (not longest(last) or (usual(0) and not usual(last)))
        return [0] if hints.described or hints.paper or longest(0) or named else [0, last]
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
    return matching[:1] if is_sionna(shape) else matching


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
    if is_sionna(shape) and users == 0 and parts is None:
        # Its last axes are (time, frequency), or (path, time).
        rest = [1, 3, 4 if shape[4] > 1 else 5]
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
        narrow = lengths[2:] == (1,) and not hints.standard and hints.band != "paths"
        roles: Axes = ("rx", "tx") if narrow else ("rx", "tx", hints.band)
        if hints.tx and lengths == (math.prod(hints.tx),):
            roles = ("tx",)
        names = {users: "users", parts: "complex"} | dict(zip(kept, roles, strict=False))
        readings.append(tuple(names.get(axis, "_") for axis in range(len(shape))))
    return readings


def _fits(shape: tuple[int, ...], axes: Axes, hints: Hints) -> bool:
    lengths = dict(zip(axes, shape, strict=True))
    sides = (("rx", hints.rx), ("tx", hints.tx))
    return all(math.prod(given) == lengths.get(side, 1) for side, given in sides if given)
