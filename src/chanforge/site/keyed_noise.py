"""Noise that belongs to a route, and not to a row."""

import math

import numpy as np
from jaxtyping import Int
from scipy.special import ndtri

from chanforge.training.randomness import RowNoise


class KeyedNoise(RowNoise):
    """Rows with the same keys get the same noise, in whatever order and batches they come."""

    def __init__(self, seed: int, *keys: Int[np.ndarray, " rows"]) -> None:
        self._state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        for key in keys:
            self._state = _mixed(self._state + key.astype(np.uint64))

    def normal(self, *shape: int) -> np.ndarray:
        return ndtri(self.uniform(*shape))

    def uniform(self, *shape: int) -> np.ndarray:
        self._state = _mixed(self._state)
        entries = np.arange(math.prod(shape) // len(self._state), dtype=np.uint64)
        bits = _mixed(self._state[:, None] + _mixed(entries)) >> np.uint64(41)
        return ((bits.astype(np.float32) + np.float32(0.5)) / 2**23).reshape(shape)


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
