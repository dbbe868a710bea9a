"""The one form in which channels pass through the package."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float

from chanforge.checks import check_choice
from chanforge.dataset import validation
from chanforge.dataset.port_tables import as_port_table
from chanforge.errors import InputError
from chanforge.formats.degrees import looks_like_degrees, to_degrees, to_metres
from chanforge.radio.ports import PortTable
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import naming

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DESCRIPTION = (
    "rx_shape",
    "tx_shape",
    "bs_position",
    "carrier_hz",
    "subcarrier_offsets_hz",
    "projection_epsg",
    "bs_ports",
    "ue_ports",
    "bs_side",
)
ROWS = ("channels", "positions", "synthetic", "route", "time_s")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class ChannelSet:
    """Channels of one base station, with the positions of their users.

    Arguments may be anything that NumPy can turn into an array. Those that already have the right
    type are shared, not copied.

    Attributes:
        channels: complex64 (users, rx, tx) or (users, rx, tx, subcarriers), in the antenna domain
            and in any unit. All zero means no path.
        positions: float64 (users, 3) in metres, or None. Given as (users, 2), heights are zero.
        rx_shape, tx_shape: (antennas,) or (rows, columns), with columns counting fastest.
        bs_position: float64 (3,), in the frame of `positions`.
        carrier_hz: the carrier frequency.
        subcarrier_offsets_hz: float64 (subcarriers,), from the carrier.
        synthetic: bool (users,), true for generated rows.
        source: what messages call this set.
        projection_epsg: the UTM zone of `positions`, if they came as latitude and longitude.
        route: int64 (users,), the route that each row is a snapshot of, or None.
        time_s: float64 (users,), the time of each snapshot, or None.
        bs_ports, ue_ports: each end's `PortTable`, or None. A file or coordinates may be given.
        bs_side: "tx" or "rx", the axis of the base station's antennas, where that is known.
    """

    channels: np.ndarray
    positions: np.ndarray | None = None
    rx_shape: tuple[int, ...] = ()
    tx_shape: tuple[int, ...] = ()
    bs_position: np.ndarray | None = None
    carrier_hz: float | None = None
    subcarrier_offsets_hz: np.ndarray | None = None
    synthetic: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    source: str = "channels"
    projection_epsg: int | None = None
    route: np.ndarray | None = None
    time_s: np.ndarray | None = None
    bs_ports: PortTable | None = None
    ue_ports: PortTable | None = None
    bs_side: str | None = None

    def __init__(
        self,
        channels: Any,
        positions: Any = None,
        rx_shape: Any = (),
        tx_shape: Any = (),
        bs_position: Any = None,
        carrier_hz: Any = None,
        subcarrier_offsets_hz: Any = None,
        synthetic: Any = None,
        source: str = "channels",
        projection_epsg: Any = None,
        route: Any = None,
        time_s: Any = None,
        bs_ports: Any = None,
        ue_ports: Any = None,
        bs_side: str | None = None,
    ) -> None:
        bs_ports = None if bs_ports is None else as_port_table(bs_ports, "bs_ports")
        ue_ports = None if ue_ports is None else as_port_table(ue_ports, "ue_ports")
        with naming(source):
            channels = validation.as_channels(channels)
            given, positions = positions, validation.as_positions(positions, len(channels))
            validation.check_finite(channels, positions)
            vars(self).update(
                channels=channels,
                positions=positions,
                rx_shape=validation.as_array_shape(rx_shape, "rx", channels.shape[1]),
                tx_shape=validation.as_array_shape(tx_shape, "tx", channels.shape[2]),
                bs_position=validation.as_station(bs_position, "bs_position", given),
                carrier_hz=validation.as_frequency(carrier_hz),
                subcarrier_offsets_hz=validation.as_offsets(subcarrier_offsets_hz, channels),
                synthetic=validation.as_flags(synthetic, len(channels)),
                source=source,
                projection_epsg=validation.as_utm_zone(projection_epsg),
                route=validation.as_route(route, len(channels)),
                time_s=validation.as_vector(time_s, "time_s", len(channels)),
                bs_ports=bs_ports,
                ue_ports=ue_ports,
                bs_side=bs_side,
            )
            if not self._possible_sides(bs_side):
                counts = [f"{len(t)} {n}" for n in DESCRIPTION[-3:-1] if (t := getattr(self, n))]
                raise InputError(
                    f"{' and '.join(counts)} don't fit channels with {channels.shape[1]} receive "
                    f"and {channels.shape[2]} transmit antennas"
                    f"{f', the base station at {bs_side}' if bs_side else ''}. Give a row for "
                    "each port."
                )

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, rows: Any) -> "ChannelSet":
        """The users that a slice, a mask, indices or one index select."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        if isinstance(rows, tuple):
            raise TypeError("A ChannelSet is indexed by users only; index its `channels` instead.")
        return self.with_rows(**{name: each[rows] for name, each in self.rows().items()})

    def __repr__(self) -> str:
        located = "without" if self.positions is None else "with"
        return f"<ChannelSet {self.source!r}: {self.channels.shape}, {located} positions>"

    def __getitems__(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """What torch's DataLoader asks for, and collates into a dict of tensors."""
        arrays = self[list(rows)].rows()
        return [{name: each[row] for name, each in arrays.items()} for row in range(len(rows))]

    def _repr_html_(self) -> str:
        from chanforge.reporting.overview import inspect

        return inspect(self)._repr_html_()

    def plot(self) -> "Figure":
        """A matplotlib figure of the site's map beside a few channels in beamspace."""
        from chanforge.reporting.overview import picture

        return picture(self)

    @property
    def power(self) -> Float[np.ndarray, " users"]:
        """Squared Frobenius norm of each channel, as the mean over subcarriers."""
        squares = np.empty(len(self))
        for rows in validation.row_blocks(self.channels):
            # Summed in float64: the square of a float32 below 1e-19 underflows.
            block = self.channels[rows].astype(np.complex128, order="C")
            parts = block.reshape(len(block), -1).view(np.float64)
            squares[rows] = np.vecdot(parts, parts)
        return squares / np.prod(self.channels.shape[3:])

    @property
    def has_path(self) -> Bool[np.ndarray, " users"]:
        # Most rows are settled by their first value.
        found = (
            self.channels[:, 0, 0].reshape(len(self), math.prod(self.channels.shape[3:]))[:, 0] != 0
        )
        for rows in validation.row_blocks(self.channels) if not found.all() else ():
            found[rows] = self.channels[rows].any(axis=tuple(range(1, self.channels.ndim)))
        return found

    @property
    def coordinates(self) -> Float[np.ndarray, "users 3"]:
        """Positions as they came: (latitude, longitude, height) if that is how, else metres."""
        return self.as_coordinates(self.require_positions())

    def as_coordinates(
        self, metres: Float[np.ndarray, "points 3"]
    ) -> Float[np.ndarray, "points 3"]:
        """Points of this set's frame, in the coordinates that its positions came in."""
        return metres if self.projection_epsg is None else to_degrees(metres, self.projection_epsg)

    def is_uplink(self, bs_side: str | None = None) -> bool:
        """Whether the base station receives.

        `bs_side` decides, then the set's own, then the lengths of its tables of ports. Failing
        those, the base station is the end with more antennas.
        """
        side = bs_side or self.bs_side
        sides = self._possible_sides(side)
        if side or len(sides) == 1:
            return (side or sides[0]) == "rx"
        return bool(self.channels.shape[1] > self.channels.shape[2])

    def require_positions(self) -> Float[np.ndarray, "users 3"]:
        if self.positions is None:
            raise InputError(
                f"{self.source}: there are no positions, and this needs one for each user. "
                "Give them with --positions FILE, or name their variable with --positions-name."
            )
        return self._checked_positions

    def description(self) -> dict[str, Any]:
        """What holds for all users, as JSON: `ChannelSet(channels, positions, **description)`."""
        return {name: _plain(getattr(self, name)) for name in DESCRIPTION}

    def rows(self) -> dict[str, np.ndarray]:
        """The arrays that have a row for each user."""
        return {name: values for name in ROWS if (values := getattr(self, name)) is not None}

    def route_rows(self) -> list[np.ndarray]:
        """The rows of each route in order of time, by route number. Empty without routes."""
        return [] if self.route is None else validation.rows_by_route(self.route, self.time_s)

    def in_frame_of(self, other: "ChannelSet") -> "ChannelSet":
        """This set with positions that compare with those of `other`, whose UTM zone may differ."""
        zone = other.projection_epsg
        if self.projection_epsg == zone or self.positions is None or other.positions is None:
            return self
        if self.projection_epsg is None or zone is None:
            raise InputError(
                f"{self.source} and {other.source}: one has positions in degrees, the other in "
                "metres. Give both in the same coordinates."
            )
        station = self.bs_position
        if station is not None:
            station = to_metres(self.as_coordinates(station[None]), zone)[0]
        positions = to_metres(self.coordinates, zone)
        return replace(self, positions=positions, bs_position=station, projection_epsg=zone)

    @staticmethod
    def concatenate(sets: Sequence["ChannelSet"]) -> "ChannelSet":
        """The users of all `sets` in order. What two of them say about the site must agree.

        Beside routes, a row of a set without them becomes a route of its own.
        """
        if not len(sets) or not all(isinstance(part, ChannelSet) for part in sets):
            raise InputError("There are no sets to join. Give a list of one or more ChannelSets.")
        first = sets[0]
        sets = [part.in_frame_of(first) for part in sets]
        for other in sets[1:]:
            if other.channels.shape[1:] != first.channels.shape[1:]:
                raise InputError(
                    f"{other.source}: channels of shape {other.channels.shape[1:]} can't join "
                    f"those of {first.source}, of shape {first.channels.shape[1:]}."
                )
        located = any(part.positions is not None for part in sets)
        return replace(
            first,
            **{name: _agreed(sets, name) for name in DESCRIPTION},
            **_joined_routes(sets),
            channels=np.concatenate([part.channels for part in sets]),
            positions=np.concatenate([p.require_positions() for p in sets]) if located else None,
            synthetic=np.concatenate([part.synthetic for part in sets]),
        )

    def save(self, path: PathLike, *, domain: str = "antenna", normalise: bool = False) -> None:
        """Write a .npz, .mat or .h5 file, whole or not at all.

        Args:
            domain: "antenna"; "beamspace" for the shifted unitary DFT along each array axis; or
                "paper" for the cDDIM paper's form: one DFT for each side, normalised, as
                (users, 2, rx, tx) real and imaginary planes.
            normalise: divide each channel by its largest magnitude. The divisors are stored too,
                so `load` returns the original channels.
        """
        from chanforge.dataset.saving import Form, save_all

        save_all({Path(path): self}, Form(domain, normalise))

    def with_rows(self, *rows: Any, **named: Any) -> "ChannelSet":
        """The description with new channels, positions, synthetic, route, time_s: unchecked."""
        part = object.__new__(ChannelSet)
        vars(part).update({name: getattr(self, name) for name in (*DESCRIPTION, "source")})
        vars(part).update(zip(ROWS, rows, strict=False), **named)
        return part

    def _possible_sides(self, stated: str | None) -> list[str]:
        """The axes on which the tables of ports allow the base station to be."""
        if stated is not None:
            check_choice("base-station side", stated, ("tx", "rx"))
        tables, (rx, tx) = (self.bs_ports, self.ue_ports), self.channels.shape[1:3]
        return [
            side
            for side, counts in (("tx", (tx, rx)), ("rx", (rx, tx)))
            if stated in (None, side)
            and all(t is None or len(t) == n for t, n in zip(tables, counts, strict=True))
        ]

    @cached_property
    def _checked_positions(self) -> np.ndarray:
        assert self.positions is not None
        if len(self) >= 10 and not self.synthetic.any() and looks_like_degrees(self.positions):
            logging.getLogger(__name__).warning(
                f"{self.source}: the positions look like degrees, and are taken as metres. If "
                "they are degrees, load them with --position-units latlon (or lonlat)."
            )
        return self.positions


def _plain(value: Any) -> Any:
    if isinstance(value, PortTable):
        return {name: _plain(part) for name, part in vars(value).items()}
    return np.asarray(value).tolist()


def _agreed(sets: Sequence[ChannelSet], name: str) -> Any:
    """The value of `name` in the sets that state one."""
    stating = [part for part in sets if getattr(part, name) is not None]
    for other in stating[1:]:
        values = getattr(stating[0], name), getattr(other, name)
        if name == "bs_position":
            same = np.allclose(*values, rtol=0, atol=0.1)
        elif name.endswith("_hz"):
            same = np.allclose(*values, rtol=1e-6, atol=0)
        else:
            same = _plain(values[0]) == _plain(values[1])
        if not same:
            raise InputError(
                f"{other.source} can't join {stating[0].source}: they differ in {name} "
                f"({_plain(values[1])!s:.50} and {_plain(values[0])!s:.50}). A set holds one base "
                "station, with one array and band."
            )
    return getattr(stating[0], name) if stating else None


def _joined_routes(sets: Sequence[ChannelSet]) -> dict[str, Any]:
    times = np.concatenate([np.zeros(len(p)) if p.time_s is None else p.time_s for p in sets])
    timed = [part.time_s is not None for part in sets]
    if all(part.route is None for part in sets):
        return {"time_s": times if all(timed) else None}
    routes = [np.arange(len(part)) if part.route is None else part.route for part in sets]
    # Parts of one set keep their numbers. Sets that each count from the start meet in a snapshot.
    snapshots = np.unique(np.concatenate(routes) + 1j * times)
    if len(snapshots) < len(times) or any(part.route is None for part in sets):
        routes, free = [route for route in routes if len(route)], -(2**53)
        for index, route in enumerate(routes):
            routes[index] = route + max(0, free - route.min())
            free = routes[index].max() + 1
    return {"route": np.concatenate(routes), "time_s": times if any(timed) else None}
