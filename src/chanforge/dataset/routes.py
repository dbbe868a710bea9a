"""Routes: where each moving user is at each time."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from chanforge.dataset import coordinates
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import is_table, load
from chanforge.dataset.validation import as_positions, as_route, as_vector, numeric, rows_by_route
from chanforge.errors import InputError
from chanforge.formats.naming import listing
from chanforge.formats.positions import COLUMNS, Positions, table_positions
from chanforge.formats.tables import TextTable, read_table
from chanforge.formats.units import SECONDS, unit_in
from chanforge.storage.inputs import naming

MAX_SPEED_M_PER_S = 200
_ROUTE, _TIME = "route|track|trajectory", "time|timestamp|t"


@dataclass(frozen=True, eq=False)
class RouteTable:
    """One row for each snapshot. Positions are in metres, and have two columns without heights."""

    positions: Float[np.ndarray, "rows columns"]
    route: Int[np.ndarray, " rows"]
    time_s: Float[np.ndarray, " rows"]

    def __len__(self) -> int:
        return len(self.route)

    def route_rows(self) -> list[np.ndarray]:
        """The rows of each route, in order of time."""
        return rows_by_route(self.route, self.time_s)


def read_routes(
    routes: Any, description: Mapping[str, Any] | None = None, units: str | None = None
) -> RouteTable:
    """Checked routes, with their rows in the order given.

    Args:
        routes: a text table or a mapping (a DataFrame too) with the columns route, time_s, x, y
            and perhaps z; rows of those numbers; or a channel set with routes, or its file.
            Without a column `route`, all rows are one route. Named routes count from 0.
        description, units: as for `load_positions`.
    """
    # A route may be millimetres long, and so is never doubted as degrees beside a site in metres.
    if units is None and description is not None and not description.get("projection_epsg"):
        units = "metres"
    if isinstance(routes, str | os.PathLike):
        if is_table(routes):
            return _from_table(read_table(routes, [*COLUMNS.values(), _TIME]), description, units)
        routes = load(routes)
    if isinstance(routes, ChannelSet):
        if routes.time_s is None:
            raise InputError(f"{routes.source}: there are no routes, since it has no `time_s`.")
        units = "metres" if routes.projection_epsg is None else "latlon"
        places, route, time_s = routes.coordinates, routes.route, routes.time_s
    elif isinstance(routes, RouteTable):
        places, route, time_s, units = routes.positions, routes.route, routes.time_s, "metres"
    else:
        places, route, time_s = _from_columns(routes)
    metres = coordinates.in_frame(Positions(places, None, "the routes"), units, description)
    return check_routes(metres, route, time_s)


def check_routes(
    positions: Any,
    route: Any,
    time_s: Any,
    at: Callable[[int], str] = "Row {} (counting from 0)".format,
    names: Sequence[str] | None = None,
) -> RouteTable:
    """The arrays as routes, unless time stands still or runs back, or a user jumps."""
    places = numeric(positions, "positions", "iuf").astype(float)
    as_positions(places, len(places))
    numbers = as_route(np.zeros(len(places)) if route is None else route, len(places))
    times = as_vector(time_s, "time_s", len(places))
    if numbers is None or times is None or not len(places):
        raise InputError("A route needs rows, and a time for each.")
    order = np.argsort(numbers, kind="stable")
    seconds = np.diff(times[order])
    metres = np.linalg.norm(np.diff(places[order], axis=0), axis=1)
    possible = (seconds > 0) & (metres <= MAX_SPEED_M_PER_S * seconds)
    for step in np.flatnonzero((np.diff(numbers[order]) == 0) & ~possible)[:1]:
        before, row = order[step : step + 2].tolist()
        if seconds[step] > 0:
            fault = (
                f"jumps {metres[step]:.4g} m in {seconds[step]:.4g} s, which is over "
                f"{MAX_SPEED_M_PER_S} m/s. Check that positions are metres and times seconds"
            )
        elif seconds[step] == 0:
            fault = f"repeats the time {times[row]:.12g} s. Give each row a time of its own"
        else:
            fault = f"goes back from {times[before]:.12g} s to {times[row]:.12g} s. Sort it by time"
        name = names[row] if names else numbers[row]
        raise InputError(f"{at(row)}: route {name} {fault}, or start another route there.")
    return RouteTable(places, numbers, times)


def _from_table(
    table: TextTable, description: Mapping[str, Any] | None, units: str | None
) -> RouteTable:
    route, time = table.find(_ROUTE), table.find(_TIME)
    if time is None:
        raise InputError(
            f"{table.path}: the columns are {listing(table.names or ['not named'])}. A table of "
            "routes starts with the line route,time_s,x,y,z."
        )
    if route is None and (others := table.matching("user|ue|vehicle|device|path|trip|run")):
        route = others[0]
    names = ["0"] * len(table) if route is None else table.cells(route)
    if "" in names:
        raise InputError(f"{table.at(names.index(''))}: the route is missing. Give it in each row.")
    try:
        numbers = as_route(np.array(names, float), len(names))
    except (ValueError, InputError):
        counted = {name: number for number, name in enumerate(dict.fromkeys(names))}
        numbers = np.array([counted[name] for name in names])
    scale = unit_in(table.name(time), SECONDS) or 1
    times = table.complete([time], "the time")[:, 0] * scale
    positions = table_positions(table)
    with naming(table.path):
        metres = coordinates.in_frame(positions, units, description)
    return check_routes(metres, numbers, times, table.at, names)


def _from_columns(table: Any) -> tuple[np.ndarray, Any, Any]:
    names = ("route", "time_s", "x", "y", "z")
    if not hasattr(table, "keys"):
        rows = numeric(table, "A table of routes", "iuf")
        table = dict(zip(names, rows.T, strict=False)) if rows.shape[1:] in ((4,), (5,)) else {}
    axes = [numeric(table[axis], axis, "iuf") for axis in "xyz" if axis in table]
    if "positions" in table:
        axes = list(np.atleast_2d(numeric(table["positions"], "positions", "iuf")).T)
    if "time_s" not in table or len(axes) < 2 or len({axis.shape for axis in axes}) > 1:
        raise InputError(f"Routes are a file or a table with the columns {', '.join(names)}.")
    return np.column_stack(axes).astype(float), table.get("route"), table["time_s"]
