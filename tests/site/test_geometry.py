from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import chanforge
from chanforge import ChannelSet
from chanforge.radio.beamspace import to_beamspace


def test_beams_point_at_the_users_far_more_often_than_a_neighbours_do(
    measured, real, plain_match, peak_match
):
    nearest = chanforge.fit(measured, "nearest").sample(at=real)
    assert plain_match > max(0.55, 1.5 * peak_match(nearest.channels, real.channels))


def test_the_station_is_found_in_a_turned_utm_frame(
    measured, real, plain_match, quick_fit, peak_match
):
    def moved(points):
        return Rotation.from_euler("z", 2.0).apply(points) + np.array([391_000, 5_820_000, 35])

    model = quick_fit(ChannelSet(measured.channels, moved(measured.positions)))
    assert np.linalg.norm(model.bs_position - moved(measured.bs_position)) < 2
    generated = model.sample(at=moved(real.positions))
    assert peak_match(generated.channels, real.channels) > plain_match - 0.06


def test_uplink_channels_are_the_transpose(measured, real, quick_fit):
    uplink = ChannelSet(measured.channels.mT, measured.positions, bs_position=measured.bs_position)
    up, down = (quick_fit(each).sample(at=real.positions[:50]) for each in (uplink, measured))
    assert np.linalg.norm(up.channels.mT - down.channels) < 0.05 * np.linalg.norm(down.channels)


def test_spacing_and_bearing_are_reported(quick_fit):
    model = quick_fit(chanforge.simulate(100, spacing=0.7, bearing=30))
    assert "azimuth 120°, elevation 0° (0.70 wavelengths" in " ".join(model.generator.findings())


def test_beams_and_path_loss_hold_outside_the_measured_disc(measured, quick_fit, peak_match):
    ring = chanforge.simulate(600, seed=1, ring=(100, 200))
    generated = quick_fit(measured).sample(at=ring)
    assert peak_match(generated.channels, ring.channels) > 0.55
    assert np.mean(10 * np.log10(generated.power / ring.power)) == pytest.approx(0, abs=3)


def test_errors_in_position_do_not_blur_the_beams(
    measured, real, plain_match, quick_fit, peak_match
):
    errors = np.random.default_rng(0).normal(0, 3, (100, 3)) * [1, 1, 0]
    generated = quick_fit(replace(measured, positions=measured.positions + errors)).sample(at=real)
    assert peak_match(generated.channels, real.channels) > 0.75 * plain_match


def test_positions_without_heights(measured, real, plain_match, quick_fit, peak_match):
    model = quick_fit(ChannelSet(measured.channels, measured.positions[:, :2]))
    generated = model.sample(at=real.positions[:, :2])
    assert peak_match(generated.channels, real.channels) > plain_match - 0.06


@pytest.mark.parametrize("repeats", [1, 5])
def test_users_along_one_road(repeats, quick_fit, peak_match):
    def road(count):
        return np.column_stack([np.full(count, 40), np.linspace(-80, 80, count), np.full(count, 2)])

    measured = chanforge.simulate(at=road(100 // repeats).repeat(repeats, 0), seed=1)
    real = chanforge.simulate(at=road(333), seed=1)
    generated = quick_fit(replace(measured, bs_position=None)).sample(at=real)
    assert peak_match(generated.channels, real.channels) > 0.5


def test_no_geometry_is_invented_for_shuffled_positions(measured, quick_fit):
    shuffled = np.random.default_rng(0).permutation(measured.positions)
    assert quick_fit(ChannelSet(measured.channels, shuffled)).bs_position is None


@pytest.mark.parametrize(
    ("rx", "tx", "users", "places"),
    [
        ((1,), (1,), 30, 30),
        ((1,), (2,), 30, 30),
        ((2,), (2,), 30, 30),
        ((1,), (3, 5), 10, 10),
        ((2, 1), (1, 8), 30, 2),
        ((4,), (16,), 12, 1),
    ],
)
def test_any_small_campaign_gives_channels_of_the_measured_gain(rx, tx, users, places, quick_fit):
    measured = chanforge.simulate(users, rx=rx, tx=tx)
    measured = replace(measured, positions=measured.positions[np.arange(users) % places])
    generated = quick_fit(measured).sample(at=measured.positions.repeat(10, 0))
    assert generated.channels.shape[1:] == measured.channels.shape[1:]
    ours, theirs = (np.mean(10 * np.log10(each.power)) for each in (generated, measured))
    assert ours == pytest.approx(theirs, abs=2.5)


@pytest.mark.parametrize("unit", [1e-18, 1e12])
def test_the_unit_of_the_channels_only_scales_the_output(unit, measured, quick_fit):
    scaled = replace(measured, channels=measured.channels * unit)
    first, second = (quick_fit(each).sample(200) for each in (measured, scaled))
    assert np.median(second.power / first.power) == pytest.approx(unit**2, rel=0.05, abs=0)


@pytest.mark.parametrize("uplink", [False, True])
def test_a_forecast_agrees_with_the_draws(uplink, measured, quick_fit):
    channels = measured.channels.mT if uplink else measured.channels
    model = quick_fit(ChannelSet(channels, measured.positions), bs_side="rx" if uplink else "tx")
    forecast = model.predict([[60, 25, 1.5]], top=32)
    drawn = model.sample(at=np.tile([60, 25, 1.5], (500, 1)))
    assert forecast.beam_probabilities.sum() == pytest.approx(1)
    assert forecast.gain_db[0] == pytest.approx(np.mean(10 * np.log10(drawn.power)), abs=1)
    beams = np.abs(to_beamspace(drawn.channels, drawn.rx_shape, drawn.tx_shape))
    peaks = beams.max(1 + uplink).argmax(1)
    assert np.mean(peaks == forecast.beams[0, 0]) == pytest.approx(
        forecast.beam_probabilities[0, 0], abs=0.25
    )


def test_a_position_with_no_fix_is_left_out(measured, quick_fit, caplog):
    origin = np.array([391_000, 5_820_000, 0])
    positions = (measured.positions + origin) * (np.arange(100) != 7)[:, None]
    model = quick_fit(ChannelSet(measured.channels, positions))
    assert "first in row 7" in caplog.text
    assert np.linalg.norm(model.bs_position - origin - measured.bs_position) < 2
    assert np.abs(model.sample(2000).positions - origin).max() < 130


def test_gain_is_bounded_at_the_base_station(measured, quick_fit):
    at_mast = quick_fit(measured).sample(at=np.tile(measured.bs_position, (50, 1)))
    # The inverse square law holds from the best-served user in to half the least distance.
    distances = np.linalg.norm(measured.positions - measured.bs_position, axis=1)
    free_space = (measured.power * distances**2).max() / (distances.min() / 2) ** 2
    assert at_mast.power.max() < 4 * free_space
