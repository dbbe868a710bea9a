"""Whether channels merely repeat the measurements."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from chanforge.metrics.beams import beam_pair_powers
from chanforge.metrics.users import Users

COPY_SIMILARITY = 0.98
# The widest angle between a channel and its copy, with room for rounding.
_COPY_ANGLE = np.arccos(COPY_SIMILARITY**0.5) + 1e-3
_USERS_BLOCK, _MEASURED_BLOCK = 128, 2048


def copies(users: Users, measured: Users) -> Bool[np.ndarray, " users"]:
    """Whether each channel is a measured one, up to scale and phase."""

    def flat(shapes: np.ndarray) -> np.ndarray:
        return shapes.reshape(len(shapes), -1).astype(np.complex64)

    originals, found = measured.map_shapes(flat), np.zeros(len(users), bool)
    for rows, suspects in _suspects(users, measured):
        shapes = users[rows].map_shapes(flat).conj()
        for start in range(0, len(suspects), _MEASURED_BLOCK):
            overlaps = shapes @ originals[suspects[start : start + _MEASURED_BLOCK]].T
            found[rows] |= np.abs(overlaps).max(1) ** 2 > COPY_SIMILARITY
    return found


def _suspects(users: Users, measured: Users) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of users, each with all the measured rows that one of them could be a copy of.

    A copy lies within a small angle of its original, so the original must be nearly as strong in
    the copy's strongest pair of beams. Few measured channels are.
    """
    if len(measured) <= _MEASURED_BLOCK // 4:
        everyone = np.arange(len(measured))
        yield from ((rows, everyone) for rows in _blocks(np.arange(len(users))))
        return

    def sizes(shapes: np.ndarray) -> np.ndarray:
        powers = beam_pair_powers(shapes, users.view).reshape(len(shapes), -1)
        return np.sqrt(powers, dtype=np.float32)

    def strongest(shapes: np.ndarray) -> np.ndarray:
        pairs = sizes(shapes)
        return np.column_stack([pairs.argmax(1), pairs.max(1)])

    pairs, peaks = users.map_shapes(strongest).T
    least = np.cos(np.arccos(peaks.clip(max=1)) + _COPY_ANGLE)
    measured_sizes = measured.map_shapes(sizes)
    for rows in _blocks(np.lexsort((least, pairs))):
        # Sorted as they are, the first user of each pair sets the lowest bar.
        pair, first = np.unique(pairs[rows].astype(int), return_index=True)
        yield rows, np.flatnonzero((measured_sizes[:, pair] >= least[rows[first]]).any(1))


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_USERS_BLOCK, len(rows), _USERS_BLOCK))
