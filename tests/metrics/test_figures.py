"""Figures on channels whose right answer is known."""

from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet, simulate
from chanforge.metrics import beams, detector
from chanforge.metrics.copying import COPY_SIMILARITY, copies
from chanforge.metrics.pairing import nearest_others, same_places
from chanforge.metrics.quantities import quantities
from chanforge.metrics.similarity import beam_efficiency, eigenbeams, similarity
from chanforge.metrics.users import Users, View
from chanforge.metrics.wideband import wideband_figures


def users_of(channels, **description):
    given = channels if isinstance(channels, ChannelSet) else ChannelSet(channels, **description)
    return Users.with_path(given, View.of(given))


def waves(cycles, length):
    return np.exp(2j * np.pi * np.multiply.outer(cycles, np.arange(length)))


def test_one_path_has_rank_one_and_no_spread():
    channel = 1e-25 * np.einsum("r,t,f->rtf", waves(0.1, 2), waves(0.37, 16), waves(0.21, 8))
    found = quantities(users_of(channel[None], subcarrier_offsets_hz=1e6 * np.arange(8)))
    expected = {
        "gain_db": 10 * np.log10(32) - 500,
        "spectral_efficiency": np.log2(1 + 10 * 2),
        "effective_rank": 1,
        "fading_depth_db": 0,
        "angular_spread_deg": 0,
        "delay_spread_ns": 0,
    }
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected, abs=0.05)


def test_two_equal_paths_spread_by_half_their_separation():
    sines, delays, offsets = (
        np.sin(np.radians([-3, 3])),
        np.array([5e-7, 5.4e-7]),
        1e6 * np.arange(16),
    )
    channel = np.einsum("pr,pt,pf->rtf", np.eye(2), waves(sines / 2, 16), waves(-1e6 * delays, 16))
    found = quantities(users_of(channel[None], subcarrier_offsets_hz=offsets))
    assert found["effective_rank"] > 1.99
    assert found["angular_spread_deg"] == pytest.approx(3, rel=0.01)
    assert found["delay_spread_ns"] == pytest.approx(20, rel=0.01)


def test_guard_tones_fft_order_and_timing_leave_the_delay_spread_alone():
    clean = simulate(20, subcarriers=12, tx=4, rx=1)
    timing = waves(np.random.default_rng(0).random(20), 12)[:, None, None]
    padded = np.pad(clean.channels * timing, [(0, 0)] * 3 + [(2, 2)])
    stored = replace(
        clean,
        channels=np.fft.ifftshift(padded, 3),
        subcarrier_offsets_hz=np.fft.fftfreq(16, 1 / (16 * 2.5e6)),
    )
    spreads = [quantities(users_of(each))["delay_spread_ns"] for each in (stored, clean)]
    np.testing.assert_allclose(*spreads, rtol=1e-3)


def test_wideband_distances_between_a_flat_and_a_white_channel():
    flat = users_of(np.ones((5, 1, 4, 4), complex))
    white = users_of(np.tile(np.eye(4, dtype=complex), (5, 1, 1, 1)))
    expected = {"coherence_distance": 1, "delay_profile_distance": 0.75}
    assert wideband_figures(flat, white) == pytest.approx(expected)


def test_aiming_half_a_beam_off_loses_four_decibels():
    real = users_of(waves(np.zeros(3), 64)[:, None])
    kept = beams.power_kept(real, np.array([[0, 1, 2]] * 3))
    np.testing.assert_allclose(kept[0], [1, 4 / np.pi**2, 0], atol=1e-3)
    assert beams.loss_db(kept[0, 1]) == pytest.approx(3.92, abs=0.01)


def test_peak_offsets_count_along_both_axes_of_a_panel():
    view = View.of(ChannelSet(np.ones((1, 1, 16), complex), tx_shape=(4, 4)))
    assert beams.peak_offsets(np.array([0, 3, 5]), np.array([4, 4, 5]), view).tolist() == [1, 4, 0]


def test_fingerprints_are_a_total_variation():
    assert beams.fingerprint_distance(np.array([0, 0, 1, 1]), np.array([1, 7])) == 0.5


def test_copies_are_found_at_any_scale_and_phase():
    site = simulate(1300)
    mixed = np.concatenate([site.channels[1190:1200] * 3e4j, site.channels[1200:]])
    found = copies(users_of(mixed), users_of(site[:1200]))
    assert found[:10].all()
    assert found[10:].mean() < 0.2


@pytest.mark.parametrize("count", [100, 2500])
@pytest.mark.parametrize("tx", [(1,), (8,), (2, 4)])
def test_no_copy_is_missed_however_close_to_the_limit(count, tx):
    site, rng = simulate(count, rx=2, tx=tx), np.random.default_rng(0)
    unit = site.channels / np.sqrt(site.power)[:, None, None]
    noise = rng.standard_normal((400, *unit.shape[1:], 2)) @ [1, 1j]
    near = unit[rng.integers(count, size=400)] + 0.105 * noise / unit[0].size ** 0.5
    near /= np.linalg.norm(near, axis=(1, 2), keepdims=True)
    expected = np.abs(np.tensordot(near, unit.conj(), ((1, 2), (1, 2)))).max(1) ** 2
    view = View.of(site)
    found = copies(Users.with_path(ChannelSet(near), view), Users.with_path(site, view))
    assert found.any()
    np.testing.assert_array_equal(found, expected > COPY_SIMILARITY)


def test_the_detector_notices_noise_and_gain_but_not_another_draw():
    site = simulate(600, tx=8, rx=2)
    real, other = users_of(site[:300]), site.channels[300:]
    noise = np.random.default_rng(0).normal(size=other.shape) * np.abs(other).mean()

    def aucs(channels):
        return list(detector.detector_figures(real, users_of(channels), paired=False).values())

    assert aucs(100 * other) == pytest.approx([0.5, 1], abs=0.08)
    assert aucs(other + noise)[0] > 0.9


def test_places_are_matched_in_any_order_and_never_by_row_alone():
    site = simulate(30, tx=2)
    order = np.random.default_rng(0).permutation(30)
    for generated, real in ((site[order], site), (site[order], site[:9]), (site[order[:9]], site)):
        ours, theirs = same_places(generated, real)
        assert len(ours) == min(len(generated), len(real))
        np.testing.assert_array_equal(generated.positions[ours], real.positions[theirs])
    assert same_places(site[:15], site[15:]) is None
    assert same_places(ChannelSet(site.channels), site) is None


def test_a_user_at_a_repeated_position_is_not_its_own_neighbour():
    _, others = nearest_others(np.zeros((6, 3)), np.arange(6))
    assert (others != np.arange(6)).all()


def test_the_nearest_user_of_another_group_is_found():
    rng = np.random.default_rng(0)
    positions, groups = rng.random((200, 3)), np.arange(200) % 11
    apart = np.linalg.norm(positions[:, None] - positions, axis=2)
    apart[groups[:, None] == groups] = np.inf
    np.testing.assert_array_equal(nearest_others(positions, groups)[1], apart.argmin(1))


def test_rayleigh_fading_lies_two_and_a_half_decibels_deep():
    channels = np.random.default_rng(0).standard_normal((20, 4, 16, 16, 2)) @ [1, 1j]
    assert quantities(users_of(channels))["fading_depth_db"].mean() == pytest.approx(2.5, abs=0.05)


@pytest.mark.parametrize("shape", [(1, 16, 2), (2, 4, 8)])
def test_likeness_ignores_timing_and_the_order_of_ports(shape):
    rng = np.random.default_rng(0)
    one, other = rng.standard_normal((2, 300, *shape, 2)) @ [1, 1j]
    delayed = users_of(one * waves(rng.random(300), shape[2])[:, None, None])
    assert similarity(users_of(one), delayed) == pytest.approx(1)
    tried = eigenbeams(delayed)[:, None]
    assert beam_efficiency(users_of(one), eigenbeams(users_of(one)), tried) == pytest.approx(1)
    for order in (np.arange(shape[1]), rng.permutation(shape[1])):
        strangers = similarity(users_of(one[:, :, order]), users_of(other[:, :, order]))
        assert strangers.mean() == pytest.approx(1 / (shape[0] * shape[1]), rel=0.15)
