"""Stored values into channels: from two real parts, and from taps or paths."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from jaxtyping import Float

from chanforge.dataset.axes import Axes, in_standard_order
from chanforge.dataset.reading import PARTS, ReadingOptions
from chanforge.errors import InputError
from chanforge.formats.limits import MAX_SUBCARRIERS
from chanforge.formats.naming import has_word, listing
from chanforge.formats.units import SECONDS, unit_in
from chanforge.formats.variables import Variable

MAGNITUDE = "amp|amplitudes?|mag|magnitudes?|abs|gains?|powers?|dbm?"
PHASE = "pha|phases?|angles?|arg|deg|degrees|rad|radians"
_TURNS = {"radians": 2 * np.pi, "degrees": 360.0}


def joined(first: np.ndarray, second: np.ndarray, parts: str) -> np.ndarray:
    """The complex64 values of two real arrays that hold `parts`."""
    given = dict(zip(parts.split(","), (first, second), strict=True))
    values = np.empty(first.shape, np.complex64)
    if "real" in given:
        values.real, values.imag = given["real"], given["imag"]
        return values
    angle = given["radians"] if "radians" in given else given["degrees"] * (np.pi / 180)
    values.real, values.imag = np.cos(angle), np.sin(angle)
    del angle
    if "power" in given:
        given["linear"] = np.sqrt(given["power"])
    values *= given["linear"] if "linear" in given else 10 ** (given["db"] / 20)
    return values


def infer_parts(variables: Sequence[Variable], first: np.ndarray, second: np.ndarray) -> str:
    """Which of `PARTS` these samples of a pair of variables, or of an axis, are."""
    kept = np.isfinite(first) & np.isfinite(second) & ((first != 0) | (second != 0))
    first, second = first[kept].astype(float), second[kept].astype(float)
    names = [variable.title for variable in variables]
    if not second.any():
        return PARTS[0]
    named = len(names) == 2 and any(has_word(name, PHASE) for name in names)
    if not named and _are_alike(first, second):
        return PARTS[0]
    phase_first = (
        has_word(names[0], PHASE) if named else _filled_turns(first) > _filled_turns(second)
    )
    way = -1 if phase_first else 1
    (size, angle), (size_name, angle_name) = (first, second)[::way], (names * 2)[:2][::way]
    # Without a unit in the name, only values that rule the other unit out decide.
    plain = ["power"] if has_word(size_name, "powers?") else ["linear"]
    plain += ["power"] * has_word(size_name, "gains?")
    sizes = plain if size.max() < 1 else [*plain, "db"]
    sizes = ["db"] if has_word(size_name, "dbm?") or size.min() < 0 else sizes
    angles = [unit for unit in _TURNS if has_word(angle_name, f"{unit[:3]}|{unit}")]
    angles = angles or _filled_turns(angle) or list(_TURNS)[: 1 + (np.abs(angle).max() > 6.3)]
    readings = [PARTS[0]] * (not named) + [",".join((s, a)[::way]) for s in sizes for a in angles]
    if len(readings) > 1:
        raise InputError(
            f"the two parts of {listing(variables)} run from {first.min():.3g} to "
            f"{first.max():.3g} and from {second.min():.3g} to {second.max():.3g}, as a magnitude "
            f"and a phase may. Say what they are: --parts {listing(readings, 'or')}."
        )
    return readings[0]


def is_offset(parts: np.ndarray) -> bool:
    """Whether real values lie between 0 and 1 about 0.5, as CsiNet's do."""
    inside = parts.min() > -0.01 and parts.max() < 1.01
    return bool(inside and abs(np.median(parts) - 0.5) < 0.02 and np.ptp(parts))


def check_not_taps(sample: np.ndarray, name: str, axes: Axes) -> None:
    """Subcarriers have much the same mean power, and delay taps don't."""
    power = np.nan_to_num(np.abs(sample).astype(float) ** 2).sum((1, 2))
    profile = np.sort((power / (power.sum(1, keepdims=True) + 1e-300)).sum(0))
    if len(profile) >= 4 and profile[: len(profile) // 2].sum() < 0.1 * profile.sum():
        named = ",".join(axes)
        raise InputError(
            f"half of the last axis of {name} holds nearly all the power, as with delay taps. Say "
            f"what it is: --axes {named.replace('subcarriers', 'taps')} or --axes {named}."
        )


def path_offsets_hz(options: ReadingOptions) -> Float[np.ndarray, " subcarriers"] | None:
    """Where to sum paths: about the carrier, or over a range from it. None for at it."""
    if (subcarriers := options.subcarriers) is None:
        options.refuse(("subcarrier_spacing_hz",), "needs --subcarriers N for a file of paths")
        return None
    try:
        bounds = [int(bound) for bound in str(subcarriers).split(":")]
        centred = (-(bounds[0] // 2), math.ceil(bounds[0] / 2))
        indices = range(*(bounds if len(bounds) > 1 else centred))
        valid = 1 <= len(indices) <= MAX_SUBCARRIERS
    except (ValueError, TypeError, OverflowError):
        valid = False
    if not valid:
        raise InputError(
            f"--subcarriers is {subcarriers!r}. Give a number from 1 to {MAX_SUBCARRIERS:,}, "
            "or a range such as 0:64:4."
        )
    if options.subcarrier_spacing_hz is None and any(indices):
        raise InputError("--subcarriers needs --subcarrier-spacing-hz, such as 120e3.")
    return np.array(indices) * float(options.subcarrier_spacing_hz or 0) if any(indices) else None


def find_delays(
    variables: Sequence[Variable], stored: Variable, axes: Axes
) -> tuple[Variable, Axes] | None:
    """The variable with the delay of each of the `paths` of `stored`, and its axes."""
    long = [(axis, n) for axis, n in zip(axes, stored.shape, strict=False) if n > 1]
    for variable in delay_variables(variables):
        lengths = [n for n in variable.shape if n > 1]
        ways = [dict(way) for way in combinations(long, len(lengths))]
        ways = [
            w
            for w in ways
            if list(w.values()) == lengths and ("paths" in w) == ("paths" in dict(long))
        ]
        if ways:
            names = iter(max(ways, key=lambda way: "users" in way))
            return variable, tuple(next(names) if n > 1 else "_" for n in variable.shape)
    return None


def delay_variables(variables: Sequence[Variable]) -> list[Variable]:
    named = [v for v in variables if has_word(v.label, "taus?|delays?|toas?") and not v.problem]
    return [v for v in named if not has_word(v.label, "spread|rms|mean|max|individual")]


def delays_s(variable: Variable, axes: Axes, rows: np.ndarray) -> np.ndarray:
    """The delays of these users, with axes that broadcast against their gains."""
    values = variable.read(rows, axes.index("users")) if "users" in axes else variable.read()
    values = in_standard_order(values, (*axes, "paths"))
    return np.where(values == -1, np.nan, values * (unit_in(variable.title, SECONDS) or 1.0))


def _filled_turns(angles: np.ndarray) -> list[str]:
    """The unit in which these values run over one turn, from zero or about it, if there is one."""
    return [
        unit
        for unit, turn in _TURNS.items()
        for start in (0, -turn / 2)
        if np.allclose([angles.min(), angles.max()], [start, start + turn], 0, 0.02 * turn)
    ]


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both could be drawn from one distribution, as a fading channel's parts are."""
    both = np.concatenate([first, second])
    shares = [np.searchsorted(np.sort(x), both, "right") / len(x) for x in (first, second)]
    one_signed = both.min() >= 0 and len(first) > 16 and not is_offset(both)
    distance = float(np.abs(shares[0] - shares[1]).max())
    return not one_signed and distance < 0.25 + 2 / math.sqrt(len(first))
