"""Where each port and subcarrier of a model's channels stands on an even lattice."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from chanforge.radio.port_grids import port_grid
from chanforge.sampling.fitted_site import FittedSite
from chanforge.site.generator import PathGenerator


@dataclass(frozen=True, eq=False)
class Lattice:
    """The numbers of the ports as they stand, and each subcarrier's step.

    Attributes:
        exact: whether a plane wave's phase is linear along each axis. If an array is no even line
            or panel, its ports are taken as they are stored.
    """

    rx: Int[np.ndarray, "*rx"]
    tx: Int[np.ndarray, "*tx"]
    tones: Int[np.ndarray, " subcarriers"]
    exact: bool = False

    @classmethod
    def of(cls, model: FittedSite) -> "Lattice":
        layout, generator = model.layout, model.generator
        stored = [np.arange(math.prod(s)).reshape(s) for s in (layout.rx_shape, layout.tx_shape)]
        count = math.prod(model.channel_shape[2:])
        if not isinstance(generator, PathGenerator) or not generator.support.directions:
            return cls(stored[0], stored[1], tone_steps(layout.subcarrier_offsets_hz, count)[0])
        rig = generator.rig
        ends = (rig.user, rig.station)[:: -1 if rig.uplink else 1]
        found = [port_grid(end.positions_m, end.slants_deg) for end in ends]
        rx, tx = (old if new is None else new for old, new in zip(stored, found, strict=True))
        tones, even = tone_steps(rig.offsets_hz, count)
        return cls(rx, tx, tones, even and all(grid is not None for grid in found))

    def stride(self, subcarriers: Int[np.ndarray, " seen"]) -> int:
        """The spacing, in steps, of the sparsest comb that holds these."""
        return max(1, int(np.gcd.reduce(np.diff(self.tones[subcarriers]))))


def tone_steps(
    offsets_hz: Float[np.ndarray, " subcarriers"] | None, count: int
) -> tuple[Int[np.ndarray, " subcarriers"], bool]:
    """Each subcarrier's step whatever their order and gaps, and whether the steps are even."""
    if offsets_hz is None or count == 1 or len(np.unique(offsets_hz)) < count:
        return np.arange(count), count == 1
    steps = (offsets_hz - offsets_hz.min()) / np.diff(np.sort(offsets_hz)).min()
    # Bands that lie far apart would make a lattice that is nearly all gaps.
    if steps.max() >= 4 * count:
        return np.argsort(np.argsort(offsets_hz)), False
    return np.rint(steps).astype(int), bool(np.allclose(steps, np.rint(steps), atol=0.1))
