"""What every registered method must do."""

from dataclasses import fields, replace

import numpy as np
import pytest
import torch

import chanforge
from chanforge import ChannelSet, InputError
from chanforge.methods import METHODS

pytestmark = pytest.mark.parametrize("method", METHODS)

AMPLITUDE = 1e-6


def measure(rx_shape=(2,), tx_shape=(8,), subcarriers=()):
    """Fading channels in UTM coordinates, with no path in the western quarter."""
    rng = np.random.default_rng(0)
    positions = np.column_stack([rng.uniform(0, 100, (48, 2)), np.full(48, 1.5)])
    shape = (48, np.prod(rx_shape), np.prod(tx_shape), *subcarriers)
    channels = AMPLITUDE * (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / 2**0.5
    channels[positions[:, 0] < 25] = 0
    return ChannelSet(channels, positions + np.array([4e5, 5e6, 0]), rx_shape, tx_shape)


def fit_briefly(measured, method, seed=0):
    known = {field.name for field in fields(METHODS[method].load().Settings)}
    brief = {name: n for name, n in {"steps": 3, "sampling_steps": 2}.items() if name in known}
    return chanforge.fit(measured, method, seed=seed, device="cpu", **brief)


def assert_close(first, second):
    np.testing.assert_allclose(first.channels, second.channels, rtol=0, atol=2e-3 * AMPLITUDE)


def global_random_state():
    """Python's own is left out: the tests' type checker draws from it."""
    _, key, position, *_ = np.random.get_state()  # noqa: NPY002
    return key.tolist(), position, torch.get_rng_state().tolist()


@pytest.mark.parametrize(
    ("rx_shape", "tx_shape"), [((2, 1), (3, 3)), ((5,), (1,)), ((1,), (1,))], ids=str
)
def test_any_arrays_give_channels_in_the_measured_units(method, rx_shape, tx_shape):
    measured = measure(rx_shape, tx_shape)
    generated = fit_briefly(measured, method).sample(100)

    assert generated.channels.shape == (100, *measured.channels.shape[1:])
    assert (generated.rx_shape, generated.tx_shape) == (rx_shape, tx_shape)
    assert generated.has_path.all()
    assert generated.synthetic.all()
    gains = [np.log10(users.power[users.has_path]).mean() * 10 for users in (generated, measured)]
    assert gains[0] == pytest.approx(gains[1], abs=3)


def test_wideband_is_generated_or_refused(method):
    measured = measure(subcarriers=(4,))
    if method in ("site", "paths", "nearest", "noise"):
        generated = fit_briefly(measured, method).sample(20)
        assert generated.channels.shape == (20, 2, 8, 4)
        assert generated.power.mean() == pytest.approx(16 * AMPLITUDE**2, rel=0.3, abs=0)
    else:
        with pytest.raises(InputError, match=r"drive\.mat: the channels have 4 subcarriers"):
            fit_briefly(replace(measured, source="drive.mat"), method)


def test_a_seed_fixes_the_output_through_refits_files_and_batches(method, tmp_path):
    measured, before = measure(), global_random_state()
    model = fit_briefly(measured, method)
    generated = model.sample(40, seed=3)
    model.save(tmp_path / "model.safetensors")
    loaded = chanforge.load_model(tmp_path / "model.safetensors", device="cpu")

    assert_close(fit_briefly(measured, method).sample(40, seed=3), generated)
    assert_close(loaded.sample(40, seed=3), generated)
    assert_close(loaded.sample(1, seed=3), generated[:1])
    assert_close(loaded.sample(at=measured)[:7], model.sample(at=measured[:7]))
    assert not np.array_equal(loaded.sample(40, seed=4).channels, generated.channels)
    assert global_random_state() == before

    dead, covered = np.array([[4, 50, 1.5], [80, 50, 1.5]]) + np.array([4e5, 5e6, 0])
    prediction = loaded.predict([dead, covered], top=8)
    assert prediction.coverage[0] < 0.5 < prediction.coverage[1]
    np.testing.assert_allclose(prediction.beam_probabilities.sum(1), 1, rtol=1e-4)
    np.testing.assert_allclose(prediction.gain_db, 10 * np.log10(16 * AMPLITUDE**2), atol=4)
