import numpy as np
import pytest

import chanforge
from chanforge import InputError, simulate
from chanforge.radio.arrays import SPEED_OF_LIGHT, AntennaArray, array_axes, steering_vectors
from chanforge.simulation.fields import RandomFields


def similarity(first, second):
    first, second = (np.reshape(h, (len(h), -1)).astype(complex) for h in (first, second))
    return np.abs(np.vecdot(first, second)) ** 2 / (
        np.vecdot(first, first).real * np.vecdot(second, second).real
    )


def assert_same(first, second):
    np.testing.assert_allclose(first, second, atol=1e-4 * np.abs(second).max())


@pytest.mark.parametrize("site", ["urban", "ceiling"])
def test_the_channel_is_a_function_of_the_seed_and_the_position_alone(site):
    users = simulate(700, site=site, seed=3)
    assert_same(
        simulate(at=users.positions[::-7], site=site, seed=3).channels, users.channels[::-7]
    )
    other = simulate(at=users.positions, site=site, seed=4)
    assert similarity(other.channels, users.channels).mean() < 0.3
    assert not users.synthetic.any()


def test_more_users_extend_fewer_and_another_users_seed_moves_them():
    few = simulate(20).positions
    np.testing.assert_array_equal(simulate(50).positions[:20], few)
    assert not np.isin(simulate(20, users_seed=1).positions, few).any()


def test_users_fill_the_ring_evenly():
    radii = np.hypot(*simulate(4000, ring=(100, 200), tx=1, rx=1).positions[:, :2].T)
    assert 100 <= radii.min() < radii.max() <= 200
    assert (radii < 150).mean() == pytest.approx((150**2 - 100**2) / (200**2 - 100**2), abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_the_direct_path_arrives_where_the_geometry_says(seed):
    rng = np.random.default_rng(seed)
    bearing, tilt, roll = rng.uniform(-60, 60, 3)
    spacing = rng.uniform(0.3, 0.9)
    users = simulate(
        30, tx="4x4", rx=1, bearing=bearing, tilt=tilt, roll=roll, spacing=spacing, k_factor_db=70
    )
    sight = users.positions - users.bs_position
    sight = sight / np.linalg.norm(sight, axis=1, keepdims=True)
    local = sight @ array_axes(*np.radians([bearing, tilt, roll]))
    expected = steering_vectors(AntennaArray.uniform((4, 4), spacing), local)
    assert similarity(users.channels, expected).min() > 0.999


def test_gain_follows_the_urban_macro_path_loss():
    excess = []
    for seed in range(12):
        users = simulate(150, ring=(10, 400), seed=seed, rx=2, tx=8)
        distances = np.linalg.norm(users.positions - users.bs_position, axis=1)
        loss = 28 + 22 * np.log10(distances) + 20 * np.log10(28)
        excess.append(10 * np.log10(users.power / 16) + loss)
    assert -2.5 < np.mean(excess) < 0.5
    assert 3.5 < np.std(excess) < 6


def test_beams_change_more_with_distance():
    users = simulate(400)

    def change(metres):
        moved = simulate(at=users.positions + np.array([metres, 0, 0]))
        beams = (np.linalg.norm(np.fft.fft(s.channels), axis=1) for s in (users, moved))
        return 1 - similarity(*beams).mean()

    assert change(1e-5) < 1e-3 < change(0.5) < change(5) < change(50)


def test_users_face_every_way():
    channels = simulate(
        at=simulate(1000, ring=(1, 2)).positions + np.array([80, 0, 0]), k_factor_db=70
    ).channels
    sines = np.angle(channels[:, 1, 0] / channels[:, 0, 0]) / np.pi
    assert sines.mean() == pytest.approx(0, abs=0.08)
    assert np.mean(sines**2) == pytest.approx(0.5 * 80**2 / (80**2 + 23.4**2), abs=0.05)


def test_ports_in_any_order_are_the_same_antennas(tmp_path):
    order = np.random.default_rng(0).permutation(8)
    np.savetxt(
        tmp_path / "ports.csv", AntennaArray.uniform((2, 4)).coordinates[order], delimiter=","
    )
    shuffled = simulate(20, bs_ports=tmp_path / "ports.csv")
    assert_same(shuffled.channels, simulate(20, tx=(2, 4)).channels[..., order])


def test_two_polarisations_share_their_directions_and_not_their_fading():
    ports = AntennaArray(
        np.tile(AntennaArray.uniform((16,)).coordinates, (2, 1)), np.arange(32) // 16
    )
    direct, scattered = (simulate(200, bs_ports=ports, k_factor_db=k).channels for k in (70, -70))
    assert np.median(similarity(direct[..., :16], direct[..., 16:])) > 0.999
    assert np.median(similarity(scattered[..., :16], scattered[..., 16:])) < 0.8


def test_the_direct_path_keeps_its_polarisation_and_scattered_ones_leak_9_db(tmp_path):
    (table := tmp_path / "ports.csv").write_text("x,y,z,slant\n0,0,0,0\n0,0,0,90\n")
    direct, scattered = (
        simulate(2000, bs_ports=table, ue_ports=table, k_factor_db=k) for k in (90, -70)
    )
    assert direct.ue_ports.slants.tolist() == direct.bs_ports.slants.tolist() == [0, 90]
    # However a user leans, two crossed ports gather both polarisations whole.
    assert np.linalg.cond(direct.channels).max() < 1.01
    leak, leaning = 10**-0.9, (1 - np.exp(-2 * np.radians(20) ** 2)) / 2
    for users, expected in (
        (direct, leaning),
        (scattered, (leaning * (1 - leak) + leak) / (1 + leak)),
    ):
        shares = np.abs(users.channels) ** 2 / users.power[:, None, None]
        assert np.mean(shares[:, 0, 1] + shares[:, 1, 0]) == pytest.approx(expected, abs=0.04)


def test_the_base_station_transmits_though_the_user_has_more_antennas():
    assert not simulate(3, rx=16, tx=8).is_uplink()


def test_the_ceiling_is_a_sum_of_spherical_waves_from_the_ports_that_it_tells_on_request():
    assert simulate(3, site="ceiling").bs_ports is None
    users = simulate(at=[[2, 3, 1], [7, 1, 2]], site="ceiling", subcarriers=8, with_ports=True)
    images = np.repeat(users.bs_ports.coordinates[None], 6, 0)
    for image, (axis, wall) in zip(
        images[1:], [(2, 0), (0, 0), (0, 8), (1, 0), (1, 6)], strict=True
    ):
        image[:, axis] = 2 * wall - image[:, axis]
    lengths = np.linalg.norm(
        users.positions[:, None, None] - images[:, None].swapaxes(0, 1), axis=-1
    )
    cycles = lengths[..., None] * (users.carrier_hz + users.subcarrier_offsets_hz) / SPEED_OF_LIGHT
    waves = (np.exp(-2j * np.pi * cycles) / lengths[..., None]).swapaxes(0, 1).reshape(6, -1).T
    strengths = np.linalg.lstsq(waves, users.channels.ravel())[0]
    assert_same(waves @ strengths, users.channels.ravel())
    assert strengths[0] == pytest.approx(SPEED_OF_LIGHT / users.carrier_hz / (4 * np.pi), rel=1e-4)


@pytest.mark.parametrize("site", ["urban", "ceiling"])
def test_the_carrier_is_the_centre_subcarrier_and_delays_are_positive(site):
    wide = simulate(50, site=site, subcarriers=32, subcarrier_spacing_hz=0.5e6)
    assert wide.subcarrier_offsets_hz[[0, 16]].tolist() == [-8e6, 0]
    # Squint is rendered in steps, with an error of -40 dB.
    narrow = simulate(50, site=site).channels
    assert np.linalg.norm(wide.channels[..., 16] - narrow) < 0.02 * np.linalg.norm(narrow)
    turn = np.angle(np.vecdot(wide.channels[..., :-1], wide.channels[..., 1:]).sum())
    assert 5e-9 < -turn / (2 * np.pi * 0.5e6) < 300e-9


def test_the_ceiling_is_measured_finely_enough_to_interpolate():
    users = simulate(400, site="ceiling")
    wavelength = SPEED_OF_LIGHT / users.carrier_hz
    assert users.channels.shape == (400, 1, 40)
    steps = np.linalg.norm(np.diff(users.positions, axis=0), axis=1)
    np.testing.assert_allclose(steps, 0.2 * wavelength)
    near, far = (
        simulate(at=users.positions + np.array([share * wavelength, 0, 0]), site="ceiling")
        for share in (0.1, 5)
    )
    assert similarity(near.channels, users.channels).mean() > 0.8
    assert similarity(far.channels, users.channels).mean() < 0.15


def test_a_long_scan_stays_in_the_room():
    positions = simulate(60_000, site="ceiling", antennas=1).positions
    assert (positions > 0).all()
    assert (positions < [8, 6, 3]).all()


def test_fields_have_unit_variance_and_the_stated_correlation():
    fields = RandomFields((4000,), 10.0, np.random.default_rng(0))
    here, there = fields(np.array([[3.0, 4, 0], [9, 12, 0]]))
    assert here.std() == pytest.approx(1, abs=0.05)
    assert np.mean(here * there) == pytest.approx(np.exp(-1), abs=0.05)


def test_positions_without_heights_get_the_usual_one():
    assert simulate(at=[[30, 40]]).positions.tolist() == [[30, 40, 1.5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either a count"),
        ({"count": 0}, "at least 1"),
        ({"count": 5, "at": [[1, 2, 3]]}, "either a count"),
        ({"at": [[1, np.nan, 3]]}, "NaN"),
        ({"at": [[1, 2, 3, 4]]}, "shape"),
        ({"count": 10**12}, "limit is 8 GiB"),
        ({"count": 5, "ring": (200, 100)}, "two distances"),
        ({"count": 5, "site": "moon"}, "urban, ceiling"),
        ({"count": 5, "site": "ceiling", "tilt": 3}, "no setting tilt"),
        ({"count": 5, "site": "ceiling", "ring": (1, 2)}, "no base station"),
        ({"count": 5, "subcarriers": 0}, "number of subcarriers"),
        ({"count": 1, "tx": "65x64"}, "antennas must be a whole number from 1 to 4,096"),
        ({"count": 5, "tilt": np.inf}, "finite"),
        ({"count": 5, "tx": "4x0"}, "not the shape"),
        ({"count": 5, "rx": 2, "ue_ports": [[0, 0, 0]]}, "Leave out rx"),
        ({"count": 5, "speed": 3}, "--snapshots and --interval too"),
        ({"at": [[1, 2, 3]], "ring": (1, 2)}, "with a count only"),
        ({"count": 5, "speed": 201, "snapshots": 2, "interval": 1}, "at most 200"),
        ({"count": 5, "speed": 2, "snapshots": 2, "interval": 0}, "interval in seconds"),
        ({"count": 5, "speed": 0, "snapshots": 10**7, "interval": 1}, "limit is 8 GiB"),
        ({"routes": [[7, 0, 1, 2, 3], [7, 0, 1, 2, 3]]}, "route 7 repeats"),
        ({"count": 5, "tx": 8, "bs_ports": AntennaArray.uniform((8,))}, "Leave out tx"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(**arguments)


def test_the_command_writes_what_the_function_returns(cli, tmp_path):
    out = tmp_path / "site.npz"
    options = ["--tx", "2x4", "--tilt", 10, "--subcarriers", 4, "--ring", "50,60", "--seed", 2]
    assert cli("simulate", "--count", 12, "--out", out, *options).status == 0
    expected = simulate(12, tx=(2, 4), tilt=10, subcarriers=4, ring=(50, 60), seed=2)
    written = chanforge.load(out)
    np.testing.assert_array_equal(written.channels, expected.channels)
    assert written.description() == expected.description()
    assert "replace an input" in cli("simulate", "--at", out, "--out", out).err
