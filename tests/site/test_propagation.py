"""Sites unlike the built-in one: shadows, walls, and channels with no beams."""

import numpy as np
import pytest
import torch

import chanforge
from chanforge import ChannelSet
from chanforge.radio.arrays import AntennaArray, steering_vectors
from chanforge.site.covariance import Covariance

STATION = np.array([0, 0, 10.0])
WALL = 60.0


def street(count, seed):
    """Line of sight for y < 0, a faint reflection from a wall beyond, and nothing past x = 100."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform([20, -40, 1.5], [130, 40, 1.5], (count, 3))
    shadowed, mirror = positions[:, 1] > 0, np.where(positions[:, 1:2] > 0, [1, -1, 1], 1)
    offsets = positions * mirror + np.outer(shadowed, [0, 2 * WALL, 0]) - STATION
    distances = np.linalg.norm(offsets, axis=1)
    leaving = offsets / distances[:, None]
    at_user = steering_vectors(AntennaArray.uniform((4,)), -leaving * mirror)
    at_station = steering_vectors(AntennaArray.uniform((32,)), leaving)
    gains = np.where(shadowed, 0.1, 1) * (positions[:, 0] < 100) / distances
    gains = gains * np.exp(2j * np.pi * rng.random(count))
    return ChannelSet(gains[:, None, None] * at_user[:, :, None] * at_station[:, None], positions)


@pytest.fixture(scope="module")
def street_model(quick_fit):
    return quick_fit(street(300, 0), steps=100)


def test_dead_zones_seldom_get_a_channel_or_a_user(street_model):
    real = street(1000, 1)
    assert np.mean((street_model.predict(real.positions).coverage > 0.5) == real.has_path) > 0.97
    # Coverage is drawn with its chance, which falls over the gap between two measurements.
    clear = real[np.abs(real.positions[:, 0] - 100) > 5]
    assert np.mean(street_model.sample(at=clear).has_path == clear.has_path) > 0.96
    placed = street_model.sample(1000)
    assert placed.has_path.all()
    # That is 23% of the area, and a pocket of coverage there can't be ruled out.
    assert np.mean(placed.positions[:, 0] > 105) < 0.04


def test_a_reflection_moves_as_its_mirror_image_does(street_model, peak_match):
    real = street(1000, 1)
    real = real[real.has_path & (real.positions[:, 1] > 5) & (real.positions[:, 0] < 95)]
    assert peak_match(street_model.sample(at=real, mean=True).channels, real.channels) > 0.93
    drawn = street_model.sample(at=real)
    assert peak_match(drawn[drawn.has_path].channels, real[drawn.has_path].channels) > 0.85


def test_a_reflected_channel_never_gets_a_line_of_sight_gain(street_model):
    edge = np.column_stack([np.full(400, 60), np.linspace(-4, 4, 400), np.full(400, 1.5)])
    generated = street_model.sample(at=edge)
    generated = generated[generated.has_path]
    beam = np.abs(np.fft.fft(generated.channels)).sum(1).argmax(1)
    reflected = np.abs(np.fft.fftfreq(32)[beam]) > 0.25
    gains_db = 10 * np.log10(generated.power / 128 * 60**2)
    assert 0.1 < reflected.mean() < 0.9
    assert gains_db[reflected].max() < -20
    # At a shadow's edge, a path that way may also be a diffracted one.
    assert np.quantile(gains_db[~reflected], 0.02) > -5


def test_outages_that_position_does_not_explain_keep_their_share(measured, quick_fit):
    kept = np.random.default_rng(0).random(100) < 0.7
    model = quick_fit(ChannelSet(measured.channels * kept[:, None, None], measured.positions))
    generated = model.sample(at=measured.positions.repeat(10, 0) + np.array([3, 3, 0]))
    assert generated.has_path.mean() == pytest.approx(kept.mean(), abs=0.08)


def exponential(size, correlation):
    return correlation ** np.abs(np.subtract.outer(range(size), range(size)))


def low_rank(size):
    root = np.random.default_rng(5).standard_normal((size, 6, 2)) @ [1, 1j]
    return root @ root.conj().T / 12 + 0.01 * np.eye(size)


@pytest.mark.parametrize(
    "covariance", [np.eye(32), np.kron(exponential(2, 0.5), exponential(16, 0.9)), low_rank(32)]
)
def test_rayleigh_fading_comes_back_with_its_covariance(covariance):
    rng = np.random.default_rng(0)
    white = rng.standard_normal((400, 32, 2)) @ [1, 1j] / 2**0.5
    channels = (white @ np.linalg.cholesky(covariance).T).reshape(400, 2, 16)
    model = chanforge.fit(ChannelSet(channels, rng.uniform(0, 50, (400, 2))))
    assert "No beam structure" in " ".join(model.generator.findings())

    def error(some):
        flat = some.reshape(len(some), 32)
        return np.linalg.norm(flat.T @ flat.conj() / len(flat) - covariance)

    assert error(model.sample(20_000).channels) < 1.2 * error(channels)


@pytest.mark.parametrize("users", [6, 60])
def test_a_root_gives_the_covariance_of_few_or_many_users(users):
    channels = torch.randn(users, 2, 32, 1, dtype=torch.complex64, generator=torch.Generator())
    root, looks = Covariance.fit(channels).station_root, channels.reshape(-1, 32)
    covariance = looks.mT @ looks.conj()
    assert torch.allclose(root @ root.mH, covariance / covariance.trace(), atol=1e-6)


def likeness(measured, real, method):
    generated = chanforge.fit(measured, method).sample(at=real)
    overlap = np.abs((generated.channels * real.channels.conj()).sum((1, 2))) ** 2
    return np.mean(overlap / generated.power / real.power)


def test_spherical_waves_on_a_regular_ceiling_are_not_taken_for_an_uncalibrated_array():
    rng = np.random.default_rng(0)
    antennas = np.column_stack([1 + 0.7 * np.indices((5, 8)).reshape(2, -1).T, np.full(40, 2.8)])
    images = antennas * np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])[:, None]

    def measure(count):
        positions = rng.uniform([3, 3, 1], [3.5, 3.5, 1], (count, 3))
        distances = np.linalg.norm(positions[:, None, None] - images, axis=-1)
        waves = np.array([1, 0.4, 0.4, 0.4]) @ (np.exp(-2j * np.pi * distances / 0.125) / distances)
        return ChannelSet((waves * np.exp(7j * rng.random((count, 1))))[:, None], positions)

    measured, real = measure(400), measure(200)
    assert likeness(measured, real, "site") > 0.8 * likeness(measured, real, "nearest") > 0.5


def test_bursts_of_close_measurements_keep_their_geometry(measured, quick_fit):
    bursts = measured.positions[:40].repeat(4, 0) + np.outer(np.arange(160) % 4, [0.001, 0, 0])
    model = quick_fit(ChannelSet(measured.channels[:40].repeat(4, 0), bursts))
    assert np.linalg.norm(model.bs_position - measured.bs_position) < 3


@pytest.mark.parametrize(("antennas", "correlation"), [(4, 0.5), (4, 0.9), (8, 0.7), (8, 0.9)])
def test_no_geometry_is_invented_for_fading_on_a_small_array(antennas, correlation):
    rng = np.random.default_rng(0)
    white = rng.standard_normal((300, 1, antennas, 2)) @ [1, 1j]
    channels = white @ np.linalg.cholesky(exponential(antennas, correlation)).T
    model = chanforge.fit(ChannelSet(channels, rng.uniform(0, 100, (300, 2))), steps=1)
    assert "No beam structure" in " ".join(model.generator.findings())
