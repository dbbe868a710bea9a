"""The order of ports in which DFT beams point somewhere."""

import numpy as np
from jaxtyping import Integer

from chanforge.radio.ports import PortTable

# As a share of the spacing: how far a surveyed port may lie from its place in the grid.
_SLACK = 0.1


def grid_order(table: PortTable) -> Integer[np.ndarray, "*grid"] | None:
    """The ports as an even line or (rows, columns), in any frame. None for any other array."""
    places = table.coordinates
    if len(table) < 2 or table.polarisations.any():
        return None
    # Of a line or a rectangle, the point farthest from any other is a corner.
    corner = np.linalg.norm(places - places[-1], axis=1).argmax()
    offsets = places - places[corner]
    nearest = offsets[np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")[1:]]
    spacing = np.linalg.norm(nearest[0])
    if spacing == 0:
        return None
    aside = np.linalg.norm(np.cross(nearest, nearest[0]), axis=1) > spacing**2 / 2
    steps = np.vstack([nearest[0], nearest[aside][:1]])
    # Columns run along the more level step.
    steps = steps[np.argsort(-np.abs(steps[:, 2]), kind="stable")]
    cells = np.rint(offsets @ np.linalg.pinv(steps)).astype(int)
    shape = cells.max(0) + 1
    if cells.min() < 0 or not shape.prod() == len(np.unique(cells, axis=0)) == len(table):
        return None
    design = np.column_stack([cells, np.ones(len(table))])
    if np.abs(design @ np.linalg.lstsq(design, offsets)[0] - offsets).max() > _SLACK * spacing:
        return None
    return np.lexsort(cells.T[::-1]).reshape(shape)
