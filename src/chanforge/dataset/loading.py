"""Channel sets and positions out of files."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.dataset import assembly, coordinates, layouts, scenarios, values
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.open_set import OpenSet
from chanforge.dataset.reading import SCENARIO_OPTIONS, ReadingOptions
from chanforge.dataset.validation import as_vector, numeric
from chanforge.errors import InputError
from chanforge.formats import quadriga, testbeds
from chanforge.formats.containers import file_kind, open_variables
from chanforge.formats.contents import Contents
from chanforge.formats.deepmimo import is_scenario_file
from chanforge.formats.positions import Positions, from_table, from_variables
from chanforge.formats.variables import in_memory
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import naming, reading

logger = logging.getLogger(__name__)

# These say what a site is like, so they hold for every file of it. The rest describe one file.
_SITE_OPTIONS = ("tx", "rx", "bs_position", "carrier_hz", "drop_invalid")
_ARRAY_OPTIONS = ("axes", "channels_name", "domain", "parts")


def load(path: PathLike, **options: Any) -> ChannelSet:
    """The channels in a file of arrays, or in a simulator's or testbed's own files.

    The options are those of the command line, such as `positions="gps.csv"`, `tx="4x4"` and
    `axes="rx,tx,users"`. Whatever had to be inferred is logged, and a file that can be read in two
    ways raises InputError.
    """
    with opened(path, **options) as source:
        data = source.take()
    source.log_reading()
    return data


@contextmanager
def opened(path: PathLike, **keywords: Any) -> Iterator[OpenSet]:
    """As `load`, but with no channel read until it is asked for."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a file or folder, not {type(path).__name__}.")
    options = ReadingOptions.from_keywords(keywords)
    for option, hertz, least, example in (
        ("--carrier-hz", options.carrier_hz, 1e6, "28e9"),
        ("--subcarrier-spacing-hz", options.subcarrier_spacing_hz, 1e3, "120e3"),
    ):
        if (checked := as_vector(hertz, option, 1)) is not None and checked[0] < least:
            raise InputError(f"{option} is {checked[0]:g}. Give hertz, such as {example}.")
    given = None if options.positions is None else _given_positions(options)
    with _contents(Path(path), options, given) as contents:
        contents.positions = given or contents.positions
        yield OpenSet(Path(path), contents, options)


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
    return not _has_own_layout(Path(path)) and file_kind(Path(path)) == "text"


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
        units: "metres", "mm", "latlon" and so on, for coordinates that aren't named.
        name: the variable with the positions, or variables or columns as "X,Y,Z".
    """
    ReadingOptions(position_units=units)
    positions = _read_positions(Path(path), name)
    with naming(path):
        return coordinates.in_frame(positions, units, description)


@contextmanager
def _contents(path: Path, options: ReadingOptions, given: Positions | None) -> Iterator[Contents]:
    if not _has_own_layout(path):
        with open_variables(path) as variables:
            if quadriga.is_mat_save(variables):
                options.refuse(_ARRAY_OPTIONS + SCENARIO_OPTIONS[1:], "doesn't apply to this file")
                yield quadriga.read_mat_save(variables, options.bs, values.path_offsets_hz(options))
            else:
                yield assembly.read_arrays(variables, options, given)
        return
    with reading(path, "folder" if path.is_dir() else "file"):
        if is_scenario_file(path):
            raise InputError("this is one part of a DeepMIMO scenario. Name its folder instead.")
        options.refuse(_ARRAY_OPTIONS, "doesn't apply to a layout that is known")
        if testbed := testbeds.read_testbed(path):
            options.refuse((*SCENARIO_OPTIONS, "subcarriers"), "doesn't apply to measurements")
            yield testbed
        elif path.is_dir():
            yield scenarios.read_deepmimo(path, options)
        else:
            import h5py

            options.refuse(SCENARIO_OPTIONS[1:], "doesn't apply to this file")
            with h5py.File(path) as file:
                yield quadriga.read_quadriga_lib(file, options.bs, values.path_offsets_hz(options))


def _has_own_layout(path: Path) -> bool:
    """Whether this is anything but a file of named arrays, or a table."""
    if path.is_dir() or is_scenario_file(path) or path.suffix in testbeds.TFRECORDS:
        return True
    if file_kind(path) != "HDF5":
        return False
    import h5py

    with reading(path, "HDF5 file"), h5py.File(path) as file:
        return quadriga.is_quadriga_lib(file)


def _is_ours(path: Path) -> bool:
    if _has_own_layout(path):
        return False
    with open_variables(path) as variables:
        return assembly.describes_itself(variables)


def _given_positions(options: ReadingOptions) -> Positions | None:
    if not isinstance(options.positions, str | os.PathLike):
        return from_variables([in_memory("positions", numeric(options.positions, "positions"))])
    positions = _read_positions(Path(options.positions), options.positions_name)
    if positions.at and not options.drop_invalid:
        coordinates.check_complete(positions, positions.values, ", or add --drop-invalid")
    if positions.numbered is not None and options.position_order is None:
        raise InputError(
            f"{options.positions}: its rows are numbered in another order than they are listed in. "
            "Say which the channels follow: --position-order numbered or --position-order listed."
        )
    if positions.numbered is not None and options.position_order == "numbered":
        positions = replace(positions, values=positions.values[positions.numbered])
    return replace(positions, origin=f"{options.positions} ({positions.origin})")


def _read_positions(path: Path, name: str | None = None) -> Positions:
    if _has_own_layout(path):
        with _contents(path, ReadingOptions(), None) as contents:
            positions = contents.positions
    elif file_kind(path) == "text":
        positions = from_table(path, name)
    else:
        with open_variables(path) as variables:
            if quadriga.is_mat_save(variables):
                positions = quadriga.read_mat_save(variables, None, None).positions
            else:
                known = layouts.deepmimo_cells(variables, None) or layouts.user_grid(variables)
                found = known[0] if known else variables
                positions = assembly.own_positions(found, assembly.read_fields(found), name)
            problem = next((f"; {v.name} holds {v.problem}" for v in variables if v.problem), "")
            if positions is None and problem:
                raise InputError(f"there are no positions{problem}.")
    if positions is None:
        raise InputError(
            f"{path}: there are no positions. Give a table with columns x, y and z, or an array "
            "of shape (users, 3)."
        )
    return positions


def described(
    measured: ChannelSet, bs_side: Any = None, bs_ports: Any = None, ue_ports: Any = None
) -> ChannelSet:
    """`measured`, with what is given here in place of what it says about its arrays."""
    stated = {"bs_side": bs_side, "bs_ports": bs_ports, "ue_ports": ue_ports}
    stated = {name: value for name, value in stated.items() if value is not None}
    return replace(measured, **stated) if stated else measured
