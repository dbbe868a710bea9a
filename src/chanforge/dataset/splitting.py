"""A small training set and a disjoint test set out of one set."""

import logging
import os
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Bool

from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import as_channel_set, opened
from chanforge.errors import InputError
from chanforge.storage.inputs import naming

logger = logging.getLogger(__name__)

METHODS = ("random", "blocks", "distance")
_BLOCKS_ACROSS = 8


def split(
    data: Any,
    count: int = 100,
    test_count: int | None = None,
    *,
    by: str = "random",
    block_size: float | None = None,
    radius: float | None = None,
    with_path: bool = False,
    seed: int | None = 0,
    **options: Any,
) -> tuple[ChannelSet, ChannelSet]:
    """A training set and a test set, each in random order, that share no user and no position.

    A route goes to one of them whole, so each count is rounded up to the end of a route.

    Args:
        data: a `ChannelSet`, a list of them, or a file, of which only the users taken are read.
        count: users to train on.
        test_count: users to test on. Default: all that may be.
        by: "random"; "blocks" to train in some squares of the map and test in the others; or
            "distance" to train within `radius` of the base station and test beyond it.
        block_size: the side of a square in metres. Default: an eighth of the site.
        radius: metres along the ground. Default: the users' median distance.
        with_path: draw only users that have a path.
        options: those of `load`, for a file.
    """
    _check_options(count, test_count, by, block_size, radius)
    count, test_count = (
        whole_number("--count", count),
        test_count and whole_number("--test-count", test_count),
    )
    rng = np.random.default_rng(checked_seed(seed))

    def choose(users: ChannelSet, usable: np.ndarray) -> list[np.ndarray]:
        routes = users.route_rows()
        if len(routes) == 1:
            logger.warning(f"{users.source} is a single route, so it is split by snapshots.")
        if len(routes) < 2:
            rows = rng.permutation(np.flatnonzero(usable))
            group = np.arange(len(rows))
        else:
            routes = [routes[k] for k in rng.permutation(len(routes)) if usable[routes[k]].any()]
            rows = np.concatenate([np.zeros(0, int), *routes])
            group = np.repeat(np.arange(len(routes)), [len(route) for route in routes])
        if count >= len(rows):
            raise InputError(
                f"there are {len(rows):,} users{' with a path' * with_path}, so --count {count} "
                "leaves none to test on. Lower it."
            )
        if by == "random":
            trains = group <= group[count - 1]
        elif by == "blocks":
            trains = _in_training_blocks(
                users.require_positions()[rows, :2], count, block_size, rng
            )
        else:
            trains = _within_radius(users, rows, radius)
        # A route goes where it starts.
        trains = trains[np.searchsorted(group, group)]
        train = _first(rows[trains], group[trains], count, "training", "--count")
        repeats = np.isin(group, group[~trains & _shares_position(users, rows, train)])
        if repeats.any():
            logger.info(
                f"Left out {repeats.sum():,} test users at the position of a training user."
            )
        tests = ~trains & ~repeats
        return [train, _first(rows[tests], group[tests], test_count, "test", "--test-count")]

    if isinstance(data, str | os.PathLike):
        with opened(data, **options) as source:
            source.log_reading()
            train, test = choose(source.outline(), source.usable(with_path))
            both = source.take(np.concatenate([train, test]))
        return both[: len(train)], both[len(train) :]
    if options:
        raise InputError(f"{', '.join(options)}: these options apply only to a file.")
    data = as_channel_set(data)
    with naming(data.source):
        train, test = choose(data, data.has_path if with_path else np.ones(len(data), bool))
    return data[train], data[test]


def _check_options(
    count: Any, test_count: Any, by: str, block_size: float | None, radius: float | None
) -> None:
    check_choice("way to split", by, METHODS)
    sizes = {"count": count, "test-count": test_count, "block-size": block_size, "radius": radius}
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, Real) and 0 < float(size) < 1e12):
            raise InputError(f"--{name} is {size}. Give a number above zero and below 1e12.")
    for name, method in (("block-size", "blocks"), ("radius", "distance")):
        if sizes[name] is not None and by != method:
            raise InputError(f"--{name} applies to --by {method}. Add that, or leave it out.")


def _in_training_blocks(
    ground: np.ndarray, count: int, size: float | None, rng: np.random.Generator
) -> Bool[np.ndarray, " users"]:
    """Blocks in random order, until they hold half of the users and no fewer than `count`."""
    ground = ground - ground.min(0)
    size = size or np.nextafter(ground.max() / _BLOCKS_ACROSS, np.inf)
    cells, block = np.unique((ground // size) @ [1, 1j], return_inverse=True)
    turn = rng.permutation(len(cells))[block]
    last = np.searchsorted(np.cumsum(np.bincount(turn)), max(count, len(ground) // 2))
    return turn <= min(int(last), len(cells) - 2)


def _within_radius(
    data: ChannelSet, rows: np.ndarray, radius: float | None
) -> Bool[np.ndarray, " users"]:
    ground = data.require_positions()[rows, :2]
    if data.bs_position is None:
        raise InputError("the base station's position isn't known. Give --bs-position X,Y,Z.")
    distances = np.linalg.norm(ground - data.bs_position[:2], axis=1)
    radius = radius or float(np.median(distances))
    logger.info(
        f"Training users lie within {radius:,.1f} m of the base station, test users beyond."
    )
    return distances <= radius


def _shares_position(data: ChannelSet, rows: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Which of `rows` repeat a training position, which would flatter a test."""
    if data.positions is None:
        return np.zeros(len(rows), bool)
    repeats = np.isin(data.positions[rows, 0], data.positions[train, 0])
    near, trained = ((data.positions[r] + 0.0).view("V24").ravel() for r in (rows[repeats], train))
    repeats[repeats] = np.isin(near, trained)
    return repeats


def _first(
    rows: np.ndarray, group: np.ndarray, count: int | None, side: str, option: str
) -> np.ndarray:
    if len(rows) < (count or 1):
        raise InputError(
            f"only {len(rows):,} users are left for the {side} set. Lower {option}, or change how "
            "the site is divided with --by, --block-size or --radius."
        )
    return rows if count is None else rows[group <= group[count - 1]]


def measured_rows(channel_set: ChannelSet) -> ChannelSet:
    """An augmented set without its generated rows, and any other set as it is."""
    return channel_set[~channel_set.synthetic] if is_mixed(channel_set) else channel_set


def is_mixed(channel_set: ChannelSet) -> bool:
    return bool(channel_set.synthetic.any() and not channel_set.synthetic.all())
