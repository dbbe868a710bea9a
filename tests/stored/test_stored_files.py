"""Files that a released version wrote. They are never regenerated: every release must open them."""

from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge import ris


@pytest.mark.parametrize("name", ["format-1-paths", "format-1-gaussian"])
def test_a_stored_model_still_draws_its_stored_channels(name):
    stem = Path(__file__).with_name(name)
    stored = chanforge.load(stem.with_suffix(".npz"))
    drawn = chanforge.load_model(stem.with_suffix(".safetensors"), device="cpu").sample(at=stored)
    assert stored.has_path.any()
    tolerance = 1e-3 * np.abs(stored.channels).max()
    np.testing.assert_allclose(drawn.channels, stored.channels, atol=tolerance)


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
