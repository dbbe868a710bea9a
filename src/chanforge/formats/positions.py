"""Positions out of a table or out of a file's arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.naming import has_word, listing, named, words
from chanforge.formats.tables import Table, read_table
from chanforge.formats.variables import Variable
from chanforge.storage.atomic import PathLike

_COLUMNS = {
    "x": "x|posx|xpos|east|easting",
    "y": "y|posy|ypos|north|northing",
    "z": "z|posz|zpos",
    "latitude": "lat|latitude",
    "longitude": "lon|lng|long|longitude",
}
# In order of trust: "elevation" and "h" may be other things where a better name is present.
_HEIGHTS = (_COLUMNS["z"], "height|alt|altitude|up", "ele|elev|elevation|h")
_UNITS = {"m|metres?|meters?": 1.0, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "ft|feet": 0.3048}
_OWN_NAMES = ("positions", "rx_positions")
_PLACE = r"pos\w*|loc\w*|coord\w*|xyz?|latlon\w*|lonlat\w*"
_STATION = "bs|tx|gnb|enb|ap|base|station"
_OTHER = (
    r"ants?|antennas?|elements?|ports?|vel\w*|speed|acc\w*|err\w*|std|orient\w*|rot\w*"
    r"|angles?"
)


@dataclass(frozen=True, eq=False)
class Positions:
    """Two or three columns, and their units if the file tells: "metres", "latlon" or "lonlat"."""

    values: Float[np.ndarray, "users columns"]
    units: str | None
    # Which columns or variables these are, for the user.
    origin: str


def from_table(path: PathLike) -> Positions:
    table = read_table(path, _COLUMNS.values())
    names = table.names or []
    for roles, units in ((("x", "y"), None), (("latitude", "longitude"), "latlon")):
        columns = [_column(table, _COLUMNS[role]) for role in roles]
        if None not in columns:
            heights = (_column(table, pattern, "deg|degrees|rad") for pattern in _HEIGHTS)
            height = next((c for c in heights if c is not None and c not in columns), None)
            return _from_columns(table, [c for c in [*columns, height] if c is not None], units)
    if len({re.sub(r"\d+$", "", name) for name in names if name}) > 1:
        raise InputError(
            f"{path}: the columns are {listing([repr(name) for name in names])}. Name those with "
            "the positions x, y and z, or latitude, longitude and height."
        )
    return _from_bare_table(table)


def from_variables(
    variables: Sequence[Variable], name: str | None = None, counts: Sequence[int] = ()
) -> Positions | None:
    """The positions among `variables`, for a number of users that is in `counts` if possible."""
    chosen = [named(variables, n, "--positions-name") for n in name.split(",")] if name else None
    chosen = chosen or _choose(variables, counts)
    if not chosen:
        return None
    origin = ", ".join(variable.name for variable in chosen)
    vectors = len(chosen) in (2, 3) and all(
        v.size == max(v.shape) == chosen[0].size for v in chosen
    )
    matrix = len(chosen) == 1 and _user_counts(chosen[0])
    if not (vectors or matrix) or any(variable.is_complex for variable in chosen):
        raise InputError(
            f"{listing(chosen)} can't be positions, which are real numbers of shape (users, 3), "
            "(3, users) or (users, 2). Name another variable with --positions-name."
        )
    if vectors:
        values = np.column_stack([variable.read().ravel() for variable in chosen])
    else:
        values = chosen[0].read().reshape(_matrix_shape(chosen[0]))
        readings = _user_counts(chosen[0])
        users = next((count for count in readings if count in counts), readings[0])
        values = values if len(values) == users else values.T
    order = re.search(r"lat(itude)?lon|lon(g|gitude)?lat", "".join(words(origin)))
    units = order and ("latlon" if order[0].startswith("lat") else "lonlat")
    return Positions(np.ascontiguousarray(values, np.float64), units or None, origin)


def candidate_counts(variables: Sequence[Variable]) -> set[int]:
    """Every number of users that a variable could hold positions for."""
    possible = (variable for variable in variables if not has_word(variable.label, _OTHER))
    return {count for variable in possible for count in _user_counts(variable)}


def _column(table: Table, pattern: str, unless: str = "") -> int | None:
    return table.find(pattern, unless=f"{_STATION}|{_OTHER}|{unless}")


def _from_columns(table: Table, columns: list[int], units: str | None) -> Positions:
    names = [(table.names or [])[column] for column in columns]
    values = table.numbers(columns)
    for index, name in enumerate(names):
        scale = next((s for unit, s in _UNITS.items() if has_word(name, unit)), None)
        if scale is not None and (units != "latlon" or index == 2):
            values[:, index] *= scale
            units = units or ("metres" if index < 2 else None)
    if len(columns) == 3 and table.is_empty(columns[2]):
        values, names = values[:, :2], names[:2]
    return Positions(values, units, f"columns {', '.join(names)}")


def _from_bare_table(table: Table) -> Positions:
    names = table.names or ["?"] * table.width
    columns = [c for c in range(table.width) if names[c] and not table.is_empty(c)]
    if len(columns) == 4 and table.counts_rows(columns[0]):
        columns = columns[1:]
    if len(columns) in (2, 3):
        return Positions(table.numbers(columns), None, f"{len(columns)} unnamed columns")
    # Up to six columns could be three numbers that were split at their decimal commas.
    if len(table) in (2, 3) and len(columns) > 6:
        return Positions(table.numbers(columns).T, None, f"{len(table)} unnamed rows")
    raise InputError(
        f"{table.path}: {len(columns)} columns and no names. Add a first line such as id,x,y,z. "
        "If the numbers have decimal commas, separate the columns with semicolons."
    )


def _choose(variables: Sequence[Variable], counts: Sequence[int]) -> list[Variable]:
    real = [v for v in variables if v.dtype.kind in "iuf" and v.size]
    for own in _OWN_NAMES:
        if found := [v for v in variables if v.key == own and v.size and not v.problem]:
            return _single(found)
    matrices = [v for v in real if _user_counts(v) and not has_word(v.label, _OTHER)]
    fitting = [v for v in matrices if not counts or set(_user_counts(v)) & set(counts) - {1}]
    users = [v for v in fitting if not has_word(v.label, _STATION)]
    if found := [v for v in users if has_word(v.label, _PLACE)]:
        return _single(found)
    if vectors := _vectors(real):
        return vectors
    # A variable that is called a position and has another length is a mistake to report.
    miscounted = [
        v for v in matrices if has_word(v.label, _PLACE) and not has_word(v.label, _STATION)
    ]
    return _single(miscounted or users or [v for v in fitting if max(v.shape) > 3])


def _single(found: list[Variable]) -> list[Variable]:
    if len(found) > 1:
        raise InputError(
            f"the positions could be {listing(found, 'or')}. Choose with --positions-name NAME."
        )
    return found


def _vectors(variables: list[Variable]) -> list[Variable]:
    """Variables named like the columns of a table."""
    vectors = [v for v in variables if 1 < v.size == max(v.shape)]

    def find(pattern: str) -> list[Variable]:
        unless = f"{_STATION}|{_OTHER}"
        return [v for v in vectors if has_word(v.label, pattern) and not has_word(v.label, unless)]

    for roles in (("x", "y"), ("latitude", "longitude")):
        first, second = (find(_COLUMNS[role]) for role in roles)
        if first and second:
            return _single(first) + _single(second) + _single(find("|".join(_HEIGHTS[:2])))
    return []


def _matrix_shape(variable: Variable) -> tuple[int, ...]:
    lengths = tuple(length for length in variable.shape if length != 1)
    return (1, *lengths) if len(lengths) == 1 else lengths


def _user_counts(variable: Variable) -> list[int]:
    """The number of users with one in each row, then with one in each column, where possible."""
    shape = _matrix_shape(variable)
    if len(shape) != 2 or variable.dtype.kind not in "iuf":
        return []
    return [users for users, width in (shape, shape[::-1]) if width in (2, 3)]
