"""The one form in which channels pass through the package."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from chanforge.checks import check_choice
from chanforge.dataset import validation
from chanforge.errors import InputError
from chanforge.formats.degrees import looks_like_degrees, to_degrees, to_metres
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import naming

DESCRIPTION = (
    "rx_shape",
    "tx_shape",
    "bs_position",
    "carrier_hz",
    "subcarrier_offsets_hz",
    "projection_epsg",
)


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
    ) -> None:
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
            )

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, rows: Any) -> "ChannelSet":
        """The users that a slice, a mask, indices or one index select."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        if isinstance(rows, tuple):
            raise TypeError("A ChannelSet is indexed by users only; index its `channels` instead.")
        positions = None if self.positions is None else self.positions[rows]
        return self._with_checked_rows(self.channels[rows], positions, self.synthetic[rows])

    def __repr__(self) -> str:
        located = "without" if self.positions is None else "with"
        return f"<ChannelSet {self.source!r}: {self.channels.shape}, {located} positions>"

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
        return np.asarray(self.channels.any(axis=tuple(range(1, self.channels.ndim))))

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
        """Whether the base station receives: it has more antennas, unless `bs_side` names it."""
        if bs_side is None:
            return bool(self.channels.shape[1] > self.channels.shape[2])
        check_choice("base-station side", bs_side, ("tx", "rx"))
        return bs_side == "rx"

    def require_positions(self) -> Float[np.ndarray, "users 3"]:
        if self.positions is None:
            raise InputError(
                f"{self.source}: there are no positions, and this needs one for each user. "
                "Give them with --positions FILE, or name their variable with --positions-name."
            )
        return self._checked_positions

    def description(self) -> dict[str, Any]:
        """What holds for all users, as JSON: `ChannelSet(channels, positions, **description)`."""
        return {name: np.asarray(getattr(self, name)).tolist() for name in DESCRIPTION}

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
        """The users of all `sets` in order, under the first one's description."""
        first = sets[0]
        for other in sets[1:]:
            if other.channels.shape[1:] != first.channels.shape[1:]:
                raise InputError(
                    f"{other.source}: channels of shape {other.channels.shape[1:]} can't join "
                    f"those of {first.source}, of shape {first.channels.shape[1:]}."
                )
        located = any(part.positions is not None for part in sets)
        positions = [part.in_frame_of(first).require_positions() for part in sets if located]
        return replace(
            first,
            channels=np.concatenate([part.channels for part in sets]),
            positions=np.concatenate(positions) if located else None,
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

    def _with_checked_rows(
        self, channels: np.ndarray, positions: np.ndarray | None, synthetic: np.ndarray
    ) -> "ChannelSet":
        """This description with rows taken from valid sets, which need no second scan for NaN."""
        part = object.__new__(ChannelSet)
        vars(part).update(
            {name: getattr(self, name) for name in (*DESCRIPTION, "source")},
            channels=channels,
            positions=positions,
            synthetic=synthetic,
        )
        return part

    @cached_property
    def _checked_positions(self) -> np.ndarray:
        assert self.positions is not None
        if len(self) >= 10 and not self.synthetic.any() and looks_like_degrees(self.positions):
            logging.getLogger(__name__).warning(
                f"{self.source}: the positions look like degrees, and are taken as metres. If "
                "they are degrees, load them with --position-units latlon (or lonlat)."
            )
        return self.positions
