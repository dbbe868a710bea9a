"""The table of a base station's antenna ports."""

import numpy as np
from jaxtyping import Float, Int

from chanforge.errors import InputError
from chanforge.formats.cells import is_number, plain
from chanforge.formats.naming import has_word
from chanforge.formats.tables import Table, read_table
from chanforge.storage.atomic import PathLike

_COLUMNS = {"x": "x", "y": "y", "z": "z", "polarisation": "pol|polari[sz]ation|slant"}
_NUMBERING = "ports?|ant|antenna|element|id|index|no?|number|name"


def read_ports(path: PathLike) -> tuple[Float[np.ndarray, "ports 3"], Int[np.ndarray, " ports"]]:
    """Coordinates, in the table's unit, and polarisation index of each port, in the table's order.

    A coordinate that the table leaves out is zero. Polarisations count from 0 in order of
    appearance; without a column for them, ports that share coordinates differ in polarisation.
    """
    table = read_table(path, _COLUMNS.values(), one_number=True)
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
    labels = table.find(_COLUMNS["polarisation"])
    # Beside a lone coordinate, a column of unexplained numbers may well be the second.
    known = "|".join([*_COLUMNS.values(), _NUMBERING])
    unknown = any(
        name and not has_word(name, known) and is_number(plain(table.cells(column)[0]))
        for column, name in enumerate(table.names or [])
    )
    if len(axes) < 1 + unknown:
        raise InputError(
            f"{table.path}: the columns are {table.names}. Name at least two of them x, y and z, "
            "or for a line, keep only its coordinate and pol."
        )
    return axes, None if labels is None or table.is_empty(labels) else labels


def _unnamed_columns(table: Table) -> tuple[dict[int, int], int | None]:
    columns = [column for column in range(table.width) if not table.is_empty(column)]
    last = _labels(table, columns[-1])
    labels = columns.pop() if last[0].isalpha() or set(last) == {"45", "-45"} else None
    columns = table.without_row_numbers(columns)
    if len(columns) > 3:
        raise InputError(
            f"{table.path}: {table.width} columns and no header. Add a first line that names "
            "them, such as port,x,y,z,pol."
        )
    return dict(enumerate(columns)), labels


def _labels(table: Table, column: int) -> list[str]:
    """The cells of `column`, in one spelling: +45°, 45 and 45.0 are the same slant."""
    cells = [
        plain(cell.lower().strip("°\ufffd ")).replace(",", ".") for cell in table.cells(column)
    ]
    return [f"{float(c) + 0:g}" if is_number(c) and c.count(".") < 2 else c for c in cells]


def _number_labels(table: Table, column: int) -> Int[np.ndarray, " ports"]:
    labels = _labels(table, column)
    if "" in labels:
        raise InputError(
            f"{table.at(labels.index(''))}: the polarisation is "
            "missing. Give one for each port, or remove the column."
        )
    kinds = list(dict.fromkeys(labels))
    return np.array([kinds.index(label) for label in labels])
