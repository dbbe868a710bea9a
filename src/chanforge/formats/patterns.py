"""The table of an antenna element's gain in each direction."""

import os
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.naming import has_word, listing
from chanforge.formats.tables import TextTable, read_table
from chanforge.radio.patterns import AZIMUTHS_DEG, ZENITHS_DEG, Pattern
from chanforge.storage.atomic import PathLike

NAMES = ("isotropic", "tr38901")

_AZIMUTH, _ZENITH, _ELEVATION = "azimuth|azi?|phi", "zenith|theta", "elevation|el|elev"
_GAIN = "gain|directivity|dbi?"
_FLOOR_DB = -100.0
_WIDEST_GAP_DEG = 90


def as_pattern(value: Any) -> Pattern | None:
    """A `Pattern`, the one that is named, or the one in a file. None is isotropic."""
    if value is None or isinstance(value, Pattern):
        return value
    if isinstance(value, str) and value.lower() in NAMES:
        return Pattern.tr38901() if value.lower() == "tr38901" else None
    if not isinstance(value, str | os.PathLike) or not os.path.lexists(value):
        raise InputError(
            f"There is no pattern {str(value)[:200]!r}. Give {', '.join(NAMES)}, or the file of a "
            "table with the columns azimuth, elevation and gain_db."
        )
    return read_pattern(value)


def read_pattern(path: PathLike) -> Pattern:
    """A grid of directions, a horizontal cut, or that and a vertical cut through the boresight."""
    table = read_table(path, [_AZIMUTH, _ZENITH, _ELEVATION, _GAIN])
    azimuth, gain = table.find(_AZIMUTH, unless=_GAIN), table.find(_GAIN)
    zenith, elevation = (table.find(name, unless=_GAIN) for name in (_ZENITH, _ELEVATION))
    if azimuth is None or gain is None:
        raise InputError(
            f"{table.path}: the columns are {listing(table.names or ['not named'])}. A pattern "
            "starts with the line azimuth,elevation,gain_db."
        )
    azimuths, gains = (_degrees(table, azimuth) + 180) % 360 - 180, _decibels(table, gain)
    zeniths = np.full(len(gains), 90.0)
    if zenith is not None:
        zeniths = _degrees(table, zenith)
    elif elevation is not None:
        zeniths = 90 - _degrees(table, elevation)
    for row in np.flatnonzero((zeniths < 0) | (zeniths > 180))[:1]:
        raise InputError(
            f"{table.at(int(row))}: elevations run from -90° to 90°, and zenith angles from 0° to "
            "180°. Give the directions behind the element by their azimuth."
        )
    pattern = Pattern(_resampled(table, azimuths.round(3), zeniths.round(3), gains))
    if pattern.gains_db[[0, -1]].max() > pattern.gains_db[45:136].max() + 1:
        raise InputError(
            f"{table.path}: the gain peaks straight up or down, as where a solver has the "
            "boresight along z. Turn the pattern so that it is at azimuth 0° and elevation 0°."
        )
    return pattern


def _degrees(table: TextTable, column: int) -> Float[np.ndarray, " rows"]:
    values = table.complete([column], "an angle")[:, 0]
    return np.degrees(values).round(2) if has_word(table.name(column), "rad|radians?") else values


def _decibels(table: TextTable, column: int) -> Float[np.ndarray, " rows"]:
    values, name = table.numbers([column])[:, 0], table.name(column)
    if has_word(name, "lin|linear"):
        with np.errstate(divide="ignore", invalid="ignore"):
            values = 10 * np.log10(values)
    elif "db" not in name.lower() and not (values < 0).any():
        raise InputError(
            f"{table.path}: {name!r} could be in decibels or a ratio of powers. Name the column "
            "gain_db or gain_linear."
        )
    for row in np.flatnonzero(~(values <= -_FLOOR_DB))[:1]:
        raise InputError(f"{table.at(int(row))}: the gain is missing, or no antenna's. Correct it.")
    return np.maximum(values, _FLOOR_DB)


def _resampled(
    table: TextTable, azimuths: np.ndarray, zeniths: np.ndarray, gains: np.ndarray
) -> Float[np.ndarray, "181 361"]:
    """The gains on the grid of every pattern, linear in decibels between the table's directions."""
    across, column = np.unique(azimuths, return_inverse=True)
    down, row = np.unique(zeniths, return_inverse=True)
    if np.diff(across, append=across[0] + 360).max() > _WIDEST_GAP_DEG:
        raise InputError(
            f"{table.path}: the azimuths don't go all the way round. Give the gain behind the "
            "element too. If the angles are radians, name their columns as in azimuth_rad."
        )
    _, first, cell = np.unique(row * len(across) + column, return_index=True, return_inverse=True)
    # Both -180° and 180° may be there, and two cuts share the boresight.
    for other in np.flatnonzero(np.abs(gains - gains[first][cell]) > 1)[:1]:
        raise InputError(
            f"{table.at(int(other))}: this direction is above too, with another gain. Keep one "
            "frequency and one polarisation, or their total."
        )
    if len(first) == len(down) * len(across):
        grid = gains[first].reshape(len(down), len(across))
        rings = np.array([np.interp(AZIMUTHS_DEG, across, ring, period=360) for ring in grid])
        return np.column_stack([np.interp(ZENITHS_DEG, down, cut) for cut in rings.T])
    level, ahead = first[zeniths[first] == 90], first[azimuths[first] == 0]
    if len(level) + len(ahead) - 1 != len(first):
        raise InputError(
            f"{table.path}: {len(first):,} of the {len(down) * len(across):,} pairs of azimuth and "
            "elevation are there. Give all, or only the cuts at elevation 0° and at azimuth 0°."
        )
    horizontal = np.interp(AZIMUTHS_DEG, azimuths[level], gains[level], period=360)
    vertical = np.interp(ZENITHS_DEG, zeniths[ahead], gains[ahead])
    # The cuts' losses add up to the table's greatest, as in 3GPP TR 38.901, Table 7.3-1.
    return np.maximum(horizontal + vertical[:, None] - vertical[90], gains.min())
