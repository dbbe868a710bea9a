"""Positions as a file has them, into metres. Degrees are never taken for metres."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.dataset import validation
from chanforge.dataset.reading import ReadingOptions
from chanforge.errors import InputError
from chanforge.formats import degrees
from chanforge.formats.contents import Contents
from chanforge.formats.positions import Positions
from chanforge.formats.units import unit_in

logger = logging.getLogger(__name__)


def in_frame(
    positions: Positions, units: str | None, description: Mapping[str, Any] | None
) -> Float[np.ndarray, "users columns"]:
    """`positions` in the metres of the set or model that has this `description`."""
    zone = (description or {}).get("projection_epsg")
    # Beside measurements in metres, metres are expected.
    widest = 0.02 if description is not None and zone is None else 1.0
    values, in_degrees = _in_standard_order(positions, units, widest)
    check_complete(positions, values)
    if in_degrees and description is not None and zone is None:
        raise InputError(
            "these positions are latitude and longitude, and the measured ones were metres. "
            "Give them in the same coordinates."
        )
    if zone is not None and not in_degrees and np.abs(values[:, :2]).max() <= 360:
        raise InputError(
            "the measured positions were latitude and longitude, and these are not named so. "
            "Name the columns latitude and longitude."
        )
    return degrees.to_metres(values, zone or degrees.utm_zone(values)) if in_degrees else values


def check_complete(positions: Positions, values: np.ndarray, way_out: str = "") -> None:
    if len(invalid := np.flatnonzero(~validation.finite_rows(values))):
        place = f"{positions.at(int(invalid[0]))}: " if positions.at else ""
        raise InputError(
            f"{place}{len(invalid):,} of {len(values):,} positions are missing or not finite, the "
            f"first at index {invalid[0]} (counting from 0). Correct or remove those rows{way_out}."
        )


def locate(contents: Contents, fields: dict[str, Any], options: ReadingOptions) -> dict[str, Any]:
    """The fields of a ChannelSet that hold positions. Adds to the notes of `contents`."""
    if contents.positions is None:
        contents.notes.append("no positions")
        return {"projection_epsg": None}
    values, in_degrees = _in_standard_order(contents.positions, options.position_units)
    note = f"positions from {contents.positions.origin}"
    located: dict[str, Any] = {"positions": values, "projection_epsg": None}
    units = _units(contents.positions, options.position_units)
    if units is None and degrees.could_be_degrees(values):
        logger.warning(
            f"The positions from {contents.positions.origin} are taken as metres, which makes the "
            "site very small. If they are degrees, add --position-units latlon or lonlat; "
            "--position-units metres confirms that they aren't."
        )
    if (scale := unit_in(units or "")) not in (None, 1):
        station = validation.as_station(fields.get("bs_position"), "bs_position", values)
        located["bs_position"] = None if station is None else station * (scale or 1)
    if in_degrees:
        zone = validation.as_utm_zone(fields.get("projection_epsg")) or degrees.utm_zone(values)
        located = {"positions": degrees.to_metres(values, zone), "projection_epsg": zone}
        note += f", projected from degrees to UTM metres (EPSG:{zone})"
        station = validation.as_station(fields.get("bs_position"), "bs_position", values)
        if station is not None:
            located["bs_position"] = _station_in_metres(station, units, zone, values)
    if values.shape[1] == 2:
        note += ", with no heights (taken as 0)"
        contents.is_standard = False
    contents.notes.append(note)
    contents.is_standard &= contents.positions.origin == "positions"
    return located


def _station_in_metres(
    station: np.ndarray, units: str | None, zone: int, users: np.ndarray
) -> np.ndarray:
    latlon = station[[1, 0, 2]] if units == "lonlat" else station
    if not (np.abs((users[:, :2] - latlon[:2] + 180) % 360 - 180) < 2).all(1).any():
        raise InputError(
            f"the positions are in degrees, and the base station at {station.tolist()} is nowhere "
            "near them. Give --bs-position in their order, such as LATITUDE,LONGITUDE,HEIGHT."
        )
    return degrees.to_metres(latlon[None], zone)[0]


def _units(positions: Positions, stated: str | None) -> str | None:
    if (
        positions.units == "metres"
        and not positions.assumed
        and unit_in(stated or "") not in (None, 1)
    ):
        if unit_in(stated or "") == positions.scale:
            return "metres"
        raise InputError(
            f"the positions from {positions.origin} have a unit of their own, and --position-units "
            f"is {stated}. Leave the option out."
        )
    # Columns that are named as degrees have been put in order already.
    return positions.units if positions.units in ("latlon", "lonlat") else stated or positions.units


def _in_standard_order(
    positions: Positions, units: str | None, widest: float = 1.0
) -> tuple[np.ndarray, bool]:
    """The values as (x, y) or (latitude, longitude), and whether they are the latter."""
    values, units = positions.values, _units(positions, units)
    if units is None and degrees.looks_like_degrees(values, widest):
        raise InputError(
            f"the positions from {positions.origin} look like degrees, such as "
            f"{values[0, :2].tolist()}. Say what they are with --position-units latlon, lonlat or "
            "metres, or name a table's columns latitude and longitude, or x (m) and y (m)."
        )
    if units not in ("latlon", "lonlat"):
        return values * (unit_in(units or "") or 1), False
    values = values[:, [1, 0, 2][: values.shape[1]]] if units == "lonlat" else values.copy()
    # Receivers log (0, 0), a point in the open sea, until they have a fix.
    values[~values[:, :2].any(1) | np.isinf(values).any(1)] = np.nan
    outside = np.flatnonzero((np.abs(values[:, :2]) > (90, 360)).any(1))
    if len(outside):
        raise InputError(
            f"position {outside[0]} (counting from 0) has latitude {values[outside[0], 0]:g} and "
            f"longitude {values[outside[0], 1]:g}. Give decimal degrees, and check their order."
        )
    return values, True
