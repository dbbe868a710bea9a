"""Windows along routes: a few snapshots that are known, and a later one to predict."""

import logging
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.metrics.users import Users

logger = logging.getLogger(__name__)

# How far a snapshot may lie from its time in a window, in intervals.
JITTER = 0.1


def usual_interval(channel_set: ChannelSet) -> float:
    """The median time in seconds from one snapshot of a route to the next."""
    _, seconds = _steps(channel_set, np.arange(len(channel_set)))
    if not len(within := seconds[np.isfinite(seconds) & (seconds > 0)]):
        raise InputError(
            f"{channel_set.source}: no route has snapshots at two times. Give longer routes."
        )
    return float(np.quantile(within, 0.5, method="lower"))


def find_windows(users: Users, settings: Any) -> Int[np.ndarray, "windows snapshots"]:
    """Each window's indices in `users`: `settings.history` of them, and then the one `ahead`."""
    history, source = settings.history, users.channel_set
    offsets = np.append(np.arange(history), history - 1 + settings.ahead)
    order, seconds = _steps(source, users.rows)
    # One clock for all routes, with a pause between them that no window can span.
    clock = np.minimum(seconds / settings.interval, offsets[-1] + 1).cumsum()
    wanted = clock[:, None] + offsets
    nearest = np.searchsorted((clock[1:] + clock[:-1]) / 2, wanted)
    whole = (np.abs(clock[nearest] - wanted) <= JITTER).all(1)
    if not whole.any():
        raise InputError(
            f"{source.source}: no route has {history} snapshots with a path, {settings.interval:g} "
            f"s apart, and another {settings.ahead * settings.interval:g} s after them. Its "
            f"snapshots are usually {usual_interval(source):g} s apart. Give longer routes at the "
            "same interval in both sets, or lower --history or --ahead."
        )
    return order[nearest[whole]]


def report_unused(users: Users, windows: Int[np.ndarray, "windows snapshots"]) -> None:
    assert users.channel_set.route is not None
    route = users.channel_set.route[users.rows]
    routes, used = len(np.unique(route)), len(np.unique(route[windows[:, 0]]))
    if used < routes:
        logger.warning(
            f"{users.channel_set.source}: {routes - used:,} of the {routes:,} routes are left "
            "out, since they are too short for a window or sampled at other times."
        )


def _steps(
    channel_set: ChannelSet, rows: np.ndarray
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """The order of `rows` along the routes, and the time since the last: infinite at a start."""
    if channel_set.route is None or channel_set.time_s is None:
        raise InputError(
            f"{channel_set.source}: this task follows users in time, and needs `route` and "
            "`time_s` beside the channels. `sample` and `simulate` write them, with --routes or "
            "with --speed, --snapshots and --interval."
        )
    route, time_s = channel_set.route[rows], channel_set.time_s[rows]
    order = np.lexsort((time_s, route))
    seconds = np.where(np.diff(route[order]) == 0, np.diff(time_s[order]), np.inf)
    return order, np.append(np.inf, seconds)
