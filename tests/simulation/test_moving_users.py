import numpy as np
import pytest
from scipy.special import j0

import chanforge
from chanforge import simulate
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.simulation import urban

WAVELENGTH = SPEED_OF_LIGHT / 28e9
every_site = pytest.mark.parametrize("site", ["urban", "ceiling"])


def by_route(values, routes):
    return values.reshape(routes, -1, *values.shape[1:])


def error(first, second):
    return np.linalg.norm(first - second) / np.linalg.norm(second)


def table(users):
    return np.column_stack([users.route, users.time_s, users.positions])


def test_one_path_has_the_doppler_shift_of_its_angle_to_the_route():
    users = simulate(40, speed=10, snapshots=2, interval=1e-4, k_factor_db=90, rx=1, tx=1)
    channels, places = by_route(users.channels, 40), by_route(users.positions, 40)
    turns = np.angle((channels[:, 1] * channels[:, 0].conj()).sum((1, 2))) / (2 * np.pi)
    heading, towards = places[:, 1] - places[:, 0], users.bs_position - places[:, 0]
    cosines = np.vecdot(heading, towards) / 1e-3 / np.linalg.norm(towards, axis=1)
    np.testing.assert_allclose(turns / 1e-4, 10 * cosines / WAVELENGTH, atol=0.5)


def test_every_path_turns_as_its_own_arrival_says_however_far_along_the_route():
    step = np.array([6e-4, 8e-4, 0])
    positions = np.array([30, 40, 1.5]) + np.array([0, 3000, 3001])[:, None] * step
    _, paths = urban.UrbanSite().trace(positions, np.zeros(3, int), [slice(0, 1), slice(1, 3)])
    turns = np.angle(paths.gains[1, :, 0, 0] / paths.gains[0, :, 0, 0]) / (2 * np.pi)
    np.testing.assert_allclose(turns, paths.arrivals[0] @ step / WAVELENGTH, atol=1e-3)
    assert paths.facings_rad[0] == paths.facings_rad[1]


def test_rich_scattering_in_the_plane_has_the_correlation_of_jakes(monkeypatch):
    monkeypatch.setattr(urban, "CLUSTER_SPREADS", urban.CLUSTER_SPREADS * np.float32([1, 1, 1, 0]))
    far_and_scattered = {"ring": (300, 400), "k_factor_db": -70, "rx": 1, "tx": 8}
    users = simulate(600, speed=1, snapshots=8, interval=WAVELENGTH / 8, **far_and_scattered)
    channels = by_route(users.channels, 600).reshape(600, 8, -1)
    channels /= np.linalg.norm(channels, axis=(1, 2), keepdims=True) / 8**0.5
    correlation = np.vecdot(channels[:, :1], channels).mean(0)
    np.testing.assert_allclose(correlation, j0(2 * np.pi * np.arange(8) / 8), atol=0.06)


@every_site
def test_a_route_starts_with_the_channel_of_one_who_stands_there(site):
    users = simulate(9, speed=3, snapshots=4, interval=0.01, site=site)
    assert error(users.channels[::4], simulate(9, site=site).channels) < 1e-5
    steps = np.linalg.norm(np.diff(by_route(users.positions, 9), axis=1), axis=2)
    np.testing.assert_allclose(steps, 0.03)


@every_site
def test_one_who_stops_keeps_the_channel_and_one_who_walks_back_retraces_it(site):
    along = np.array([0, 0.3, 1, 1, 0.3, 0])
    routes = {"time_s": np.arange(6), "x": 3 + along, "y": 4 - along}
    channels = simulate(routes=routes, site=site).channels
    assert error(channels[::-1], channels) < 1e-4 < 0.5 < error(channels[1], channels[0])


def test_sampling_twice_as_often_gives_nearly_the_same_channels_across_blocks():
    often = simulate(3, speed=8, snapshots=400, interval=0.005, tx=4)
    assert error(simulate(routes=often[::2], tx=4).channels, often.channels[::2]) < 0.05


def test_routes_may_differ_in_length_and_interleave():
    users = simulate(5, speed=8, snapshots=6, interval=0.01)
    rows = np.flatnonzero(np.arange(30) % 6 <= users.route)
    rows = rows[np.argsort(users.time_s[rows], kind="stable")]
    assert error(simulate(routes=table(users)[rows]).channels, users.channels[rows]) < 1e-5


def test_routes_stay_in_the_room():
    positions = simulate(5, site="ceiling", antennas=1, speed=2, snapshots=50, interval=1).positions
    assert ((positions >= 0) & (positions <= [8, 6, 3])).all()


def test_the_command_makes_routes_and_follows_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    motion = "--speed", 8, "--snapshots", 3, "--interval", 0.01
    assert (
        "12 snapshots of 4 routes" in cli("simulate", "--count", 4, *motion, "--out", "a.npz").err
    )
    made = chanforge.load("a.npz")
    np.savetxt("routes.csv", table(made), delimiter=",", header="route,time_s,x,y,z", comments="")
    assert cli("simulate", "--routes", "routes.csv", "--out", "b.npz").status == 0
    followed = chanforge.load("b.npz")
    np.testing.assert_array_equal(table(followed), table(made))
    np.testing.assert_array_equal(followed.channels, made.channels)
