"""Where generated users stand: evenly over the part of a region that has a path."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.checks import checked_ring
from chanforge.errors import InputError
from chanforge.formats.limits import check_memory
from chanforge.learning.pace import Pace
from chanforge.learning.randomness import JoinedNoise, RowNoise
from chanforge.radio.regions import (
    UNIFORMS_PER_POSITION,
    MeasuredRegion,
    Ring,
    horizontal_distances,
)
from chanforge.sampling.positions import RING_WITHOUT_STATION
from chanforge.site.generator import Generator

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
    least_chance: float = 0.0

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
            inner, outer = checked_ring(ring)
            if mast is None:
                raise InputError(RING_WITHOUT_STATION)
            return cls(Ring(mast, inner, outer, measured.positions[:, 2]), generator)
        if mast is None:
            return cls(measured, generator)
        # The gap round a mast is often too small to show in the region, and gain soars inside it.
        # Chance leaves a gap too: up to three times the area of one user, 19 times in 20.
        squares = np.sort(horizontal_distances(measured.positions, mast))[:10] ** 2
        proven = squares[0] - 3 * np.diff(squares).mean()
        return cls(measured, generator, mast, 0.95 * float(np.sqrt(max(0.0, proven))))

    def well_covered(self) -> "Placement":
        """Only where a path is likelier than not or, on a patchy site, over its better half."""
        chances = self.generator.coverage_chance(self.first(_CANDIDATES, (0,)))
        return replace(self, least_chance=min(0.5, float(np.quantile(chances, 0.5))))

    def first(self, count: int, key: tuple[int, ...]) -> Float[np.ndarray, "count 3"]:
        check_memory(f"The positions of {count:,} users", 24 * count)
        positions, filled, blocks = np.empty((count, 3)), 0, math.ceil(count / _CANDIDATES)
        # A few to spare, for those that fall too close to the mast.
        blocks += blocks // 16
        for batch in self._batches(key, self.generator.pace().within(blocks), blocks):
            positions[filled : filled + len(batch)] = batch[: count - filled]
            if (filled := filled + len(batch)) >= count:
                break
        return positions

    def _batches(self, key: tuple[int, ...], pace: Pace, expected: int) -> Iterator[np.ndarray]:
        """Endless positions, which depend on `key` alone, in batches of varying length.

        Threads don't work ahead of the `expected` number of blocks until more are asked for.
        """
        barren, work = 0, partial(self._kept, key)
        rounds = range(expected), range(expected, sys.maxsize)
        for positions in chain.from_iterable(pace.map(work, blocks) for blocks in rounds):
            barren = 0 if len(positions) else barren + pace.blocks
            if barren >= _BARREN_BLOCKS:
                raise InputError(
                    f"The model finds no path at {barren * _CANDIDATES:,} positions tried in this "
                    "region. Choose a ring where users were measured with a path."
                )
            yield positions

    def _kept(self, key: tuple[int, ...], blocks: range) -> Float[np.ndarray, "kept 3"]:
        count = _CANDIDATES * len(blocks)
        noise = JoinedNoise([RowNoise(*key, block) for block in blocks], _CANDIDATES, count)
        positions = self.region.draw(noise.uniform(count, UNIFORMS_PER_POSITION).astype(np.float64))
        kept = self.generator.draw_coverage(positions, noise)
        if self.mast is not None:
            kept = kept & (horizontal_distances(positions, self.mast) >= self.clearance)
        if self.least_chance:
            kept = kept & (self.generator.coverage_chance(positions) >= self.least_chance)
        return positions[kept]
