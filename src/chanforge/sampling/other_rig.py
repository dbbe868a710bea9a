"""Another rig on a fitted site: what stays as measured, what is refused and what is assumed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.measurement.pose.statements import SPACINGS
from chanforge.radio.arrays import SPEED_OF_LIGHT, array_axes
from chanforge.radio.band import tone_spacing
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas, Rig
from chanforge.sampling.port_frames import grid_axes, into_own_frame, rows_among
from chanforge.sampling.rig_options import ArrayChange, RigChange
from chanforge.site.interface import Support

NEEDS_CARRIER = "needs the carrier, which the measurements didn't state. Fit with --carrier-hz."
SURROUNDED = (
    "The base station's ports stand so far apart that each reaches a user from its own direction, "
    "and the model's paths have one direction of arrival."
)
# A mounting this close to the one that was found, in radians, is that one.
_SAME_TURN = 0.01
# In wavelengths: ports that are closer than this are in one place.
_SAME_PLACE = 0.01


@dataclass(frozen=True, eq=False)
class _End:
    """One end of the measuring rig, and what it could show."""

    name: str
    option: str
    antennas: Antennas
    table: PortTable | None
    shape: tuple[int, ...]
    axes: int
    polarisations: int


class Rigging:
    """Puts other hardware in the place of the rig `measured`, and tells `say` what it assumes."""

    def __init__(
        self, measured: Rig, support: Support, layout: ChannelSet, say: Callable[[str], None]
    ) -> None:
        self._measured, self._support, self._layout, self._say = measured, support, layout, say
        shapes = (layout.tx_shape, layout.rx_shape)[:: -1 if measured.uplink else 1]
        station = layout.bs_ports, shapes[0], support.station_axes, support.station_polarisations
        user = layout.ue_ports, shapes[1], support.user_axes, support.user_polarisations
        self._ends = (
            _End("base station", "--bs", measured.station, *station),
            _End("user", "--ue", measured.user, *user),
        )

    def changed(self, change: RigChange) -> tuple[Rig, ChannelSet] | None:
        """The rig and the layout of its channels, or None if it is the measuring rig after all."""
        measured, changes = self._measured, (change.station, change.user)
        if change.carrier_hz and not self._support.carrier:
            raise InputError(f"Another carrier {NEEDS_CARRIER}")
        carrier = change.carrier_hz or measured.carrier_hz
        arrays = [self._array(*pair, carrier) for pair in zip(self._ends, changes, strict=True)]
        kept = all(new is end.antennas for new, end in zip(arrays, self._ends, strict=True))
        if kept and change.only_arrays:
            return None
        if not self._support.directions:
            raise InputError(
                "The model learned this site port by port, and found no directions that another "
                "rig could use. The fit's findings say what may help, such as a table of the base "
                "station's ports (--bs-ports) in the users' frame."
            )
        if self._support.surrounding and self._sees_more(self._ends[1], arrays[1]):
            raise InputError(
                f"{SURROUNDED} It can't draw for several antennas at the user. Ask for a route "
                "through their places instead (--routes)."
            )
        offsets = self._offsets(change) if change.changes_band else measured.offsets_hz
        if offsets is not None and self._support.carrier and np.abs(offsets).max() >= carrier:
            raise InputError("The band is wider than the carrier allows. Give both in hertz.")
        rig = Rig(arrays[0], arrays[1], carrier, offsets, measured.uplink).ideal()
        self._state_assumptions(rig)
        return rig, self._layout_of(rig, change)

    def _array(self, end: _End, change: ArrayChange, carrier_hz: float) -> Antennas:
        """The measured array itself, if `change` only describes that again."""
        own = array = end.antennas
        # Measured ports keep their places in wavelengths, unless their table gave metres.
        scale = 1.0 if _is_in_metres(end) else self._measured.carrier_hz / carrier_hz
        if change.ports is not None:
            if change.ports.unit == "metres" and not self._support.carrier:
                raise InputError(f"A table of ports in metres {NEEDS_CARRIER}")
            new = Antennas.of(change.ports, carrier_hz)
            if change.is_grid:
                self._check_frame(end, change.ports)
                axes = grid_axes(own, end.shape if end.table is None else None, change.shape)
                new = replace(new, positions_m=new.positions_m @ axes)
            elif (places := self._in_measured_frame(end, change.ports)) is not None:
                new = replace(new, positions_m=scale * places)
            else:
                self._check_frame(end, change.ports)
            slants = self._slants(end, change.ports)
            new = replace(new, slants_deg=slants, axes=own.axes, pattern=own.pattern)
            array = own if _same_ports(new, own, self._measured.wavelength_m) else new
        elif scale != 1:
            array = replace(own, positions_m=scale * own.positions_m)
        if change.turns:
            axes = self._turned(own.axes, change.bearing_deg, change.tilt_deg)
            array = (
                array if np.allclose(axes, own.axes, atol=_SAME_TURN) else replace(array, axes=axes)
            )
        gains = [0 if p is None else p.gains_db for p in (change.pattern, own.pattern)]
        if not change.keeps_pattern and not np.allclose(gains[0], gains[1], atol=0.01):
            array = replace(array, pattern=change.pattern)
        return array

    def _in_measured_frame(self, end: _End, ports: PortTable) -> np.ndarray | None:
        """The places of `ports` beside the measured ones, if both tables share a frame."""
        table = end.table
        if table is None or len({ports.unit, table.unit} - {None}) > 1:
            return None
        rows, is_measured = rows_among(ports, table)
        if is_measured.all():
            return end.antennas.positions_m[rows]
        centre, middle = table.coordinates.mean(0), ports.coordinates.mean(0)
        # A table about its own origin is in the array's frame, as that of any new array is.
        is_apart = np.linalg.norm(middle - centre) < np.linalg.norm(middle)
        is_spread = self._support.surrounding and end is self._ends[0]
        if not (is_apart and (is_spread or 2 * is_measured.sum() >= min(len(ports), len(table)))):
            return None
        places = (ports.coordinates - centre) @ into_own_frame(table, end.antennas)
        return np.where(is_measured[:, None], end.antennas.positions_m[rows], places)

    def _check_frame(self, end: _End, ports: PortTable) -> None:
        """`fit` finds a table's frame and unit from the data, but a new array has no data."""
        places = np.unique(ports.coordinates, axis=0)
        if len(places) < 2:
            return
        if np.linalg.norm(places.mean(0)) > 10 * np.linalg.norm(np.ptp(places, axis=0)):
            raise InputError(
                f"The {end.name}'s new ports lie far from the origin, as in the site's frame. Give "
                "them in the array's own: x ahead, y left and z up, about its centre."
            )
        step = float(np.median(KDTree(places).query(places, [2])[0]))
        if ports.unit != "metres" and (
            step < SPACINGS[0] or (step > SPACINGS[1] and not ports.unit)
        ):
            raise InputError(
                f"The {end.name}'s new ports would be {step:.3g} wavelengths apart. Give a spacing "
                "in wavelengths, or a table whose columns name their unit, as in `y (mm)`."
            )
        if (np.ptp(places, axis=0) > 0).tolist() == [True, True, False]:
            self._say(
                f"The {end.name}'s new ports lie in a level plane, as x is ahead and y to the "
                "left. An upright panel has the columns y and z."
            )

    def _slants(self, end: _End, ports: PortTable) -> Float[np.ndarray, " ports"]:
        """As given; else the measured ones, where the table has as many polarisations."""
        own = np.array(list(dict.fromkeys(end.antennas.slants_deg.tolist())), float)
        as_measured = ports.slants_deg is None and ports.polarisations.max() + 1 == len(own)
        slants = own[ports.polarisations] if as_measured else ports.slants
        if end.polarisations < 2 and np.abs(np.sin(np.radians(slants - own[0]))).max() > 0.01:
            raise InputError(
                f"The {end.name} measured one polarisation, taken as a slant of {own[0]:g}°, which "
                "says nothing of a second. Give all its ports that slant, or fit on measurements "
                f"with two polarisations and their table ({end.option}-ports)."
            )
        if ports.slants_deg is None and len(own) > 1 and not ports.polarisations.any():
            self._say(
                f"The {end.name}'s new array has one polarisation, the vertical. For two, give a "
                f"table of ports with their slants ({end.option}-ports)."
            )
        return slants

    def _turned(
        self, axes: Float[np.ndarray, "3 3"], bearing_deg: float | None, tilt_deg: float | None
    ) -> Float[np.ndarray, "3 3"]:
        if not self._support.orientation:
            raise InputError(open_pose("a bearing or a tilt has nothing to turn it from"))
        x, y, z = axes[:, 0]
        tilt = -math.atan2(z, math.hypot(x, y))
        # A panel that faces straight down has its bearing along its rows.
        x, y, _ = axes[:, 0] if math.hypot(x, y) > _SAME_TURN else -z * axes[:, 2]
        bearing = math.atan2(y, x)
        roll = array_axes(bearing, tilt).T @ axes
        bearing = bearing if bearing_deg is None else math.radians(bearing_deg)
        return array_axes(bearing, tilt if tilt_deg is None else math.radians(tilt_deg)) @ roll

    def _offsets(self, change: RigChange) -> Float[np.ndarray, " subcarriers"] | None:
        own, offsets = self._measured.tones_hz, change.offsets_hz
        count = change.subcarriers or len(own)
        if offsets is None and count == 1:
            return None
        if not self._support.delays:
            raise InputError(
                "The measurements have one subcarrier, which shows no delays, so the model can't "
                "draw a band. Fit on measurements with several subcarriers."
            )
        if not self._support.band and (offsets is not None or change.subcarrier_spacing_hz):
            raise InputError(
                "The measurements didn't state their subcarrier spacing, so no delay is known in "
                "seconds. Fit with --subcarrier-spacing-hz, or change only the number of "
                "subcarriers."
            )
        if offsets is not None:
            return offsets
        spacing = change.subcarrier_spacing_hz or tone_spacing(own) or 0.0
        return (np.arange(count) - count // 2) * spacing

    def _state_assumptions(self, rig: Rig) -> None:
        measured = self._measured
        if rig.carrier_hz != measured.carrier_hz:
            self._say(
                f"At {rig.carrier_hz / 1e9:g} GHz the model assumes the paths that it found at "
                f"{measured.carrier_hz / 1e9:g} GHz, with gains changed by "
                f"{20 * math.log10(measured.carrier_hz / rig.carrier_hz):+.1f} dB as in free "
                "space. Walls, edges and blockage differ in truth. Arrays keep their size in "
                "wavelengths, unless a table gives metres."
            )
        if measured.station.responses is not None and measured.station.responses.imag.any():
            self._say("This is another rig, so its channels have none of the measured cables.")
        if np.ptp(rig.tones_hz) > 1.25 * np.ptp(measured.tones_hz):
            self._say(
                "The band is wider than the measured one, which couldn't tell apart paths that "
                "arrive close together: the finer detail in delay comes from a prior."
            )
        for end, array in zip(self._ends, (rig.station, rig.user), strict=True):
            repatterned = array.pattern is not end.antennas.pattern
            if repatterned and end.antennas.pattern is None:
                self._say(
                    f"The {end.name} is taken to have measured with isotropic elements. If it "
                    f"didn't, fit with {end.option}-pattern, or its pattern counts twice."
                )
            if (repatterned and end.axes < 2) or self._sees_more(end, array):
                self._say(f"The {end.name} measured with {_UNSEEN[end.axes]} drawn from a prior.")

    def _sees_more(self, end: _End, array: Antennas) -> bool:
        """Whether `array` reaches along an axis on which the measured one told no directions."""
        own, new = (each.positions_m @ each.axes.T for each in (end.antennas, array))
        tolerance = _SAME_PLACE * self._measured.wavelength_m
        spreads, axes = np.linalg.eigh(own.T @ own / len(own))
        resolved = end.axes + (end.axes == 2 and spreads[0] > tolerance**2)
        unseen = axes[:, : 3 - resolved]
        reach = [np.abs(ports @ unseen).max(initial=0) for ports in (own, new)]
        return bool(reach[1] > reach[0] + tolerance)

    def _layout_of(self, rig: Rig, change: RigChange) -> ChannelSet:
        description = self._layout.description() | {"bs_side": "rx" if rig.uplink else "tx"}
        sides = ("rx", "tx") if rig.uplink else ("tx", "rx")
        ends = zip(("bs", "ue"), sides, (change.station, change.user), strict=True)
        for (end, side, changed), array in zip(ends, (rig.station, rig.user), strict=True):
            description[f"{side}_shape"] = changed.shape
            if changed.ports is not None or (changed.turns and description[f"{end}_ports"]):
                description[f"{end}_ports"] = _table_of(array, changed.shape, rig.carrier_hz)
        if change.carrier_hz:
            description["carrier_hz"] = rig.carrier_hz
        if change.changes_band:
            description["subcarrier_offsets_hz"] = rig.offsets_hz if self._support.band else None
        nobody = np.empty((0, *rig.channel_shape), np.complex64), np.empty((0, 3))
        return ChannelSet(*nobody, source="generated", **description)


def open_pose(consequence: str) -> str:
    return (
        f"The fit left open which way the base station's array faces, so {consequence}. Fit with "
        "its position and bearing (--bs-position, --bearing), or with more users in line of sight."
    )


_UNSEEN = (
    "one antenna, which tells no directions: all but what the site's geometry gives is",
    "a line of antennas, which tells one angle: the other, such as the elevation, is",
    "a flat array, which can't tell its front from its back: a path's side is",
)


def _same_ports(first: Antennas, second: Antennas, wavelength_m: float) -> bool:
    if len(first) != len(second):
        return False
    facings = [np.eye(1, 3) if each.facings is None else each.facings for each in (first, second)]
    return bool(
        np.abs(first.positions_m - second.positions_m).max() < _SAME_PLACE * wavelength_m
        and np.allclose(first.slants_deg, second.slants_deg)
        and np.allclose(facings[0], facings[1], atol=1e-3)
    )


def _is_in_metres(end: _End) -> bool:
    """Whether the fit read this end's table as metres, which the table itself needn't say."""
    if end.table is None:
        return False
    sizes = end.table.coordinates.var(0).sum(), end.antennas.positions_m.var(0).sum()
    return math.isclose(*sizes, rel_tol=1e-3)


def _table_of(array: Antennas, shape: tuple[int, ...], carrier_hz: float) -> PortTable | None:
    """None for the array that `shape` stands for by itself."""
    plain = Antennas.of(PortTable.uniform(shape), carrier_hz)
    if _same_ports(array, plain, SPEED_OF_LIGHT / carrier_hz):
        return None
    polarisations = np.unique(-array.slants_deg, return_inverse=True)[1]
    coordinates = (array.positions_m * carrier_hz / SPEED_OF_LIGHT).round(9)
    return PortTable(coordinates, polarisations, "wavelengths", array.slants_deg, array.facings)
