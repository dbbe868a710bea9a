import numpy as np
import pytest
import torch

import chanforge
from chanforge import ChannelSet, InputError
from chanforge.baselines.published.encoding import Encoding
from chanforge.baselines.published.unet_generator import UNetSettings
from chanforge.radio.beamspace import from_beamspace, to_beamspace

WEST, EAST = [-30.0, 0, 0], [30.0, 0, 0]


@pytest.fixture(scope="module")
def two_beams():
    """Users in the west are served by beam 1 of 8, and users in the east by beam 6."""
    rng = np.random.default_rng(0)
    positions = np.repeat([WEST, EAST], 20, axis=0) + rng.normal(size=(40, 3)) * [3, 3, 0]
    beams = 0.02 * rng.normal(size=(40, 1, 8)).astype(complex)
    beams[:20, 0, 1] = beams[20:, 0, 6] = 1
    return ChannelSet(from_beamspace(beams, (1,), (8,)), positions)


def peaks_at(model, position):
    channels = model.sample(at=[position] * 100).channels
    return np.abs(to_beamspace(channels, (1,), (8,)))[:, 0].argmax(1)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("cddim", {"steps": 250, "sampling_steps": 16, "sampler": "ddpm"}),
        ("flow", {"steps": 120}),
        ("one-shot", {"steps": 40}),
        ("cgan", {"steps": 150}),
        ("gmm", {}),
        ("noise", {}),
    ],
)
def test_the_beam_follows_the_position(two_beams, method, settings):
    model = chanforge.fit(two_beams, method, **settings)
    assert np.mean(peaks_at(model, WEST) == 1) > 0.8
    assert np.mean(peaks_at(model, EAST) == 6) > 0.8


@pytest.mark.parametrize("method", ["cddim-unconditioned", "channelgan"])
def test_unconditioned_methods_ignore_the_position(two_beams, method):
    brief = {"sampling_steps": 2} if "cddim" in method else {}
    model = chanforge.fit(two_beams, method, steps=2, **brief)
    np.testing.assert_array_equal(peaks_at(model, WEST), peaks_at(model, EAST))


def test_nearest_returns_the_closest_measurement(two_beams):
    model = chanforge.fit(two_beams, "nearest")
    generated = model.sample(at=two_beams.positions + 1e-3)
    np.testing.assert_array_equal(generated.channels, two_beams.channels)


def test_noise_is_ten_decibels_under_each_channel(two_beams):
    measured = ChannelSet(
        two_beams.channels * np.logspace(-25, 0, 40)[:, None, None], two_beams.positions
    )
    rows = np.repeat([0, 39], 1000)
    generated = chanforge.fit(measured, "noise").sample(at=measured[rows])
    added = ChannelSet(generated.channels - measured.channels[rows]).power / measured.power[rows]
    np.testing.assert_allclose(added.reshape(2, -1).mean(1), 0.1, rtol=0.05)


def test_the_mixture_recovers_the_covariance_of_correlated_fading():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(24, 24)) + 1j * rng.normal(size=(24, 24))
    channels = (rng.normal(size=(900, 24)) + 1j * rng.normal(size=(900, 24))) @ mixing
    measured = ChannelSet(channels.reshape(-1, 4, 6), rng.uniform(0, 50, (900, 2)))
    generated = chanforge.fit(measured, "gmm").sample(4000).channels.reshape(-1, 24)

    true, found = np.cov(channels.T), np.cov(generated.T)
    assert np.linalg.norm(found - true) < 0.2 * np.linalg.norm(true)


def test_a_mixture_placed_by_some_users_assigns_them_all(two_beams, monkeypatch):
    monkeypatch.setattr("chanforge.baselines.mixture._MOST_USERS_FOR_EM", 15)
    model = chanforge.fit(two_beams, "gmm", components=2)
    assert len(model.generator.memberships) == len(two_beams)
    assert np.mean(peaks_at(model, WEST) == 1) > 0.8
    assert np.mean(peaks_at(model, EAST) == 6) > 0.8


def test_the_mixture_refuses_covariances_too_large_to_hold():
    measured = ChannelSet(np.ones((10, 16, 256)), np.arange(20).reshape(10, 2))
    with pytest.raises(InputError, match="4,096 antenna pairs"):
        chanforge.fit(measured, "gmm")


@pytest.mark.parametrize("beamspace", [True, False])
def test_the_encoding_loses_only_scale_and_frame(two_beams, beamspace):
    moved = ChannelSet(two_beams.channels * 1e-7, two_beams.positions + np.array([4e5, 5e6, 30]))
    here, there = (Encoding.fit(users, beamspace, 1.0) for users in (two_beams, moved))
    torch.testing.assert_close(
        there.conditions(moved.positions), here.conditions(two_beams.positions)
    )

    planes = there.planes(moved.channels)
    torch.testing.assert_close(planes.norm(dim=1).amax((1, 2)), torch.ones(40))
    scale = (
        np.linalg.norm(two_beams.channels, axis=2) / planes.flatten(1).norm(dim=1).numpy()[:, None]
    )
    np.testing.assert_allclose(
        there.channels(planes) * scale[..., None], two_beams.channels, atol=1e-5
    )


def test_settings_given_as_numpy_scalars_can_be_saved(two_beams, tmp_path):
    chanforge.fit(two_beams, "cgan", steps=np.int64(1), width=np.int32(4)).save(tmp_path / "gan")
    assert chanforge.load_model(tmp_path / "gan").generator.settings.width == 4


def test_the_released_size_keeps_its_authors_schedule():
    released = UNetSettings(size="released")
    assert (released.batch, released.learning_rate) == (128, 1e-4)
    assert [released.steps_for(users) for users in (100, 128, 500)] == [50_000, 50_000, 200_000]
    assert UNetSettings(size="released", steps=7).steps_for(500) == 7
    assert UNetSettings(epochs=3).steps_for(100) == 12


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("cddim", {"size": "huge"}, "small, released"),
        ("cddim", {"sampler": "euler"}, "ddim, ddpm"),
        ("cddim", {"sampling_steps": 257}, "from 1 to 256"),
        ("cddim", {"learning_rate": -1.0}, "above 0"),
        ("flow", {"sampler": "ddpm"}, "only to diffusion"),
        ("cgan", {"width": 0}, "width must be a whole number"),
        ("gmm", {"components": 0}, "components must be a whole number"),
        ("noise", {"added_snr": float("nan")}, "number of dB"),
    ],
)
def test_bad_settings_are_refused(two_beams, method, settings, message):
    with pytest.raises(InputError, match=message):
        chanforge.fit(two_beams, method, **settings)
