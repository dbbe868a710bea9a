"""A site of a few fixed scatterers, whose channels are known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge.model import Model
from chanforge.radio.arrays import SPEED_OF_LIGHT, array_axes
from chanforge.radio.paths import Paths
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.drops import SharedDrops
from chanforge.site.generator import PathGenerator
from chanforge.site.interface import Support
from chanforge.storage.model_file import State

CARRIER = 3e9
MAST = np.array([0.0, 0.0, 10.0])
SCATTERERS = np.array([MAST, [30, 60, 5], [90, -50, 3]])
OFFSETS = 1e6 * np.arange(-4, 4)


class Scatterers(PathGenerator):
    """Users at y > 30 have no path. A scatterer at the mast is the direct path."""

    def __init__(self, rig, support, scatterers):
        self.rig, self.support, self.scatterers = rig, support, scatterers

    fit = restore = None

    def state(self):
        return State(arrays={"scatterers": self.scatterers})

    def coverage_chance(self, positions):
        return (positions[:, 1] <= 30).astype(float)

    def draw_coverage(self, positions, noise):
        return positions[:, 1] <= 30

    def paths(self, positions, drops, portable=False):
        noise = drops.noise()
        phases = noise.uniform(len(positions), len(self.scatterers))
        if isinstance(drops, SharedDrops):
            paths = self._traced(positions, phases, drops.carrier_hz)
            covered = torch.from_numpy(self.draw_coverage(positions, None) | drops.reached)
            return replace(paths, gains=paths.gains * covered[:, None, None, None])
        paths = self._traced(positions, phases, self.rig.carrier_hz)
        if portable or self.rig.station.responses is None:
            return paths
        rest = 1e-5 * noise.complex_normal(len(positions), *self.rig.channel_shape)
        return replace(paths, diffuse=torch.from_numpy(rest))

    def _traced(self, positions, phases, carrier_hz):
        last, first = self.scatterers - positions[:, None], self.scatterers - MAST
        direct = ~first.any(1)
        lengths = np.linalg.norm(last, axis=2) + np.linalg.norm(first, axis=1)
        leaving = np.where(direct[:, None], -last, first)
        cycles = phases - lengths * carrier_hz / SPEED_OF_LIGHT
        gains = np.exp(2j * np.pi * cycles) * np.where(direct, 0.1, 0.02) / lengths
        return Paths(
            (gains[..., None, None] * np.eye(2)).astype(np.complex64),
            (lengths / SPEED_OF_LIGHT).astype(np.float32),
            *(np.float32(v / np.linalg.norm(v, axis=2, keepdims=True)) for v in (leaving, last)),
        ).map(torch.from_numpy)


@pytest.fixture(scope="session")
def known_site():
    """A model of x from 20 to 100 and y from -40 to 40, whose keywords change `Support`."""

    def model(
        tx=(2, 4), offsets=OFFSETS, scatterers=SCATTERERS, cables=False, uplink=False, **support
    ):
        station, user = (Antennas.of(PortTable.uniform(shape), CARRIER) for shape in (tx, (2,)))
        station = replace(station, axes=array_axes(0.0, 0.1))
        if cables:
            station = replace(station, responses=np.exp(1j * np.arange(len(station)) ** 2)[:, None])
        leakage = np.full((2, len(station), 1), 1e-5j) if cables else None
        rig = Rig(station, user, CARRIER, offsets, uplink, leakage)
        shown = Support(True, True, offsets is not None, len(tx), 1, 1, 1, True, True)
        shapes = ((2,), tx)[:: -1 if uplink else 1]
        description = dict(zip(("rx_shape", "tx_shape"), shapes, strict=True), bs_position=MAST)
        description |= {"carrier_hz": CARRIER, "subcarrier_offsets_hz": offsets}
        grid = np.array([(x, y, 1.5) for x in range(20, 101, 10) for y in range(-40, 41, 10)])
        generator = Scatterers(rig, replace(shown, **support), np.array(scatterers, float))
        return Model("site", generator, grid, rig.channel_shape, description)

    return model
