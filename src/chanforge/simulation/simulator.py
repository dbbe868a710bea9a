"""`chanforge.simulate`: true channels from a built-in site."""

import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.validation import parse_array_shape
from chanforge.errors import InputError
from chanforge.formats.ports import read_ports
from chanforge.radio.arrays import AntennaArray
from chanforge.simulation.ceiling import CeilingSite
from chanforge.simulation.site import Site
from chanforge.simulation.urban import UrbanSite

SITES: dict[str, type[Site]] = {"urban": UrbanSite, "ceiling": CeilingSite}


def simulate(
    count: int | None = None,
    *,
    at: ArrayLike | ChannelSet | None = None,
    ring: Sequence[int | float] | None = None,
    site: str = "urban",
    seed: int = 0,
    users_seed: int = 0,
    **settings: Any,
) -> ChannelSet:
    """The channels of `count` users of a built-in site, or those `at` rows of x, y and z.

    `seed` chooses the site, and `users_seed` the users within it. `ring` is their least and
    greatest distance from the base station along the ground. `settings` are the fields of
    `UrbanSite` or `CeilingSite`; `rx` and `tx` may be text such as "4x4", and `bs_ports` the path
    of a table of ports.
    """
    seed, users_seed = checked_seed(seed), checked_seed(users_seed)
    built = _build_site(site, seed, settings)
    if at is not None and count is None and ring is None:
        positions = at.require_positions() if isinstance(at, ChannelSet) else at
        return built.measure(_with_heights(np.array(positions, float, ndmin=2), built.user_height))
    if at is not None or count is None:
        raise InputError("Give either a count, with or without a ring, or positions (--at).")
    count = whole_number("The count", count)
    built.channel_shape(count)
    rng = np.random.default_rng([seed, users_seed, 1])
    radii = None if ring is None else [float(radius) for radius in ring]
    return built.measure(built.place_users(count, radii, rng))


def _build_site(name: str, seed: int, settings: dict[str, Any]) -> Site:
    check_choice("site", name, SITES)
    settings = {key: value for key, value in settings.items() if value is not None}
    known = {field.name: field.type for field in fields(SITES[name]) if field.name != "seed"}
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} site has no setting {', '.join(unknown)}. It has: {', '.join(known)}."
        )
    if "bs_ports" in settings and settings.keys() & {"tx", "spacing"}:
        raise InputError("The ports describe the whole array. Leave out tx and spacing.")
    if isinstance(settings.get("bs_ports"), str | os.PathLike):
        settings["bs_ports"] = AntennaArray(*read_ports(settings["bs_ports"]))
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
