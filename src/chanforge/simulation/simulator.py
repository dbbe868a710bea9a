"""`chanforge.simulate`: true channels from a built-in site."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from chanforge.checks import check_choice, checked_ring, checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.motion import Motion
from chanforge.dataset.port_tables import as_port_table
from chanforge.dataset.routes import read_routes
from chanforge.dataset.validation import parse_array_shape
from chanforge.errors import InputError
from chanforge.radio.arrays import unit_vectors
from chanforge.simulation.ceiling import CeilingSite
from chanforge.simulation.site import Site
from chanforge.simulation.urban import UrbanSite

SITES: dict[str, type[Site]] = {"urban": UrbanSite, "ceiling": CeilingSite}
_REPLACED_BY_PORTS = {"bs_ports": ("tx", "spacing"), "ue_ports": ("rx",)}


def simulate(
    count: int | None = None,
    *,
    at: ArrayLike | ChannelSet | None = None,
    ring: Sequence[int | float] | None = None,
    routes: Any = None,
    speed: Any = None,
    snapshots: Any = None,
    interval: Any = None,
    site: str = "urban",
    seed: int | None = 0,
    users_seed: int | None = 0,
    **settings: Any,
) -> ChannelSet:
    """The channels of `count` users of a built-in site, those `at` rows of x, y, z, or on `routes`.

    Args:
        ring: the least and greatest distance of `count` users from the base station, along the
            ground.
        routes: a table with the columns route, time_s, x, y and z, or its file.
        speed, snapshots, interval: together, they move each of `count` users straight ahead at
            `speed` metres a second, for `snapshots` rows that are `interval` seconds apart.
        seed, users_seed: choose the site, and the users within it.
        settings: the fields of `UrbanSite` or `CeilingSite`. `rx` and `tx` may be text such as
            "4x4", and `bs_ports` and `ue_ports` the paths of tables.
    """
    seed, users_seed = checked_seed(seed), checked_seed(users_seed)
    built, motion = _build_site(site, seed, settings), Motion.of(speed, snapshots, interval)
    if sum(users is not None for users in (count, at, routes)) != 1:
        raise InputError("Give either a count, positions (--at) or routes (--routes).")
    if count is None and (ring is not None or motion is not None):
        raise InputError("A ring, a speed, snapshots and an interval go with a count only.")
    if routes is not None:
        table = read_routes(routes, {}, "metres")
        positions = _with_heights(table.positions, built.user_height)
        return built.measure(positions, table.route, table.time_s)
    if at is not None:
        given = at.require_positions() if isinstance(at, ChannelSet) else at
        return built.measure(_with_heights(np.array(given, float, ndmin=2), built.user_height))
    count = whole_number("The count", count)
    built.channel_shape(count)
    rng = np.random.default_rng([seed, users_seed, 1])
    places = built.place_users(count, None if ring is None else list(checked_ring(ring)), rng)
    if motion is None:
        return built.measure(places)
    return _walk(built, places, np.random.default_rng([seed, users_seed, 2]), motion)


def _walk(
    site: Site,
    starts: Float[np.ndarray, "routes 3"],
    rng: np.random.Generator,
    motion: Motion,
) -> ChannelSet:
    """A straight, level route in a random direction from each of `starts`."""
    site.channel_shape(len(starts) * motion.snapshots)
    route = np.arange(len(starts)).repeat(motion.snapshots)
    time_s = np.tile(motion.times_s, len(starts))
    headings = unit_vectors(rng.uniform(0, 2 * np.pi, len(starts)), np.zeros(len(starts)))
    positions = site.confine(starts[route] + motion.speed * time_s[:, None] * headings[route])
    return site.measure(positions, route, time_s)


def _build_site(name: str, seed: int, settings: dict[str, Any]) -> Site:
    check_choice("site", name, SITES)
    settings = {key: value for key, value in settings.items() if value is not None}
    known = {field.name: field.type for field in fields(SITES[name]) if field.name != "seed"}
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} site has no setting {', '.join(unknown)}. It has: {', '.join(known)}."
        )
    for ports, replaced in _REPLACED_BY_PORTS.items():
        if ports in settings:
            if settings.keys() & replaced:
                raise InputError(
                    f"The ports describe the whole array. Leave out {' and '.join(replaced)}."
                )
            table = as_port_table(settings[ports], ports)
            settings[ports] = replace(table, unit=table.unit or "wavelengths")
    for side in settings.keys() & {"rx", "tx"}:
        settings[side] = parse_array_shape(settings[side], side)
    settings |= {key: float(value) for key, value in settings.items() if known[key] is float}
    return SITES[name](seed=seed, **settings)


def _with_heights(positions: np.ndarray, height: float) -> np.ndarray:
    if positions.shape[1:] not in ((2,), (3,)) or not positions.size:
        raise InputError(
            f"Positions have shape {positions.shape}. Give rows of x, y and z, or x, y."
        )
    if not np.isfinite(positions).all():
        raise InputError("Some positions hold NaN or infinite values. Remove those rows.")
    return np.column_stack([positions, np.full(len(positions), height)])[:, :3]
