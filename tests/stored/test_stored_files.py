"""Files that a released version wrote. They are never regenerated: every release must open them."""

from pathlib import Path

import numpy as np
import pytest

import chanforge


@pytest.mark.parametrize("name", ["format-1-paths", "format-1-gaussian"])
def test_a_stored_model_still_draws_its_stored_channels(name):
    stem = Path(__file__).with_name(name)
    stored = chanforge.load(stem.with_suffix(".npz"))
    drawn = chanforge.load_model(stem.with_suffix(".safetensors"), device="cpu").sample(at=stored)
    assert stored.has_path.any()
    tolerance = 1e-3 * np.abs(stored.channels).max()
    np.testing.assert_allclose(drawn.channels, stored.channels, atol=tolerance)
