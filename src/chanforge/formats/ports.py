"""Tables of antenna ports: as people type them, and as arrays in the files that we write."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from chanforge.errors import InputError
from chanforge.formats.cells import is_number, plain
from chanforge.formats.naming import has_word
from chanforge.formats.tables import TextTable, read_table
from chanforge.radio.arrays import unit_vectors
from chanforge.radio.ports import PortTable
from chanforge.storage.atomic import PathLike

_POLARISATION = "pol|polari[sz]ation|slant"
_NUMBERING = "ports?|ant|antenna|element|chain|channel|id|idx|index|no?|nr|number|name"
_FACING = "facing|boresight|normal"
_AZIMUTH, _ELEVATION, _TILT = "az|azimuth|bearing", "el|elevation", "(down)?tilt"
_SLANTS = {"v": "0", "vertical": "0", "h": "90", "horizontal": "90"}

# What follows bs_ports or ue_ports in the name of a stored array.
_UNITS: dict[str, Literal["metres", "wavelengths"] | None]
_UNITS = {"": None, "_m": "metres", "_wavelengths": "wavelengths"}
_DETAILS = ("polarisations", "slants_deg", "facings")
PORT_SUFFIXES = (*_UNITS, *(f"_{detail}" for detail in _DETAILS))


def read_port_table(path: PathLike) -> PortTable:
    """The ports in a text table, in the order of its numbering column if it has one.

    A coordinate that the table leaves out is zero. Polarisations count from 0 in order of
    appearance; without a column for them, ports that share coordinates differ in polarisation.
    """
    table = read_table(path, ["x", "y", "z", _POLARISATION], one_number=True)
    axes, column, numbering = _named_columns(table) if table.names else _unnamed_columns(table)
    order = table.order_by(numbering, gaps=True)
    scales, unit = _scales(table, list(axes.values()))
    coordinates = np.zeros((len(table), 3))
    coordinates[:, list(axes)] = table.complete(list(axes.values()), "a coordinate")[order] * scales
    facings = _facings(table)
    facings = None if facings is None else facings[order]
    if column is None:
        return PortTable(coordinates, repeats(coordinates), unit, None, facings)
    labels = _labels(table, column)
    if "" in labels:
        raise InputError(
            f"{table.at(labels.index(''))}: the polarisation is missing. Give one for each port, "
            "or remove the column."
        )
    labels = [labels[row] for row in order]
    kinds = list(dict.fromkeys(labels))
    polarisations = np.array([kinds.index(label) for label in labels])
    return PortTable(coordinates, polarisations, unit, _slants(table, column, labels), facings)


def repeats(coordinates: Float[np.ndarray, "ports 3"]) -> Int[np.ndarray, " ports"]:
    """How many earlier ports stand at each port's place."""
    places = [tuple(place) for place in coordinates.tolist()]
    return np.array([places[:port].count(place) for port, place in enumerate(places)])


def port_arrays(name: str, ports: PortTable) -> dict[str, np.ndarray]:
    """`ports` as arrays whose names start with `name`."""
    suffix = next(suffix for suffix, unit in _UNITS.items() if unit == ports.unit)
    details = {f"{name}_{detail}": getattr(ports, detail) for detail in _DETAILS}
    return {name + suffix: ports.coordinates} | {k: v for k, v in details.items() if v is not None}


def stored_ports(name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, object] | None:
    """The fields of the table that `port_arrays` stored among `arrays`, if it did."""
    for suffix, unit in _UNITS.items():
        if np.shape(arrays.get(name + suffix, ()))[1:] == (3,):
            details = {detail: arrays.get(f"{name}_{detail}") for detail in _DETAILS}
            return {"coordinates": arrays[name + suffix], "unit": unit, **details}
    return None


def _named_columns(table: TextTable) -> tuple[dict[int, int], int | None, list[int]]:
    found = {axis: table.find(name, unless=_FACING) for axis, name in enumerate("xyz")}
    axes = {axis: column for axis, column in found.items() if column is not None}
    labels = table.find("slant")
    labels = table.find(_POLARISATION) if labels is None else labels
    # Beside a lone coordinate, a column of unexplained numbers may well be the second.
    known = "|".join(["[xyz]", _POLARISATION, _NUMBERING, _AZIMUTH, _ELEVATION, _TILT])
    unknown = any(
        name and not has_word(name, known) and is_number(plain(table.cells(column)[0]))
        for column, name in enumerate(table.names or [])
    )
    if len(axes) < 1 + unknown:
        raise InputError(
            f"{table.path}: the columns are {table.names}. Name at least two of them x, y and z, "
            "or for a line, keep only its coordinate and pol."
        )
    numbering = [c for c in table.matching(_NUMBERING) if c not in (*axes.values(), labels)]
    return axes, None if labels is None or table.is_empty(labels) else labels, numbering


def _unnamed_columns(table: TextTable) -> tuple[dict[int, int], int | None, list[int]]:
    filled = [column for column in range(table.width) if not table.is_empty(column)]
    last = _labels(table, filled[-1])
    lettered = table.cells(filled[-1])[0].isalpha()
    labels = filled.pop() if lettered or set(last) == {"45", "-45"} else None
    columns = table.without_row_numbers(filled)
    if len(columns) > 3:
        raise InputError(
            f"{table.path}: {table.width} columns and no header. Add a first line that names "
            "them, such as port,x,y,z,pol."
        )
    return dict(enumerate(columns)), labels, [c for c in filled if c not in columns]


def _scales(
    table: TextTable, columns: list[int]
) -> tuple[list[float], Literal["metres", "wavelengths"] | None]:
    """What each column is multiplied by, and the unit that results."""
    names = [table.name(column) for column in columns]
    if any(has_word(name, "wavelengths?|lambdas?|λ|wl") for name in names):
        return [1.0], "wavelengths"
    scales = table.metres(columns)
    first = next(filter(None, scales), None)
    return [scale or first or 1.0 for scale in scales], "metres" if first else None


def _facings(table: TextTable) -> Float[np.ndarray, "ports 3"] | None:
    vector = [c for axis in "xyz" for c in table.matching(axis) if c in table.matching(_FACING)]
    vector = vector or [c for axis in "xyz" for c in table.matching(f"n{axis}")]
    if len(vector) == 3:
        values = table.complete(vector, "a facing")
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        if not lengths.all():
            raise InputError(f"{table.at(int(lengths.argmin()))}: the facing has no direction.")
        return values / lengths
    columns = [table.find(pattern) for pattern in (_AZIMUTH, _ELEVATION, _TILT)]
    if columns == [None] * 3:
        return None
    azimuth, elevation, tilt = (
        np.zeros(len(table))
        if column is None
        else np.radians(table.complete([column], "an angle")[:, 0] * _degrees(table, column))
        for column in columns
    )
    return unit_vectors(azimuth, elevation - tilt)


def _degrees(table: TextTable, column: int) -> float:
    return 180 / np.pi if has_word(table.name(column), "rad|radians?") else 1.0


def _labels(table: TextTable, column: int) -> list[str]:
    """The cells of `column`, in one spelling: +45°, 45 and 45.0 are the same slant."""
    cells = [plain(c.lower().removesuffix("deg").strip("°\ufffd ")) for c in table.cells(column)]
    cells = [_SLANTS.get(cell, cell).replace(",", ".") for cell in cells]
    return [f"{float(c) + 0:g}" if is_number(c) and c.count(".") < 2 else c for c in cells]


def _slants(table: TextTable, column: int, labels: list[str]) -> Float[np.ndarray, " ports"] | None:
    """The labels as degrees, unless they only tell polarisations apart, as 1 and 2 do."""
    numeric = [is_number(label) and label.count(".") < 2 for label in labels]
    if not any(numeric):
        return None
    if not all(numeric):
        row = _labels(table, column).index(labels[numeric.index(False)])
        raise InputError(
            f"{table.at(row)}: {table.cells(column)[row][:40]!r} is no slant in degrees, as the "
            "others are. Write it as -45, 90, V or H."
        )
    slants = np.array(labels, float) * _degrees(table, column)
    return slants if np.abs(slants).max() > 4 or not slants.any() else None
