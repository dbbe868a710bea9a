"""The one way to recognise a regular line or panel, on which DFT beams point somewhere."""

import numpy as np
from jaxtyping import Float, Integer
from scipy.spatial import KDTree

# As a share of the spacing: how far a surveyed or rounded port may lie from its place in the grid.
_SLACK = 0.2


def port_grid(
    places: Float[np.ndarray, "ports 3"], polarisations: np.ndarray
) -> Integer[np.ndarray, "polarisations *grid"] | None:
    """The ports by polarisation, and then as a line or as (rows, columns), in any frame and order.

    None for any other array. Ports with equal `polarisations` share one.
    """
    members = [np.flatnonzero(polarisations == each) for each in np.unique(polarisations)]
    if len({len(ports) for ports in members}) > 1:
        return None
    if len(members[0]) == 1:
        return np.concatenate(members)
    if (steps := _steps(places[members[0]])) is None:
        return None
    grids = []
    for ports in members:
        offsets = places[ports] - places[ports[0]]
        cells = np.rint(offsets @ np.linalg.pinv(steps)).astype(int)
        cells -= cells.min(0)
        shape, design = cells.max(0) + 1, np.column_stack([cells, np.ones(len(ports))])
        misses = design @ np.linalg.lstsq(design, offsets)[0] - offsets
        is_even = np.abs(misses).max() <= _SLACK * np.linalg.norm(steps, axis=1).min()
        if not (is_even and shape.prod() == len(np.unique(cells, axis=0)) == len(ports)):
            return None
        grids.append(ports[np.lexsort(cells.T[::-1])].reshape(shape))
    return np.stack(grids) if len({grid.shape for grid in grids}) == 1 else None


def _steps(places: Float[np.ndarray, "ports 3"]) -> Float[np.ndarray, "axes 3"] | None:
    """From one row to the next, if there are several, and from one column to the next."""
    # Of a line or a rectangle, the point farthest from any other is a corner.
    offsets = places - places[np.linalg.norm(places - places[-1], axis=1).argmax()]
    nearest = offsets[np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")[1:]]
    if (spacing := np.linalg.norm(nearest[0])) == 0:
        return None
    aside = np.linalg.norm(np.cross(nearest, nearest[0]), axis=1)
    is_across = aside > spacing * np.linalg.norm(nearest, axis=1) / 2
    steps = np.vstack([nearest[0], nearest[is_across][:1]])
    # The mean over all neighbours, as a table's rounding would add up along a side.
    misses, reached = KDTree(places).query(places + steps[:, None])
    hops = places[reached] - places
    steps = hops.mean(1, where=misses[..., None] < spacing / 2)
    # Columns run along the more level step.
    return steps[np.argsort(-np.abs(steps[:, 2]), kind="stable")]
