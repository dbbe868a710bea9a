"""Random numbers that leave the global state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class RowNoise:
    """Noise for one block of rows, the same on every device.

    Each call has a stream of its own, filled row by row, so a row's noise doesn't depend on how
    many rows follow it.
    """

    def __init__(self, *key: int) -> None:
        self._seeds = np.random.SeedSequence(key)

    def normal(self, *shape: int) -> np.ndarray:
        return self._stream().standard_normal(shape, np.float32)

    def complex_normal(self, *shape: int) -> np.ndarray:
        """Circular noise of unit power."""
        return (self.normal(*shape, 2) * np.float32(0.5**0.5)).view(np.complex64)[..., 0]

    def uniform(self, *shape: int) -> np.ndarray:
        return self._stream().random(shape, np.float32)

    def _stream(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self._seeds.spawn(1)[0]))


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Layers built in this block start from weights that depend on `seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
