"""A model draws for other hardware as physics says, or refuses."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import chanforge
from chanforge import InputError
from chanforge.radio.beamspace import to_beamspace
from chanforge.radio.patterns import Pattern
from chanforge.radio.ports import PortTable
from chanforge.radio.render import render
from chanforge.sampling import deployment

DIRECT = [[0, 0, 10]]
AT = np.array([[40, -20, 1.5], [80, 10, 1.5], [50, 39, 1.5]])


def decibels(users):
    return 10 * np.log10(users.power[users.has_path])


def write_ports(path, shape, slants=(0,), header="x,y,z,slant", scale=1):
    places = scale * PortTable.uniform(shape).coordinates
    rows = [[*place, slant] for slant in slants for place in places]
    np.savetxt(path, rows, "%g", ",", header=header, comments="")
    return path


def test_the_measuring_rigs_own_description_is_a_plain_sample(known_site, tmp_path, caplog):
    model = known_site(cables=True)
    plain = model.sample(at=AT)
    for own in (
        {"tx": "2x4", "rx": 2, "subcarriers": 8, "subcarrier_spacing_hz": 1e6, "carrier_hz": 3e9},
        {"bs_ports": write_ports(tmp_path / "bs.csv", (2, 4)), "ue_spacing": 0.5},
        {"subcarrier_offsets_hz": plain.subcarrier_offsets_hz, "bs_pattern": "isotropic"},
        {"bearing": 0, "tilt": np.degrees(0.1), "spacing": "0.5,0.5"},
    ):
        again = model.sample(at=AT, **own)
        np.testing.assert_array_equal(again.channels, plain.channels)
        assert again.description() == plain.description()
    assert not caplog.records


def test_a_larger_panel_holds_the_smaller_one_and_none_of_its_cables(known_site):
    clean = known_site().sample(at=AT).channels
    large = known_site(cables=True).sample(at=AT, tx="4x8", subcarriers=4)
    assert (large.tx_shape, large.rx_shape, large.bs_ports) == ((4, 8), (2,), None)
    np.testing.assert_array_equal(large.subcarrier_offsets_hz, [-2e6, -1e6, 0, 1e6])
    middle = large.channels.reshape(3, 2, 4, 8, 4)[:, :, 1:3, 2:6].reshape(3, 2, 8, 4)
    np.testing.assert_allclose(middle, clean[..., 2:6], atol=0.02 * np.abs(clean).max())
    assert large.has_path.tolist() == [True, True, False]


def test_gain_follows_the_antennas_the_pattern_and_the_carrier(known_site, caplog):
    model = known_site(scatterers=DIRECT)

    def change(at=AT, **hardware):
        return decibels(model.sample(at=at, **hardware)) - decibels(model.sample(at=at))

    np.testing.assert_allclose(change(tx=80), 10, atol=1e-3)
    np.testing.assert_allclose(change(carrier_hz=30e9), -20, atol=1e-3)
    assert "-20.0 dB as in free space" in caplog.text
    level = {"at": [[50, 0, 10]], "bs_pattern": "tr38901", "tilt": 0}
    assert change(**level) == pytest.approx(8, abs=0.01)
    assert change(**level, bearing=32.5) == pytest.approx(5, abs=0.01)
    assert change(**level | {"tilt": -32.5}) == pytest.approx(5, abs=0.01)


def test_a_measured_pattern_stays_until_it_is_changed(known_site):
    model = known_site(scatterers=DIRECT)
    rig = model.generator.rig
    model.generator.rig = replace(rig, station=replace(rig.station, pattern=Pattern.tr38901()))
    ahead = [[50, 0, 10 - 50 * np.tan(0.1)]]
    kept, bare = (model.sample(at=ahead, tx=4, bs_pattern=p) for p in (None, "isotropic"))
    assert decibels(kept) - decibels(bare) == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize("carrier_hz", [None, 28e9])
def test_phase_steps_follow_the_spacing_in_wavelengths(known_site, carrier_hz):
    model, at = known_site(scatterers=DIRECT), [[40, 30, 10]]
    one = {"at": at, "subcarriers": 1, "tilt": 0, "carrier_hz": carrier_hz}
    for hardware, spacing in (({}, 0.5), ({"tx": "2x4", "spacing": (0.9, 0.3)}, 0.3)):
        row = model.sample(**one, **hardware).channels[0, 0]
        assert np.angle(row[1] / row[0]) == pytest.approx(2 * np.pi * spacing * 0.6, abs=1e-3)


def test_a_table_gives_the_shape_and_is_kept(known_site, tmp_path):
    model = known_site(station_polarisations=2)
    dual = model.sample(at=AT, bs_ports=write_ports(tmp_path / "bs.csv", (2, 8), (45, -45)))
    assert dual.tx_shape == (4, 8)
    assert dual.bs_ports.slants.tolist() == [45] * 16 + [-45] * 16
    metres = write_ports(tmp_path / "m.csv", (16,), header="x (m),y (m),z (m),slant", scale=0.09993)
    line = model.sample(at=AT, tx=16).channels
    np.testing.assert_allclose(model.sample(at=AT, bs_ports=metres).channels, line, atol=1e-5)


@pytest.mark.parametrize("hardware", [{}, {"tx": 16, "subcarriers": 3}, {"carrier_hz": 6e9}])
@pytest.mark.parametrize(
    "users",
    [{"at": AT}, {"count": 40}, {"count": 3, "speed": 9, "snapshots": 4, "interval": 0.01}],
    ids=["at", "count", "routes"],
)
def test_paths_render_to_the_sample(known_site, users, hardware):
    model = known_site(cables=True)
    paths = model.paths(**users, **hardware, seed=5)
    assert isinstance(paths.gains, np.ndarray)
    expected = model.sample(**users, **hardware, seed=5).channels
    rendered = render(paths, model.rig(**hardware))
    np.testing.assert_allclose(rendered, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_array_equal(rendered == 0, expected == 0)
    tensors = model.draws(**users, **hardware, seed=5).tensors()
    np.testing.assert_array_equal(np.concatenate([t.numpy() for t in tensors]), expected)


def test_a_seed_gives_every_rig_the_same_paths_in_any_blocks(known_site, monkeypatch, tmp_path):
    monkeypatch.setattr(deployment, "_BLOCK_BYTES", 2**14)
    model = known_site()
    small, large = (model.paths(50, tx=tx) for tx in (2, 32))
    np.testing.assert_array_equal(small.gains, large.gains)
    draws = model.draws(50, tx=32)
    assert max(map(len, draws.blocks())) == 4
    whole = draws.collect().channels
    np.testing.assert_allclose(whole, render(large, draws.rig), atol=1e-6)
    part = np.concatenate([block.channels for block in draws.blocks(range(7, 37))])
    np.testing.assert_array_equal(part, whole[7:37])
    model.sample_to(tmp_path / "large.npz", 50, tx=32)
    np.testing.assert_array_equal(chanforge.load(tmp_path / "large.npz").channels, whole)


@pytest.mark.parametrize("uplink", [False, True])
def test_predictions_and_streams_are_of_the_base_stations_new_array(known_site, uplink):
    model, side = known_site(scatterers=DIRECT, uplink=uplink), "rx" if uplink else "tx"
    users = model.sample(at=AT[:2], **{side: 32})
    beams = np.abs(to_beamspace(users.channels, users.rx_shape, users.tx_shape)).sum(3)
    prediction = model.predict(AT[:2], **{side: 32})
    np.testing.assert_array_equal(prediction.beams[:, 0], beams.max(1 + uplink).argmax(1))
    np.testing.assert_allclose(prediction.gain_db, decibels(users), atol=0.01)
    assert model.predict(AT, top=99).beams.shape == (3, 8)
    assert next(iter(model.stream(**{side: 32}))).shape == users.channels.shape[1:]
    assert model.sample(1, **{side: 1}).is_uplink() == uplink


def test_a_stream_draws_given_positions_afresh(known_site):
    items = list(islice(known_site().stream(at=AT[:2], with_positions=True), 4))
    assert [position.tolist() for _, position in items] == 2 * AT[:2].tolist()
    assert (items[0][0] != items[2][0]).all()


@pytest.mark.parametrize("hardware", [{}, {"tx": 16}])
def test_the_mean_is_the_strong_path_without_the_random_ones(known_site, hardware):
    mean = known_site().sample(at=AT, mean=True, **hardware)
    direct = known_site(scatterers=DIRECT).sample(at=AT, **hardware)
    assert mean.has_path.tolist() == [True, True, False]
    overlaps = np.abs((mean.channels * direct.channels.conj()).sum((1, 2, 3)))[:2] / 8
    np.testing.assert_allclose(overlaps, direct.power[:2], rtol=0.02)
    np.testing.assert_allclose(mean.power, direct.power, rtol=0.02)


def test_a_prior_is_stated_once_and_only_where_it_is_used(known_site, caplog):
    line = known_site(tx=(8,))
    line.sample(2, tx=32, rx=4)
    known_site().sample(2, tx="8x16", tilt=np.degrees(0.1))
    assert not caplog.records
    for _ in range(2):
        line.sample(2, tx="4x4")
    assert caplog.text.count("elevation, is drawn from a prior") == 1


@pytest.mark.parametrize(
    ("site", "hardware", "message"),
    [
        ({"offsets": None}, {"subcarriers": 4, "subcarrier_spacing_hz": 1e6}, "one subcarrier"),
        ({"band": False}, {"subcarrier_spacing_hz": 3e4}, "--subcarrier-spacing-hz"),
        ({}, {"ue_ports": {"coordinates": [[0], [0]]}}, "user measured one polarisation"),
        ({"carrier": False}, {"carrier_hz": 6e9}, "--carrier-hz"),
        ({"carrier": False}, {"bs_ports": {"coordinates": [[0]], "unit": "metres"}}, "in metres"),
        ({"orientation": False}, {"tilt": 10}, "which way"),
        ({"directions": False}, {"tx": 4}, "port by port"),
        ({}, {"carrier_hz": 28}, "carrier in hertz"),
        ({}, {"subcarrier_spacing_hz": 1e9}, "wider than the carrier"),
        ({}, {"subcarriers": 2, "subcarrier_offsets_hz": [0]}, "not both"),
        ({}, {"subcarrier_offsets_hz": "1;2"}, "finite numbers"),
        ({}, {"tx": "9999x9999"}, "the limit is"),
        ({}, {"tx": 4, "bs_ports": [[0, 0, 0]]}, "one for each port"),
        ({}, {"spacing": 0}, "spacing in wavelengths"),
        ({}, {"bs_pattern": "dipole"}, "no pattern 'dipole'"),
        ({}, {"antennas": 4}, "no keyword 'antennas'"),
    ],
)
def test_what_the_measurements_cannot_support_is_refused(known_site, site, hardware, message):
    with pytest.raises(InputError, match=message):
        known_site(**site).sample(2, **hardware)


def test_a_method_without_paths_draws_only_for_its_own_rig():
    model = chanforge.fit(chanforge.simulate(12, tx="2x2", rx=2), "nearest")
    np.testing.assert_array_equal(model.sample(3, tx="2x2").channels, model.sample(3).channels)
    for request in ({"tx": 8}, {"speed": 1, "snapshots": 2, "interval": 1}):
        with pytest.raises(InputError, match="needs a model of the site's paths"):
            model.sample(3, **request)
    with pytest.raises(InputError, match="needs a model of the site's paths"):
        model.paths(3)


@pytest.mark.parametrize(
    ("hardware", "cause"),
    [
        ({"bs_ports": np.linspace([4e5, 5e6, 20], [4e5, 5e6 + 2, 20], 5)}, "site's frame"),
        ({"bs_ports": np.linspace([0, 0, 0], [0, 172, 0], 5)}, "43 wavelengths apart"),
        ({"tx": 8, "spacing": 0.043}, "0.043 wavelengths apart"),
    ],
)
def test_ports_in_another_frame_or_unit_are_refused(hardware, cause, known_site):
    with pytest.raises(InputError, match=cause):
        known_site().rig(**hardware)
