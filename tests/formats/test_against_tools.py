"""Checks against the tools that write these files. Each is skipped where its tool is missing.

CHANFORGE_DEEPMIMO_PYTHON names an interpreter with deepmimo, DeepMIMOv3 and quadriga-lib, and
CHANFORGE_SIONNA_PYTHON one with sionna and jaxtyping. Octave is taken from the PATH.
"""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge.formats import matlab

TONES = {"subcarriers": "0:512:64", "subcarrier_spacing_hz": 30e3}
ARRAYS = {"tx": "2x4", "rx": "3x2", "tx_rotation": "10,20,-135", "rx_rotation": "-40,5,60"}


def run_tool(variable, script, *arguments):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to an interpreter that has the tool")
    source = {"PYTHONPATH": str(Path(chanforge.__file__).parents[1])}
    command = [os.environ[variable], Path(__file__).parent / "tools" / script, *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | source, stdin=subprocess.DEVNULL)


def octave(folder, script):
    if not shutil.which("octave-cli"):
        pytest.skip("Octave is not installed")
    subprocess.run(["octave-cli", "--norc", "--quiet", "--eval", script], check=True, cwd=folder)


def assert_as_expected(ours, folder):
    theirs = chanforge.load(folder / "expected.npz")
    np.testing.assert_array_equal(ours.has_path, theirs.has_path)
    np.testing.assert_allclose(ours.positions, theirs.positions, rtol=1e-6)
    np.testing.assert_allclose(ours.bs_position, theirs.bs_position)
    errors = chanforge.ChannelSet(ours.channels - theirs.channels).power
    worst = np.sqrt((errors[ours.has_path] / theirs.power[ours.has_path]).max())
    print(f"relative error {worst:.1e}")
    assert worst < 1e-4


@pytest.mark.parametrize(("version", "options"), [(2, {}), (3, {"edges": (0, 12)})])
def test_the_wideband_sum_is_deepmimo_v3s(scenario, tmp_path, version, options):
    folder = scenario(version, **options)
    run_tool("CHANFORGE_DEEPMIMO_PYTHON", "run_deepmimo_v3.py", tmp_path, 2, 1)
    assert_as_expected(chanforge.load(folder, bs=2, **ARRAYS, **TONES), tmp_path)


def test_the_wideband_sum_is_deepmimo_v3s_on_a_real_scenario(shared, tmp_path):
    (tmp_path / "site").symlink_to(shared / "data/originals/indianapolis_28ghz")
    run_tool("CHANFORGE_DEEPMIMO_PYTHON", "run_deepmimo_v3.py", tmp_path, 1, 80)
    assert_as_expected(chanforge.load(tmp_path / "site", **ARRAYS, **TONES), tmp_path)


@pytest.mark.parametrize("suffix", ["npz", "npy", "mat"])
def test_a_v4_scenario_gives_the_deepmimo_packages_channels(scenario, tmp_path, suffix):
    folder = scenario(4, suffix=suffix)
    run_tool("CHANFORGE_DEEPMIMO_PYTHON", "run_deepmimo_v4.py", tmp_path)
    assert_as_expected(chanforge.load(folder, bs=2, **ARRAYS, **TONES), tmp_path)


def test_a_quadriga_lib_file_gives_its_frequency_response(tmp_path):
    run_tool("CHANFORGE_DEEPMIMO_PYTHON", "run_quadriga_lib.py", tmp_path)
    ours = chanforge.load(tmp_path / "site.h5", **TONES)
    assert ours.carrier_hz == 28e9
    assert_as_expected(ours, tmp_path)


def test_sionnas_cir_gives_its_cfr():
    run_tool("CHANFORGE_SIONNA_PYTHON", "run_sionna.py")


@pytest.mark.parametrize("v5_limit", [matlab.MAX_V5_BYTES, 0], ids=["v5", "v7.3"])
def test_octave_loads_what_we_write(tmp_path, monkeypatch, v5_limit):
    monkeypatch.setattr(matlab, "MAX_V5_BYTES", v5_limit)
    channels = np.arange(5 * 2 * 6).reshape(5, 2, 6) * (1 + 2j)
    data = chanforge.ChannelSet(channels, np.arange(15).reshape(5, 3), tx_shape=(2, 3))
    data.save(tmp_path / "ours.mat")
    octave(
        tmp_path,
        "load ours.mat; assert(size(channels), [5 2 6]); assert(channels(2, 1, 3) == 14 + 28i);"
        "assert(positions(2, :), [3 4 5]); assert(tx_shape, [2 3]);"
        "assert(size(synthetic), [5 1]);",
    )


@pytest.mark.parametrize("version", ["-v6", "-v7", "-hdf5"])
def test_we_load_what_octave_writes(tmp_path, version):
    octave(
        tmp_path,
        "fr = reshape(1:96, 2, 4, 12) * (1 + 2i); ue = reshape(1:36, 3, 12); note = 'text';"
        f"settings.fc = 28e9; save {version} theirs.mat fr ue note settings",
    )
    data = chanforge.load(tmp_path / "theirs.mat")
    expected = np.arange(1, 97).reshape(12, 4, 2).swapaxes(1, 2) * (1 + 2j)
    np.testing.assert_array_equal(data.channels, expected)
    np.testing.assert_array_equal(data.positions, np.arange(1, 37).reshape(12, 3))
