from dataclasses import replace

import numpy as np
import pytest

import chanforge
from chanforge import InputError
from chanforge.exchange.path_files import load_paths, load_rig, write_paths
from chanforge.radio.render import render


def noise(*shape):
    return np.random.default_rng(1).standard_normal((*shape, 2)).view(complex)[..., 0]


@pytest.mark.parametrize("name", ["paths.npz", "paths.mat", "paths.h5"])
@pytest.mark.parametrize("narrowband", [False, True])
def test_a_file_alone_gives_the_channels(
    name, narrowband, block, make_rig, make_source, tmp_path, assert_same_channels
):
    rig = make_rig(bs_slants=(45, -45), uplink=True)
    rig = replace(rig, offsets_hz=None) if narrowband else rig
    tones = len(rig.tones_hz)
    station = replace(rig.station, responses=noise(16, tones), facings=np.eye(3)[[0, 1] * 8])
    rig = replace(rig, station=station, leakage=1e-6 * noise(2, 16, 1))
    own_parts = {"port_gains": noise(12, 30, 16), "diffuse": 1e-6 * noise(12, 2, 16, tones)}
    paths = replace(block.paths, **{k: v.astype(np.complex64) for k, v in own_parts.items()})
    write_paths(path := tmp_path / name, make_source(rig, paths))

    back = load_paths(path)
    assert back.parts().keys() == paths.parts().keys()
    np.testing.assert_array_equal(back.identities, paths.identities)
    found = render(back, load_rig(path), time_s=1e-3)
    assert_same_channels(found, render(paths, rig, time_s=1e-3), 1e-5)


def test_the_conventions_are_those_of_the_manual(block, make_rig, make_source, tmp_path):
    block.paths.departures[2, 0] = [0, 1, 0]
    block.paths.arrivals[2, 0] = [0.5**0.5, 0, -(0.5**0.5)]
    write_paths(tmp_path / "paths.npz", make_source(make_rig()))
    with np.load(tmp_path / "paths.npz") as file:
        angles = [file[f"{name}_deg"][2, 0] for name in ("aod", "zod", "aoa", "zoa")]
        assert angles == pytest.approx([90, 90, 0, 135])
        assert np.argwhere(file["line_of_sight"]).tolist() == [[u, 3] for u in range(1, 12, 2)]
        for name in ("positions", "route", "time_s"):
            np.testing.assert_array_equal(file[name], getattr(block, name))


@pytest.mark.parametrize("load", [load_paths, load_rig])
def test_channels_are_not_taken_for_paths(load, tmp_path):
    chanforge.ChannelSet(np.ones((3, 2, 2))).save(tmp_path / "channels.npz")
    with pytest.raises(InputError, match=r"channels\.npz: this is not a file of paths"):
        load(tmp_path / "channels.npz")
