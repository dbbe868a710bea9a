"""Routes of a model that was fitted on static snapshots."""

import numpy as np
import pytest

import chanforge
from chanforge import ChannelSet
from chanforge.radio.arrays import SPEED_OF_LIGHT

CARRIER = 3.5e9
WAVELENGTH = SPEED_OF_LIGHT / CARRIER


@pytest.fixture(scope="module")
def model(quick_fit):
    return quick_fit(chanforge.simulate(60, rx=2, tx=16, carrier_hz=CARRIER))


def along(model, positions, interval=0.01):
    times = interval * np.arange(len(positions))
    routes = {"route": np.zeros(len(times), int), "time_s": times, "positions": positions}
    return model.sample(routes=routes).channels


def walk(step, count):
    return np.array([40, -20, 1.5]) + np.outer(np.arange(count), [0.6 * step, 0.8 * step, 0])


def test_walking_back_retraces_the_channel_and_standing_keeps_it(model):
    there = walk(0.4, 60)
    channels = along(model, np.concatenate([there, there[::-1]]), 0.1)
    np.testing.assert_allclose(channels[60:], channels[59::-1], atol=1e-4 * np.abs(channels).max())


def test_twice_the_rate_gives_the_same_channel_at_the_shared_instants(model):
    fine, coarse = along(model, walk(0.2, 200), 0.02), along(model, walk(0.4, 100), 0.04)
    np.testing.assert_allclose(fine[::2], coarse, atol=1e-3 * np.abs(coarse).max())


def test_nothing_jumps_as_one_neighbour_takes_over_from_another(model):
    channels = along(model, walk(WAVELENGTH / 20, 8000), 0.001).reshape(8000, -1)
    steps = np.linalg.norm(np.diff(channels, axis=0), axis=1)
    assert (steps / np.linalg.norm(channels[1:], axis=1)).max() < 1.5 * 2 * np.pi / 20


@pytest.mark.parametrize("heading_deg", [0, 60, 150])
def test_one_path_has_the_doppler_shift_of_its_angle(heading_deg, quick_fit):
    station = np.array([0, 0, 1.5])
    positions = np.random.default_rng(0).uniform([30, -30, 1.5], [80, 30, 1.5], (40, 3))
    ports = station + np.outer(np.arange(8) - 3.5, [0, WAVELENGTH / 2, 0])
    lengths = np.linalg.norm(positions[:, None] - ports, axis=2)
    channels = (np.exp(-2j * np.pi * lengths / WAVELENGTH) / lengths)[:, None]
    model = quick_fit(ChannelSet(channels, positions, carrier_hz=CARRIER, bs_position=station))
    heading, speed, interval = np.radians(heading_deg), 10, 1e-3
    steps = speed * interval * np.outer(range(8), [np.cos(heading), np.sin(heading), 0])
    moving = along(model, steps + np.array([50, 0, 1.5]), interval)
    shift = np.angle((moving[1:] * moving[:-1].conj()).sum()) / (2 * np.pi * interval)
    assert shift == pytest.approx(-speed * np.cos(heading) / WAVELENGTH, abs=2)


def test_measurements_along_routes_fit_as_well_as_scattered_ones(real, quick_fit, peak_match):
    driven = chanforge.simulate(30, seed=1, speed=8, snapshots=10, interval=0.05)
    generated = quick_fit(driven).sample(at=real)
    assert peak_match(generated.channels, real.channels) > 0.6
