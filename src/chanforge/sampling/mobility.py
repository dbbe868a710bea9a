"""Plausible routes: smooth curves, at a steady speed, through the area that has a path."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from chanforge.dataset.motion import Motion
from chanforge.errors import InputError
from chanforge.formats.limits import check_memory
from chanforge.learning.randomness import RowNoise
from chanforge.sampling.dropped_users import DroppedUsers
from chanforge.sampling.placement import Placement

_LANDMARKS = 16_384
# A stride reaches this many landmarks: it is a twentieth of the width of a square area.
_LANDMARKS_IN_STRIDE = 128
# A metre of height counts as this many along the ground, which keeps a route on its floor.
_CLIMB = np.array([1.0, 1.0, 8.0])
_WANDER_RAD = 0.15
_TURNS_RAD = np.radians([25, -25, 50, -50, 80, -80, 115, -115, 150, -150, 180])
# In strides: an aim further than this from every landmark is outside the area.
_MISS = 0.2
_SMOOTHINGS = 4
_BLOCK_ROUTES = 1024
_SMOOTHED_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Mobility:
    """Users stride between landmarks, which lie evenly over the area, and cut the corners.

    A curve depends on neither the speed nor the snapshots, and a longer route continues a shorter.
    """

    starts: Placement
    landmarks: KDTree
    stride: float

    @classmethod
    def over(cls, placement: Placement) -> "Mobility":
        starts = placement.well_covered()
        landmarks = KDTree(np.unique(starts.first(_LANDMARKS, (0,)), axis=0) * _CLIMB)
        if landmarks.n <= _LANDMARKS_IN_STRIDE:
            raise InputError(
                "The measurements cover too few places to move between. Give routes (--routes)."
            )
        reach = landmarks.query(landmarks.data[:: landmarks.n // 128], [_LANDMARKS_IN_STRIDE])[0]
        return cls(starts, landmarks, float(np.median(reach)))

    def routes(self, count: int, motion: Motion, key: tuple[int, ...]) -> DroppedUsers:
        """`count` routes, one after another, which start evenly over the area."""
        strides = math.ceil(motion.length_m / self.stride)
        held = 72 * count * motion.snapshots + 200 * min(count, _BLOCK_ROUTES) * strides
        check_memory(f"{count:,} routes of {motion.snapshots:,} snapshots", held)
        starts, distances = self.starts.first(count, key), motion.speed * motion.times_s
        positions, velocities = np.empty((2, count, motion.snapshots, 3))
        for first in range(0, count, _BLOCK_ROUTES):
            noise = RowNoise(*key, first, 1)
            corners = self._corners(starts[first : first + _BLOCK_ROUTES], motion.length_m, noise)
            step = max(1, _SMOOTHED_AT_ONCE // corners.shape[1])
            for start in range(0, len(corners), step):
                curves = _smoothed(corners[start : start + step])
                rows = slice(first + start, first + start + len(curves))
                positions[rows], velocities[rows] = _travelled(curves, distances)
        velocities *= motion.speed
        route, time_s = np.arange(count).repeat(motion.snapshots), np.tile(motion.times_s, count)
        return DroppedUsers(
            positions.reshape(-1, 3), True, route, time_s, velocities.reshape(-1, 3)
        )

    def _corners(
        self, starts: Float[np.ndarray, "routes 3"], length: float, noise: RowNoise
    ) -> Float[np.ndarray, "routes corners 3"]:
        """Enough for each smoothed curve to be `length` long. The first is there twice."""
        corners, headings = [starts, starts], 2 * math.pi * noise.uniform(len(starts))
        assured, last = np.zeros(len(starts)), np.zeros_like(starts)
        # A route that is caught on a speck of coverage comes to rest there.
        for _ in range(16 + 8 * math.ceil(length / self.stride)):
            corners.append(self._next(corners[-1], headings, noise))
            leg = corners[-1] - corners[-2]
            # A smoothed corner is no shorter than the line between the middles of its legs.
            assured += np.linalg.norm(leg + last, axis=1) / 2
            if assured.min() > length:
                break
            last, headings = leg, np.arctan2(leg[:, 1], leg[:, 0])
        return np.stack(corners, axis=1)

    def _next(
        self, here: Float[np.ndarray, "routes 3"], headings: np.ndarray, noise: RowNoise
    ) -> Float[np.ndarray, "routes 3"]:
        """The landmark ahead or, at the area's edge, one that a moderate turn reaches."""
        headings = headings + _WANDER_RAD * noise.normal(len(here))
        reluctance = np.abs(_TURNS_RAD) ** 0.5 * 4 * noise.uniform(len(here), len(_TURNS_RAD))
        misses, chosen = (found[:, 0] for found in self._aim(here, headings[:, None]))
        blocked = np.flatnonzero(misses > _MISS)
        misses, others = self._aim(here[blocked], headings[blocked, None] + _TURNS_RAD)
        best = (3 * (misses / _MISS) ** 2 + reluctance[blocked]).argmin(1)
        chosen[blocked] = others[np.arange(len(blocked)), best]
        return self.landmarks.data[chosen] / _CLIMB

    def _aim(
        self, here: Float[np.ndarray, "routes 3"], headings: Float[np.ndarray, "routes tries"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The landmark closest to the end of each stride, and by how many strides it misses."""
        strides = self.stride * np.stack([np.cos(headings), np.sin(headings), 0 * headings], -1)
        misses, landmarks = self.landmarks.query(here[:, None] * _CLIMB + strides)
        return misses / self.stride, landmarks


def _smoothed(
    corners: Float[np.ndarray, "routes corners 3"],
) -> Float[np.ndarray, "routes points 3"]:
    """Chaikin's corner cutting, whose curve stays within each three corners in a row."""
    for _ in range(_SMOOTHINGS):
        quarters = np.diff(corners, axis=1) / 4
        cut = np.stack([corners[:, :-1] + quarters, corners[:, 1:] - quarters], axis=2)
        corners = cut.reshape(len(cut), -1, 3)
    return corners


def _travelled(
    curves: Float[np.ndarray, "routes points 3"], distances: Float[np.ndarray, " snapshots"]
) -> tuple[Float[np.ndarray, "routes snapshots 3"], Float[np.ndarray, "routes snapshots 3"]]:
    """The position and the unit direction at each distance along each curve, or at its end."""
    # Each curve ends in a chord of no length, for those who come to rest.
    chords = np.diff(curves, axis=1, append=curves[:, -1:])
    lengths = np.linalg.norm(chords, axis=2)
    begun = lengths.cumsum(1) - lengths
    chord = np.array([row.searchsorted(distances, "right") for row in begun]) - 1
    on = np.arange(len(curves))[:, None], chord
    directions = chords[on] / np.maximum(lengths[on], 1e-300)[..., None]
    return curves[on] + (distances - begun[on])[..., None] * directions, directions
