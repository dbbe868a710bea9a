"""Users who move: their routes, their Doppler shifts and their files."""

from itertools import islice

import numpy as np
import pytest
from scipy.special import j0

import chanforge
from chanforge import InputError
from chanforge.sampling.dropped_users import DroppedUsers
from chanforge.sampling.service_area import looks_like_route

WAVELENGTH = 299_792_458 / 3e9
DRIVE = {"speed": 10, "snapshots": 200, "interval": 0.1}


@pytest.fixture(scope="module")
def model(known_site):
    return known_site()


def table(start, velocity, times, route=0):
    places = np.add(start, np.outer(times, velocity))
    return np.column_stack([np.full(len(times), route), times, places])


@pytest.mark.parametrize("carrier_hz", [3e9, 12e9])
def test_one_path_turns_at_its_doppler_shift(known_site, carrier_hz):
    model = known_site(scatterers=[[0, 0, 10]])
    request = {"routes": table([60, 0, 10], [-5, 75**0.5, 0], 1e-4 * np.arange(5))}
    request["carrier_hz"] = carrier_hz
    shift = 10 * np.cos(np.radians(60)) / WAVELENGTH * carrier_hz / 3e9
    np.testing.assert_allclose(model.paths(**request).doppler_hz, shift, rtol=1e-3)
    channels = model.sample(**request).channels[:, :, :, 4].sum(1)
    turns = np.angle((channels[1:] * channels[:-1].conj()).sum(1)) / (2 * np.pi * 1e-4)
    np.testing.assert_allclose(turns, shift, rtol=1e-3)


def test_a_ring_of_scatterers_gives_jakes_correlation(known_site):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = 2e4 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    model = known_site(scatterers=ring, offsets=None, tx=(1,))
    users = model.sample(1500, speed=WAVELENGTH, snapshots=9, interval=0.125)
    h = users.channels[:, 0, 0].reshape(1500, 9).astype(complex)
    correlation = (h * h[:, :1].conj()).mean(0) / np.mean(np.abs(h) ** 2)
    np.testing.assert_allclose(correlation, j0(2 * np.pi * np.arange(9) / 8), atol=0.08)


def test_made_routes_are_smooth_and_steady_and_stay_in_the_covered_area(model):
    users = model.draws(200, **DRIVE).users
    x, y, z = users.positions.T
    assert 20 <= x.min() < x.max() <= 100
    assert -40 <= y.min() < y.max() <= 30
    np.testing.assert_allclose(z, 1.5)
    np.testing.assert_allclose(np.linalg.norm(users.velocities, axis=1), 10)
    steps = np.diff(users.positions.reshape(200, 200, 3), axis=1)
    assert np.linalg.norm(steps, axis=2).mean() == pytest.approx(1, abs=0.01)
    assert np.mean(np.vecdot(steps[:, 1:], steps[:, :-1]) > np.cos(0.35)) > 0.9
    shares = np.histogram2d(x, y, 3)[0] / len(x)
    assert 0.6 / 9 < shares.min() < shares.max() < 1.5 / 9


def test_routes_keep_to_a_ring_a_road_and_a_floor(known_site):
    inside = known_site().draws(30, ring=(40, 60), **DRIVE).positions
    assert 39.5 < np.hypot(*inside[:, :2].T).min() < np.hypot(*inside[:, :2].T).max() <= 60
    site = known_site()
    road = np.linspace([20, 0, 1.5], [900, 0, 1.5], 50)
    floors = np.concatenate([site.region.positions, site.region.positions + np.array([3, 3, 4])])
    for measured in (road, floors):
        model = type(site)("site", site.generator, measured, site.channel_shape, site.description)
        places = model.draws(30, **DRIVE).positions.reshape(30, 200, 3)
        assert np.ptp(places[..., 2], axis=1).max() < 1e-9
        assert np.median(np.ptp(places[..., 0], axis=1)) > 30
        assert np.abs(places[..., 1]).max() <= np.abs(measured[:, 1]).max()


def test_more_snapshots_routes_or_time_change_no_shared_instant(model):
    few = model.sample(3, speed=10, snapshots=20, interval=0.2, face_route=True)
    many = model.sample(5, speed=10, snapshots=90, interval=0.1, face_route=True)
    shared = many[(many.route < 3) & np.isin(np.arange(450) % 90, np.arange(0, 40, 2))]
    np.testing.assert_allclose(shared.positions, few.positions, atol=1e-9)
    np.testing.assert_allclose(shared.channels, few.channels, atol=1e-6)
    assert (
        model.sample(3, speed=10, snapshots=1, interval=1, seed=1).positions != few.positions[::20]
    ).any()


def test_one_snapshot_still_has_a_doppler_shift_and_no_speed_has_none(model):
    assert np.abs(model.paths(50, speed=10, snapshots=1, interval=1).doppler_hz).max() > 95
    still = model.sample(2, speed=0, snapshots=3, interval=1).channels
    np.testing.assert_array_equal(still[0], still[2])


def test_rows_keep_the_tables_order_and_routes_do_not_mix(model):
    times = np.array([0.0, 1, 3])
    both = np.stack(
        [table([50, 0, 1.5], [2, 0, 0], times, 7), table([60, 29, 2], [0, 1, 0], times)]
    )
    rows = both.swapaxes(0, 1).reshape(6, 5)
    users = model.draws(routes=rows).users
    np.testing.assert_allclose(users.velocities, 3 * [[2, 0, 0], [0, 1, 0]])
    mixed = model.sample(routes=rows)
    np.testing.assert_array_equal(
        np.column_stack([mixed.route, mixed.time_s, mixed.positions]), rows
    )
    np.testing.assert_allclose(
        mixed.channels[::2], model.sample(routes=both[0]).channels, atol=1e-8
    )
    assert mixed.has_path.tolist() == [True] * 5 + [False]


def test_users_face_the_way_they_last_moved():
    x, y = [0, 0, 0, 0, 0, 0, 0, 5, 4, 9], [0, 0, 0, 1, 1, 1, 1, 0, 0, 9]
    route = np.array([0] * 7 + [1, 1, 2])
    users = DroppedUsers.along(np.column_stack([x, y, np.ones(10)]), route, np.arange(10.0))
    np.testing.assert_allclose(
        np.degrees(users.facing_ahead().headings_rad), [90] * 7 + [180, 180, 0]
    )


def test_an_array_that_faces_the_mast_sees_it_broadside(known_site):
    towards = table([60, 20, 10], [-3, -1, 0], np.arange(3.0))
    model = known_site(scatterers=[[0, 0, 10]])
    fixed, facing = (model.sample(routes=towards, face_route=f).channels for f in (False, True))
    np.testing.assert_allclose(facing[:, 0], facing[:, 1], rtol=1e-4)
    assert np.abs(np.angle(fixed[:, 0] / fixed[:, 1])).min() > 0.9


def test_files_and_streams_hold_whole_routes(model, tmp_path):
    request = {"speed": 3, "snapshots": 7, "interval": 0.5, "tx": 4}
    users = model.sample(400, **request)
    model.sample_to(tmp_path / "routes.h5", 400, **request)
    for name, values in chanforge.load(tmp_path / "routes.h5").rows().items():
        np.testing.assert_array_equal(values, getattr(users, name))
    for channels, places in islice(model.stream(**request, with_positions=True), 0, 600, 50):
        assert channels.shape == (7, 2, 4, 8)
        assert 1 < places.diff(dim=0).norm(dim=1).median() <= 1.5 + 1e-9
    again = list(islice(model.stream(routes=users[:10]), 4))
    assert [len(route) for route in again] == [7, 3, 7, 3]
    assert (again[0] != again[2]).any()


def test_positions_that_look_like_a_route_get_one_hint(known_site, caplog):
    model, walk = known_site(), table([50, 0, 1.5], [1, 0, 0], 1e-3 * np.arange(9))[:, 2:]
    assert not looks_like_route(model.region.positions)
    assert not looks_like_route(np.random.default_rng(0).random((99, 3)))
    for _ in range(2):
        model.sample(at=walk)
    assert caplog.text.count("--routes") == 1


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"count": 2, "speed": 3}, "--snapshots and --interval too"),
        ({"count": 2, **DRIVE, "speed": 300}, "at most 200"),
        ({"count": 2, **DRIVE, "interval": 2500}, "in seconds"),
        ({"count": 10**12, **DRIVE}, "GB of memory"),
        ({"count": 2, **DRIVE, "mean": True}, "--mean"),
        ({"at": [[50, 0]], **DRIVE}, "go with a count"),
        ({"count": 2, "face_route": True}, "Only users who move"),
        ({"count": 2, "routes": [[0, 0, 50, 0]]}, "either a count"),
        ({"routes": [[4, 1, 50, 0], [4, 0, 50, 0]]}, "Row 1 .*route 4 goes back"),
    ],
)
def test_bad_routes_are_refused(model, request_, message):
    with pytest.raises(InputError, match=message):
        model.sample(**request_)


def test_routes_need_the_carrier(known_site):
    with pytest.raises(InputError, match="--carrier-hz"):
        known_site(carrier=False).sample(2, **DRIVE)
