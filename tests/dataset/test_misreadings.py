"""Files that could be taken for something else are read right, or asked about."""

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file, savemat

from chanforge import ChannelSet, InputError, load
from chanforge.dataset.loading import load_positions

OFFSETS = np.array([-2e5, -1e5, 0, 1e5])
TONES = {"subcarriers": 4, "subcarrier_spacing_hz": 1e5}


def noise(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0]


@pytest.fixture
def opened(tmp_path, positions):
    def open_arrays(arrays, suffix=".npz", **options):
        path, arrays = tmp_path / f"drive{suffix}", {"pos": positions} | arrays
        arrays = {name: values for name, values in arrays.items() if values is not None}
        savemat(path, arrays) if suffix == ".mat" else np.savez(path, **arrays)
        return load(path, **options)

    return open_arrays


def assert_close(values, expected):
    assert values.shape == expected.shape
    np.testing.assert_allclose(values, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("scale", [1, 1e6, 1e9])
@pytest.mark.parametrize("parts", ["linear,radians", "db,degrees", "degrees,linear", "db,radians"])
def test_magnitude_and_phase_are_never_real_and_imaginary(opened, channels, parts, scale):
    h = channels * scale
    forms = {"linear": np.abs(h), "db": 20 * np.log10(np.abs(h))}
    forms |= {"radians": np.angle(h), "degrees": np.angle(h, deg=True) % 360}
    a, b = (forms[part] for part in parts.split(","))
    planes = {"csi": np.stack([a, b], -1)}
    for arrays, options in (
        (planes, {}),
        (planes, {"axes": "users,rx,tx,complex"}),
        ({"A": a, "B": b}, {"channels_name": "A,B"}),
    ):
        with pytest.raises(InputError, match=f"--parts real,imag.* {parts}"):
            opened(arrays, **options)
        assert_close(opened(arrays, parts=parts, **options).channels, h)


def test_the_names_of_a_magnitude_and_a_phase_are_evidence(opened, channels):
    assert_close(opened({"amp": np.abs(channels), "phase": np.angle(channels)}).channels, channels)
    assert_close(
        opened({"H": -channels, "amp": channels.real, "phase": channels.imag}).channels, -channels
    )
    polar = {
        "mag_dB": 20 * np.log10(np.abs(channels) * 1e12),
        "phase_deg": np.angle(channels, True),
    }
    assert_close(opened(polar).channels, channels * 1e12)
    with pytest.raises(InputError, match="linear,radians or db,radians"):
        opened({"amp": polar["mag_dB"], "phase": np.angle(channels)})


def test_a_power_beside_a_phase_is_a_squared_magnitude(opened, channels):
    phase = np.angle(channels)
    assert_close(opened({"power": np.abs(channels) ** 2, "phase": phase}).channels, channels)
    analyser = {"S21_dB": 20 * np.log10(np.abs(channels)), "S21_deg": np.degrees(phase)}
    assert_close(opened(analyser).channels, channels)
    with pytest.raises(InputError, match="linear,radians or power,radians"):
        opened({"gain": np.abs(channels), "phase": phase})


@pytest.mark.parametrize("shape", [(16, 32), (8, 100), (3, 30)])
def test_antennas_by_subcarriers_are_asked_about(opened, shape):
    h = noise(40, *shape)
    for options in ({}, {"tx": shape[0]}, {"tx": shape[1]}):
        with pytest.raises(InputError, match=r"antennas look like subcarriers.*--tx and --rx"):
            opened({"csi": h}, **options)
    assert_close(opened({"csi": h}, rx=1, tx=shape[0]).channels, h[:, None])
    assert_close(opened({"csi": h}, rx=shape[0], tx=shape[1]).channels, h)
    assert_close(opened({"channels": h}).channels, h)


def test_subcarriers_first_and_users_last_are_asked_about(opened):
    h = noise(40, 2, 16, 32)
    with pytest.raises(InputError, match="--axes subcarriers,rx,tx,users"):
        opened({"H": h.transpose(3, 1, 2, 0)}, ".mat")
    assert_close(opened({"H": h.transpose(3, 1, 2, 0)}, ".mat", rx=2, tx=16).channels, h)
    for shape in [(4, 32, 100), (4, 8, 64), (16, 64, 100)]:
        with pytest.raises(InputError, match="--axes rx,tx,users"):
            opened({"channels": noise(*shape), "pos": None}, ".mat")
    for band in ({"subcarrier_spacing": 312.5e3}, {"freq": np.arange(64.0)}):
        with pytest.raises(InputError, match="antennas look like subcarriers"):
            opened({"csi": noise(40, 8, 64)} | band)


def test_taps_become_subcarriers(opened):
    taps = noise(40, 1, 4, 16) * np.exp(-np.arange(16))
    response = taps @ np.exp(-2j * np.pi * np.outer(np.arange(16), np.arange(-8, 8)) / 16)
    assert_close(opened({"cir": taps}).channels, response)
    assert_close(opened({"h_time": taps}).channels, response)
    for name in ("H", "channels"):
        with pytest.raises(InputError, match="users,rx,tx,taps or --axes users,rx,tx,subcarriers"):
            opened({name: taps})
    comb = response * (np.arange(16) % 4 == 0)
    assert_close(opened({"channels": comb}).channels, comb)
    assert_close(opened({"H": taps}, axes="users,rx,tx,taps").channels, response)


def test_paths_are_summed_with_the_delays_beside_them(opened):
    gains, delays = noise(40, 2, 4, 3), np.abs(noise(40, 3)) * 1e-6
    response = np.einsum("urtp,upf->urtf", gains, np.exp(-2j * np.pi * delays[..., None] * OFFSETS))
    sionna = {"a": gains[:, :, None, :, :, None], "tau": delays[:, None]}
    quadriga = {"coeff": gains.transpose(1, 2, 3, 0), "delay_ns": delays.T * 1e9}
    each = np.broadcast_to(delays.T, (2, 4, 3, 40))
    for arrays in (sionna, quadriga, {"run_Coeffs": quadriga["coeff"], "run_Delays": each}):
        assert_close(opened(arrays).channels, gains.sum(3))
        assert_close(opened(arrays, **TONES).channels, response)
    for name in ("H", "channels"):
        with pytest.raises(InputError, match="could hold paths or subcarriers"):
            opened({name: gains, "tau": delays})
    with pytest.raises(InputError, match="--axes"):
        opened({"a": sionna["a"]})


def test_panels_counted_down_their_columns_are_renumbered(opened):
    ports = np.broadcast_to(np.arange(8) + 1j, (40, 1, 8))
    for arrays, options in (
        ({"cfr": ports[:, :, None, :, None, None]}, {}),
        ({"fr": ports.transpose(1, 2, 0)}, {}),
        ({"H": ports}, {"panel_order": "columns"}),
    ):
        panel = opened(arrays, tx="2x4", **options).channels[0].real.reshape(2, 4)
        assert panel.tolist() == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize(
    ("name", "order", "indices"),
    [("fr", None, [0, 1, 2, 3]), ("H", None, [-2, -1, 0, 1]), ("H", "fft", [0, 1, -2, -1])],
)
def test_the_carrier_is_where_the_tool_puts_it(opened, name, order, indices):
    data = opened({name: noise(2, 8, 4, 40)}, subcarrier_spacing_hz=1e5, subcarrier_order=order)
    assert (data.subcarrier_offsets_hz / 1e5).tolist() == indices


def test_frequencies_are_hertz_and_agree_with_the_file(opened):
    stated = {"channels": noise(40, 1, 2, 4), "carrier_hz": 3.5e9}
    stated["subcarrier_offsets_hz"] = OFFSETS[::-1]
    for options, message in (
        ({"carrier_hz": 28}, "Give hertz"),
        ({"subcarrier_spacing_hz": 30}, "Give hertz"),
        ({"carrier_hz": 28e9}, "file says 3.5e\\+09"),
        ({"subcarrier_spacing_hz": 3e4}, "file says 100000"),
    ):
        with pytest.raises(InputError, match=message):
            opened(stated, **options)
    same = opened(stated, carrier_hz=3.5e9, subcarrier_spacing_hz=1e5)
    assert same.subcarrier_offsets_hz.tolist() == OFFSETS[::-1].tolist()
    named = opened({"H": stated["channels"], "fc_GHz": 3.5, "scs_kHz": 100})
    assert (named.carrier_hz, named.subcarrier_offsets_hz.tolist()) == (3.5e9, OFFSETS.tolist())


def test_a_list_of_frequencies_gives_the_band(opened):
    h = {"csi": noise(40, 1, 2, 4)}
    for listed, options, carrier in (
        ({"frequencies": OFFSETS}, {}, None),
        ({"freq_GHz": 3.5 + OFFSETS / 1e9}, {}, 3.5e9),
        ({"f": 3.5e9 + OFFSETS}, {"carrier_hz": 3.5e9}, 3.5e9),
    ):
        data = opened(h | listed, ".mat", **options)
        assert data.carrier_hz == pytest.approx(carrier)
        assert_close(data.subcarrier_offsets_hz, OFFSETS)
    assert opened(h | {"subcarriers": np.arange(4)}).subcarrier_offsets_hz is None
    for options in ({"subcarrier_spacing_hz": 3e4}, {"carrier_hz": 28e9}):
        with pytest.raises(InputError, match="the file says"):
            opened(h | {"f": 3.5e9 + OFFSETS}, **options)


def test_a_unit_may_be_an_attribute_or_a_variable(opened, tmp_path, channels, positions):
    found = [
        opened({"H": channels, "pos": positions * 1e3, "units": "mm"}, s) for s in (".npz", ".mat")
    ]
    for owner in ("pos", "/"):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.update(H=channels, pos=positions * 100)
            file[owner].attrs["units"] = "cm"
        found.append(load(tmp_path / "a.h5"))
    with netcdf_file(tmp_path / "a.nc", "w") as file:
        for name, length in (("user", 40), ("antenna", 8), ("axis", 3)):
            file.createDimension(name, length)
        for part in ("real", "imag"):
            file.createVariable(f"csi_{part}", "d", ("user", "antenna"))[:] = getattr(
                channels[:, 0], part
            )
        stored = file.createVariable("pos", "d", ("user", "axis"))
        stored[:], stored.units = positions * 1e3, "mm"
    for data in [*found, load(tmp_path / "a.nc")]:
        assert_close(data.positions, positions)


def test_a_station_beside_millimetres_is_asked_about(opened, channels, positions):
    arrays = {"H": channels, "pos": None, "pos_mm": positions * 1e3, "bs_position": [0, 0, 2500]}
    with pytest.raises(InputError, match="bs_position could be in metres"):
        opened(arrays)
    assert opened(arrays, bs_position="0,0,2.5").bs_position.tolist() == [0, 0, 2.5]


def test_row_numbers_in_an_array_are_no_coordinate(opened, channels, positions):
    numbered = np.column_stack([np.arange(1, 41), positions[:, :2]])
    assert_close(opened({"H": channels, "pos": numbered}).positions[:, :2], positions[:, :2])
    line = numbered * [1, 1, 0]
    assert_close(opened({"H": channels, "pos": line}).positions, line)


def test_units_of_length_are_taken_from_names_or_the_option(opened, channels, positions):
    named = {"H": channels, "pos": None, "pos_mm": positions * 1e3}
    for data in (
        opened(named),
        opened(named, position_units="mm"),
        opened({"H": channels, "pos": positions * 100}, position_units="cm"),
    ):
        assert_close(data.positions, positions)
    with pytest.raises(InputError, match="a unit of their own"):
        opened(named, position_units="cm")


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("x (in),y (in),z (in)", 0.0254),
        ("Positions in mm\nx,y,z", 1e-3),
        ("Receiver sites (x y z)", 1),
        ("Sites (x y z) in cm", 1e-2),
        ("x (mm) y (mm) z (mm)", 1e-3),
        ("place in x,place in y,place in z", 1),
        ("Measured in Ghent\nx,y,z", 1),
    ],
)
def test_a_tables_header_gives_its_unit(tmp_path, positions, header, unit):
    delimiter = "," if "," in header else " "
    np.savetxt(tmp_path / "p.txt", positions / unit, "%.9g", delimiter, header=header, comments="")
    assert_close(load_positions(tmp_path / "p.txt"), positions)


@pytest.mark.parametrize("header", ["index,x,y,z", ",x,y,z", ""])
def test_rows_numbered_out_of_order_are_asked_about(opened, tmp_path, channels, positions, header):
    rows = np.column_stack([np.arange(40), positions])[np.random.default_rng(0).permutation(40)]
    np.savetxt(tmp_path / "p.csv", rows, "%.9g", ",", header=header, comments="")
    given = {"arrays": {"H": channels}, "positions": tmp_path / "p.csv"}
    with pytest.raises(InputError, match=r"p.csv: .*numbered or --position-order listed"):
        opened(**given)
    assert_close(opened(**given, position_order="numbered").positions, positions)
    assert_close(opened(**given, position_order="listed").positions, rows[:, 1:])


def test_a_column_without_a_unit_beside_millimetres_is_asked_about(tmp_path):
    (tmp_path / "p.csv").write_text("x_mm,y_mm,z\n1000,2000,1.5\n")
    with pytest.raises(InputError, match="z could be in metres"):
        load_positions(tmp_path / "p.csv")


def test_an_empty_cell_is_blamed_on_its_table_and_line(opened, tmp_path, channels):
    (tmp_path / "p.csv").write_text("x,y\n1,2\n3,\n5,60\n")
    with pytest.raises(InputError, match=r"^\S*p.csv, line 3: .*--drop-invalid"):
        opened({"channels": channels[:3]}, positions=tmp_path / "p.csv")


def test_a_short_track_in_metres_is_not_taken_for_degrees(opened, tmp_path, channels, caplog):
    track = np.array([60, 40, 1.5]) + np.outer(range(40), [0.01, 0, 0])
    np.savetxt(tmp_path / "at.csv", track, "%.4f", ",", header="x,y,z", comments="")
    assert_close(load_positions(tmp_path / "at.csv", ChannelSet(channels).description()), track)
    data = opened({"channels": channels, "positions": track, "rx_shape": 4, "pos": None})
    assert_close(data.require_positions(), track)
    assert not caplog.text
