"""Any channel set, in any format and axis order, reads back equal."""

import tracemalloc
from functools import partial
from itertools import permutations

import h5py
import numpy as np
import pytest
from scipy.io import loadmat, savemat

from chanforge import ChannelSet, load
from chanforge.dataset.loading import opened
from chanforge.formats import hdf5, matlab
from chanforge.formats.npy import write_npz


def write_chunked(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(f"run/{name}", data=values, chunks=True, compression="gzip")


def trimmed(arrays):
    """As MATLAB holds them: without trailing axes of length 1."""
    for name, values in arrays.items():
        while values.ndim > 2 and values.shape[-1] == 1:
            values = values[..., 0]
        yield name, values


WRITERS = {
    "plain.npz": write_npz,
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "fortran.npz": lambda path, a: np.savez(path, **{k: v.copy("F") for k, v in a.items()}),
    "big-endian.npz": lambda path, a: write_npz(
        path, {k: v.astype(v.dtype.newbyteorder(">")) for k, v in a.items()}
    ),
    "plain.h5": hdf5.write_hdf5,
    "chunked.h5": write_chunked,
    "v6.mat": lambda path, arrays: savemat(path, dict(trimmed(arrays))),
    "v7.mat": partial(savemat, do_compression=True),
    "struct.mat": lambda path, arrays: savemat(path, {"site": arrays}),
    "v73.mat": lambda path, arrays: hdf5.write_mat73(path, dict(trimmed(arrays))),
}


def random_set(rng, users=None):
    rx, tx = (tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist()) for _ in range(2))
    tones = rng.integers(1, 5, rng.integers(2)).tolist()
    shape = (users or int(rng.integers(1, 14)), np.prod(rx), np.prod(tx), *tones)
    channels = rng.normal(size=(*shape, 2)) @ [1, 1j] * 10.0 ** rng.integers(-25, 5)
    channels[1:][rng.random(shape[0] - 1) < 0.3] = 0
    optional = {
        "positions": rng.uniform(0, 300, (shape[0], 3)) + np.array([4e5, 5.8e6, 0]),
        "bs_position": rng.normal(size=3),
        "carrier_hz": 28e9,
        "subcarrier_offsets_hz": rng.normal(size=tones) if tones else None,
        "synthetic": rng.random(shape[0]) < 0.5,
    }
    given = {name: value for name, value in optional.items() if users or rng.random() < 0.7}
    return ChannelSet(channels, rx_shape=rx, tx_shape=tx, **given)


@pytest.mark.parametrize("name", ["set.npz", "set.mat", "set.h5", "large.mat", "SET.NPZ"])
def test_what_we_write_reads_back_equal(tmp_path, monkeypatch, name):
    if name == "large.mat":
        monkeypatch.setattr(matlab, "MAX_V5_BYTES", 0)
    for seed in range(12):
        data = random_set(np.random.default_rng(seed))
        domain, normalise = ("antenna", "beamspace", "paper")[seed % 3], bool(seed % 2)
        data.save(tmp_path / name, domain=domain, normalise=normalise)
        back = load(tmp_path / name)
        assert back.channels.shape == data.channels.shape
        assert back.description() == data.description()
        np.testing.assert_array_equal(back.positions, data.positions)
        np.testing.assert_array_equal(back.synthetic, data.synthetic)
        allowed = 1e-12 if normalise or domain != "antenna" else 0
        errors = np.abs(back.channels.astype(complex) - data.channels).reshape(len(data), -1)
        assert (errors.max(1) ** 2 <= allowed * data.power).all()
    assert h5py.is_hdf5(tmp_path / name) == (name in ("set.h5", "large.mat"))
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", WRITERS)
def test_any_order_of_axes_reads_back_equal(tmp_path, name):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        data = random_set(rng, users=11)
        values = data.channels.astype(rng.choice(["c8", "c16"]))
        axes = ["users", "rx", "tx", "subcarriers"][: values.ndim]
        if seed % 3 == 1:
            values, axes = np.stack([values.real, values.imag], -1), [*axes, "complex"]
        order = rng.permutation(values.ndim)
        values = values.transpose(order).copy()
        arrays = {"G_Re": values.real, "G_Im": values.imag} if seed % 3 == 2 else {"G": values}
        arrays["Where"] = data.positions.T if seed % 2 else data.positions
        WRITERS[name](tmp_path / name, arrays)
        back = load(tmp_path / name, axes=[axes[axis] for axis in order])
        np.testing.assert_array_equal(back.channels, data.channels, strict=True)
        np.testing.assert_array_equal(back.positions, data.positions)
        with opened(tmp_path / name, axes=[axes[axis] for axis in order]) as source:
            some = source.take(np.array([9, 0, 4]))
        np.testing.assert_array_equal(some.channels, data.channels[[9, 0, 4]])
        np.testing.assert_array_equal(some.positions, data.positions[[9, 0, 4]])


def test_any_order_of_axes_in_a_npy_file_reads_back_equal(tmp_path, channels):
    for order in permutations(range(3)):
        for layout in "CF":
            np.save(tmp_path / "H.npy", channels.transpose(order).copy(layout))
            back = load(tmp_path / "H.npy", axes=[("users", "rx", "tx")[axis] for axis in order])
            np.testing.assert_array_equal(back.channels, channels)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("shape", [(4, 8), (2, 4, 6), (8, 1), (1, 4, 6)])
def test_the_users_are_found_on_any_axis(tmp_path, positions, name, shape):
    channels = (np.random.default_rng(0).normal(size=(40, *shape, 2)) @ [1, 1j]).astype("c8")
    for axis in range(channels.ndim):
        WRITERS[name](tmp_path / name, {"G": np.moveaxis(channels, 0, axis), "p": positions})
        np.testing.assert_array_equal(load(tmp_path / name).channels, channels, strict=True)


@pytest.mark.parametrize("name", [n for n in WRITERS if n != "chunked.h5"])
@pytest.mark.parametrize("axis", [0, 2])
def test_reading_takes_under_three_times_the_arrays_memory(tmp_path, name, axis):
    channels = np.random.default_rng(0).random((3000, 4, 64), np.float32).view(np.complex64)
    WRITERS[name](
        tmp_path / name, {"G": np.moveaxis(channels, 0, axis).copy(), "p": np.ones((3000, 3))}
    )
    tracemalloc.start()
    load(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert channels.nbytes < peak < 3 * channels.nbytes


def test_a_plane_wave_is_written_as_one_beam(tmp_path):
    rows, columns = np.indices((2, 4)).reshape(2, -1)
    wave = 3 * np.exp(2j * np.pi * columns / 4) * np.ones_like(rows)
    ChannelSet(wave[None, None], tx_shape=(2, 4)).save(tmp_path / "b.mat", domain="beamspace")
    stored = loadmat(tmp_path / "b.mat")
    assert "channels" not in stored
    expected = [[0, 0, 0, 0], [0, 0, 0, 3 * 8**0.5]]
    np.testing.assert_allclose(stored["beamspace"].reshape(2, 4), expected, atol=1e-6)


def test_the_papers_form_is_written_and_read(tmp_path, channels, caplog):
    beams = np.fft.fftshift(np.fft.fft2(channels), axes=(1, 2))
    peaks = np.abs(beams).max(axis=(1, 2), keepdims=True)
    planes = np.stack([beams.real, beams.imag], 1) / peaks[:, None]
    ChannelSet(channels, tx_shape=(2, 4)).save(tmp_path / "ours.npz", domain="paper")
    with np.load(tmp_path / "ours.npz") as stored:
        np.testing.assert_allclose(stored["paper_beamspace"], planes, atol=1e-6)

    np.save(tmp_path / "theirs.npy", planes[:3])
    back = load(tmp_path / "theirs.npy", domain="beamspace", tx="2x4")
    assert back.positions is None
    assert not caplog.text
    load(tmp_path / "theirs.npy", axes="users,complex,rx,tx")
    assert "Add --domain beamspace" in caplog.text
    np.testing.assert_allclose(back.channels, (channels / peaks)[:3] * 32**0.5, atol=1e-5)
