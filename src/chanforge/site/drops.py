"""Drops: which users share one realisation of a site.

By default each user is a drop of their own. The snapshots of a route are one drop, and within a
drop all noise is a function of the position, so that close users share their paths and shadowing.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from itertools import product

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy.special import ndtr, ndtri

from chanforge.learning.randomness import RowNoise
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors, unit_vectors
from chanforge.site.keyed_noise import KeyedNoise, keyed_uniform


class Purpose(IntEnum):
    """What noise is for, which keeps its uses apart within a drop."""

    STRONGEST = 0
    OTHERS = 1
    HYPOTHESES = 2
    LEVELS = 3
    CORRECTIONS = 4
    PHASES = 5
    FACINGS = 6
    COVERAGE = 7
    BEARINGS = 8
    FADING = 9
    POLARISATIONS = 10


class Drops(ABC):
    """The noise of some users. A `key` names what a value is for, such as one path's phase."""

    @abstractmethod
    def noise(self) -> RowNoise:
        """For values that have no key. Each row's are the same all over its drop."""

    @abstractmethod
    def __getitem__(self, users: Int[np.ndarray, " users"]) -> "Drops":
        """The drops of these users. A user who is named twice is in the same drop twice."""

    @abstractmethod
    def steady(self, purpose: Purpose, keys: Int[np.ndarray, "users keys"]) -> np.ndarray:
        """Uniform values that are the same all over a drop."""

    @abstractmethod
    def normal(
        self,
        purpose: Purpose,
        keys: Int[np.ndarray, "users keys"],
        places: Float[np.ndarray, "users 3"],
    ) -> np.ndarray:
        """Standard normal values, which within a drop change over a step of one in `places`."""

    def uniform(
        self,
        purpose: Purpose,
        keys: Int[np.ndarray, "users keys"],
        places: Float[np.ndarray, "users 3"],
    ) -> np.ndarray:
        return ndtr(self.normal(purpose, keys, places))


@dataclass(frozen=True, eq=False)
class OwnDrops(Drops):
    """Each user alone, so that every value is fresh."""

    rows: RowNoise

    def noise(self) -> RowNoise:
        return self.rows

    def __getitem__(self, users: Int[np.ndarray, " users"]) -> "OwnDrops":
        return self

    def steady(self, purpose: Purpose, keys: Int[np.ndarray, "users keys"]) -> np.ndarray:
        return self.rows.uniform(*keys.shape)

    def normal(self, purpose: Purpose, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self.rows.normal(*keys.shape)

    def uniform(self, purpose: Purpose, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self.steady(purpose, keys)


@dataclass(frozen=True, eq=False)
class SharedDrops(Drops):
    """Users with the same number are in one drop, in whatever order and batches they come.

    Attributes:
        carrier_hz: at which each path's phase follows its length.
        reached: whether all users have a path. If not, paths fade out where coverage ends.
    """

    seed: int
    numbers: Int[np.ndarray, " users"]
    carrier_hz: float
    reached: bool = False

    def __getitem__(self, users: Int[np.ndarray, " users"]) -> "SharedDrops":
        return SharedDrops(self.seed, self.numbers[users], self.carrier_hz, self.reached)

    @property
    def wavelength_m(self) -> float:
        return SPEED_OF_LIGHT / self.carrier_hz

    def noise(self) -> RowNoise:
        return KeyedNoise(self.seed, self.numbers)

    def plane_waves(
        self, purpose: Purpose, offsets: Float[np.ndarray, "users 3"], count: int
    ) -> Complex[np.ndarray, "users count"]:
        """Level waves from evenly all round. A sum of many has Jakes' correlation."""
        turns = (np.arange(count) + self.steady(purpose, np.zeros((len(offsets), 1), int))) / count
        arrivals = unit_vectors(2 * math.pi * turns, 0 * turns)
        return phasors(np.vecdot(arrivals, offsets[:, None]) / self.wavelength_m)

    def steady(self, purpose: Purpose, keys: Int[np.ndarray, "users keys"]) -> np.ndarray:
        return keyed_uniform(self.seed, np.array([purpose]), self.numbers[:, None], keys)

    def normal(self, purpose: Purpose, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Independent values at the corners of a grid, blended so that the variance stays one."""
        # Each drop has a grid of its own, so that no place is special.
        points = places[:, :2] + self.steady(purpose, np.tile([-1, -2], (len(places), 1)))
        cells = np.floor(points).astype(np.int64)
        turns = (points - cells).astype(np.float32) * (math.pi / 2)
        weights, total = np.stack([np.cos(turns), np.sin(turns)]), np.float32(0)
        for x, y in product((0, 1), repeat=2):
            corner = (
                np.array([purpose]),
                self.numbers[:, None],
                cells[:, :1] + x,
                cells[:, 1:] + y,
            )
            values = ndtri(keyed_uniform(self.seed, *corner, keys))
            total = total + (weights[x, :, :1] * weights[y, :, 1:]) * values
        return np.asarray(total)
