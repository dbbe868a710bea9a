"""inspect, convert and split as a user meets them."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from chanforge import ChannelSet, load

RNG = np.random.default_rng(0)
CHANNELS = (RNG.normal(size=(40, 4, 8, 2)) @ [1e-5, 1e-5j]).astype(np.complex64)
POSITIONS = RNG.uniform(-100, 100, (40, 3))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_inspect_counts_what_is_there(cli):
    channels, positions = np.full((12, 2, 2), 5e-4j), np.arange(36.0).reshape(12, 3)
    channels[:3], positions[5] = 0, positions[4]
    channels[3] *= -10
    savemat("drive.mat", {"H": channels.transpose(1, 2, 0), "p": positions})
    summary = json.loads(cli("inspect", "drive.mat", "--json").out)
    assert (summary["shape"], summary["no_path"]) == ([12, 2, 2], 3)
    assert (summary["duplicate_channels"], summary["duplicate_positions"]) == (7, 1)
    assert summary["gain_db"] == pytest.approx({"min": -60, "median": -60, "max": -40})
    assert (summary["extent"]["x"]["min"], summary["extent"]["x"]["max"]) == (0, 33)
    text = cli("inspect", "drive.mat").out
    assert "H (2, 2, 12) as (rx, tx, users)" in text
    assert "3 users (25%)" in text


@pytest.mark.parametrize(
    ("channels", "positions", "kinds"),
    [
        (CHANNELS, POSITIONS, set()),
        (CHANNELS, None, {"no_positions"}),
        (CHANNELS[:5], POSITIONS[:5], {"few_users"}),
        (CHANNELS * 0, POSITIONS, {"few_users"}),
        (CHANNELS.real, POSITIONS, {"real_valued"}),
        (CHANNELS[[0] * 40], POSITIONS, {"constant"}),
        (CHANNELS[[0, *range(39)]], POSITIONS, {"duplicates"}),
        (CHANNELS[:, [0, 1, 2, 1]], POSITIONS, {"identical_antennas"}),
        (CHANNELS * (np.arange(8) > 1), POSITIONS, {"dead_antennas"}),
        (CHANNELS / np.abs(CHANNELS).max((1, 2), keepdims=True), POSITIONS, {"normalised"}),
        (np.stack([CHANNELS.real, CHANNELS.imag], 3) * 1e4 + 0.5, POSITIONS, {"offset"}),
        (CHANNELS * 1e4 + 0.5 + 0.5j, POSITIONS, {"offset"}),
        (CHANNELS, POSITIONS * 0, {"one_position"}),
        (CHANNELS, (POSITIONS + 5e6).astype(np.float32), {"coarse_positions"}),
    ],
)
def test_inspect_finds_what_will_hurt_and_nothing_else(cli, channels, positions, kinds):
    np.savez("a.npz", channels=channels, **({} if positions is None else {"xyz": positions}))
    summary = json.loads(cli("inspect", "a.npz", "--json").out)
    assert {warning["kind"] for warning in summary["warnings"]} == kinds
    assert cli("inspect", "a.npz").out.count("Warning:") == len(kinds)


@pytest.mark.parametrize(
    ("data", "name", "magic"),
    [
        (ChannelSet(CHANNELS * (POSITIONS[:, :1, None] > 0), POSITIONS), "a.png", b"\x89PNG"),
        (ChannelSet(CHANNELS[:1, :1, :, None]), "a.svg", b"<?xml"),
    ],
)
def test_inspect_draws_with_or_without_positions(cli, tmp_path, data, name, magic):
    data.save("a.npz")
    assert cli("inspect", "a.npz", "--plot", name).status == 0
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_inspect_imports_nothing_heavy():
    ChannelSet(CHANNELS, POSITIONS).save("a.npz")
    script = "import sys; from chanforge.cli.main import main; main(['inspect', 'a.npz'])"
    script += "; print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "40 users" in out
    assert not {"torch", "scipy", "matplotlib", "sklearn"} & set(out.split())


def test_names_in_a_file_stay_text(cli):
    np.savez("a.npz", **{"[red]\x1b[2JH": CHANNELS})
    for result in (cli("inspect", "a.npz").out, cli("convert", "a.npz", "b.npz").err):
        assert "[red]\\x1b[2JH" in result


def test_split_writes_both_sets_or_neither(cli, tmp_path):
    ChannelSet(CHANNELS, POSITIONS).save("all.npz")
    for names in (("a.mat", "missing/b.h5"), ("a.mat", "./a.mat"), ("a.mat", "all.npz")):
        assert cli("split", "all.npz", *names, "--count", 10).status == 2
        assert [path.name for path in tmp_path.iterdir()] == ["all.npz"]
    assert cli("split", "all.npz", "a.mat", "b.h5", "--count", 10).status == 0
    assert (len(load("a.mat")), len(load("b.h5"))) == (10, 30)


def huge_npy(path):
    with path.open("wb") as file:
        header = {"descr": "<c8", "fortran_order": False, "shape": (10**7, 1024, 1024)}
        np.lib.format.write_array_header_1_0(file, header)


def huge_npz(path):
    huge_npy(path)
    content = path.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("channels.npy", content)


def huge_mat(path):
    savemat(path, {"H": CHANNELS})
    shapes = (np.int32(shape).tobytes() for shape in ([40, 4, 8], [10**7, 1024, 1024]))
    path.write_bytes(path.read_bytes().replace(*shapes))


def hollow_hdf5(shape):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("channels", shape, "c8", chunks=(1, 4, 8))

    return write


def zipped(name):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, "content")

    return write


def raw(content):
    return lambda path: path.write_bytes(content)


def arrays(**content):
    return lambda path: np.savez(path, **content)


BAD_FILES = [
    ("a.npz", lambda path: None, "no such file"),
    ("a.mat", raw(b""), "empty"),
    ("a.mat", raw(b"<html>Not found</html>"), "not a .mat file"),
    ("a.mat", raw(b"# Created by Octave 7"), "save -v7"),
    ("a.npz", raw(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
    ("a.csv", raw(b"x,y\n1,2"), "goes with --positions"),
    ("a.pkl", raw(pickle.dumps(CHANNELS)), "pickled"),
    ("a.pt", zipped("archive/data.pkl"), "pickled"),
    ("a.xlsx", zipped("xl/workbook.xml"), "save it as CSV"),
    ("a.safetensors", raw(bytes(8) + b'{"a":1}'), "chanforge sample"),
    ("a", lambda path: path.mkdir(), "no DeepMIMO rays"),
    ("a.npy", lambda path: np.save(path, {"H": CHANNELS}), "pickled"),
    ("a.npz", arrays(channels=np.array([CHANNELS, None], object), p=POSITIONS), "np.stack"),
    ("a.npz", arrays(positions=POSITIONS), "no array of channels"),
    ("a.npz", arrays(channels=CHANNELS[:0]), "holds no channels"),
    ("a.npz", arrays(P=np.abs(CHANNELS) ** 2, p=POSITIONS), "without phase"),
    ("a.npz", arrays(P=np.abs(CHANNELS[:, :2]), p=POSITIONS), "without phase"),
    ("a.npz", arrays(rsrp=20 * np.log10(np.abs(CHANNELS[:, 0])), p=POSITIONS), "without phase"),
    ("a.npz", arrays(H=CHANNELS, ue_loc=POSITIONS[:39]), "match the 39 positions"),
    ("a.npz", arrays(H=np.ones((40, 2, 3, 4, 5), complex), p=POSITIONS), "more axes"),
    ("a.npy", huge_npy, "claims 83,886,080,000,000 bytes"),
    ("a.npz", huge_npz, "claims 83,886,080,000,000 bytes"),
    ("a.mat", huge_mat, "damaged"),
    ("a.h5", hollow_hdf5((10**7, 1024, 1024)), "83,886 GB of memory"),
    ("a.h5", hollow_hdf5((10**9, 4, 8)), "limit is 100,000,000"),
    ("a.h5", hollow_hdf5((10**4, 4, 8)), "the file holds 0"),
]


@pytest.mark.parametrize(("name", "write", "cause"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_a_bad_file_gets_a_message_and_leaves_nothing(cli, tmp_path, name, write, cause):
    write(tmp_path / name)
    result = cli("convert", name, "out.npz")
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith(f"Error: {name}: ")
    assert cause in result.err
    assert {path.name for path in tmp_path.iterdir()} <= {name}


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.h5", "packed.mat"])
def test_a_file_cut_anywhere_is_refused(cli, tmp_path, name):
    ChannelSet(CHANNELS, POSITIONS).save(name)
    if name == "packed.mat":
        savemat(name, {"H": CHANNELS, "p": POSITIONS}, do_compression=True)
    whole = (tmp_path / name).read_bytes()
    for length in [1, 60, 128, 131, *range(150, len(whole), 1499), len(whole) - 1]:
        (tmp_path / name).write_bytes(whole[:length])
        result = cli("inspect", name)
        assert result.status == 2
        assert "truncated" in result.err


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_a_flipped_bit_is_caught_where_the_format_has_a_checksum(cli, tmp_path, name):
    buffer = io.BytesIO()
    if name == "a.npz":
        np.savez(buffer, H=CHANNELS)
    else:
        savemat(buffer, {"H": CHANNELS}, do_compression=True)
    for place in (1000, 5000, 9000):
        damaged = bytearray(buffer.getvalue())
        damaged[place] ^= 1
        (tmp_path / name).write_bytes(damaged)
        assert "damaged" in cli("inspect", name).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.npz"], "would replace an input"),
        (["p.npz", "--positions", "p.npz"], "would replace an input"),
        (["b.csv"], "Use .npz, .mat or .h5"),
        (["b.npz", "--out-domain", "angles"], "antenna, beamspace, paper"),
        (["b.npz", "--axes", "users,rx"], "names 2 axes"),
        (["b.npz", "--axes", "users,rx,rx"], "each axis once"),
        (["b.npz", "--axes", "users,_,tx"], "has length 4"),
        (["b.npz", "--channels-name", "G"], "no variable is called 'G'"),
        (["b.npz", "--tx", "4x4"], "16 antennas, but the channels have 8"),
        (["b.npz", "--bs-position", "1,2"], "--bs-position 0,0,25"),
        (["b.npz", "--subcarriers", "8"], "only to scenarios"),
    ],
)
def test_a_bad_option_gets_a_message_and_changes_nothing(cli, tmp_path, arguments, cause):
    ChannelSet(CHANNELS).save("a.npz")
    np.savez("p.npz", POSITIONS)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("convert", "a.npz", *arguments)
    assert result.status == 2
    assert cause in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
