"""Campaigns that are easy to misread, on a square with a few lamp posts."""

from dataclasses import replace

import numpy as np
import pytest

import chanforge
from chanforge import ChannelSet
from chanforge.radio.arrays import SPEED_OF_LIGHT

MAST = np.array([-10.0, 5, 12])
TONES = 1e6 * np.arange(-8, 8)


def places(count, seed=0, x=(15, 90)):
    return np.random.default_rng(seed).uniform([x[0], -45, 1.5], [x[1], 45, 1.5], (count, 3))


def square(positions, rx=4, tx=(1, 16), tones=None, mast=MAST, carrier=3e9, echo=0.2):
    """Exact lengths between every pair of ports, directly and by way of each post."""
    half = SPEED_OF_LIGHT / carrier / 2
    rows, columns = np.indices(tx).reshape(2, -1)
    station = mast + half * np.column_stack([0 * rows, columns, rows])
    user = positions[:, None] + half * np.outer(range(rx), [0, 1, 0])
    lengths = [np.linalg.norm(user[:, :, None] - station, axis=3)]
    for post in np.random.default_rng(7).uniform([0, -70, 3], [70, 70, 9], (5, 3)):
        legs = np.linalg.norm(user - post, axis=2), np.linalg.norm(station - post, axis=1)
        lengths.append(legs[0][..., None] + legs[1])
    frequencies = carrier + (np.zeros(1) if tones is None else tones)
    waves = [np.exp(-2j * np.pi * n[..., None] * frequencies / SPEED_OF_LIGHT) for n in lengths]
    waves = [wave / n[..., None] for wave, n in zip(waves, lengths, strict=True)]
    channels = waves[0] + echo * sum(waves[1:])
    if tones is None:
        return ChannelSet(channels[..., 0], positions)
    return ChannelSet(channels, positions, carrier_hz=carrier, subcarrier_offsets_hz=tones)


def white(shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j] / 2**0.5


def rms(users):
    entries = np.prod(users.channels.shape[1:3])
    return np.sqrt(users.power / entries).reshape(-1, *[1] * (users.channels.ndim - 1))


def coherence(users, lag):
    low, high = (
        h.reshape(len(h), -1) for h in (users.channels[..., :-lag], users.channels[..., lag:])
    )
    norms = np.linalg.norm(low, axis=1) * np.linalg.norm(high, axis=1)
    return np.mean(np.abs((low * high.conj()).sum(1)) / norms)


@pytest.fixture(scope="module")
def plain():
    return square(places(80))


@pytest.fixture(scope="module")
def others():
    return square(places(300, 1))


def test_rich_scattering_in_one_area_is_no_dead_zone(plain, others, quick_fit):
    rich = (plain.positions[:, 1] > 15)[:, None, None]
    channels = np.where(rich, white(plain.channels.shape) * rms(plain) / 8, plain.channels)
    assert quick_fit(replace(plain, channels=channels)).sample(at=others).has_path.all()


def test_a_few_users_with_only_noise_are_counted(plain, quick_fit, said):
    dead = np.linalg.norm(plain.positions[:, :2] - [80, 35], axis=1) < 16
    noise = white(plain.channels.shape) * rms(plain).mean() / 15
    model = quick_fit(replace(plain, channels=plain.channels * ~dead[:, None, None] + noise))
    assert 0 < dead.mean() < 0.1
    assert f"{dead.sum()} of the users hold only noise" in said(model)
    assert model.predict(
        [plain.positions[dead].mean(0), [40, -20, 1.5]]
    ).coverage.round().tolist() == [0, 1]


def test_floors_are_different_places(quick_fit):
    def building(count, seed):
        upstairs = np.arange(count) % 2
        users = square(places(count, seed) + np.outer(upstairs, [0, 0, 3]))
        return replace(users, channels=users.channels * 0.04 ** upstairs[:, None, None])

    real = building(200, 1)
    generated = quick_fit(building(80, 0)).sample(at=real)
    assert np.abs(10 * np.log10(generated.power / real.power)).mean() < 2


@pytest.mark.parametrize("factor_db", [3, 10])
def test_rician_scattering_is_kept(factor_db, quick_fit, said):
    def rician(count, seed):
        users = square(places(count, seed), echo=0)
        scattered = white(users.channels.shape, seed) * rms(users) * 10 ** (-factor_db / 20)
        return replace(users, channels=users.channels + scattered)

    def modes_db(users):
        modes = np.linalg.svd(users.channels, compute_uv=False) ** 2
        return (10 * np.log10(modes / users.power[:, None])).mean(0)

    model, real = quick_fit(rician(80, 0), steps=100), rician(300, 1)
    assert "rich scattering" in said(model)
    assert modes_db(model.sample(at=real)) == pytest.approx(modes_db(real), abs=0.4)


def test_leakage_is_named_and_kept(plain, others, quick_fit, said, similarity):
    leakage = 1.5 * np.median(rms(plain)) * white((4, 16))
    measured, real = (replace(s, channels=s.channels + leakage) for s in (plain, others))
    model = quick_fit(measured)
    assert "leakage" in said(model)
    nearest = chanforge.fit(measured, "nearest").sample(at=real)
    assert similarity(model.sample(at=real), real) > similarity(nearest, real)
    assert np.mean(
        model.predict(real[:50]).gain_db - 10 * np.log10(real.power[:50])
    ) == pytest.approx(0, abs=0.7)


def test_nothing_arrives_before_the_direct_path_far_from_the_measurements(quick_fit):
    model = quick_fit(
        square(places(60, x=(20, 60)), rx=1, tones=5e5 * np.arange(-32, 32), echo=0.4)
    )
    positions = places(200, 1, x=(120, 200))
    paths = model.paths(at=positions)
    flight = np.linalg.norm(positions - MAST, axis=1) / SPEED_OF_LIGHT
    early = paths.delays_s < flight[:, None] - 5e-9
    assert (paths.powers * early).sum() < 1e-3 * paths.powers.sum()


def test_squint_is_no_timing_offset(quick_fit, said):
    band = {"rx": 1, "tx": (1, 32), "tones": 4e8 * np.arange(-4, 4), "carrier": 26e9, "echo": 0.05}
    model, real = quick_fit(square(places(60), **band)), square(places(200, 1), **band)
    assert "timing offset" not in said(model)
    assert coherence(real, 7) < 0.7
    assert coherence(model.sample(at=real), 7) == pytest.approx(coherence(real, 7), abs=0.03)


def test_constants_on_guard_tones_are_named_and_left_out(quick_fit, said):
    users, live = square(places(60), rx=1, tones=TONES), np.abs(TONES) < 6.5e6
    junk = np.where(live, users.channels, 20 * rms(users).mean() * white((16,)))
    model = quick_fit(replace(users, channels=junk))
    assert "hold a constant" in said(model)
    assert (model.sample(20).channels.any((0, 1, 2)) == live).all()


def test_a_wrong_station_is_contradicted(plain, others, quick_fit, said, peak_match):
    model = quick_fit(replace(plain, bs_position=MAST + np.array([0, 25, 0])))
    assert "contradict" in said(model)
    assert peak_match(model.sample(at=others).channels, others.channels) > 0.9


def test_four_places_bear_no_claim(quick_fit, said):
    users = square(places(4).repeat(20, 0))
    noise = white(users.channels.shape) * rms(users).mean() / 30
    findings = said(quick_fit(replace(users, channels=users.channels + noise)))
    assert "Found the base station" not in findings
    assert "uncalibrated" not in findings


@pytest.mark.parametrize("tx", [(1, 16), (1, 40), (4, 8)])
def test_shuffled_ports_are_put_in_order(tx, quick_fit, said, similarity):
    order = np.random.default_rng(0).permutation(np.prod(tx))
    measured, real = (square(places(n, seed), rx=2, tx=tx) for n, seed in ((100, 0), (200, 1)))
    measured, real = (replace(s, channels=s.channels[:, :, order]) for s in (measured, real))
    model = quick_fit(measured)
    assert "--bs-ports" in said(model)
    assert np.linalg.norm(model.bs_position - MAST) < 3
    assert similarity(model.sample(at=real), real) > 0.7


def test_two_cells_in_one_file_are_told(plain, quick_fit, said):
    second = square(plain.positions, mast=np.array([115.0, -20, 12])).channels
    pooled = np.where((np.arange(80) % 2 == 0)[:, None, None], plain.channels, second)
    assert "two base stations" in said(quick_fit(replace(plain, channels=pooled)))


def test_the_larger_array_need_not_be_the_base_station(quick_fit):
    model = quick_fit(chanforge.simulate(80, rx=16, tx=8))
    assert not model.rig().uplink


def test_a_delay_on_each_port_is_learned(quick_fit, said, similarity):
    rng = np.random.default_rng(0)
    cables = np.exp(2j * np.pi * (rng.random((16, 1)) + rng.normal(0, 4e-8, (16, 1)) * TONES))
    measured, real = (square(places(n, seed), rx=1, tones=TONES) for n, seed in ((80, 0), (200, 1)))
    measured, real = (replace(s, channels=s.channels * cables) for s in (measured, real))
    model = quick_fit(measured)
    assert "uncalibrated" in said(model)
    assert similarity(model.sample(at=real), real) > 0.7


def test_random_quarter_turns_are_named_and_taken_out(quick_fit, said, similarity):
    measured, real = (
        square(places(n, seed), rx=1, tx=(1, 3), tones=TONES) for n, seed in ((100, 0), (200, 1))
    )
    turns = 1j ** np.random.default_rng(0).integers(4, size=(100, 1, 3, 1))
    model = quick_fit(replace(measured, channels=measured.channels * turns))
    assert "quarter" in said(model)
    generated = model.sample(at=real)
    # One quarter turn for each port is left open.
    options = 1j ** np.indices((1, 4, 4)).reshape(3, -1).T[:, :, None]
    turned = (replace(generated, channels=generated.channels * each) for each in options)
    assert max(similarity(each, real) for each in turned) > 0.7


def test_a_long_line_in_the_near_field_stays_a_calibrated_line(quick_fit, said):
    findings = said(quick_fit(square(places(50), rx=1, tx=(1, 64), tones=5e6 * np.arange(-8, 8))))
    assert "panel" not in findings
    assert "uncalibrated" not in findings


def test_a_receivers_latency_is_kept_without_its_jitter(quick_fit):
    users = square(places(60), rx=1, tones=TONES)
    flight = np.linalg.norm(users.positions - MAST, axis=1) / SPEED_OF_LIGHT
    late = 2.5e-7 + np.random.default_rng(0).normal(0, 3e-8, 60) - flight
    ramps = np.exp(-2j * np.pi * np.outer(late, TONES))[:, None, None]
    paths = quick_fit(replace(users, channels=users.channels * ramps)).paths(200)
    strongest = paths.delays_s[np.arange(200), paths.powers.argmax(1)]
    assert np.quantile(strongest, [0.1, 0.9]) == pytest.approx(2.5e-7, abs=1.5e-8)


@pytest.mark.parametrize("kind", ["one channel", "only noise"])
def test_channels_that_say_nothing_of_position_keep_their_gain(kind, quick_fit):
    users = square(places(30), rx=2, tx=(1, 3), tones=TONES)
    channels = users.channels[[0] * 30] if kind == "one channel" else white(users.channels.shape)
    users = replace(users, channels=channels)
    generated = quick_fit(users).sample(100)
    assert np.median(generated.power) == pytest.approx(np.median(users.power), rel=0.3)


def test_a_table_that_fits_either_end_shows_an_uplink(quick_fit):
    users = square(places(60), rx=8, tx=(2, 4))
    table = np.column_stack([np.zeros(8), np.arange(8) % 4, np.arange(8) // 4]) / 2
    assert quick_fit(ChannelSet(users.channels.mT, users.positions), bs_ports=table).rig().uplink


def test_a_regular_panel_is_found_exactly_regular(quick_fit):
    users = replace(square(places(60), rx=1, tx=(4, 4)), tx_shape=(4, 4), carrier_hz=3e9)
    rig = quick_fit(users).rig()
    steps = np.diff(rig.station.positions_m.reshape(4, 4, 3), axis=1) / rig.wavelength_m
    np.testing.assert_allclose(steps, np.broadcast_to([0, 0.5, 0], steps.shape), atol=1e-6)
