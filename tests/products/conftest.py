"""A yard with a mast and two scatterers, whose model is the truth."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import chanforge
from chanforge.model import Model
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.radio.paths import Paths
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.generator import PathGenerator
from chanforge.site.interface import Support
from chanforge.storage.model_file import State

MAST = np.array([0.0, 0.0, 10.0])
SOURCES = np.array([MAST, [60, 70, 5], [120, -60, 3]])


class Yard(PathGenerator):
    """Nobody north of y = 30 has a path. Each path fades, and has a phase of its own."""

    fit = restore = None
    support = Support(True, True, True, 1, 0, 1, 1, True, True)

    def __init__(self, rig):
        self.rig = rig

    def state(self):
        return State()

    def coverage_chance(self, positions):
        return (positions[:, 1] <= 30).astype(float)

    def draw_coverage(self, positions, noise):
        return positions[:, 1] <= 30

    def sources(self):
        return np.column_stack([SOURCES, [0.7, 0.15, 0.15]])[1:]

    def paths(self, positions, drops, portable=False):
        noise = drops.noise()
        fading = np.exp(0.2 * noise.normal(len(positions), 3))
        return self._paths(
            positions, fading * np.exp(2j * np.pi * noise.uniform(len(positions), 3))
        )

    def _paths(self, positions, fading):
        to_source = SOURCES - positions[:, None]
        leaving = np.where([[True], [False], [False]], -to_source, SOURCES - MAST)
        lengths = np.linalg.norm(to_source, axis=2) + np.linalg.norm(SOURCES - MAST, axis=1)
        gains = fading * [1e-3, 8e-4, 8e-4] / lengths
        gains = gains * np.exp(-2j * np.pi * lengths / self.rig.wavelength_m)
        units = (v / np.linalg.norm(v, axis=2, keepdims=True) for v in (leaving, to_source))
        delays = (lengths - lengths[:, :1]) / SPEED_OF_LIGHT
        jones = (gains[..., None, None] * np.eye(2)).astype(np.complex64)
        return Paths(jones, *map(np.float32, (delays, *units))).map(torch.from_numpy)


def yard_model(measured=None):
    station, user = (Antennas.of(PortTable.uniform((size,)), 3e9) for size in (8, 1))
    rig = Rig(station, user, 3e9, 1.5e6 * np.arange(-8, 8))
    if measured is None:
        measured = np.array([(x, y, 1.5) for x in range(20, 101, 10) for y in range(-40, 41, 10)])
    description = {"bs_position": MAST, "carrier_hz": 3e9, "subcarrier_offsets_hz": rig.offsets_hz}
    return Model("site", Yard(rig), measured, rig.channel_shape, description)


@pytest.fixture(scope="session")
def yard():
    return yard_model()


@pytest.fixture
def yard_measured_at():
    return yard_model


@pytest.fixture(scope="session")
def users(yard):
    return yard.sample(200, seed=7)


@pytest.fixture(scope="session")
def learned(yard):
    """The default model of the yard, from 40 users."""
    return chanforge.fit(replace(yard.sample(40, seed=3), source="measured"), steps=20)


@pytest.fixture
def model_file(tmp_path):
    """A model that loads from a file, of 2 by 8 channels."""
    path = tmp_path / "site.safetensors"
    chanforge.fit(chanforge.simulate(40, tx=8, rx=2), "noise").save(path)
    return path


@pytest.fixture(autouse=True)
def small_work(monkeypatch):
    monkeypatch.setattr("chanforge.localisation.channel_fingerprints._MOST_PLACES", 3000)
    monkeypatch.setattr("chanforge.localisation.path_fingerprints._PLACES", 8192)
    monkeypatch.setattr("chanforge.localisation.path_fingerprints._CANDIDATES", 256)
    monkeypatch.setattr("chanforge.mapping.site_grid._USUAL_CELLS", 200)
    monkeypatch.setattr("chanforge.mapping.planning._SPOTS", 400)
