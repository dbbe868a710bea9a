"""Files that a released version wrote. They are never regenerated: every release must open them."""

from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge import ris


def stored(name):
    stem = Path(__file__).with_name(name)
    model = chanforge.load_model(stem.with_suffix(".safetensors"), device="cpu")
    return model, chanforge.load(stem.with_suffix(".npz"))


@pytest.mark.parametrize("name", ["format-1-baseline", "format-2-room"])
def test_a_stored_model_still_draws_its_stored_channels(name):
    model, drawn = stored(name)
    assert drawn.has_path.any()
    tolerance = 2e-3 * np.abs(drawn.channels).max()
    np.testing.assert_allclose(model.sample(at=drawn).channels, drawn.channels, atol=tolerance)


def test_stored_routes_keep_their_times_and_their_ports():
    model, _ = stored("format-2-paths")
    moving = chanforge.load(Path(__file__).with_name("format-2-routes.h5"))
    assert [len(rows) for rows in moving.route_rows()] == [4, 4]
    assert set(moving.bs_ports.slants) == {45, -45}
    again = model.sample(routes=moving)
    assert again.channels.shape == moving.channels.shape
    np.testing.assert_array_equal(again.time_s, moving.time_s)


@pytest.mark.parametrize("name", ["format-1-paths", "format-1-gaussian", "format-2-paths"])
def test_a_model_that_is_fitted_again_draws_channels_like_its_stored_ones(name, tmp_path):
    def beam_shares(users):
        beams = np.abs(np.fft.fft(users.channels, axis=2)) ** 2
        beams = beams.reshape(*beams.shape[:3], -1).sum((1, 3))
        return beams / beams.sum(1, keepdims=True)

    model, old = stored(name)
    new = model.sample(at=old)
    both = old.has_path & new.has_path
    assert np.mean(old.has_path == new.has_path) > 0.85
    assert np.abs(model.predict(old[both]).gain_db - 10 * np.log10(old.power[both])).mean() < 3
    overlaps = np.minimum(beam_shares(old[both]), beam_shares(new[both])).sum(1)
    assert overlaps.mean() > 0.75

    model.save(tmp_path / "upgraded.safetensors")
    again = chanforge.load_model(tmp_path / "upgraded.safetensors").sample(at=old)
    np.testing.assert_allclose(again.channels, new.channels, atol=1e-3 * np.abs(new.channels).max())


def test_a_stored_compressor_still_keeps_all_its_taps():
    stem = Path(__file__).with_name("format-1-compression")
    model = chanforge.Compressor.load(stem.with_suffix(".safetensors"), device="cpu")
    with np.load(stem.with_suffix(".npz")) as stored:
        rebuilt = model.decode(model.encode(stored["channels"]))
        np.testing.assert_allclose(rebuilt, stored["rebuilt"], atol=1e-3)


def test_a_stored_double_ris_model_still_gives_its_estimates():
    stem = Path(__file__).with_name("format-1-ris")
    model = ris.load_model(stem.with_suffix(".safetensors"), device="cpu")
    estimate = model.estimate(ris.load(stem.with_suffix(".npz")))
    np.testing.assert_allclose(estimate.channels, np.load(stem.with_suffix(".npy")), atol=1e-3)
