"""Where generated users stand: evenly over the part of a region that has a path."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count as count_up
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.generators import checks
from chanforge.generators.interface import Generator
from chanforge.radio.regions import (
    UNIFORMS_PER_POSITION,
    MeasuredRegion,
    Ring,
    horizontal_distances,
)
from chanforge.training.randomness import RowNoise

_CANDIDATES = 2048
# Blocks of candidates in a row, none with a path, after which a region counts as dead.
_BARREN_BLOCKS = 50


@dataclass(frozen=True, eq=False)
class Placement:
    """Draws positions in `region`, and keeps those with a path and `clearance` from the mast."""

    region: MeasuredRegion | Ring
    generator: Generator
    mast: np.ndarray | None = None
    clearance: float = 0.0

    @classmethod
    def over(
        cls,
        measured: MeasuredRegion,
        ring: Any,
        mast: Float[np.ndarray, "3"] | None,
        generator: Generator,
    ) -> "Placement":
        """Over `ring` if one is given, and else over the measured region."""
        if ring is not None:
            inner, outer = checks.checked_ring(ring)
            if mast is None:
                raise InputError(checks.RING_WITHOUT_STATION)
            return cls(Ring(mast, inner, outer, measured.positions[:, 2]), generator)
        if mast is None:
            return cls(measured, generator)
        # The gap round a mast is often too small to show in the region, and gain soars inside it.
        # Chance leaves a gap too: up to three times the area of one user, 19 times in 20.
        squares = np.sort(horizontal_distances(measured.positions, mast))[:10] ** 2
        proven = squares[0] - 3 * np.diff(squares).mean()
        return cls(measured, generator, mast, 0.95 * float(np.sqrt(max(0.0, proven))))

    def first(self, count: int, key: tuple[int, ...]) -> Float[np.ndarray, "count 3"]:
        blocks, missing = [], count
        for block in self.blocks(key):
            blocks.append(block[:missing])
            if (missing := missing - len(block)) <= 0:
                break
        return np.concatenate(blocks)

    def blocks(self, key: tuple[int, ...]) -> Iterator[np.ndarray]:
        """Endless blocks of positions, of varying length, which depend on `key` alone."""
        barren = 0
        for index in count_up():
            noise = RowNoise(*key, index)
            uniform = noise.uniform(_CANDIDATES, UNIFORMS_PER_POSITION)
            positions = self.region.draw(uniform.astype(np.float64))
            kept = self.generator.draw_coverage(positions, noise)
            if self.mast is not None:
                kept = kept & (horizontal_distances(positions, self.mast) >= self.clearance)
            barren = 0 if kept.any() else barren + 1
            if barren == _BARREN_BLOCKS:
                raise InputError(
                    f"The model finds no path at {barren * _CANDIDATES:,} positions tried in this "
                    "region. Choose a ring where users were measured with a path."
                )
            yield positions[kept]
