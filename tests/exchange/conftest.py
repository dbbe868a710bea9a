"""Random paths, and rigs to see them with."""

from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet
from chanforge.exchange.source import PathBlock, PathSource
from chanforge.radio.arrays import array_axes
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas, Rig

USERS, SLOTS, CARRIER_HZ = 12, 30, 3.5e9
STATION = np.array([500_000.0, 5_300_000.0, 25.0])


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


@pytest.fixture
def block():
    """User 0 has no path, and the others' weak fourth path is the direct one of every second."""
    rng = np.random.default_rng(0)
    positions = STATION + rng.uniform([-90, -90, -24], [90, 90, -23], (USERS, 3))
    gains = 1e-6 * rng.standard_normal((USERS, SLOTS, 2, 4), np.float32).view(np.complex64)
    gains[0], gains[:, 1] = 0, 0
    gains[:, 3] /= 10
    departures, arrivals = unit(rng.standard_normal((2, USERS, SLOTS, 3)))
    departures[1::2, 3] = unit(positions - STATION)[1::2]
    arrivals[1::2, 3] = -departures[1::2, 3]

    def uniform(low, high, shape=(USERS, SLOTS)):
        return rng.uniform(low, high, shape).astype(np.float32)

    paths = Paths(
        gains,
        uniform(0, 2e-6),
        departures,
        arrivals,
        departure_radii_m=uniform(5, 100),
        arrival_radii_m=uniform(5, 100),
        doppler_hz=uniform(-200, 200),
        facings_rad=uniform(-3, 3, USERS),
        identities=rng.integers(2**40, size=(USERS, SLOTS)),
    )
    return PathBlock(paths, positions, np.arange(USERS) // 4, np.arange(USERS) % 4 * 0.01)


@pytest.fixture
def make_rig():
    def antennas(shape, slants, axes, pattern=None):
        panel = Antennas.of(PortTable.uniform(shape), CARRIER_HZ).positions_m
        ports = np.tile(panel, (len(slants), 1))
        return Antennas(ports, np.repeat(np.array(slants, float), len(panel)), axes, pattern)

    def make(tx=(2, 4), rx=(2,), bs_slants=(0,), ue_slants=(0,), mount=(2.0, 0.2, 0.1), **changes):
        station = antennas(tx, bs_slants, array_axes(*mount), Pattern.tr38901())
        user = antennas(rx, ue_slants, np.eye(3))
        return replace(Rig(station, user, CARRIER_HZ, (np.arange(8) - 4) * 625e3), **changes)

    return make


@pytest.fixture
def make_source(block):
    """The users of `block`, or others, in two uneven blocks."""

    def make(rig, paths=block.paths, bs_position=STATION):
        blocks = [
            PathBlock(paths[rows], block.positions[rows], block.route[rows], block.time_s[rows])
            for rows in (slice(5), slice(5, None))
        ]
        nobody = np.empty((0, *rig.channel_shape), np.complex64)
        site = ChannelSet(nobody, bs_position=bs_position, carrier_hz=rig.carrier_hz)
        return PathSource(blocks, USERS, rig, site)

    return make


@pytest.fixture
def assert_same_channels():
    def check(found, expected, tolerance=1e-4):
        assert found.shape == expected.shape
        errors, sizes = (
            np.linalg.norm(each.reshape(len(each), -1), axis=1)
            for each in (found - expected, expected)
        )
        assert sizes.any()
        assert (errors <= tolerance * sizes).all(), errors.max() / sizes.max()
        print(f"relative error {(errors[sizes > 0] / sizes[sizes > 0]).max():.1e}")

    return check
