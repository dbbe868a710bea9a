"""Where users are: the area that measurements trace out, and rings round a base station."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay, KDTree

UNIFORMS_PER_POSITION = 5

# The widest gap that is bridged, in distances to the second neighbour. Among uniformly scattered
# points, few gaps are wider; on a grid, it is four steps.
_GAP = 4.2
# The width that a track stands for when weighed against open areas, as a share of that gap.
_TRACK_WIDTH = 0.1
_SPACING_NEIGHBOURS = 16
_SHORTEST_REACH_M = 1.0


class MeasuredRegion:
    """The triangles and tracks that join neighbouring measurements, at the measured heights.

    What counts as a neighbour follows the local spacing, so holes and the blocks between streets
    stay out, and a single road, which has no area, is still a region.
    """

    def __init__(self, positions: Float[np.ndarray, "users 3"]) -> None:
        self.positions = positions
        # Triangulate about the centre: UTM offsets would use up the precision.
        centred = positions[:, :2] - positions[:, :2].mean(0)
        self._spots, spot_of_row, self._visits = np.unique(
            centred, axis=0, return_inverse=True, return_counts=True
        )
        self._rows_by_spot = np.argsort(spot_of_row.ravel(), kind="stable")
        self._first_visit = np.cumsum(self._visits) - self._visits

    def draw(self, uniform: Float[np.ndarray, "count 5"]) -> Float[np.ndarray, "count 3"]:
        """Positions spread evenly over the region, one for each row of numbers in [0, 1)."""
        pieces, shares = self._pieces
        spots = pieces[np.searchsorted(shares, uniform[:, 0], side="right")]
        visit = (uniform[:, 1:2] * self._visits[spots]).astype(int)
        corners = self.positions[self._rows_by_spot[self._first_visit[spots] + visit]]

        is_track = spots[:, 1] == spots[:, 2]
        along = np.where(is_track, uniform[:, 2], np.sqrt(uniform[:, 2]))
        weights = np.stack([1 - along, along * (1 - uniform[:, 3]), along * uniform[:, 3]], 1)
        drawn = corners[:, 0] + np.einsum("nc,ncx->nx", weights, corners - corners[:, :1])
        # One corner's height, not a blend: between two floors there are no users.
        corner = (uniform[:, 4:] >= weights[:, :2].cumsum(1)).sum(1)
        drawn[:, 2] = corners[np.arange(len(drawn)), corner, 2]
        return drawn

    def distances(self, positions: Float[np.ndarray, "count 3"]) -> Float[np.ndarray, " count"]:
        """From each position to the nearest measurement, in metres."""
        return self._tree.query(positions)[0]

    @cached_property
    def reach(self) -> float:
        """The distance from every measurement, in metres, past which a position is far."""
        # No point of a triangle is further from its corners than its longest side over root 3.
        return max(float(np.quantile(self._widest_gaps, 0.9)) / 3**0.5, _SHORTEST_REACH_M)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.positions)

    @cached_property
    def _widest_gaps(self) -> Float[np.ndarray, " spots"]:
        count = min(len(self._spots), _SPACING_NEIGHBOURS)
        distances, near = KDTree(self._spots).query(self._spots, range(1, count + 1))
        return _GAP * np.median(distances[:, min(2, count - 1)][near], axis=1)

    @cached_property
    def _pieces(self) -> tuple[Int[np.ndarray, "pieces 3"], Float[np.ndarray, " pieces"]]:
        """Corners of the triangles and tracks (last corner repeated), and their running share."""
        spots, gaps = self._spots, self._widest_gaps
        if len(spots) == 1:
            return np.zeros((1, 3), int), np.ones(1)
        triangles, edges = _triangulate(spots)

        sides = spots[triangles] - spots[np.roll(triangles, 1, axis=1)]
        areas = np.abs(np.linalg.det(sides[:, :2])) / 2
        areas *= np.linalg.norm(sides, axis=2).max(1) <= gaps[triangles].mean(1)

        lengths = np.linalg.norm(spots[edges[:, 0]] - spots[edges[:, 1]], axis=1)
        tree = minimum_spanning_tree(coo_array((lengths, edges.T), (len(spots),) * 2)).tocoo()
        tracks = np.stack([tree.row, tree.col, tree.col], 1)
        gap = gaps[tracks[:, :2]].mean(1)
        # Along a line, gaps vary more than they do in the plane.
        track_areas = tree.data * _TRACK_WIDTH * gap * (tree.data <= 2 * gap)
        around = np.bincount(triangles.ravel(), areas.repeat(3), len(spots))
        # A track adds only what the triangles round its ends don't already cover.
        track_areas = np.maximum(track_areas - around[tracks[:, :2]].mean(1) / 3, 0)

        running = np.cumsum(np.concatenate([areas, track_areas]))
        return np.concatenate([triangles, tracks]), running / running[-1]


@dataclass(frozen=True, eq=False)
class Ring:
    """Everywhere between two horizontal distances from `centre`, at any of `heights`."""

    centre: np.ndarray
    inner: float
    outer: float
    heights: np.ndarray

    def draw(self, uniform: Float[np.ndarray, "count 5"]) -> Float[np.ndarray, "count 3"]:
        """Positions spread evenly over the ring, one for each row of numbers in [0, 1)."""
        radius = np.sqrt(self.inner**2 + uniform[:, 0] * (self.outer**2 - self.inner**2))
        offset = radius * np.exp(2j * np.pi * uniform[:, 1])
        height = self.heights[(uniform[:, 2] * len(self.heights)).astype(int)]
        return np.stack([self.centre[0] + offset.real, self.centre[1] + offset.imag, height], 1)


def horizontal_distances(
    positions: Float[np.ndarray, "users 3"], centre: Float[np.ndarray, "3"]
) -> Float[np.ndarray, " users"]:
    return np.linalg.norm(positions[:, :2] - centre[:2], axis=1)


def _triangulate(
    spots: Float[np.ndarray, "spots 2"],
) -> tuple[Int[np.ndarray, "triangles 3"], Int[np.ndarray, "edges 2"]]:
    # Inside a frame of four distant points, any set has a triangulation, even a straight line.
    frame = 100 * np.abs(spots).max() * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    triangles = np.sort(Delaunay(np.concatenate([spots, frame])).simplices)
    edges = np.unique(triangles[:, [0, 1, 0, 2, 1, 2]].reshape(-1, 2), axis=0)
    return triangles[triangles[:, 2] < len(spots)], edges[edges[:, 1] < len(spots)]
