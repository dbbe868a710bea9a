"""Where the ports of a new array lie in the frame of the measured one."""

import math

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas


def grid_axes(
    measured: Antennas, grid_shape: tuple[int, ...] | None, shape: tuple[int, ...]
) -> Float[np.ndarray, "3 3"]:
    """Where a new grid's x, columns and rows point in the array's frame: as the measured ones.

    `grid_shape` is that of the measured array, if no table described it.
    """
    places = measured.positions_m - measured.positions_m[0]
    size, axes = np.linalg.norm(places, axis=1).max(), np.eye(3)
    if not size:
        return axes
    first = places[(np.linalg.norm(places, axis=1) > 1e-6 * size).argmax()]
    first = first / np.linalg.norm(first)
    aside = places - np.outer(places @ first, first)
    is_aside = np.linalg.norm(aside, axis=1) > 1e-3 * size
    if not is_aside.any():
        # A line grows along itself. A panel beside an upright one has it as a column.
        if first[2] ** 2 > 0.5 and len(shape) == 1:
            return axes[[0, 2, 1]]
    elif grid_shape is not None and len(grid_shape) == 2:
        second = aside[is_aside.argmax()] / np.linalg.norm(aside[is_aside.argmax()])
        grid = np.indices(grid_shape).reshape(2, -1).T
        fitted = grid @ np.linalg.lstsq(grid, places)[0]
        if np.abs(fitted - places).max() < 1e-3 * size:
            return np.array([np.cross(first, second), first, second])
    return axes


def rows_among(some: PortTable, table: PortTable) -> tuple[np.ndarray, np.ndarray]:
    """The closest row of `table` to each of `some`, and whether it is that row, or its rounding."""
    tree = KDTree(table.coordinates)
    misses, rows = tree.query(some.coordinates, p=np.inf)
    tolerance = 1e-4 * np.ptp(table.coordinates, axis=0).max()
    places = np.unique(table.coordinates, axis=0)
    if len(places) > 1 and table.unit != "wavelengths":
        step = KDTree(places).query(places, [2])[0].min()
        for digits in range(5):
            is_rounded = np.allclose(some.coordinates.round(digits), some.coordinates, 0, 1e-9)
            # Any coarser, and it would be another array.
            if is_rounded and 10.0**-digits < step / 4:
                tolerance = max(tolerance, 0.501 * 10.0**-digits)
                break
    return rows, misses <= tolerance


def into_own_frame(table: PortTable, array: Antennas) -> Float[np.ndarray, "3 3"]:
    """The turn and scale that take the rows of `table`, about their centre, to `array`'s ports."""
    rows, ports = table.coordinates - table.coordinates.mean(0), array.positions_m
    scale = math.sqrt(np.square(ports).sum() / max(np.square(rows).sum(), 1e-30))
    # A flat table leaves a side open. That is as in the site's frame, or else in the array's own.
    is_sites = np.allclose(scale * rows @ array.axes, ports, atol=1e-2 * np.abs(ports).max())
    overlap = rows.T @ ports
    bias = 1e-6 * np.abs(overlap).max() * (array.axes if is_sites else np.eye(3))
    left, _, right = np.linalg.svd(overlap + bias)
    return scale * left @ right
