"""What is written in blocks, the usual libraries read as whole arrays."""

from itertools import pairwise

import h5py
import numpy as np
import pytest
from scipy.io import loadmat

from chanforge.formats import hdf5, matlab, npy
from chanforge.formats.blocks import Pending


def read_npz(path):
    with np.load(path) as file:
        return dict(file)


def read_hdf5(path):
    with h5py.File(path) as file:
        return {name: dataset[()] for name, dataset in file.items()}


def read_mat73(path):
    return {k: (v.view("c8") if v.dtype.names else v).T for k, v in read_hdf5(path).items()}


FORMATS = {
    "npz": (npy.write_npz, read_npz),
    "h5": (hdf5.write_hdf5, read_hdf5),
    "v5": (matlab.write_mat5, loadmat),
    "v7.3": (hdf5.write_mat73, read_mat73),
}


@pytest.mark.parametrize("name", FORMATS)
def test_any_blocks_give_the_whole_arrays(tmp_path, monkeypatch, name):
    write, read = FORMATS[name]
    for seed in range(20):
        rng = np.random.default_rng(seed)
        monkeypatch.setattr(hdf5, "_CHUNK_BYTES", int(2 ** rng.uniform(0, 14)))
        users = seed and int(rng.integers(1, 40))
        shape = (users, *rng.integers(1, 5, rng.integers(2, 4)).tolist())
        rows = {
            "channels": (rng.normal(size=(*shape, 2)) @ [1, 1j]).astype("c8"),
            "positions": rng.normal(size=(users, 3)),
            "flags": rng.random((users, 1)) < 0.5,
        }
        whole = {"a": rng.normal(size=(1, 3)), "odd": rng.normal(size=(3, 1)).astype("f4")}
        cuts = [0, *np.sort(rng.integers(0, users + 1, 4)), users]
        parts = ({k: v[start:stop] for k, v in rows.items()} for start, stop in pairwise(cuts))
        pending = {key: Pending(values.shape, values.dtype) for key, values in rows.items()}
        write(tmp_path / "file", pending | whole, parts)
        back = read(str(tmp_path / "file"))
        for key, values in (rows | whole).items():
            np.testing.assert_array_equal(back[key], values, strict=bool(users) and key != "flags")


@pytest.mark.parametrize("name", FORMATS)
def test_blocks_that_fall_short_are_no_success(tmp_path, name):
    with pytest.raises(ValueError, match="don't fill"):
        FORMATS[name][0](
            tmp_path / "file", {"a": Pending((3, 2), np.dtype("f8"))}, [{"a": np.ones((2, 2))}]
        )


def test_h5py_can_add_to_what_we_write(tmp_path):
    hdf5.write_hdf5(tmp_path / "set.h5", {"a": np.arange(9000.0), "scalar": np.array(2.5)})
    with h5py.File(tmp_path / "set.h5", "a") as file:
        file["labels"] = np.ones(9000)
    back = read_hdf5(tmp_path / "set.h5")
    assert (back["a"].sum(), back["scalar"], back["labels"].sum()) == (8999 * 4500, 2.5, 9000)
