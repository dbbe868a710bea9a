"""Paths and their rig in a .npz, .mat or .h5 file. docs/exports.md lists the variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.exchange.angles import from_degrees, line_of_sight, to_degrees
from chanforge.exchange.source import PathBlock, PathSource
from chanforge.formats.blocks import Pending
from chanforge.formats.containers import open_variables, write_variables
from chanforge.formats.variables import Variable
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.rig import Antennas, Rig
from chanforge.storage.atomic import PathLike, atomic_path, check_room

_ANGLES = {"departures": ("aod_deg", "zod_deg"), "arrivals": ("aoa_deg", "zoa_deg")}
# The parts of `Paths` that are stored as they are, and their numbers of axes.
_PLAIN_PARTS = {
    "gains": 4,
    "delays_s": 2,
    "departure_radii_m": 2,
    "arrival_radii_m": 2,
    "doppler_hz": 2,
    "identities": 2,
    "port_gains": 3,
    "diffuse": 4,
}


def write_paths(path: PathLike, source: PathSource) -> None:
    """Write `source` whole or not at all, with one block in memory at a time."""
    blocks = (_user_variables(block, source.site) for block in source.blocks)
    first = next(blocks)
    pending = {k: Pending((source.users, *rows.shape[1:]), rows.dtype) for k, rows in first.items()}
    check_room(path, sum(array.nbytes for array in pending.values()))
    arrays = pending | _shared_variables(source.rig, source.site)
    with atomic_path(path) as partial:
        write_variables(partial, Path(path).suffix, arrays, chain([first], blocks))


def load_paths(path: PathLike) -> Paths:
    """The paths that `chanforge export --as paths` wrote, as NumPy arrays."""
    with _opened(path) as file:
        parts = {name: file.optional(name, axes) for name, axes in _PLAIN_PARTS.items()}
        for name, angles in _ANGLES.items():
            parts[name] = from_degrees(*(file.required(angle, 2) for angle in angles))
        if parts["identities"] is not None:
            parts["identities"] = parts["identities"].astype(np.int64)
        if (facings := file.optional("ue_facing_deg", 1)) is not None:
            parts["facings_rad"] = np.radians(facings)
        return Paths(**parts)


def load_rig(path: PathLike) -> Rig:
    """The rig that a file of paths was exported for, with which `render` gives its channels."""
    with _opened(path) as file:
        return Rig(
            _antennas(file, "bs"),
            _antennas(file, "ue"),
            float(file.required("carrier_hz", 1)[0]),
            file.optional("subcarrier_offsets_hz", 1),
            bool(file.required("uplink", 1)[0]),
            file.optional("leakage", 3),
        )


def _user_variables(block: PathBlock, site: ChannelSet) -> dict[str, np.ndarray]:
    parts = block.paths.parts()
    variables = {name: parts[name] for name in _PLAIN_PARTS if name in parts}
    for name, angles in _ANGLES.items():
        variables.update(zip(angles, to_degrees(parts[name]), strict=True))
    if "facings_rad" in parts:
        variables["ue_facing_deg"] = np.degrees(parts["facings_rad"])
    variables["line_of_sight"] = line_of_sight(block.paths, block.positions, site.bs_position)
    return variables | {"positions": site.as_coordinates(block.positions)} | block.routes()


def _shared_variables(rig: Rig, site: ChannelSet) -> dict[str, np.ndarray]:
    station = site.bs_position
    variables = {
        "bs_position": None if station is None else site.as_coordinates(station[None])[0],
        "projection_epsg": site.projection_epsg,
        "carrier_hz": rig.carrier_hz,
        "subcarrier_offsets_hz": rig.offsets_hz,
        "uplink": rig.uplink,
        "leakage": rig.leakage,
    }
    for end, antennas in (("bs", rig.station), ("ue", rig.user)):
        variables |= {
            f"{end}_ports_m": antennas.positions_m,
            f"{end}_slants_deg": antennas.slants_deg,
            f"{end}_axes": antennas.axes,
            f"{end}_pattern_db": antennas.pattern and antennas.pattern.gains_db,
            f"{end}_boresights": antennas.facings,
            f"{end}_responses": antennas.responses,
        }
    return {name: np.asarray(values) for name, values in variables.items() if values is not None}


class _PathFile:
    def __init__(self, variables: list[Variable]) -> None:
        self._variables = {each.name: each for each in variables if not each.problem}
        self.require("gains", "delays_s")

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self._variables]:
            raise InputError(
                f"this is not a file of paths: it has no `{missing[0]}`. "
                "Make one with `chanforge export --as paths`."
            )

    def required(self, name: str, axes: int) -> np.ndarray:
        self.require(name)
        values = self._variables[name].read()
        # MATLAB has no vectors, and drops trailing axes of length 1.
        return values.reshape(-1 if axes == 1 else values.shape + (1,) * (axes - values.ndim))

    def optional(self, name: str, axes: int) -> np.ndarray | None:
        return self.required(name, axes) if name in self._variables else None


@contextmanager
def _opened(path: PathLike) -> Iterator[_PathFile]:
    with open_variables(Path(path)) as variables:
        yield _PathFile(variables)


def _antennas(file: _PathFile, end: str) -> Antennas:
    pattern = file.optional(f"{end}_pattern_db", 2)
    return Antennas(
        file.required(f"{end}_ports_m", 2),
        file.required(f"{end}_slants_deg", 1).astype(float),
        file.required(f"{end}_axes", 2),
        None if pattern is None else Pattern(pattern),
        file.optional(f"{end}_boresights", 2),
        file.optional(f"{end}_responses", 2),
    )
