import json
from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet, InputError, load
from chanforge.dataset.loading import as_channel_set
from chanforge.dataset.routes import check_routes, read_routes
from chanforge.dataset.tones import live_tones
from chanforge.formats.ports import read_port_table
from chanforge.radio.ports import PortTable


def noise(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0]


@pytest.fixture
def moving():
    ports = replace(PortTable.uniform((3,)), slants_deg=np.array([0.0, 90, 0]), facings=np.eye(3))
    return ChannelSet(
        noise(6, 3, 4),
        noise(6, 3).real,
        route=[7, 2, 7, 2, 7, 2],
        time_s=1.7e9 + np.array([2, 0, 1, 1, 0, 2]),
        bs_ports=ports,
        ue_ports=noise(4, 3).real,
        bs_side="rx",
    )


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_routes_ports_and_side_survive_a_file(moving, tmp_path, suffix):
    moving.save(tmp_path / f"a{suffix}")
    again = as_channel_set(tmp_path / f"a{suffix}")
    assert again.description() == json.loads(json.dumps(moving.description()))
    assert again.is_uplink()
    assert [rows.tolist() for rows in again.route_rows()] == [[1, 3, 5], [4, 2, 0]]
    assert again[2:].time_s.tolist() == moving.time_s[2:].tolist()


def test_the_ports_tell_the_side_or_are_refused():
    assert ChannelSet(noise(2, 3, 4), bs_ports=np.eye(3)).is_uplink()
    with pytest.raises(InputError, match="3 bs_ports don't fit"):
        ChannelSet(noise(2, 3, 4), bs_ports=np.eye(3), bs_side="tx")


def test_joined_sets_keep_their_routes_apart(moving):
    assert as_channel_set([moving[:3], moving[3:]]).route.tolist() == moving.route.tolist()
    assert len(as_channel_set([moving, moving]).route_rows()) == 4
    assert len(as_channel_set([moving, replace(moving, route=None)]).route_rows()) == 8
    with pytest.raises(InputError, match="not ndarray"):
        as_channel_set(moving.channels)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("carrier_hz", (3.5e9, 28e9)),
        ("tx_shape", ((2, 2), (4,))),
        ("bs_position", ([0, 0, 5], [20, 0, 5])),
        ("subcarrier_offsets_hz", ([0, 15e3], [0, 30e3])),
    ],
)
def test_sets_of_other_hardware_are_not_joined(name, values):
    with pytest.raises(InputError, match=f"differ in {name}"):
        ChannelSet.concatenate([ChannelSet(noise(2, 1, 4, 2), **{name: v}) for v in values])


def test_a_position_beyond_any_site_is_refused():
    with pytest.raises(InputError, match="1e\\+200"):
        ChannelSet(noise(1, 1, 4), [[1e200, 0, 0]])


def test_a_port_table_gives_order_unit_slant_and_facing(tmp_path):
    path = tmp_path / "ports.csv"
    path.write_text("port,y (mm),z (mm),pol,azimuth\np10,70,0,H,90\np12,0,5,+45,0\np9,35,0,V,0\n")
    ports = read_port_table(path)
    np.testing.assert_allclose(ports.coordinates, [[0, 0.035, 0], [0, 0.07, 0], [0, 0, 0.005]])
    np.testing.assert_allclose(ports.facings, np.eye(3)[[0, 1, 0]], atol=1e-12)
    assert (ports.unit, ports.slants.tolist()) == ("metres", [0, 90, 45])
    path.write_text("y in wavelengths,z,pol\n0,0,1\n0,0,2\n")
    ports = read_port_table(path)
    assert (ports.unit, ports.slants_deg) == ("wavelengths", None)


def test_routes_are_read_from_a_table_a_mapping_or_a_set(tmp_path, moving):
    path = tmp_path / "routes.csv"
    path.write_text("route,time (ms),x,y,z\nbus,0,0,0,1\ncar,0,50,0,1\nbus,500,3,4,1\n")
    routes = read_routes(path)
    assert (routes.route.tolist(), routes.time_s.tolist()) == ([0, 1, 0], [0, 0, 0.5])
    assert read_routes({"time_s": [0, 1], "x": [0, 3], "y": [0, 4]}).positions.shape == (2, 2)
    moving[[4, 2, 0]].save(tmp_path / "a.npz")
    assert (
        read_routes(tmp_path / "a.npz").time_s.tolist() == load(tmp_path / "a.npz").time_s.tolist()
    )


@pytest.mark.parametrize(
    ("time", "fault"), [(1, "repeats the time"), (0.5, "goes back"), (1.01, "jumps 5 m")]
)
def test_an_impossible_route_is_named_with_its_row(tmp_path, time, fault):
    path = tmp_path / "routes.csv"
    path.write_text(f"route,time_s,x,y,z\n4,1,0,0,1\n5,0,90,0,1\n4,{time},3,4,1\n")
    with pytest.raises(InputError, match=f"line 4: route 4 {fault}"):
        read_routes(path)
    with pytest.raises(InputError, match=f"Row 1 .* route 4 {fault}"):
        check_routes([[0, 0], [3, 4]], [4, 4], [1, time])


def test_empty_rounded_and_constant_tones_are_not_live():
    channels = noise(20, 2, 4, 16) * 1e-6
    assert live_tones(channels).all()
    assert live_tones(np.exp(1j * channels.real * 1e6)).all()
    channels[..., 0], channels[..., 8] = 0, 3e4 - 2e4j
    channels[..., 15] *= 1e-7
    channels[3] = 0
    assert np.flatnonzero(~live_tones(channels)).tolist() == [0, 8, 15]
