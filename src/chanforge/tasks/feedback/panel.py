"""The base station's ports as the grid that TS 38.214's codebooks assume."""

import logging
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Integer

from chanforge.radio.port_grids import port_grid
from chanforge.radio.ports import PortTable
from chanforge.tasks.codebooks import dft_codebook, dft_grid

logger = logging.getLogger(__name__)

# Table 5.2.2.2.1-2, along each axis with more than one port.
OVERSAMPLING = 4


@dataclass(frozen=True, eq=False)
class PortGrid:
    """`ports[polarisation, n1, n2]` is a port's index in the channels. N1 is the longer side."""

    ports: Integer[np.ndarray, "polarisations n1 n2"]

    @classmethod
    def of(cls, table: PortTable | None, shape: tuple[int, ...]) -> "PortGrid":
        """From the table, in any frame, unit and order. Failing that, from the array's `shape`."""
        ports = None if table is None else port_grid(table.coordinates, table.polarisations)
        if ports is None or len(ports) > 2:
            if table is not None:
                logger.warning(
                    "The base station's ports don't fill one regular panel of one or two "
                    "polarisations, so the DFT references take them in their order, and are weak."
                )
            ports = np.arange(math.prod(shape)).reshape(1, *shape)
        ports = ports.reshape(len(ports), *(1, 1, *ports.shape[1:])[-2:])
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
