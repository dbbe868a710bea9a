import sys

import numpy as np
import pytest
from pyproj import Geod

from chanforge import ChannelSet, InputError, load
from chanforge.dataset.loading import load_positions
from chanforge.formats import degrees


@pytest.fixture
def drive(tmp_path, channels, positions):
    """Writes channels and a table of degrees around a place, and returns the degrees."""

    def write(latitude=52.52, longitude=13.4, header="Longitude;LAT;Alt (m)"):
        places = np.round([latitude, longitude, 30] + positions * [1e-5, 1e-5, 0.01], 7)
        places[:, 1] = np.round((places[:, 1] + 180) % 360 - 180, 7)
        np.save(tmp_path / "h.npy", channels)
        table = places[:, [1, 0, 2]]
        np.savetxt(tmp_path / "gps.csv", table, "%.7f", ";", header=header, comments="")
        return places

    return write


@pytest.mark.parametrize(
    "place", [(52.52, 13.4), (-33.9, -70.6), (0, 36.8), (-16.8, 180), (78, 12)]
)
def test_degrees_become_true_metres_and_come_back(drive, tmp_path, place):
    places = drive(*place)
    station = [place[0], place[1] - 1e-3, 45]
    data = load(tmp_path / "h.npy", positions=tmp_path / "gps.csv", bs_position=station)
    start, end = places[:-1].T, places[1:].T
    true = Geod(ellps="WGS84").inv(start[1], start[0], end[1], end[0])[2]
    np.testing.assert_allclose(np.hypot(*np.diff(data.positions[:, :2], axis=0).T), true, rtol=2e-3)

    data.save(tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as stored:
        np.testing.assert_array_equal(stored["positions"], places)
        np.testing.assert_allclose(stored["bs_position"], station, atol=1e-10)
    back = load(tmp_path / "out.npz")
    np.testing.assert_array_equal(back.positions, data.positions)
    np.testing.assert_allclose(back.bs_position, data.bs_position, atol=1e-5, rtol=0)


@pytest.mark.parametrize("header", ["", "x;y;z"])
def test_unnamed_degrees_are_never_taken_for_metres(drive, tmp_path, header):
    places = drive(header=header)
    files = {"path": tmp_path / "h.npy", "positions": tmp_path / "gps.csv"}
    with pytest.raises(InputError, match=r"look like degrees.*--position-units"):
        load(**files)
    with pytest.raises(InputError, match="look like degrees"):
        load_positions(tmp_path / "gps.csv", {"projection_epsg": None})
    np.testing.assert_array_equal(load(**files, position_units="lonlat").coordinates, places)
    assert load(**files, position_units="metres").positions[0, 1] == places[0, 0]


def test_named_degrees_are_not_swapped_by_the_option(drive, tmp_path):
    places = drive()
    data = load(tmp_path / "h.npy", positions=tmp_path / "gps.csv", position_units="lonlat")
    np.testing.assert_array_equal(data.coordinates, places)


def test_a_table_top_testbed_is_not_taken_for_degrees(positions):
    assert not degrees.looks_like_degrees(np.array([3, 2, 1]) + positions * 1e-3)


@pytest.mark.parametrize(("place", "span"), [((5.6, -0.19, 9), 0.1), ((52.5, 13.4, 9), 0.67)])
def test_a_large_site_in_degrees_is_asked_about(tmp_path, channels, positions, place, span):
    np.savez(tmp_path / "a.npz", H=channels, p=place + positions * span / 200)
    with pytest.raises(InputError, match="look like degrees"):
        load(tmp_path / "a.npz")


def test_a_small_testbed_loads_with_a_notice(tmp_path, channels, positions, caplog):
    raster = np.array([4, 3, 1]) + positions / 400
    np.savez(tmp_path / "a.npz", H=channels, p=raster)
    load(tmp_path / "a.npz", position_units="metres")
    load(tmp_path / "a.npz", positions=positions)
    assert "taken as metres" not in caplog.text
    np.testing.assert_array_equal(load(tmp_path / "a.npz").positions, raster)
    assert "taken as metres" in caplog.text


def test_new_positions_use_the_zone_of_the_measured_ones(drive, tmp_path, channels):
    drive(longitude=11.99)
    west = load(tmp_path / "h.npy", positions=tmp_path / "gps.csv")
    drive(longitude=12.01)
    east = load(tmp_path / "h.npy", positions=tmp_path / "gps.csv")
    assert (west.projection_epsg, east.projection_epsg) == (32632, 32633)
    at = load_positions(tmp_path / "gps.csv", west.description())
    np.testing.assert_allclose(np.linalg.norm(at - west.positions, axis=1), 1358, atol=2)
    np.testing.assert_allclose(east.in_frame_of(west).positions, at, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="measured ones were metres"):
        load_positions(tmp_path / "gps.csv", ChannelSet(channels).description())


def test_a_receiver_without_a_fix_gives_an_invalid_row(drive, tmp_path):
    places = drive()
    places[3] = 0
    with pytest.raises(InputError, match="1 of 40 rows, first in the position at index 3"):
        load(tmp_path / "h.npy", positions=places, position_units="latlon")


def test_a_base_station_in_metres_is_refused_among_degrees(drive, tmp_path):
    with pytest.raises(InputError, match="LATITUDE,LONGITUDE,HEIGHT"):
        load(tmp_path / "h.npy", positions=drive(), position_units="latlon", bs_position="0,0,25")


def test_the_missing_extra_is_named(drive, tmp_path, monkeypatch):
    drive(latitude=10, longitude=100)
    monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.raises(InputError, match="pip install pyproj"):
        load_positions(tmp_path / "gps.csv")
