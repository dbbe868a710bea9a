"""Noise that belongs to a key, such as a drop's number, and not to a row."""

import math

import numpy as np
from jaxtyping import Int
from scipy.special import ndtri

from chanforge.learning.randomness import RowNoise


class KeyedNoise(RowNoise):
    """Rows with the same keys get the same noise, in whatever order and batches they come."""

    def __init__(self, seed: int, *keys: Int[np.ndarray, " rows"]) -> None:
        self._state = _hashed(seed, *keys)

    def normal(self, *shape: int) -> np.ndarray:
        return ndtri(self.uniform(*shape))

    def uniform(self, *shape: int) -> np.ndarray:
        self._state = _mixed(self._state)
        entries = np.arange(math.prod(shape) // len(self._state), dtype=np.uint64)
        return _as_uniform(_mixed(self._state[:, None] + _mixed(entries))).reshape(shape)


def keyed_uniform(seed: int, *keys: np.ndarray) -> np.ndarray:
    """One value in (0, 1) for each combination of `keys`, which broadcast."""
    return _as_uniform(_hashed(seed, *keys))


def _hashed(seed: int, *keys: np.ndarray) -> np.ndarray:
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for key in keys:
        state = _mixed(state + key.astype(np.uint64))
    return state


def _as_uniform(bits: np.ndarray) -> np.ndarray:
    return ((bits >> np.uint64(41)).astype(np.float32) + np.float32(0.5)) / 2**23


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
