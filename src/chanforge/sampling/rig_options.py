"""What a request says about its arrays and band, checked and set beside the measured ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.port_tables import as_port_table
from chanforge.dataset.validation import parse_array_shape
from chanforge.errors import InputError
from chanforge.formats.limits import MAX_ANTENNAS, MAX_SUBCARRIERS
from chanforge.formats.patterns import as_pattern
from chanforge.measurement.pose.statements import (
    numbers,
    optional_number,
    spacings,
    stated_mounting,
)
from chanforge.radio.band import tone_spacing
from chanforge.radio.patterns import Pattern
from chanforge.radio.ports import PortTable
from chanforge.storage.atomic import PathLike

# A table of ports or of a pattern: its file, an array of its rows, or the object itself.
Table = PathLike | np.ndarray | PortTable | Pattern


class RigOptions(TypedDict, total=False):
    """The keywords of `Model.rig`, which explains them."""

    tx: int | str | tuple[int, ...] | None
    rx: int | str | tuple[int, ...] | None
    bs_ports: Table | None
    ue_ports: Table | None
    spacing: float | str | tuple[float, float] | None
    ue_spacing: float | str | tuple[float, float] | None
    bearing: float | None
    tilt: float | None
    bs_pattern: Table | None
    ue_pattern: Table | None
    carrier_hz: float | None
    portable: bool
    subcarriers: int | None
    subcarrier_spacing_hz: float | None
    subcarrier_offsets_hz: ArrayLike | None


KEYWORDS = tuple(RigOptions.__annotations__)


@dataclass(frozen=True, eq=False)
class ArrayChange:
    """At one end. `ports` is None for the measured array, and is else in the array's own frame.

    It `is_grid` if it comes from a shape, not from a table.
    """

    shape: tuple[int, ...]
    ports: PortTable | None
    keeps_pattern: bool
    pattern: Pattern | None
    is_grid: bool
    bearing_deg: float | None = None
    tilt_deg: float | None = None

    @property
    def turns(self) -> bool:
        return self.bearing_deg is not None or self.tilt_deg is not None

    def __bool__(self) -> bool:
        return self.ports is not None or not self.keeps_pattern or self.turns


@dataclass(frozen=True, eq=False)
class RigChange:
    """What differs from the measurements' own description. What doesn't is None."""

    station: ArrayChange
    user: ArrayChange
    carrier_hz: float | None
    subcarriers: int | None
    subcarrier_spacing_hz: float | None
    offsets_hz: Float[np.ndarray, " subcarriers"] | None
    portable: bool

    @classmethod
    def of(cls, hardware: Mapping[str, Any], measured: ChannelSet, uplink: bool) -> "RigChange":
        """From the keywords of `Model.rig`, for a base station that receives if `uplink`."""
        for name in sorted(hardware.keys() - set(KEYWORDS))[:1]:
            raise InputError(f"There is no keyword {name!r}. A rig's are: {', '.join(KEYWORDS)}.")
        station_side, user_side = ("rx", "tx") if uplink else ("tx", "rx")
        mounting = stated_mounting(hardware.get("bearing"), hardware.get("tilt"), None)
        station = replace(
            _array_change(hardware, measured, "bs", station_side, hardware.get("spacing")),
            bearing_deg=mounting.bearing_deg,
            tilt_deg=mounting.tilt_deg,
        )
        user = _array_change(hardware, measured, "ue", user_side, hardware.get("ue_spacing"))
        carrier = optional_number("The carrier in hertz", hardware.get("carrier_hz"), 1e6, 1e13)
        carrier = None if _same(carrier, measured.carrier_hz) else carrier
        band = _band_change(hardware, measured)
        return cls(station, user, carrier, *band, bool(hardware.get("portable")))

    @property
    def changes_band(self) -> bool:
        parts = self.subcarriers, self.subcarrier_spacing_hz, self.offsets_hz
        return any(part is not None for part in parts)

    @property
    def only_arrays(self) -> bool:
        return not (self.carrier_hz or self.changes_band or self.portable)

    def __bool__(self) -> bool:
        return bool(self.station or self.user or not self.only_arrays)


def _array_change(
    hardware: Mapping[str, Any], measured: ChannelSet, end: str, side: str, spacing: Any
) -> ArrayChange:
    own_shape, own_ports = getattr(measured, f"{side}_shape"), getattr(measured, f"{end}_ports")
    shape, table = parse_array_shape(hardware.get(side), side), hardware.get(f"{end}_ports")
    if math.prod(shape) > MAX_ANTENNAS:
        raise InputError(f"--{side} has {math.prod(shape):,} ports; the limit is {MAX_ANTENNAS:,}.")
    ports = None if table is None else as_port_table(table, f"{end}_ports")
    if ports is not None:
        if spacing is not None:
            raise InputError(f"The table of --{end}-ports has the spacing in it. Give only one.")
        if len(ports) > MAX_ANTENNAS or (shape and math.prod(shape) != len(ports)):
            raise InputError(
                f"The table of --{end}-ports has {len(ports):,} rows. Give one for each port of "
                f"--{side}, and at most {MAX_ANTENNAS:,}."
            )
        if own_ports is not None and _same_table(ports, own_ports):
            shape, ports = own_shape, None
        else:
            shape = shape or _shape_of(ports)
    elif spacing is not None and not shape and own_ports is not None:
        raise InputError(
            f"The measured array is a table of ports, which has no one spacing. Add --{side}, or "
            f"give another table (--{end}-ports)."
        )
    elif spacing is not None or (shape and (1, *shape)[-2:] != (1, *own_shape)[-2:]):
        shape = shape or own_shape
        grid = PortTable.uniform(shape, 1.0)
        ports = replace(grid, coordinates=grid.coordinates * [0, *spacings(spacing)[::-1]])
    else:
        shape = own_shape
    pattern = hardware.get(f"{end}_pattern")
    return ArrayChange(shape, ports, pattern is None, as_pattern(pattern), table is None)


def _shape_of(ports: PortTable) -> tuple[int, ...]:
    """(rows, columns) if the table lists equal rows of evenly spaced ports, and else (ports,)."""
    steps = np.diff(ports.coordinates, axis=0)
    even = np.isclose(steps, steps[:1], rtol=0, atol=0.01 * np.abs(steps[:1]).sum()).all(1)
    columns = 1 + int(np.append(even, False).argmin())
    in_rows = len(ports) % columns == 0 and np.delete(even, np.s_[columns - 1 :: columns]).all()
    is_panel = columns < len(ports) and in_rows and steps[0].any()
    return (len(ports) // columns, columns) if is_panel else (len(ports),)


def _same_table(first: PortTable, second: PortTable) -> bool:
    return (
        (first.unit == second.unit or None in (first.unit, second.unit))
        and _same(first.coordinates, second.coordinates)
        and _same(first.slants, second.slants)
        and _same(first.facings, second.facings)
    )


def _band_change(hardware: Mapping[str, Any], measured: ChannelSet) -> tuple[Any, Any, Any]:
    """The number of subcarriers, their spacing and their offsets."""
    count, offsets = hardware.get("subcarriers"), hardware.get("subcarrier_offsets_hz")
    step = optional_number("The subcarrier spacing", hardware.get("subcarrier_spacing_hz"), 1, 1e12)
    own = measured.subcarrier_offsets_hz
    if offsets is not None:
        if count is not None or step is not None:
            raise InputError(
                "Give the subcarriers' offsets, or their number and spacing: not both."
            )
        offsets = numbers(offsets, "The subcarrier offsets")
        whole_number("The number of subcarriers", len(offsets), most=MAX_SUBCARRIERS)
        return None, None, None if _same(offsets, own) else offsets
    if count is not None:
        count = whole_number("The number of subcarriers", count, most=MAX_SUBCARRIERS)
    same_count = count == math.prod(measured.channels.shape[3:])
    same_step = _same(step, None if own is None else tone_spacing(own))
    return None if same_count else count, None if same_step else step, None


def _same(first: Any, second: Any) -> bool:
    """Whether both are None, or equal as far as a table's digits go."""
    if first is None or second is None:
        return first is second
    tolerance = 1e-7 * np.abs(first).max()
    return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-7, tolerance)
