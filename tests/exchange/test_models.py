"""A fitted model's exports, as users ask for them."""

from dataclasses import replace

import numpy as np
import pytest

import chanforge
from chanforge import InputError
from chanforge.exchange.path_files import load_paths, load_rig
from chanforge.model import Model
from chanforge.radio.render import render

MOVING = {"speed": 8.0, "snapshots": 3, "interval": 0.01}


@pytest.fixture(scope="module")
def measured():
    return chanforge.simulate(30, tx=(2, 4), rx=2, subcarriers=8, subcarrier_spacing_hz=1e6)


@pytest.fixture(scope="module")
def model(measured):
    return chanforge.fit(measured, steps=2, device="cpu")


@pytest.fixture
def sionna():
    pytest.importorskip("chanforge.exchange.sionna_channel")
    return pytest.importorskip("sionna.phy.channel")


@pytest.mark.parametrize("request_", [{}, {"tx": "3x3", "subcarriers": 5}, MOVING])
def test_exported_paths_give_the_channels_of_sample(
    request_, model, measured, cli, tmp_path, assert_same_channels
):
    model.save(saved := tmp_path / "site.safetensors")
    options = [f"--{name}={value}" for name, value in request_.items()]
    result = cli("export", saved, "--count=7", "--seed=3", *options, "--out", tmp_path / "p.npz")
    assert result.status == 0, result.err
    sampled = model.sample(7, seed=3, **request_)
    found = render(load_paths(tmp_path / "p.npz"), load_rig(tmp_path / "p.npz"))
    assert_same_channels(found, sampled.channels)
    with np.load(tmp_path / "p.npz") as file:
        np.testing.assert_array_equal(file["positions"], sampled.positions)
        assert not np.isin(file["positions"][:, 0], measured.positions[:, 0]).any()


@pytest.mark.parametrize("request_", [{"tx": "2x3", "rx": 1}, {"tx": 4, "rx": 3, **MOVING}])
def test_a_scenario_reads_back_as_the_far_field_channels(
    request_, model, tmp_path, assert_same_channels
):
    model.export(tmp_path / "site", 7, to="deepmimo", **request_)
    rig = model.rig(tx=request_["tx"], rx=request_["rx"])
    expected = render(model.paths(7, **request_), rig, squint=False, curvature=False)
    assert_same_channels(chanforge.load(tmp_path / "site").channels, expected)


def test_sionna_starts_with_the_users_of_sample_and_goes_on_to_fresh_ones(
    model, sionna, assert_same_channels
):
    import torch

    channel, rig = model.to_sionna(seed=3, tx=4, device="cpu"), model.rig(tx=4)
    theirs = sionna.cir_to_ofdm_channel(torch.tensor(rig.offsets_hz), *channel(5, 1, 1.0))
    ours = render(model.paths(5, seed=3, tx=4), rig, squint=False)
    assert_same_channels(theirs[:, 0, :, 0, :, 0].numpy(), ours)
    first = channel.positions
    channel(2100, 1, 1.0)
    assert len(np.unique(np.vstack([first, channel.positions]), axis=0)) == 2105


@pytest.mark.usefixtures("sionna")
def test_sionnas_users_move_at_their_speed_and_can_be_synchronised(model):
    channel = model.to_sionna("uplink", speed=10.0, synchronised=True, device="cpu")
    taps, delays = channel(200, 2, 1e5)
    present = channel.paths.powers > 0
    turns = (taps[:, 0, 0, 0, 0, :, 1] * taps[:, 0, 0, 0, 0, :, 0].conj()).angle() / (2 * np.pi)
    speeds = np.abs(turns.numpy()[present]) * 1e5 * channel.rig.wavelength_m
    assert 9 < speeds.max() < 10.01
    assert np.where(present, delays[:, 0, 0], 1).min(1).tolist() == [0] * 200


@pytest.mark.usefixtures("sionna")
def test_given_positions_come_round_with_new_draws(model, measured):
    channel = model.to_sionna(at=measured[:2], device="cpu")
    taps, _ = channel(4, 1, 1.0)
    np.testing.assert_array_equal(channel.positions, measured.positions[[0, 1, 0, 1]])
    assert (taps[0] != taps[2]).any()


@pytest.mark.parametrize(
    ("unknown", "reason"),
    [("band", "no delay is known in seconds"), ("directions", "port by port")],
)
def test_what_the_measurements_did_not_show_is_refused(unknown, reason, model, tmp_path):
    support = replace(model.generator.support, **{unknown: False})
    generator = replace(model.generator, support=support)
    model = Model("site", generator, model.region.positions, model.channel_shape, model.description)
    with pytest.raises(InputError, match=reason):
        model.export(tmp_path / "site", 3, to="deepmimo")
    assert not any(tmp_path.iterdir())


def test_a_method_without_paths_is_refused(measured, tmp_path):
    with pytest.raises(InputError, match="default method"):
        chanforge.fit(measured, "noise").export(tmp_path / "paths.npz", 3)
