"""Files as users have them: what is inferred, and what is asked."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from chanforge import ChannelSet, InputError, load
from chanforge.dataset.loading import load_all, load_positions


@pytest.fixture
def opened(tmp_path):
    def open_arrays(arrays, suffix=".npz", **options):
        path = tmp_path / f"drive{suffix}"
        savemat(path, arrays) if suffix == ".mat" else np.savez(path, **arrays)
        return load(path, **options)

    return open_arrays


def assert_holds(data, channels, positions):
    np.testing.assert_array_equal(data.channels, channels, strict=True)
    np.testing.assert_array_equal(data.positions, positions)


def test_a_whole_workspace_is_searched_and_the_reading_reported(
    opened, channels, positions, caplog
):
    workspace = {
        "Hf": channels.transpose(1, 2, 0)[:, :, None],
        "UE_Pos": positions.T,
        "velocity": positions + 1,
        "bs_pos": [0, 0, 25],
        "tx_antenna_positions": np.ones((8, 3)),
        "codebook": np.fft.fft(np.eye(8)),
        "title": "drive 3",
        "notes": np.array(["a", 1], object),
        "channels": [36, 40, 44, 48],
    }
    with caplog.at_level("INFO"):
        assert_holds(opened(workspace, ".mat"), channels, positions)
    assert "Hf (4, 8, 1, 40) as (rx, tx, _, users); positions from UE_Pos" in caplog.text


@pytest.mark.parametrize(
    "names", [("H_real", "H_imag"), ("re", "im"), ("Hr", "Hi"), ("realH", "imagH"), ("I", "Q")]
)
def test_real_and_imaginary_parts_are_paired(opened, channels, positions, names):
    arrays = dict(zip(names, (channels.real, channels.imag), strict=True))
    assert_holds(opened(arrays | {"xyz": positions}), channels, positions)


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_an_axis_of_two_holds_the_parts(opened, channels, positions, axis):
    planes = np.stack([channels.real, channels.imag], axis)
    assert_holds(opened({"csi": planes, "xyz": positions}), channels, positions)


def test_a_cell_or_struct_for_each_user_is_stacked(opened, channels, positions):
    users = np.array(list(zip(channels, positions, strict=True)), [("H", object), ("pos", object)])
    assert_holds(opened({"ue": users}, ".mat"), channels, positions)
    assert_holds(opened({"H": users["H"], "p": positions}, ".mat"), channels, positions)


def test_coordinates_may_be_separate_vectors(opened, channels, positions):
    vectors = dict(zip("XYZ", positions.T, strict=True))
    assert_holds(opened({"H": channels} | vectors, ".mat"), channels, positions)


def test_our_names_in_a_file_that_matlab_saved(opened, channels, positions):
    saved = {
        "Channels": channels[:, :, 0].astype(complex),
        "positions": positions.T,
        "rx_shape": [[2.0, 2.0]],
        "tx_shape": 1.0,
        "bs_position": [[1], [2], [3]],
        "carrier_hz": 3.5e9,
        "subcarrier_offsets_hz": np.zeros((0, 0)),
        "synthetic": np.arange(40.0) > 9,
    }
    data = opened(saved, ".mat")
    assert_holds(data, channels[:, :, :1], positions)
    assert (data.rx_shape, data.carrier_hz, data.synthetic.sum()) == ((2, 2), 3.5e9, 30)
    users_last = {"channels": channels.transpose(1, 2, 0), "positions": positions.T}
    assert_holds(opened(users_last, ".mat"), channels, positions)


@pytest.mark.parametrize("name", ["channels", "H_set"])
def test_known_names_fix_the_axes(opened, channels, positions, name):
    assert_holds(opened({name: channels[:8], "p": positions[:8]}), channels[:8], positions[:8])
    with pytest.raises(InputError, match=r"\(40, 4, 8\), which doesn't match the 8 positions"):
        opened({name: channels, "positions": positions[:8]})


def test_an_ambiguous_user_axis_is_asked_for(opened, channels, positions):
    arrays = {"H": channels[:8], "p": positions[:8]}
    with pytest.raises(InputError, match=r"drive.npz: .* --axes users,rx,tx or --axes rx,tx,users"):
        opened(arrays)
    assert_holds(opened(arrays, axes="rx,tx,users"), channels[:8].transpose(2, 0, 1), positions[:8])
    assert_holds(opened(arrays, rx=4, tx="2x4"), channels[:8], positions[:8])
    with pytest.raises(InputError, match="no positions, so the user axis is ambiguous"):
        opened({"H": channels.transpose(1, 2, 0)})


def test_an_ambiguous_complex_axis_is_asked_for(opened, channels, positions):
    arrays = {"H": np.stack([channels.real, channels.imag], 1)[:, :, :2], "p": positions}
    with pytest.raises(InputError, match="users,complex,rx,tx or --axes users,rx,complex,tx"):
        opened(arrays)
    assert_holds(opened(arrays, axes="users,complex,rx,tx"), channels[:, :2], positions)


def test_two_antennas_are_not_taken_for_real_and_imaginary_parts(opened, channels, positions):
    real = channels.real[:, :2]
    with pytest.raises(InputError, match="--axes users,rx,tx or --axes users,complex,rx"):
        opened({"H": real, "p": positions})
    assert_holds(opened({"H": real, "p": positions}, rx=2), real.astype("c8"), positions)
    wide = channels.real.reshape(40, 2, 4, 4)
    with pytest.raises(InputError, match="users,rx,tx,subcarriers or --axes users,complex,rx,tx"):
        opened({"channels": wide, "p": positions})
    parts = np.stack([real, channels.imag[:, :2]], -1)
    assert_holds(opened({"channels": parts, "p": positions}), channels[:, :2], positions)


@pytest.mark.parametrize(
    ("stored", "read"),
    [((1, 32, 1, 1), (1, 32)), ((1, 1, 8, 4), (1, 8, 4)), ((2, 1, 4, 4), (2, 4, 4))],
)
def test_spare_axes_of_length_one_are_left_out(opened, channels, positions, stored, read):
    data = opened({"H": channels.reshape(40, *stored), "p": positions})
    assert_holds(data, channels.reshape(40, *read), positions)


def test_spare_axes_that_leave_two_readings_are_asked_for(opened, channels, positions):
    with pytest.raises(InputError, match="users,rx,tx,subcarriers,_ or --axes users,rx,_,tx,_"):
        opened({"H": channels[:, :, None, :, None], "p": positions})


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    ("users", "station"),
    [
        ("tx_pos", "rx_pos"),
        ("rx_pos", "tx_pos"),
        ("tx_positions", "rx_positions"),
        ("P", "rx_pos"),
        ("station_pos", "rx_pos"),
    ],
)
def test_the_users_are_the_end_that_moves(opened, channels, positions, users, station, rows):
    arrays = {"H": channels, users: positions, station: np.tile([5.0, 0, 25], (rows, 1))}
    assert_holds(opened(arrays), channels, positions)


def test_two_ends_as_vectors_or_both_moving(opened, channels, positions):
    sent = dict(zip(("tx_x", "tx_y", "tx_z"), positions.T, strict=True))
    arrays = {"H": channels, "rx_x": np.ones(40), "rx_y": np.zeros(40)} | sent
    assert_holds(opened(arrays), channels, positions)
    with pytest.raises(InputError, match=r"rx_pos .* or tx_pos .* --positions-name"):
        opened({"H": channels, "tx_pos": positions, "rx_pos": -positions})


@pytest.mark.parametrize("name", ["aod", "AoA_deg", "az_el", "doppler", "snr_rsrp"])
def test_other_quantities_are_not_positions(opened, channels, positions, name):
    assert opened({"H": channels, name: positions[:, :2]}).positions is None


def test_a_base_station_needs_a_height_only_where_users_have_one(opened, channels, positions):
    flat = {"channels": channels, "positions": positions[:, :2]}
    for data in (
        opened(flat | {"bs_position": [[1, 2]]}),
        opened(flat, bs_position="1,2"),
        ChannelSet(**flat, bs_position=(1, 2)),
    ):
        assert data.bs_position.tolist() == [1, 2, 0]
    with pytest.raises(InputError, match="0,0,25"):
        opened(flat | {"positions": positions}, bs_position="1,2")


def test_an_unknown_keyword_is_answered_with_the_known_ones(opened, channels):
    with pytest.raises(InputError, match=r"no reading option 'tx_shape'\. Use tx\."):
        opened({"H": channels}, tx_shape=(2, 4))
    with pytest.raises(InputError, match="one of positions, axes"):
        opened({"H": channels}, colour="red")


def test_an_ambiguous_variable_is_asked_for(opened, channels, positions):
    arrays = {"H_ul": channels, "H_dl": -channels, "gps_pos": positions, "true_pos": -positions}
    with pytest.raises(InputError, match=r"H_ul \(40, 4, 8\) or H_dl .* --channels-name"):
        opened(arrays)
    with pytest.raises(InputError, match=r"gps_pos .* or true_pos .* --positions-name"):
        opened(arrays, channels_name="h_DL")
    data = opened(arrays, channels_name="h_DL", positions_name="TRUE_POS")
    assert_holds(data, -channels, -positions)


def test_one_axis_of_antennas_goes_to_the_side_that_is_named(opened, channels, positions):
    assert_holds(
        opened({"h": channels[:, 0], "p": positions}, tx="2x4"), channels[:, :1], positions
    )


def test_sionnas_axes_are_known_in_a_file(opened, channels, positions):
    data = opened({"cfr": channels[:, :, None, :, None, None], "p": positions})
    assert_holds(data, channels, positions)


def test_integer_pairs_in_hdf5_are_complex(tmp_path):
    values = np.zeros((12, 2, 4), [("re", "i2"), ("im", "i2")])
    values["re"], values["im"] = 3, -4
    with h5py.File(tmp_path / "iq.h5", "w") as file:
        file["iq"], file.attrs["carrier_hz"] = values, 2.4e9
    data = load(tmp_path / "iq.h5")
    assert (data.channels == 3 - 4j).all()
    assert data.carrier_hz == 2.4e9


@pytest.mark.parametrize("beside", ["p.csv", "p.npy", "p.mat", "array"])
def test_positions_beside_an_npy(tmp_path, channels, positions, beside):
    np.save(tmp_path / "h.npy", channels.transpose(1, 2, 0))
    np.savetxt(tmp_path / "p.csv", positions)
    np.save(tmp_path / "p.npy", positions.T)
    savemat(tmp_path / "p.mat", {"gps": positions})
    given = positions if beside == "array" else tmp_path / beside
    assert_holds(load(tmp_path / "h.npy", positions=given), channels, positions)


def test_invalid_rows_are_left_out_on_request(opened, channels, positions, caplog):
    channels[5, 0, 0], positions[17, 2] = np.nan, np.inf
    arrays = {"channels": channels, "positions": positions, "synthetic": np.arange(40) == 18}
    with pytest.raises(InputError, match=r"2 of 40 rows.* index 5 .*--drop-invalid"):
        opened(arrays)
    data = opened(arrays, drop_invalid=True)
    assert_holds(data, np.delete(channels, [5, 17], 0), np.delete(positions, [5, 17], 0))
    assert np.flatnonzero(data.synthetic).tolist() == [16]
    assert "left out 2 of 40 rows" in caplog.text


def test_options_state_what_the_file_does_not(opened, channels):
    options = {"bs_position": "1,2,3", "carrier_hz": 1e9, "subcarrier_spacing_hz": 15e3}
    data = opened({"H": channels.reshape(40, 4, 2, 4)}, **options)
    assert data.bs_position.tolist() == [1, 2, 3]
    assert data.subcarrier_offsets_hz.tolist() == [-30e3, -15e3, 0, 15e3]


def test_layout_options_skip_our_files_among_others(tmp_path, channels):
    ChannelSet(channels).save(tmp_path / "ours.npz")
    beams = np.fft.fftshift(np.fft.fft2(channels, norm="ortho"), axes=(1, 2))
    np.save(tmp_path / "theirs.npy", beams)
    for data in load_all([tmp_path / "theirs.npy", tmp_path / "ours.npz"], domain="beamspace"):
        np.testing.assert_allclose(data.channels, channels, atol=1e-11)


def test_missing_heights_stay_missing_for_a_model(tmp_path, channels, positions):
    np.save(tmp_path / "flat.npy", positions[:, :2])
    ChannelSet(channels, positions).save(tmp_path / "set.h5")
    np.testing.assert_array_equal(load_positions(tmp_path / "flat.npy"), positions[:, :2])
    np.testing.assert_array_equal(load_positions(tmp_path / "set.h5"), positions)


def test_the_quadriga_file_is_the_start_of_the_berlin_pool(shared):
    pool = load(shared / "data/berlin/pool.npz")[:100]
    data = load(shared / "data/originals/quadriga_berlin_100.mat")
    assert_holds(data, pool.channels, pool.positions)
