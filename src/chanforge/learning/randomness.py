"""Random numbers that leave the global state alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Float, Int


class RowNoise:
    """Noise for one block of rows, the same on every device.

    Each call has a stream of its own, filled row by row, so a row's noise doesn't depend on how
    many rows follow it.
    """

    def __init__(self, *key: int) -> None:
        self._seeds = np.random.SeedSequence(key)

    def normal(self, *shape: int) -> np.ndarray:
        return self._filled(np.empty(shape, np.float32), np.random.Generator.standard_normal)

    def complex_normal(self, *shape: int) -> np.ndarray:
        """Circular noise of unit power."""
        return (self.normal(*shape, 2) * np.float32(0.5**0.5)).view(np.complex64)[..., 0]

    def uniform(self, *shape: int) -> np.ndarray:
        return self._filled(np.empty(shape, np.float32), np.random.Generator.random)

    def _filled(self, values: np.ndarray, law: Callable[..., np.ndarray]) -> np.ndarray:
        stream = np.random.Generator(np.random.SFC64(self._seeds.spawn(1)[0]))
        return law(stream, dtype=np.float32, out=values)


class JoinedNoise(RowNoise):
    """The noise of several blocks of `block_rows`, for `rows` in all, as each would have alone."""

    def __init__(self, blocks: list[RowNoise], block_rows: int, rows: int) -> None:
        self._blocks, self._block_rows, self._rows = blocks, block_rows, rows

    def _filled(self, values: np.ndarray, law: Callable[..., np.ndarray]) -> np.ndarray:
        # A call may ask for several entries of the first axis for each row.
        step = (
            self._block_rows * len(values) // self._rows if len(self._blocks) > 1 else len(values)
        )
        for index, block in enumerate(self._blocks):
            block._filled(values[index * step : (index + 1) * step], law)
        return values


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Layers built in this block start from weights that depend on `seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def any_row(rows: int, uniform: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return np.minimum((uniform * rows).astype(int), rows - 1)
