"""Positions out of a table or out of a file's arrays."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.naming import has_word, listing, named, words
from chanforge.formats.tables import TextTable, read_table
from chanforge.formats.units import unit_in
from chanforge.formats.variables import Variable
from chanforge.storage.atomic import PathLike

COLUMNS = {
    "x": "x|posx|xpos|east|easting",
    "y": "y|posy|ypos|north|northing",
    "z": "z|posz|zpos",
    "latitude": "lat|latitude",
    "longitude": "lon|lng|long|longitude",
}
# In order of trust: "elevation" and "h" may be other things where a better name is present.
_HEIGHTS = (COLUMNS["z"], "height|alt|altitude|up", "ele|elev|elevation|h")
_NUMBERING = "index|idx|id|no?|nr|num|number|row|sample|point|user|ue|measurement"
_OWN_NAMES = ("positions", "rx_positions")
_PLACE = r"pos\w*|loc\w*|coord\w*|xyz?|latlon\w*|lonlat\w*"
_UNIT_NAME = rf"(({_PLACE}|length)_?)?units?"
_STATION = "bs|gnb|enb|ap|base|station"
# Users receive in the downlink and transmit in the uplink. They are the end that moves.
_ENDS = ("tx|transmitters?", "rx|receivers?")
_OTHER = (
    r"ants?|antennas?|elements?|ports?|vel\w*|speed|acc\w*|err\w*|std|orient\w*|rot\w*"
    r"|angles?|[aez]o[ad]?s?|do[ad]s?|az|azel|azimuths?|zeniths?|theta|phi|dir|directions?"
    r"|dopplers?|delays?|toa|si?nr|rs[rs][piq]|powers?|gains?|pathloss"
)


@dataclass(frozen=True, eq=False)
class Positions:
    """Two or three columns, and their units if the file tells: "metres", "latlon" or "lonlat"."""

    values: Float[np.ndarray, "users columns"]
    units: str | None
    # Which columns or variables these are, for the user.
    origin: str
    # Whether `units` only follows from our own names, so that an option may correct it.
    assumed: bool = False
    # Where a row of a table is, to begin a message.
    at: Callable[[int], str] | None = None
    # The rows in the order of a table's numbering column, where that differs from their own.
    numbered: np.ndarray | None = None
    # The metres in the unit that the file named.
    scale: float = 1.0


def from_table(path: PathLike, name: str | None = None) -> Positions:
    """The positions in a table, from the columns that `name` lists as "X,Y,Z" if it is given."""
    table = read_table(path, COLUMNS.values())
    positions = table_positions(table, name)
    if len(positions.values) != len(table):
        return positions
    places = table.matching("|".join([*COLUMNS.values(), *_HEIGHTS]))
    unnamed = [0] if table.width > positions.values.shape[1] and not table.name(0) else []
    order = table.order_by([c for c in table.matching(_NUMBERING) + unnamed if c not in places])
    return replace(positions, at=table.at, numbered=order if (np.diff(order) < 0).any() else None)


def table_positions(table: TextTable, name: str | None = None) -> Positions:
    if name:
        return _from_columns(table, _listed_columns(table, name))
    downlink = _from_names(table, _ENDS[0])
    either_end = downlink is None or has_word(downlink.origin, _ENDS[1])
    uplink = _from_names(table, _ENDS[1]) if either_end else None
    if uplink and _moves(uplink.values):
        if downlink and _moves(downlink.values):
            raise InputError(
                f"{table.path}: the positions could be {downlink.origin} or {uplink.origin}. "
                "Choose with --positions-name X,Y,Z."
            )
        return uplink
    return downlink or _from_bare_table(table)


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
    values = np.array(values, np.float64, order="C")
    # A line of points a metre apart counts up too, but its other coordinates don't both change.
    counted = matrix and len(values) > 3 and (np.diff(values[:, 0]) == 1).all()
    if (
        counted
        and origin not in _OWN_NAMES
        and np.ptp(values[:, 1:], axis=0).astype(bool).sum() > 1
    ):
        values, origin = values[:, 1:], f"{origin}, after its row numbers"
    stated = "".join(v.unit for v in variables if re.fullmatch(_UNIT_NAME, v.key))
    scales = [unit_in(variable.title) or unit_in(stated) for variable in chosen]
    if scales[0] and not units:
        values, units = values * [scale or scales[0] for scale in scales], "metres"
    return Positions(values, units or None, origin, scale=scales[0] or 1.0)


def candidate_counts(variables: Sequence[Variable]) -> set[int]:
    """Every number of users that a variable could hold positions for."""
    possible = (variable for variable in variables if not has_word(variable.label, _OTHER))
    return {count for variable in possible for count in _user_counts(variable)}


def _moves(values: np.ndarray) -> bool:
    known = values[np.isfinite(values).all(1)]
    return bool((known != known[:1]).any())


def _listed_columns(table: TextTable, listed: str) -> list[int]:
    names = [name.lower() for name in table.names or []]
    wanted = [name.strip() for name in listed.lower().split(",")]
    if len(wanted) not in (2, 3) or not set(wanted) <= set(names):
        raise InputError(
            f"{table.path}: --positions-name is {listed!r}. Give two or three of the table's "
            f"column names, as X,Y,Z; it has {listing(table.names or [])}."
        )
    return [names.index(name) for name in wanted]


def _from_names(table: TextTable, station: str) -> Positions | None:
    def find(pattern: str, unless: str = "") -> int | None:
        return table.find(pattern, unless=f"{station}|{_STATION}|{_OTHER}|{unless}")

    for roles in (("x", "y"), ("latitude", "longitude")):
        columns = [find(COLUMNS[role]) for role in roles]
        if None not in columns:
            heights = (find(pattern, "deg|degrees|rad") for pattern in _HEIGHTS)
            height = next((c for c in heights if c is not None and c not in columns), None)
            return _from_columns(table, [c for c in [*columns, height] if c is not None])
    return None


def _from_columns(table: TextTable, columns: list[int]) -> Positions:
    names = [(table.names or [])[column] for column in columns]
    values = table.numbers(columns)
    orders = {"latlon": COLUMNS["latitude"], "lonlat": COLUMNS["longitude"]}
    planar = has_word(names[0], COLUMNS["x"])
    units = next(
        (u for u, first in orders.items() if has_word(names[0], first) and not planar), None
    )
    scales = table.metres(columns)
    bare = [
        n for n, s, v in zip(names, scales, values.T, strict=True) if not s and np.nansum(abs(v))
    ]
    if bare and not units and min(filter(None, scales), default=1) < 1:
        raise InputError(
            f"{table.path}: {listing(bare)} could be in metres, or in the unit of the other "
            "columns. Add the unit to each name, as in z (m)."
        )
    for index, scale in enumerate(scales):
        if scale is not None and (units not in orders or index == 2):
            values[:, index] *= scale
            units = units or ("metres" if index < 2 else None)
    if len(columns) == 3 and table.is_empty(columns[2]):
        values, names = values[:, :2], names[:2]
    return Positions(values, units, f"columns {', '.join(names)}", scale=scales[0] or 1.0)


def _from_bare_table(table: TextTable) -> Positions:
    names = table.names or ["?"] * table.width
    if len({re.sub(r"\d+$", "", name) for name in names if name}) > 1:
        raise InputError(
            f"{table.path}: the columns are {listing([repr(name) for name in names])}. Name those "
            "with the positions x, y and z, or latitude, longitude and height."
        )
    filled = [c for c in range(table.width) if names[c] and not table.is_empty(c)]
    columns = table.without_row_numbers(filled) if len(filled) > 2 else filled
    if len(columns) in (2, 3):
        after = "" if columns == filled else " after the row numbers"
        values, scale = table.numbers(columns), table.metres(columns)[0]
        units = "metres" if scale else None
        return Positions(values * (scale or 1), units, f"{len(columns)} unnamed columns{after}")
    # Up to six columns could be three numbers that were split at their decimal commas.
    if len(table) in (2, 3) and len(columns) > 6:
        return Positions(table.numbers(columns).T, None, f"{len(table)} unnamed rows")
    raise InputError(
        f"{table.path}: {len(columns)} columns and no names. Add a first line such as id,x,y,z. "
        "If the numbers have decimal commas, separate the columns with semicolons."
    )


def _choose(variables: Sequence[Variable], counts: Sequence[int]) -> list[Variable]:
    """One matrix, or a vector for each coordinate."""
    possible = [v for v in variables if v.size and not has_word(v.label, _OTHER)]
    downlink = _likeliest(possible, counts, f"{_ENDS[0]}|{_STATION}")
    others = _likeliest(possible, counts, f"{_ENDS[1]}|{_STATION}")
    uplink = [
        choice
        for choice in others or _likeliest(possible, counts, _ENDS[1])
        if choice not in downlink
        and (not counts or max(choice[0].shape) in counts)
        and max(choice[0].shape) > 3
        and _choice_moves(choice)
    ]
    moving = [choice for choice in downlink if uplink and _choice_moves(choice)]
    # Where both ends move, either may be the users. Another length means stations or antennas.
    received = [choice[0].shape for choice in moving if has_word(choice[0].label, _ENDS[1])]
    sent = [c for c in uplink if has_word(c[0].label, _ENDS[0]) and c[0].shape in received]
    found = moving + sent or uplink or downlink
    if len(found) > 1:
        shown = [f"{','.join(v.name for v in choice)} {choice[0].shape}" for choice in found]
        raise InputError(
            f"the positions could be {listing(shown, 'or')}. Choose with --positions-name NAME."
        )
    return found[0] if found else []


def _likeliest(
    variables: Sequence[Variable], counts: Sequence[int], station: str
) -> list[list[Variable]]:
    variables = [v for v in variables if not has_word(v.label, station) and not v.problem]
    for own in _OWN_NAMES:
        if found := [[v] for v in variables if v.key == own]:
            return found
    matrices = [v for v in variables if _user_counts(v)]
    fitting = [v for v in matrices if not counts or set(_user_counts(v)) & set(counts) - {1}]
    return (
        [[v] for v in fitting if has_word(v.label, _PLACE)]
        or _vectors(variables)
        # A variable that is called a position and has another length is a mistake to report.
        or [[v] for v in matrices if has_word(v.label, _PLACE)]
        or [[v] for v in fitting]
    )


def _choice_moves(choice: list[Variable]) -> bool:
    if len(choice) > 1:
        return any(_moves(vector.read().reshape(-1, 1)) for vector in choice)
    if not _user_counts(choice[0]):
        return False
    values = choice[0].read().reshape(_matrix_shape(choice[0]))
    return _moves(values if values.shape[1] in (2, 3) else values.T)


def _vectors(variables: list[Variable]) -> list[list[Variable]]:
    """Sets of variables named like the columns of a table."""
    vectors = [v for v in variables if v.dtype.kind in "iuf" and 1 < v.size == max(v.shape)]

    def find(pattern: str) -> list[Variable]:
        return [v for v in vectors if has_word(v.label, pattern)]

    heights = find("|".join(_HEIGHTS[:2]))
    for roles in (("x", "y"), ("latitude", "longitude")):
        first, second = (find(COLUMNS[role]) for role in roles)
        if first and second:
            return [list(c) for c in product(first, second, *([heights] if heights else []))]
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
