"""A file's users, described by the file and the options together, and read on request."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from chanforge.dataset import coordinates, validation
from chanforge.dataset.channel_set import ROWS, ChannelSet
from chanforge.dataset.reading import ReadingOptions
from chanforge.errors import InputError
from chanforge.formats.contents import Contents
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.slabs import slabs
from chanforge.radio.band import tone_spacing

logger = logging.getLogger(__name__)

_SCANNED_VALUES = 2**24


class OpenSet:
    def __init__(self, path: Path, contents: Contents, options: ReadingOptions) -> None:
        check_channel_shape(contents.shape, 1)
        self.path, self.contents, self.options = path, contents, options
        fields = contents.fields | _stated_fields(contents, options)
        fields.pop("spacing_hz", None)
        fields |= coordinates.locate(contents, fields, options)
        users = contents.shape[0]
        fields["synthetic"] = validation.as_flags(fields.get("synthetic"), users)
        self._positions = validation.as_positions(fields.get("positions"), users)
        self._rows: dict[str, Any] = {name: fields.pop(name, None) for name in ROWS[1:]}
        self._fields = fields | {"source": str(path)}
        self._panels = [
            validation.as_array_shape(getattr(options, side), side, antennas)
            for side, antennas in zip(("rx", "tx"), contents.shape[1:], strict=False)
            if (options.panel_order or contents.panel_order) == "columns"
        ]
        if any(len(panel) > 1 for panel in self._panels):
            contents.notes.append("panels counted down their columns, renumbered along their rows")
            contents.is_standard = False
        elif options.panel_order == "columns":
            raise InputError("--panel-order needs a panel's rows and columns, such as --tx 4x8.")

    def log_reading(self) -> None:
        if not self.contents.is_standard:
            logger.info("%s: read %s.", self.path, "; ".join(self.contents.notes))

    def outline(self) -> ChannelSet:
        """All users, with nothing in place of their channels."""
        places = None if self._positions is None else self._positions.copy()
        if places is not None and self.options.drop_invalid:
            places[~validation.finite_rows(places)] = 0
        known: dict[str, Any] = {name: self._fields.get(name) for name in ("bs_position", "source")}
        known["positions"] = places
        empty = np.zeros((self.contents.shape[0], 1, 1))
        return ChannelSet(empty, **self._rows | known)

    def usable(self, with_path: bool) -> Bool[np.ndarray, " users"]:
        """The users that `drop_invalid` leaves, and that have a path if one is needed."""
        users, *shape = self.contents.shape
        usable = np.ones(users, bool)
        if self._positions is not None:
            usable &= validation.finite_rows(self._positions)
        if self.contents.has_path is not None:
            return usable & (self.contents.has_path | (not with_path))
        step = 1 + _SCANNED_VALUES // math.prod(shape)
        for rows in slabs(users, step) if with_path or self.options.drop_invalid else ():
            channels = self.contents.read(np.arange(rows.start, rows.stop))
            usable[rows] &= validation.finite_rows(channels) | (not self.options.drop_invalid)
            usable[rows] &= channels.reshape(len(channels), -1).any(1) | (not with_path)
        return usable

    def take(self, rows: np.ndarray | None = None) -> ChannelSet:
        """These users in this order, or all."""
        check_channel_shape(self.contents.shape, None if rows is None else len(rows))
        channels = self.contents.read(
            np.arange(self.contents.shape[0]) if rows is None else np.sort(rows)
        )
        channels = validation.columns_fastest(channels, *self._panels)
        if rows is not None:
            channels = channels[rows.argsort().argsort()]
        elif self.options.drop_invalid:
            rows = self._valid_rows(channels)
            channels = channels if len(rows) == len(channels) else channels[rows]
        taken = slice(None) if rows is None else rows
        parts = {name: each[taken] for name, each in self._rows.items() if each is not None}
        return ChannelSet(channels, **parts, **self._fields)

    def _valid_rows(self, channels: np.ndarray) -> np.ndarray:
        valid = validation.finite_rows(channels)
        valid &= True if self._positions is None else validation.finite_rows(self._positions)
        if not valid.any():
            raise InputError("every row has NaN or infinite values. Check how it was written.")
        if not valid.all():
            logger.warning(
                f"{self.path}: left out {(~valid).sum():,} of {len(valid):,} rows with NaN or "
                f"infinite values, the first at index {valid.argmin()} (counting from 0)."
            )
        return np.flatnonzero(valid)


def _stated_fields(contents: Contents, options: ReadingOptions) -> dict[str, Any]:
    """What the options add. A frequency that the file states too must be the same."""
    places, own = None if contents.positions is None else contents.positions.values, contents.fields
    stated = {
        "rx_shape": options.rx,
        "tx_shape": options.tx,
        "bs_position": validation.as_station(options.bs_position, "--bs-position", places),
        "carrier_hz": options.carrier_hz,
    }
    carrier = validation.as_frequency(own.get("carrier_hz"))
    if carrier and carrier < 1e6 and not options.carrier_hz and "synthetic" not in own:
        raise InputError(f"its carrier is {carrier:g} Hz. Give it in hertz, as --carrier-hz 28e9.")
    _check_same("--carrier-hz", options.carrier_hz, carrier if (carrier or 0) >= 1e6 else None)
    tones, offsets = math.prod(contents.shape[3:]), own.get("subcarrier_offsets_hz")
    spacing = options.subcarrier_spacing_hz
    if offsets is not None:
        options.refuse(("subcarrier_order",), "would change subcarriers that are known already")
        step = tone_spacing(np.ravel(offsets).astype(float))
        _check_same("--subcarrier-spacing-hz", None if options.subcarriers else spacing, step)
    elif tones > 1 and (spacing or "spacing_hz" in own):
        _check_same("--subcarrier-spacing-hz", spacing, own.get("spacing_hz"))
        order = options.subcarrier_order or contents.subcarrier_order
        index = np.arange(tones) - (0 if order == "from-carrier" else tones // 2)
        index = np.fft.ifftshift(index) if order == "fft" else index
        stated["subcarrier_offsets_hz"] = index * float(spacing or own["spacing_hz"])
        contents.notes.append(f"the carrier at subcarrier {np.argmin(abs(index))} (from 0)")
    else:
        options.refuse(("subcarrier_order",), "needs subcarriers and --subcarrier-spacing-hz")
    return {name: value for name, value in stated.items() if value is not None}


def _check_same(option: str, stated: Any, stored: float | None) -> None:
    if stated and stored and not math.isclose(stated, stored, rel_tol=1e-4):
        raise InputError(
            f"{option} is {stated:g}, and the file says {stored:g}. The option would only relabel "
            "the channels: leave it out, or correct the file."
        )
