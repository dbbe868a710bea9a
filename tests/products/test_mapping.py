import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

import chanforge
from chanforge import InputError
from chanforge.dataset.loading import load_positions
from chanforge.mapping.site_grid import site_grid


def scattered(*counts):
    rng = np.random.default_rng(0)
    return [rng.uniform([20, -40, 1.5], [100, 30, 1.5], (count, 3)) for count in counts]


def test_users_are_found_far_better_than_measurements_are_spaced(yard, users):
    figures = yard.locate(users).summary()
    assert figures["median_error_m"] < 2
    assert figures["within_radius"] > 0.85
    assert figures["median_radius_m"] < 10


def test_locating_ignores_phase_timing_and_on_request_gain(yard, users):
    rng, few = np.random.default_rng(0), users[:40]
    cycles = rng.random((40, 1)) + np.outer(rng.uniform(-1, 1, 40), np.arange(16))
    moved = few.channels * np.exp(2j * np.pi * cycles)[:, None, None]
    for channels, options in ((moved, {}), (moved * 1e6, {"ignore_gain": True})):
        found, usual = yard.locate(channels, **options), yard.locate(few, **options)
        assert np.median(np.linalg.norm(found.positions - usual.positions, axis=1)) < 0.2


def test_users_are_found_by_their_paths_whatever_their_phase_timing_and_gain(learned, users):
    rng, few = np.random.default_rng(0), users[:60]
    cycles = rng.random((60, 1)) + np.outer(rng.uniform(-1, 1, 60), np.arange(16))
    moved = few.channels * np.exp(2j * np.pi * cycles)[:, None, None] * 1e6
    found = learned.locate(replace(few, channels=moved), ignore_gain=True)
    to_measured = learned.region.distances(few.positions)
    assert np.median(found.errors_m) < np.median(to_measured) / 2
    assert found.summary()["within_radius"] > 0.75
    usual = learned.locate(few, ignore_gain=True)
    assert np.median(np.linalg.norm(found.positions - usual.positions, axis=1)) < 0.2


def test_a_user_with_no_path_keeps_a_row_and_gets_no_position(yard, users):
    found = yard.locate(users.channels[:3] * np.array([1, 0, 1])[:, None, None, None])
    assert (
        np.isnan(found.radius_m).tolist() == np.isnan(found.positions[:, 0]).tolist() == [0, 1, 0]
    )


def test_locating_refuses_another_rig(yard, users):
    with pytest.raises(InputError, match="carrier is 5 GHz"):
        yard.locate(replace(users, carrier_hz=5e9))
    with pytest.raises(InputError, match="every channel is zero"):
        yard.locate(0 * users.channels)


def test_the_grid_shows_the_physics(yard):
    grid = site_grid(yard, step=8)
    x, y, _ = np.moveaxis(grid.positions, -1, 0)
    np.testing.assert_array_equal(grid.layers["coverage"], y <= 30)
    gain, beam = grid.layers["gain_db"], grid.layers["beam"]
    assert (gain[:, 0] > gain[:, -1]).all()
    assert np.corrcoef(beam.ravel(), (y / np.hypot(x, y)).ravel())[0, 1] ** 2 > 0.8
    assert 20 < np.median(grid.layers["delay_spread_ns"]) < 200
    assert 0 < np.median(grid.layers["doubt"]) < 0.6
    assert 0.5 < np.median(grid.layers["uncertainty_db"]) < 3


def test_the_grid_is_blank_far_from_measurements(yard_measured_at):
    road = np.array([(x, x - 60, 1.5) for x in range(20, 81)], float)
    grid = site_grid(yard_measured_at(road), step=4)
    known = ~np.isnan(grid.layers["gain_db"])
    assert known.diagonal()[1:-1].all()
    assert not known[0, -1]
    for options, message in (({"step": 1e-3}, "Choose a larger"), ({"height": 50}, "No cell")):
        with pytest.raises(InputError, match=message):
            site_grid(yard_measured_at(road), **options)


def test_the_map_marks_sources_measurements_and_a_plan(yard):
    drawn = yard.plot(plan=yard.plan(3))
    (axes,) = (a for a in drawn.figure.axes if a.get_title() == "Measurements and sources")
    assert [len(dots.get_offsets()) for dots in axes.collections] == [81, 1, 1, 3]
    assert drawn.png.startswith(b"\x89PNG")


def test_a_plan_fills_gaps_better_than_chance_and_best_first(yard_measured_at):
    measured, offered = scattered(20, 300)
    model = yard_measured_at(measured)
    plan = model.plan(20, among=offered)

    def gap(added):
        return KDTree(np.vstack([measured, added])).query(offered)[0].mean()

    np.testing.assert_array_equal(plan.positions, offered[plan.rows])
    assert gap(plan.positions) == pytest.approx(plan.mean_gap_m[1])
    assert gap(plan.positions) < gap(offered[:30])
    assert gap(plan.positions[:5]) < gap(plan.positions[-5:])


def test_a_spot_that_was_logged_often_weighs_no_more(yard_measured_at):
    measured, offered, parked = scattered(20, 600, 5000)
    offered = np.vstack([offered, offered[0] + (parked - parked[0]) / 100])
    plan = yard_measured_at(measured).plan(20, among=offered)
    assert (np.linalg.norm(plan.positions - offered[0], axis=1) < 2).sum() <= 1


def test_a_plan_never_repeats_a_position(yard):
    offered = np.vstack([yard.region.positions, [[25, 5, 1.5]] * 3, [[45, 5, 1.5]]])
    assert sorted(yard.plan(2, among=offered).positions[:, 0]) == [25, 45]
    with pytest.raises(InputError, match="Only 2 distinct"):
        yard.plan(3, among=offered)
    with pytest.raises(InputError, match="another coordinate frame"):
        yard.plan(1, among=offered + 1e5)


def test_the_commands_write_tables_that_read_back(cli, model_file, tmp_path):
    chanforge.simulate(12, tx=8, rx=2, seed=1).save(tmp_path / "new.npz")
    found = cli("locate", model_file, tmp_path / "new.npz", "--out", tmp_path / "at.csv", "--json")
    assert (tmp_path / "at.csv").read_text().startswith("x,y,z,radius_m\n")
    assert load_positions(tmp_path / "at.csv")[:, 0].tolist() == json.loads(found.out)["x"]

    planned = cli("plan", model_file, "--count", 4, "--among", tmp_path / "new.npz")
    assert planned.out.splitlines()[0] == "x,y,z"
    assert len(planned.out.splitlines()) == 5

    drawn = cli("map", model_file, "--out", tmp_path / "map.svg", "--grid", tmp_path / "grid.csv")
    assert drawn.status == 0
    assert "<svg" in (tmp_path / "map.svg").read_text()
    assert len(load_positions(tmp_path / "grid.csv")) > 100
    assert "Use .png" in cli("map", model_file, "--out", tmp_path / "map.npz").err
    assert cli("plan", model_file, "--count", 4, "--out", model_file).status == 2


def test_a_site_measured_in_degrees_answers_in_degrees(tmp_path):
    pytest.importorskip("pyproj")
    metres = chanforge.simulate(40, tx=8, rx=2)
    shifted = {"positions": metres.positions + np.array([4e5, 5.8e6, 0]), "bs_position": None}
    measured = replace(metres, **shifted, projection_epsg=32633)
    model = chanforge.fit(measured, "nearest")
    for result in (model.plan(3), model.locate(measured[:3])):
        result.save(tmp_path / "table.csv")
        assert (tmp_path / "table.csv").read_text().startswith("latitude,longitude,height")
        places = load_positions(tmp_path / "table.csv", model.description)
        assert model.region.distances(places).max() < 50
