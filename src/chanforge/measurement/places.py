"""Which measurements are at different places, and which are next to each other."""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial import KDTree

# Measurements that are closer together than the site's size over this are a burst at one place.
PLACES_ACROSS = 300


def one_from_each_place(
    positions: Float[np.ndarray, "users 3"], rng: np.random.Generator, across: int = PLACES_ACROSS
) -> Int[np.ndarray, " places"]:
    """Rows in random order. A burst of snapshots at one place is no more evidence than one."""
    order = rng.permutation(len(positions))
    size = np.ptp(positions, axis=0).max() / across or 1.0
    cells = np.rint((positions[order] - positions[0]) / size)
    return order[np.sort(np.unique(cells, axis=0, return_index=True)[1])]


def walk(positions: Float[np.ndarray, "users 3"]) -> tuple[Int[np.ndarray, " users"], ...]:
    """An order in which each user comes after a close one, and that earlier user for each."""
    rows = np.arange(len(positions))
    near = KDTree(positions).query(positions, range(1, 1 + min(9, len(rows))))[1]
    # The next row too, so that far groups still join.
    others = np.column_stack([near, np.roll(rows, 1)])
    pairs = np.unique(np.stack([rows.repeat(others.shape[1]), others.ravel()]), axis=1)
    lengths = np.linalg.norm(positions[pairs[0]] - positions[pairs[1]], axis=1) + 1e-9
    # Older releases of SciPy take only 32-bit indices.
    tree = minimum_spanning_tree(coo_array((lengths, np.array(pairs, np.int32)), (len(rows),) * 2))
    return tuple(breadth_first_order(tree, 0, directed=False))
