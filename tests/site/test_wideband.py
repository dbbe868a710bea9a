from dataclasses import replace

import numpy as np
import pytest

import chanforge
from chanforge import ChannelSet

TONES = 32
LIVE = (np.abs(np.arange(TONES) - 16) < 13) & (np.arange(TONES) != 16)


@pytest.fixture(scope="module")
def wide():
    return chanforge.simulate(60, rx=(2,), tx=(16,), subcarriers=TONES, subcarrier_spacing_hz=5e5)


def delay_profile(channels):
    taps = (np.abs(np.fft.ifft(channels)) ** 2).sum((1, 2))
    return (taps / taps.sum(1, keepdims=True)).mean(0)


def profile_distance(first, second):
    return np.abs(delay_profile(first) - delay_profile(second)).sum() / 2


def test_the_delay_profile_and_gain_are_learned(wide, quick_fit):
    generated = quick_fit(wide).sample(at=wide.positions.repeat(8, 0))
    flat = wide.channels[..., :1].repeat(TONES, 3)
    assert profile_distance(generated.channels, wide.channels) < 0.08
    assert profile_distance(flat, wide.channels) > 0.2
    assert np.median(generated.power) / np.median(wide.power) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("guard_noise", [0, 0.03])
def test_guard_tones_fft_order_and_timing_offsets_are_not_learned(guard_noise, wide, quick_fit):
    rng = np.random.default_rng(0)
    offsets = np.exp(2j * np.pi * rng.uniform(-0.2, 0.2, (60, 1, 1, 1)) * np.arange(TONES))
    noise = rng.standard_normal((*wide.channels.shape, 2)) @ [1, 1j] * np.abs(wide.channels).mean()
    raw = np.fft.ifftshift(wide.channels * offsets * LIVE + guard_noise * noise, 3)
    generated = np.fft.fftshift(quick_fit(ChannelSet(raw, wide.positions)).sample(500).channels, 3)
    assert (generated.any((0, 1, 2)) == LIVE).all()
    assert profile_distance(generated, wide.channels * LIVE) < 0.08


def test_time_of_flight_follows_the_distance(wide, quick_fit):
    def delayed(channel_set, sign):
        distances = np.linalg.norm(channel_set.positions - wide.bs_position, axis=1)
        turns = distances[:, None] / 299_792_458 * wide.subcarrier_offsets_hz
        return channel_set.channels * np.exp(-2j * np.pi * sign * turns)[:, None, None]

    generated = quick_fit(replace(wide, channels=delayed(wide, 1))).sample(500, ring=(120, 200))
    assert profile_distance(delayed(generated, -1), wide.channels) < 0.1


def test_one_antenna_at_each_end_keeps_its_delay_profile(quick_fit):
    measured = chanforge.simulate(60, rx=(1,), tx=(1,), subcarriers=64, subcarrier_spacing_hz=5e5)
    offsets = np.exp(2j * np.pi * np.random.default_rng(0).random((60, 1, 1, 1)) * np.arange(64))
    generated = quick_fit(replace(measured, channels=measured.channels * offsets)).sample(500)
    assert profile_distance(generated.channels, measured.channels) < 0.15


def test_guard_tones_are_found_when_most_users_are_near_the_noise(wide, quick_fit):
    rng = np.random.default_rng(0)
    signal = wide.channels * LIVE * 10 ** (rng.normal(0, 0.5, (60, 1, 1, 1)))
    noise = (
        rng.standard_normal((*signal.shape, 2))
        @ [1, 1j]
        * np.sqrt(np.mean(np.abs(signal) ** 2) / 60)
    )
    model = quick_fit(replace(wide, channels=signal + noise))
    assert (model.sample(50).channels.any((0, 1, 2)) == LIVE).all()
    assert "timing" not in " ".join(model.generator.findings())


def test_a_filter_and_unequal_antennas_keep_their_shape(wide, quick_fit):
    sizes = np.outer([1, 0.5], 1 - 0.5 * np.linspace(-1, 1, TONES) ** 4)
    generated = quick_fit(replace(wide, channels=wide.channels * sizes[:, None])).sample(500)
    ratios = np.sqrt((np.abs(generated.channels) ** 2).mean((0, 2))) / sizes
    assert ratios / ratios.mean() == pytest.approx(1, abs=0.15)


def test_a_panel_is_recognised_from_pilots_on_a_comb(quick_fit):
    site = chanforge.simulate(40, rx=(1,), tx=(4, 8), subcarriers=256, subcarrier_spacing_hz=6e4)
    pilots = np.arange(256) % 4 == 1
    model = quick_fit(replace(site, channels=site.channels * pilots, tx_shape=()))
    assert "behaves as a 4×8 panel" in " ".join(model.generator.findings())
