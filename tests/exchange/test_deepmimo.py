"""CHANFORGE_DEEPMIMO_PYTHON names an interpreter with deepmimo, for the test that needs one."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge import InputError
from chanforge.exchange.deepmimo import write_scenario
from chanforge.exchange.deepmimo_parameters import polarisations
from chanforge.radio.render import render

RIGS = {
    "panel": {},
    "crossed": {"bs_slants": (45, -45), "ue_slants": (0, 90)},
    "ceiling": {"tx": (3, 2), "rx": (1,), "mount": (0.3, np.pi / 2, 0.0), "offsets_hz": None},
    "upright": {"tx": (4, 1), "rx": (2, 2), "offsets_hz": np.array([0, 1, 2, -3, -1]) * 30e3},
}


def far_field_pairs(paths, rig, time_s=0.0):
    """The channels of each pair of polarisations, with an axis of subcarriers."""
    wideband = replace(rig, offsets_hz=rig.tones_hz)
    channels = render(paths, wideband, time_s=time_s, squint=False, curvature=False)
    return [
        channels[:, user][:, :, station]
        for station in polarisations(rig.station)
        for user in polarisations(rig.user)
    ]


def test_the_deepmimo_package_computes_our_channels(
    block, make_rig, make_source, tmp_path, assert_same_channels
):
    if "CHANFORGE_DEEPMIMO_PYTHON" not in os.environ:
        pytest.skip("set CHANFORGE_DEEPMIMO_PYTHON to an interpreter that has deepmimo")
    for name, options in RIGS.items():
        write_scenario(tmp_path / name, make_source(make_rig(**options)))
    program = [os.environ["CHANFORGE_DEEPMIMO_PYTHON"], Path(__file__).with_name("run_deepmimo.py")]
    subprocess.run([*program, *tmp_path.iterdir()], check=True, stdin=subprocess.DEVNULL)
    for name, options in RIGS.items():
        with np.load(tmp_path / f"{name}.npz") as theirs:
            ours = far_field_pairs(block.paths, make_rig(**options), 1e-3)
            for found, expected in zip(theirs["channels"], ours, strict=True):
                assert_same_channels(found, expected)
            np.testing.assert_array_equal(theirs["positions"], block.positions)
            assert theirs["los"].tolist() == [-1, 1] + [0, 1] * 5


@pytest.mark.parametrize("name", RIGS)
def test_a_scenario_reads_back(name, block, make_rig, make_source, tmp_path, assert_same_channels):
    rig = make_rig(**RIGS[name])
    write_scenario(tmp_path / name, make_source(rig))
    for number, expected in enumerate(far_field_pairs(block.paths, rig), 1):
        back = chanforge.load(tmp_path / name, bs=number)
        assert_same_channels(back.channels, expected[..., 0] if name == "ceiling" else expected)
    assert back.carrier_hz == rig.carrier_hz
    for column in ("positions", "route", "time_s"):
        np.testing.assert_array_equal(getattr(back, column), getattr(block, column))


def test_an_unknown_base_station_stays_unknown(make_rig, make_source, tmp_path):
    write_scenario(tmp_path / "site", make_source(make_rig(), bs_position=None))
    assert chanforge.load(tmp_path / "site").bs_position is None


def test_an_irregular_array_is_not_passed_off_as_a_grid(make_rig, make_source, tmp_path, caplog):
    rig = make_rig()
    stretched = replace(rig.station, positions_m=rig.station.positions_m * [1, 1, 1.4])
    write_scenario(tmp_path / "site", make_source(replace(rig, station=stretched)))
    parameters = json.loads((tmp_path / "site/params.json").read_text())["channel_parameters"]
    assert ("bs_antenna" in parameters, "ue_antenna" in parameters) == (False, True)
    assert "no `bs_antenna`" in caplog.text


def test_only_an_earlier_export_is_replaced(make_rig, make_source, tmp_path):
    folder = tmp_path / "site"
    write_scenario(folder, make_source(make_rig(**RIGS["crossed"])))
    write_scenario(folder, make_source(make_rig()))
    assert not list(folder.glob("*tx001*"))

    (folder / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        write_scenario(folder, make_source(make_rig()))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_name_that_deepmimo_would_not_find_is_refused(make_rig, make_source, tmp_path):
    with pytest.raises(InputError, match="no capitals"):
        write_scenario(tmp_path / "Munich", make_source(make_rig()))
