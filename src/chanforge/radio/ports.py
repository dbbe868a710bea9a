"""An array's ports as a user or a file describes them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Integer


@dataclass(frozen=True, eq=False)
class PortTable:
    """One row for each port, in the channels' order. The frame is not known until it is used.

    Attributes:
        polarisations: ports with the same number share a polarisation. They count from 0.
        unit: of `coordinates`, or None where the table names none.
        slants_deg: from the vertical, where the table gives them.
        facings: unit vectors along each port's boresight, where the table gives them.
    """

    coordinates: Float[np.ndarray, "ports 3"]
    polarisations: Integer[np.ndarray, " ports"]
    unit: Literal["metres", "wavelengths"] | None = None
    slants_deg: Float[np.ndarray, " ports"] | None = None
    facings: Float[np.ndarray, "ports 3"] | None = None

    @classmethod
    def uniform(cls, shape: tuple[int, ...], spacing: float = 0.5) -> "PortTable":
        """A line (n,) or a panel (rows, columns) in its own frame, columns counting fastest."""
        rows, columns = np.indices((1, *shape)[-2:]).reshape(2, -1)
        coordinates = spacing * np.column_stack([np.zeros(len(rows)), columns, rows])
        return cls(coordinates, np.zeros(len(rows), int), "wavelengths")

    def __len__(self) -> int:
        return len(self.coordinates)

    @property
    def slants(self) -> Float[np.ndarray, " ports"]:
        """The slants given, or else the usual ones: vertical for one polarisation, ±45° for two."""
        if self.slants_deg is not None:
            return self.slants_deg
        return 180 * (0.5 - (self.polarisations + 0.5) / (self.polarisations.max() + 1))
