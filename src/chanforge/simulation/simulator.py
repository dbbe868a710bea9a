"""`chanforge.simulate`: true channels from a built-in site."""

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.simulation.ceiling import CeilingSite
from chanforge.simulation.site import Site
from chanforge.simulation.urban import UrbanSite

SITES: dict[str, type[Site]] = {"urban": UrbanSite, "ceiling": CeilingSite}


def simulate(
    count: int | None = None,
    *,
    at: ArrayLike | None = None,
    ring: tuple[float, float] | None = None,
    site: str = "urban",
    seed: int = 0,
    users_seed: int = 0,
    **settings: Any,
) -> ChannelSet:
    """The channels of `count` users of a built-in site, or those `at` (users, 3) metres.

    `seed` chooses the site, and `users_seed` the users within it. `ring` is their least and
    greatest distance from the base station along the ground. `settings` are the fields of
    `UrbanSite` or `CeilingSite`.
    """
    if min(seed, users_seed) < 0:
        raise InputError("A seed can't be negative.")
    built = _build_site(site, seed, settings)
    if at is not None and count is None and ring is None:
        positions = np.array(at, float)
        if positions.shape[1:] != (3,) or not len(positions) or not np.isfinite(positions).all():
            raise InputError(f"Positions of shape {positions.shape}: give finite rows of x, y, z.")
        return built.measure(positions)
    if at is not None or count is None or count < 1:
        raise InputError("Give either a count of 1 or more, with or without a ring, or positions.")
    built.channel_shape(count)
    rng = np.random.default_rng([seed, users_seed, 1])
    return built.measure(built.place_users(count, ring, rng))


def _build_site(name: str, seed: int, settings: dict[str, Any]) -> Site:
    if name not in SITES:
        raise InputError(f"There is no site {name!r}. Choose from: {', '.join(SITES)}.")
    known = [field.name for field in fields(SITES[name]) if field.name != "seed"]
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"The {name} site has no setting {', '.join(unknown)}. It has: {', '.join(known)}."
        )
    return SITES[name](seed=seed, **settings)
