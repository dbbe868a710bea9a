"""Formats that hold paths: DeepMIMO, quadriga-lib and Sionna."""

import h5py
import numpy as np
import pytest
from scipy.spatial import KDTree

import chanforge
from chanforge import InputError, load

OFFSETS = np.array([-2e5, -1e5, 0, 1e5])
TONES = {"subcarriers": 4, "subcarrier_spacing_hz": 1e5}


def panel_response(rows, columns, azimuth, polar):
    across, up = np.sin(polar) * np.sin(azimuth), np.cos(polar)
    return np.exp(
        1j * np.pi * np.add.outer(np.arange(rows) * up, np.arange(columns) * across)
    ).ravel()


@pytest.mark.parametrize(
    ("version", "options"),
    [(2, {}), (3, {}), (4, {}), (4, {"suffix": "npy"}), (4, {"suffix": "mat"})],
)
def test_a_scenario_is_the_sum_of_its_rays(scenario, rays, version, options):
    data = load(scenario(version, **options), bs=2, tx="2x4", rx=3, tx_rotation="0,0,30", **TONES)
    expected = np.zeros((12, 3, 8, 4), complex)
    for user, count in enumerate(rays.counts):
        for phase, delay, power, *degrees in rays.values[1, :, user, :count].T.astype(float):
            angles = np.deg2rad(degrees - np.array([0, 0, 30, 0]))
            gain = 10 ** (power / 20) * np.exp(
                1j * np.deg2rad(phase) - 2j * np.pi * delay * OFFSETS
            )
            ends = panel_response(1, 3, *angles[:2]), panel_response(2, 4, *angles[2:])
            expected[user] += np.einsum("r,t,f->rtf", *ends, gain)
    np.testing.assert_allclose(data.channels, expected, atol=1e-9)
    np.testing.assert_array_equal(data.has_path, rays.counts > 0)
    np.testing.assert_array_equal(data.positions, rays.positions)
    np.testing.assert_array_equal(data.subcarrier_offsets_hz, OFFSETS)
    assert (data.bs_position.tolist(), data.carrier_hz) == (rays.stations[1].tolist(), 28e9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bs": 3}, "no base station 3. Give --bs 1 or 2"),
        ({"subcarriers": 8}, "needs --subcarrier-spacing-hz"),
        ({"subcarriers": "many"}, "Give a number from 1"),
        ({"tx": "99999x99999"}, "limit is 16,384"),
        ({"tx": 16384, "rx": 16384} | TONES | {"subcarriers": 60000}, "GB of memory"),
        ({"axes": "users,rx,tx"}, "doesn't apply"),
    ],
)
def test_impossible_choices_are_refused(scenario, options, message):
    with pytest.raises(InputError, match=f"site: .*{message}"):
        load(scenario(3), **options)


@pytest.mark.parametrize(
    ("version", "lost", "message"),
    [
        (3, "BS1_UE_2-10.mat", "users from 2 on is missing"),
        (3, "params.mat", "params.mat: there is no such file"),
        (4, "delay_t001_tx000_r000.npz", "delay_t001_tx000_r000.npz: there is no such file"),
    ],
)
def test_an_incomplete_scenario_is_refused(scenario, version, lost, message):
    folder = scenario(version)
    (folder / lost).unlink()
    with pytest.raises(InputError, match=message):
        load(folder)


def test_a_scenario_that_ends_early_is_noticed(scenario, caplog):
    folder = scenario(3)
    (folder / "BS1_UE_10-12.mat").unlink()
    assert len(load(folder)) == 10
    assert "lists 12 users, and the files end after 10" in caplog.text


def test_one_file_of_a_scenario_points_to_its_folder(scenario):
    with pytest.raises(InputError, match="Name its folder"):
        load(scenario(3) / "BS1_UE_0-2.mat")


def test_indianapolis_converts_to_the_reference_channels(shared, cli, tmp_path):
    folder = shared / "data/originals/indianapolis_28ghz"
    assert cli("convert", folder, tmp_path / "out.npz", "--tx", "4x4", "--rx", "2x2").status == 0
    ours = load(tmp_path / "out.npz")
    parts = [load(shared / f"data/indianapolis/{part}.npz") for part in ("pool", "test")]
    theirs = chanforge.ChannelSet.concatenate(parts)
    distances, rows = KDTree(ours.positions).query(theirs.positions)
    assert len(ours) == len(theirs)
    assert distances.max() < 1e-4
    errors = np.linalg.norm(ours.channels[rows] - theirs.channels, axis=(1, 2))
    assert (errors <= 1e-4 * np.sqrt(theirs.power)).all()


@pytest.fixture
def paths():
    """Gains (users, rx, tx, paths), delays (users, paths), and their frequency response."""
    rng = np.random.default_rng(0)
    gains, delays = rng.normal(size=(12, 2, 6, 3, 2)) @ [1, 1j], rng.uniform(0, 1e-6, (12, 3))
    turns = np.exp(-2j * np.pi * delays[..., None] * OFFSETS)
    return gains, delays, np.einsum("urtp,upf->urtf", gains, turns)


def test_quadriga_libs_snapshots_are_users_in_order(tmp_path, paths):
    gains, delays, response = paths
    positions = np.arange(36.0).reshape(12, 3)
    with h5py.File(tmp_path / "q.h5", "w") as file:
        for user in range(12):
            group = file.create_group(f"channel_1/Snap_{user}" if user < 11 else "channel_2")
            group["coeff_re"], group["coeff_im"] = gains[user].real.T, gains[user].imag.T
            group["delay"] = delays[user, :, None, None]
        file["channel_1/rx_position"] = positions[:11]
        file["channel_1"].attrs.update(tx_position=[0, 0, 25], CenterFrequency=np.float32(28e9))
        file["channel_2"].attrs.update(tx_position=[0, 0, 25], rx_position=positions[11])
    data = load(tmp_path / "q.h5", **TONES)
    np.testing.assert_allclose(data.channels, response, atol=1e-5)
    np.testing.assert_array_equal(data.positions, positions)
    assert (data.bs_position.tolist(), data.carrier_hz) == ([0, 0, 25], 28e9)
    np.testing.assert_allclose(load(tmp_path / "q.h5").channels, gains.sum(3), atol=1e-5)


@pytest.mark.parametrize("antenna_axes", [False, True])
def test_sionnas_paths_are_summed_without_their_padding(paths, antenna_axes):
    gains, delays, response = paths
    a = np.pad(gains, [(0, 0)] * 3 + [(0, 1)], constant_values=9)[:, :, None, :, :, None]
    tau = np.pad(delays, [(0, 0), (0, 1)], constant_values=-1)[:, None]
    tau = np.broadcast_to(tau[:, None, :, None], a.shape[:5]) if antenna_axes else tau
    data = chanforge.from_sionna_cir((a.real, a.imag), tau, frequencies=OFFSETS)
    np.testing.assert_allclose(data.channels, response, atol=1e-5)
    np.testing.assert_allclose(chanforge.from_sionna_cir(a, tau).channels, gains.sum(3), atol=1e-5)


def test_sionnas_panels_are_renumbered_along_their_rows():
    cfr = np.broadcast_to(np.arange(6)[:, None, None] + 0j, (12, 1, 1, 6, 1, 1))
    data = chanforge.from_sionna_cfr(cfr, tx_shape=(2, 3))
    assert data.channels[0].reshape(2, 3).tolist() == [[0, 2, 4], [1, 3, 5]]


def test_sionnas_users_may_transmit_and_base_stations_must_be_chosen(paths):
    response = paths[2].astype(np.complex64)
    uplink = np.stack([response, -response]).transpose(0, 2, 1, 3, 4)[:, :, :, :, None]
    with pytest.raises(InputError, match="2 base stations, taken to be the receivers"):
        chanforge.from_sionna_cfr(uplink)
    np.testing.assert_array_equal(chanforge.from_sionna_cfr(uplink, bs=2).channels, -response)
