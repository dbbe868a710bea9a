"""The table of a base station's antenna ports."""

import numpy as np
from jaxtyping import Float, Int

from chanforge.errors import InputError
from chanforge.formats.tables import Table, read_table
from chanforge.storage.atomic import PathLike

_COLUMNS = {"x": "x", "y": "y", "z": "z", "polarisation": "pol|polari[sz]ation|slant"}


def read_ports(path: PathLike) -> tuple[Float[np.ndarray, "ports 3"], Int[np.ndarray, " ports"]]:
    """Coordinates, in the table's unit, and polarisation index of each port, in the table's order.

    A coordinate that the table leaves out is zero. Polarisations count from 0 in order of
    appearance; without a column for them, ports that share coordinates differ in polarisation.
    """
    table = read_table(path, _COLUMNS.values())
    axes, labels = _named_columns(table) if table.names else _unnamed_columns(table)
    coordinates = np.zeros((len(table), 3))
    coordinates[:, list(axes)] = table.numbers(list(axes.values()))
    unknown = ~np.isfinite(coordinates).all(1)
    if unknown.any():
        raise InputError(
            f"{table.at(int(unknown.argmax()))}: a coordinate is missing. "
            "Give one full row for each port."
        )
    if labels is None:
        places = [tuple(place) for place in coordinates.tolist()]
        return coordinates, np.array([places[:i].count(place) for i, place in enumerate(places)])
    return coordinates, _number_labels(table, labels)


def _named_columns(table: Table) -> tuple[dict[int, int], int | None]:
    found = {axis: table.find(name) for axis, name in enumerate("xyz")}
    axes = {axis: column for axis, column in found.items() if column is not None}
    if len(axes) < 2:
        raise InputError(
            f"{table.path}: the columns are {table.names}. Name at least two of them x, y and z."
        )
    labels = table.find(_COLUMNS["polarisation"])
    return axes, None if labels is None or table.is_empty(labels) else labels


def _unnamed_columns(table: Table) -> tuple[dict[int, int], int | None]:
    columns = [column for column in range(table.width) if not table.is_empty(column)]
    labels = columns.pop() if table.cells(columns[-1])[0].isalpha() else None
    if len(columns) == 4 and table.counts_rows(columns[0]):
        columns = columns[1:]
    if len(columns) > 3:
        raise InputError(
            f"{table.path}: {table.width} columns and no header. Add a first line that names "
            "them, such as port,x,y,z,pol."
        )
    return dict(enumerate(columns)), labels


def _number_labels(table: Table, column: int) -> Int[np.ndarray, " ports"]:
    labels = [cell.lower().replace("−", "-").strip("+°\ufffd ") for cell in table.cells(column)]
    if "" in labels:
        raise InputError(
            f"{table.at(labels.index(''))}: the polarisation is "
            "missing. Give one for each port, or remove the column."
        )
    kinds = list(dict.fromkeys(labels))
    return np.array([kinds.index(label) for label in labels])
