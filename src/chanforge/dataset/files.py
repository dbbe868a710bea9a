"""Channel sets and positions out of files."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.checks import check_choice
from chanforge.dataset import arrays, coordinates, scenarios, validation
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.reading import POSITION_UNITS, Contents, Reading
from chanforge.errors import InputError
from chanforge.formats.containers import file_kind, open_variables
from chanforge.formats.deepmimo import is_scenario_file
from chanforge.formats.positions import Positions, from_table, from_variables
from chanforge.formats.variables import in_memory
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import naming

logger = logging.getLogger(__name__)

# These say what a site is like, so they hold for every file of it. The rest describe one file.
_SITE_OPTIONS = ("tx", "rx", "bs_position", "carrier_hz", "drop_invalid")
_SCENARIO_OPTIONS = ("bs", "subcarriers", "tx_rotation", "rx_rotation")


def load(path: PathLike, **options: Any) -> ChannelSet:
    """The channels in a MATLAB, NumPy or HDF5 file, or in a DeepMIMO scenario folder.

    The options are those of the command line, such as `positions="gps.csv"`, `tx="4x4"` and
    `axes="rx,tx,users"`; `chanforge.dataset.reading.Reading` lists them. Whatever had to be
    inferred is logged, and a file that can be read in two ways raises InputError.
    """
    data, contents = _read(Path(path), Reading.from_keywords(options))
    if not contents.is_standard:
        logger.info("%s: read %s.", path, "; ".join(contents.notes))
    return data


def as_channel_set(value: Any, name: str = "The channels") -> ChannelSet:
    """A `ChannelSet`, the one in a file, or a list of either joined into one."""
    if isinstance(value, ChannelSet):
        return value
    if isinstance(value, str | os.PathLike):
        return load(value)
    listed = value if isinstance(value, list | tuple) else []
    if listed and all(isinstance(part, ChannelSet | str | os.PathLike) for part in listed):
        return ChannelSet.concatenate([as_channel_set(part) for part in listed])
    raise InputError(
        f"{name} must be a file's path, a ChannelSet or a list of them, not {type(value).__name__}."
        " Wrap arrays as chanforge.ChannelSet(channels, positions)."
    )


def is_table(path: PathLike) -> bool:
    return not Path(path).is_dir() and file_kind(Path(path)) == "text"


def load_with_notes(path: PathLike, **options: Any) -> tuple[ChannelSet, list[str]]:
    """As `load`, and how the file was read."""
    data, contents = _read(Path(path), Reading.from_keywords(options))
    return data, contents.notes


def load_all(paths: Sequence[PathLike | None], **options: Any) -> list[Any]:
    """Several files of one site, as a `ChannelSet` for each path and None for each None.

    Among mixed files, layout options skip our own. A table of `positions` fits only one file, so it
    goes to the first that takes them.
    """
    ours = {path: _is_ours(Path(path)) for path in paths if path is not None}
    described = [path for path, own in ours.items() if not own] or list(ours)
    site = {name: value for name, value in options.items() if name in _SITE_OPTIONS}
    layout = {name: value for name, value in options.items() if name != "positions"}
    sets = {
        path: load(
            path, **(options if path == described[0] else layout if path in described else site)
        )
        for path in ours
    }
    return [None if path is None else sets[path] for path in paths]


def load_positions(
    path: PathLike,
    description: Mapping[str, Any] | None = None,
    units: str | None = None,
    name: str | None = None,
) -> Float[np.ndarray, "users columns"]:
    """Positions in metres from a table or any file that holds some: (users, 2) without heights.

    Args:
        description: of the set or model that the positions are for. Latitude and longitude are
            projected as they were there.
        units: "metres", "latlon" or "lonlat", for coordinates that aren't named.
        name: the variable with the positions, or variables or columns as "X,Y,Z".
    """
    if units is not None:
        check_choice("--position-units", units, POSITION_UNITS)
    positions = _read_positions(Path(path), name)
    with naming(path):
        return coordinates.in_frame(positions, units, description)


def _read(path: Path, options: Reading) -> tuple[ChannelSet, Contents]:
    given = None if options.positions is None else _given_positions(options)
    with naming(path):
        if path.is_dir():
            contents = scenarios.read_deepmimo(path, options)
        elif is_scenario_file(path):
            raise InputError("this is one part of a DeepMIMO scenario. Name its folder instead.")
        elif _is_quadriga(path):
            contents = scenarios.read_quadriga_lib(path, options)
        else:
            options.refuse(_SCENARIO_OPTIONS, "applies only to scenarios, which hold paths")
            with open_variables(path) as variables:
                contents = arrays.read_arrays(variables, options, given)
        contents.positions = given or contents.positions
        fields = contents.fields | _stated_fields(contents, options)
        fields |= coordinates.locate(contents, fields, options)
        if options.drop_invalid:
            fields |= _valid_rows(contents.channels, fields, path)
        return ChannelSet(**{"channels": contents.channels} | fields, source=str(path)), contents


def _is_quadriga(path: Path) -> bool:
    if file_kind(path) != "HDF5":
        return False
    from chanforge.formats.quadriga import is_quadriga

    return is_quadriga(path)


def _is_ours(path: Path) -> bool:
    if path.is_dir() or is_scenario_file(path) or _is_quadriga(path):
        return False
    with open_variables(path) as variables:
        return arrays.describes_itself(variables)


def _given_positions(options: Reading) -> Positions | None:
    if not isinstance(options.positions, str | os.PathLike):
        return from_variables([in_memory("positions", np.asarray(options.positions, np.float64))])
    positions = _read_positions(Path(options.positions), options.positions_name)
    return replace(positions, origin=f"{options.positions} ({positions.origin})")


def _read_positions(path: Path, name: str | None = None) -> Positions:
    if path.is_dir() or _is_quadriga(path):
        positions = _read(path, Reading())[1].positions
    elif file_kind(path) == "text":
        positions = from_table(path, name)
    else:
        with open_variables(path) as variables:
            positions = arrays.own_positions(variables, arrays.read_fields(variables), name)
            problem = next((f"; {v.name} holds {v.problem}" for v in variables if v.problem), "")
            if positions is None and problem:
                raise InputError(f"there are no positions{problem}.")
    if positions is None:
        raise InputError(
            f"{path}: there are no positions. Give a table with columns x, y and z, or an array "
            "of shape (users, 3)."
        )
    return positions


def _stated_fields(contents: Contents, options: Reading) -> dict[str, Any]:
    places = None if contents.positions is None else contents.positions.values
    stated = {
        "rx_shape": options.rx,
        "tx_shape": options.tx,
        "carrier_hz": options.carrier_hz,
        "bs_position": validation.as_station(options.bs_position, "--bs-position", places),
    }
    if options.subcarrier_spacing_hz is not None and options.subcarriers is None:
        stated["subcarrier_offsets_hz"] = options.offsets_hz(math.prod(contents.channels.shape[3:]))
    return {name: value for name, value in stated.items() if value is not None}


def _valid_rows(channels: np.ndarray, fields: dict[str, Any], path: Path) -> dict[str, Any]:
    positions = validation.as_positions(fields.get("positions"), len(channels))
    valid = validation.finite_rows(channels)
    valid &= True if positions is None else validation.finite_rows(positions)
    if valid.all():
        return {}
    if not valid.any():
        raise InputError("every row has NaN or infinite values. Check how the file was written.")
    logger.warning(
        f"{path}: left out {(~valid).sum():,} of {len(valid):,} rows with NaN or infinite values, "
        f"the first at index {valid.argmin()} (counting from 0)."
    )
    # Moved up in place, since a masked copy would double the memory.
    kept = np.flatnonzero(valid)
    for rows in validation.row_blocks(channels[: len(kept)]):
        channels[rows] = channels[kept[rows]]
    return {
        "channels": channels[: len(kept)],
        "positions": None if positions is None else fields["positions"][valid],
        "synthetic": validation.as_flags(fields.get("synthetic"), len(valid))[valid],
    } | {name: fields[name][valid] for name in ("route", "time_s") if name in fields}
