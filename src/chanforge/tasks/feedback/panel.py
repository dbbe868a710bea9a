"""The base station's ports as the grid that TS 38.214's codebooks assume."""

import logging
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Integer

from chanforge.radio.ports import PortTable
from chanforge.tasks.codebooks import dft_codebook, dft_grid

logger = logging.getLogger(__name__)

# Table 5.2.2.2.1-2, along each axis with more than one port.
OVERSAMPLING = 4
# How far a port may lie from its place on the grid, in spacings.
_TOLERANCE = 0.2


@dataclass(frozen=True, eq=False)
class PortGrid:
    """`ports[polarisation, n1, n2]` is a port's index in the channels. N1 is the longer side."""

    ports: Integer[np.ndarray, "polarisations n1 n2"]

    @classmethod
    def of(cls, table: PortTable | None, shape: tuple[int, ...]) -> "PortGrid":
        """From the table, in any frame, unit and order. Failing that, from the array's `shape`."""
        ports = None if table is None else _arranged(table)
        if ports is None:
            if table is not None:
                logger.warning(
                    "The base station's ports don't fill one regular panel of one or two "
                    "polarisations, so the DFT references take them in their order, and are weak."
                )
            ports = np.arange(math.prod(shape)).reshape(1, *(1, *shape)[-2:])
        return cls(ports if ports.shape[1] >= ports.shape[2] else ports.swapaxes(1, 2))

    @property
    def polarisations(self) -> int:
        return len(self.ports)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ports.shape[1:]

    @property
    def beam_grid(self) -> tuple[int, ...]:
        return dft_grid(self.shape, OVERSAMPLING)

    def beams(self) -> Complex[np.ndarray, "l m places"]:
        """The oversampled DFT beams v(l, m) of one polarisation, at unit norm."""
        return dft_codebook(self.shape, OVERSAMPLING).conj().reshape(*self.beam_grid, -1)


def index_bits(values: int) -> int:
    """The bits of a field that takes this many values."""
    return (values - 1).bit_length()


def _arranged(table: PortTable) -> np.ndarray | None:
    members = [np.flatnonzero(table.polarisations == p) for p in np.unique(table.polarisations)]
    if len(members) > 2 or len(members[0]) != len(members[-1]):
        return None
    steps, grids = _steps(table.coordinates[members[0]]), []
    for ports in members:
        offsets = table.coordinates[ports] - table.coordinates[ports[0]]
        places = np.rint(offsets @ np.linalg.pinv(steps)).astype(int)
        places -= places.min(0)
        sides = places.max(0) + 1
        if sides.prod() != len(ports) or len(np.unique(places, axis=0)) < len(ports):
            return None
        design = np.column_stack([places, np.ones(len(ports))])
        misfit = design @ np.linalg.lstsq(design, offsets)[0] - offsets
        if np.abs(misfit).max() > _TOLERANCE * np.linalg.norm(steps[0]):
            return None
        grids.append(ports[np.lexsort(places.T[::-1])].reshape(sides))
    return np.stack(grids) if grids[0].shape == grids[-1].shape else None


def _steps(points: Float[np.ndarray, "ports 3"]) -> Float[np.ndarray, "2 3"]:
    """The shortest step between ports, and the shortest one across it. Zero where there is none."""
    offsets = (points[:, None] - points).reshape(-1, 3)
    lengths = np.linalg.norm(offsets, axis=1)
    steps, open_ = np.zeros((2, 3)), lengths > 0
    for step in steps:
        if open_.any():
            shortest = np.where(open_, lengths, np.inf).argmin()
            # The mean over all neighbours, as a table's rounding would add up along a side.
            alike = np.linalg.norm(offsets - offsets[shortest], axis=1) < lengths[shortest] / 2
            step[:] = offsets[alike].mean(0)
            open_ &= np.abs(offsets @ step) < lengths * np.linalg.norm(step) / 2
    return steps
