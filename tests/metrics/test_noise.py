"""What counts as the real set's noise, and how generated channels get as much."""

from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet
from chanforge.metrics.real_noise import RealNoise
from chanforge.metrics.users import View

NARROW, WIDE = (4, 32, 1), (1, 4, 32)


def white(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j] / 2**0.5


def paths(shape, count=3):
    """80 users of a few paths each, whose powers per entry span 0 to 20 dB."""
    rng = np.random.default_rng(0)
    waves = [np.exp(2j * np.pi * rng.random((80, count, 1)) * np.arange(n)) for n in shape]
    return np.einsum("upr,upt,upf->urtf", *waves) * SIZES / count**0.5


SIZES = np.geomspace(1, 10, 80).reshape(-1, 1, 1, 1)


def found(channels, snr=None):
    real = ChannelSet(channels)
    return RealNoise.find(real, View.of(real), snr)


@pytest.mark.parametrize("shape", [NARROW, WIDE])
def test_one_floor_for_all_users_is_noise(shape):
    noise = found(1e-9 * (paths(shape) + 0.1 * white(80, *shape)))
    assert noise.same_for_all
    assert noise.snr_db == pytest.approx(30, abs=1)


def test_what_is_white_across_the_band_is_noise_whatever_the_guard_tones():
    live = (np.arange(32) > 1) & (np.arange(32) != 16)
    noise = found(np.fft.ifftshift(live * (paths(WIDE) + SIZES * white(80, *WIDE) / 10**0.5), 3))
    assert not noise.same_for_all
    assert noise.snr_db == pytest.approx(10, abs=1.5)


def test_scattering_is_noise_only_if_an_snr_says_so():
    rician = paths(NARROW, 1) + SIZES * white(80, *NARROW) / 10**0.35
    assert found(rician) is None
    assert found(rician, snr=7).snr_db == pytest.approx(7)


@pytest.mark.parametrize("shape", [NARROW, WIDE, (1, 1, 1)])
def test_clean_channels_and_leakage_hold_no_noise(shape):
    assert found(paths(shape)) is None
    assert found(paths(shape) + white(*shape)) is None
    assert found(paths(shape) + white(80, *shape), snr=np.inf) is None


@pytest.mark.parametrize("held", [0, 0.5, 1, 2])
def test_generated_channels_get_only_the_noise_that_they_lack(held):
    noise = found(paths(WIDE) + 0.3 * white(80, *WIDE))
    generated = ChannelSet(paths(WIDE) + 0.3 * held**0.5 * white(80, *WIDE, seed=2))
    heard = noise.added_to(generated, noise.lacking_in(generated))
    variance = np.mean(np.abs(heard.channels - paths(WIDE)) ** 2)
    assert variance == pytest.approx(0.09 * max(1, held), rel=0.1)


def test_users_who_hold_only_noise_have_no_path():
    reached = np.arange(80) % 8 > 0
    clean = ChannelSet(paths(NARROW) * reached[:, None, None, None])
    real = replace(clean, channels=clean.channels + 0.3 * white(80, *NARROW))
    np.testing.assert_array_equal(found(real.channels).silenced(real).has_path, reached)
