"""Testbeds and simulators, laid out as they publish or save."""

import json
import tracemalloc

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file, savemat

from chanforge import InputError, load, split

RNG = np.random.default_rng(0)
CSI = RNG.normal(size=(12, 4, 6, 2)).astype("f4").view("c8")[..., 0]
PLACES = RNG.uniform(-20, 20, (12, 3))


def assert_holds(data, channels, positions=PLACES):
    assert data.channels.shape == channels.shape
    np.testing.assert_allclose(data.channels, channels, atol=1e-5)
    np.testing.assert_allclose(data.positions, positions, atol=1e-5)


def test_a_leuven_folder_gives_metres_and_ports_and_is_read_only_where_needed(tmp_path):
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "user_positions.npy", PLACES * 1000)
    np.save(tmp_path / "antenna_positions.npy", PLACES[:4] * 100)
    for index in range(1, 12):
        np.save(tmp_path / f"samples/channel_measurement_{index:06}.npy", CSI[index])
    data = load(tmp_path)
    assert_holds(data, CSI[1:, None], PLACES[1:])
    np.testing.assert_allclose(data.bs_ports.coordinates, PLACES[:4] / 10)

    expected = split(data, 2, 3)
    taken = np.concatenate([part.positions for part in expected])
    for index in np.flatnonzero(~np.isin(PLACES[:, 0].round(6), taken.round(6))):
        if index > 1:
            (tmp_path / f"samples/channel_measurement_{index:06}.npy").write_text("damaged")
    for part, same in zip(split(tmp_path, 2, 3), expected, strict=True):
        assert_holds(part, same.channels, same.positions)


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def tensor(values):
    shape = b"".join(field(2, bytes([8, length])) for length in values.shape)
    stored = bytes([8, values.itemsize // 4]) + field(2, shape) + field(4, values.tobytes())
    return field(1, field(1, stored))


def test_dichasus_records_are_shifted_calibrated_and_put_in_their_panels_order(tmp_path):
    pytest.importorskip("google.protobuf")
    with (tmp_path / "dichasus-a1.tfrecords").open("wb") as file:
        for time, (csi, place) in enumerate(zip(CSI, PLACES, strict=True)):
            features = {b"csi": tensor(csi[..., None].view("f4")), b"pos-tachy": tensor(place)}
            features[b"time"] = field(2, field(1, np.float32(time).tobytes()))
            entries = (field(1, field(1, k) + field(2, v)) for k, v in features.items())
            example = field(1, b"".join(entries))
            file.write(len(example).to_bytes(8, "little") + bytes(4) + example + bytes(4))
    panel = {"assignments": [[2, 0], [3, 1]], "location": [0, 0, 2], "direction": [1, 0, 0]}
    spec = {"bandwidth": 6e6, "antennas": [panel | {"spacingX": 0.2, "spacingY": 0.4}]}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    sto, cpo = RNG.normal(size=(2, 4))
    for name, sign in (("a1", 1), ("a2", -1)):
        offsets = {"sto": list(sign * sto), "cpo": list(cpo)}
        (tmp_path / f"reftx-offsets-dichasus-{name}.json").write_text(json.dumps(offsets))
    turns = np.exp(1j * (np.outer(sto, np.arange(6)) * 2 * np.pi / 6 + cpo[:, None]))
    data = load(tmp_path)
    assert_holds(data, (np.fft.fftshift(CSI, -1) * turns)[:, None, [2, 0, 3, 1]])
    assert (data.tx_shape, data.time_s[5], data.subcarrier_offsets_hz[0]) == ((2, 2), 5, -3e6)
    np.testing.assert_allclose(data.bs_ports.coordinates[[0, 3]], [[0, -0.1, 2.2], [0, 0.1, 1.8]])

    path = tmp_path / "dichasus-a1.tfrecords"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="truncated"):
        load(path)


def test_techtiles_experiments_and_cycles_are_users_without_their_padding(tmp_path):
    csi, places = CSI[:, 0].copy(), PLACES.copy()
    csi[10:], places[[3, 11]] = np.nan * (1 + 1j), np.nan
    arrays = {"csi_real": csi.real, "csi_imag": csi.imag, "csi_available": np.isfinite(csi) * 1.0}
    arrays |= dict(zip(("rover_x", "rover_y", "rover_z"), places.T, strict=True))
    with netcdf_file(tmp_path / "csi.nc", "w") as file:
        sizes = {"experiment_id": 3, "cycle_id": 4, "hostname": 6}
        for name, size in sizes.items():
            file.createDimension(name, size)
        for name, values in arrays.items():
            variable = file.createVariable(name, "d", list(sizes)[: values.ndim + 1])
            variable[:] = values.reshape(variable.shape)
    kept = [0, 1, 2, *range(4, 10)]
    assert_holds(load(tmp_path / "csi.nc"), CSI[kept, :1], PLACES[kept])


def cell(items):
    cells = np.empty((1, len(items)), object)
    cells[0] = items
    return cells


def write_mat73(file, name, value):
    if isinstance(value, dict):
        for part in value:
            write_mat73(file, f"{name}/{part}", value[part])
        return
    if value.dtype == object:
        names = [f"#refs#/{name.replace('/', '_')}{index}" for index in range(value.size)]
        for each, item in zip(names, value.flat, strict=True):
            write_mat73(file, each, item)
        value = np.array([[file[each].ref for each in names]], h5py.ref_dtype)
    file.create_dataset(name, data=np.atleast_2d(value).T).attrs["MATLAB_class"] = b"double"


@pytest.mark.parametrize("version", [7, 7.3])
def test_the_deepmimo_generators_cells_give_the_station_asked_for(tmp_path, version):
    users = (
        [{"channel": n * h, "loc": p} for h, p in zip(CSI, PLACES, strict=True)] for n in (1, 2)
    )
    cells = cell([{"user": cell(each), "loc": PLACES[n]} for n, each in enumerate(users)])
    if version == 7:
        savemat(tmp_path / "set.mat", {"DeepMIMO_dataset": cells})
    else:
        with h5py.File(tmp_path / "set.mat", "w") as file:
            write_mat73(file, "DeepMIMO_dataset", cells)
    data = load(tmp_path / "set.mat", bs=2)
    assert_holds(data, 2 * CSI)
    assert data.bs_position.tolist() == PLACES[1].tolist()


def test_csinets_rows_lose_their_offset_and_become_antennas_by_subcarriers(tmp_path):
    planes = np.full((20, 2, 32, 32), 0.5)
    planes[:, 1, 4, 3] = 1
    savemat(tmp_path / "DATA_Htestin.mat", {"HT": planes.reshape(20, -1)})
    antennas, tones = np.ogrid[:32, -16:16]
    wave = 0.5j / 32 * np.exp(2j * np.pi * (4 * antennas - 3 * tones) / 32)
    np.testing.assert_allclose(load(tmp_path / "DATA_Htestin.mat").channels[7, 0], wave, atol=1e-7)


def test_mat_saves_routes_are_summed_and_its_sectors_kept_apart(tmp_path):
    gains = np.stack([CSI, 2 * CSI], -1).reshape(2, 6, 4, 6, 2).transpose(0, 2, 3, 4, 1)
    saved = {"ChannelDims": [2, 2, 1, 1]}
    for number, (sign, route) in enumerate([(1, 0), (1, 1), (-1, 0), (-1, 1)], 1):
        link = {"Coeffs": sign * gains[route], "Delays": np.outer([0, 5e-6], np.ones(6))}
        link |= {"rx_position": PLACES.reshape(2, 6, 3)[route].T, "tx_position": [[0], [0], [9]]}
        saved |= {f"channel_{number:05}_{k}": v for k, v in (link | {"Name": "Tx1_Rx1"}).items()}
    savemat(tmp_path / "q.mat", saved)
    assert_holds(load(tmp_path / "q.mat", bs=2), -3 * CSI)
    wide = load(tmp_path / "q.mat", subcarriers="0:2", subcarrier_spacing_hz=1e5)
    assert_holds(wide, np.stack([3 * CSI, -CSI], -1))


@pytest.mark.parametrize(
    ("second", "carrier"), [({"CenterFrequency": 28e9}, 28e9), ({"tx_orientation": [0, 0, 2]}, 2e9)]
)
def test_quadriga_libs_bands_and_sectors_are_stations_and_no_user_is_lost(
    tmp_path, second, carrier
):
    with h5py.File(tmp_path / "q.h5", "w") as file:
        for number, own in enumerate([{}, second], 1):
            link = file.create_group(f"channel_{number}")
            link.attrs.update(
                {"NumSnap": 12, "CenterFrequency": 2e9, "tx_position": [0, 0, 9]} | own
            )
            link["rx_position"] = PLACES
            for snapshot in (0, 1, *range(3, 11)):
                gains = number * CSI[snapshot].T[None]
                link[f"Snap_{snapshot}/coeff_re"] = gains.real
                link[f"Snap_{snapshot}/coeff_im"] = gains.imag
    data = load(tmp_path / "q.h5", bs=2)
    assert_holds(data, 2 * CSI * ~np.isin(range(12), [2, 11])[:, None, None])
    assert data.carrier_hz == carrier


@pytest.mark.parametrize(
    ("version", "name"), [(2, "site.params.mat"), (3, "params.mat"), (4, "params.json")]
)
def test_a_dynamic_scenarios_parameters_lie_above_its_scenes(scenario, tmp_path, version, name):
    folder = scenario(version)
    whole = load(folder)
    (folder / name).rename(tmp_path / name)
    assert_holds(load(folder), whole.channels, whole.positions)
    with pytest.raises(InputError, match=r"has scenes. Name one's folder: .*site"):
        load(tmp_path)


def test_a_split_of_a_scenario_renders_only_its_users(scenario):
    folder, arrays = scenario(4), {"tx": "128x128", "rx": "8x8"}
    tracemalloc.start()
    train, test = split(folder, 1, 1, with_path=True, **arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert train.has_path.all()
    assert test.has_path.all()
    assert peak < 12 * train.channels.nbytes
