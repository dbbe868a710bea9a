"""The measured and the tested users of an experiment."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.dataset.splitting import measured_rows
from chanforge.errors import InputError
from chanforge.metrics.comparison import require_same_layout
from chanforge.radio.regions import horizontal_distances
from chanforge.simulation.simulator import simulate

RINGS = {"inside": None, "outside": (100.0, 200.0)}


class Split(NamedTuple):
    measured: ChannelSet
    tested: ChannelSet


@dataclass(frozen=True, eq=False)
class Data:
    """The user's sets, if any: one to measure from, and one to test on for each region."""

    pool: ChannelSet | None = None
    inside: ChannelSet | None = None
    outside: ChannelSet | None = None

    def split(self, region: str, measured: int, tested: int, seed: int) -> Split:
        """`measured` users at random, and up to `tested` others who have a path."""
        given = getattr(self, region)
        if self.pool is None:
            if self.inside is not None or self.outside is not None:
                raise InputError("A test set needs measurements of the same site: give --data.")
            others = simulate(tested, ring=RINGS[region], seed=seed, users_seed=1)
            return Split(simulate(measured, seed=seed), others)

        pool = measured_rows(self.pool)
        pool.require_positions()
        rng = np.random.default_rng(seed)
        pool = pool[rng.permutation(len(pool))]
        if given is not None:
            require_same_layout(given, pool)
            others = measured_rows(given).in_frame_of(pool)
            others = others[rng.permutation(len(others))]
        elif region == "outside":
            pool, others = _near_and_far(pool)
        else:
            others = pool[measured:]
        # A test set may hold the measurements too, as the whole of which they are a part.
        unseen = ~np.isin(_places(others), _places(pool[:measured]))
        others = others[np.flatnonzero(others.has_path & unseen)[:tested]]
        if len(pool) < measured or len(others) < FEWEST_USERS:
            raise InputError(
                f"{pool.source}: the test {region} the measured area needs {measured} users to "
                f"learn from and {FEWEST_USERS} with a path who weren't also measured, and has "
                f"{len(pool)} and {len(others)}. Lower --measured-users, or give a test set."
            )
        return Split(pool[:measured], others)


def _places(channel_set: ChannelSet) -> np.ndarray:
    return channel_set.require_positions()[:, :2] @ np.array([1, 1j])


def _near_and_far(pool: ChannelSet) -> tuple[ChannelSet, ChannelSet]:
    if pool.bs_position is None:
        raise InputError(
            f"{pool.source}: to test outside the measured area, give --bs-position X,Y,Z, so that "
            "the farther half can be held out, or give those users with --test-outside FILE."
        )
    distances = horizontal_distances(pool.require_positions(), pool.bs_position)
    near = distances <= np.median(distances)
    return pool[near], pool[~near]
