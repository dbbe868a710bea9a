"""Time and peak memory of `load` and `save` beside the bare library call, for each format.

python benchmarks/reading.py [--shape 200000,4,32] [--only TEXT]
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, savemat

import chanforge
from chanforge.formats.hdf5 import write_mat73

Arrays = dict[str, np.ndarray]
REPEATS = 3
SAVED = ("npz", "HDF5", "MATLAB v6")


def read_npz(path: Path) -> Arrays:
    with np.load(path) as file:
        return dict(file)


def read_hdf5(path: Path) -> Arrays:
    with h5py.File(path) as file:
        return {name: dataset[()] for name, dataset in file.items()}


def write_npz(path: Path, arrays: Arrays) -> None:
    np.savez(path, **arrays)


def write_hdf5(path: Path, arrays: Arrays) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_npy(path: Path, arrays: Arrays) -> None:
    np.save(path, arrays["H"])


def write_packed_mat73(path: Path, arrays: Arrays) -> None:
    """Compressed in chunks, as MATLAB saves it unless told otherwise."""
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values.T, compression=1).attrs["MATLAB_class"] = (
                b"double"
            )


FORMATS: dict[str, tuple[str, Callable[[Path, Arrays], None], Callable[[Path], Any]]] = {
    "npz": (".npz", write_npz, read_npz),
    "npz, compressed": (".npz", lambda path, arrays: np.savez_compressed(path, **arrays), read_npz),
    "npy": (".npy", write_npy, np.load),
    "HDF5": (".h5", write_hdf5, read_hdf5),
    "MATLAB v6": (".mat", savemat, loadmat),
    "MATLAB v7": (".mat", partial(savemat, do_compression=True), loadmat),
    "MATLAB v7.3": (".mat", write_packed_mat73, read_hdf5),
    "MATLAB v7.3, uncompressed": (".mat", write_mat73, read_hdf5),
}


def layouts(shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray, list[str]]]:
    values = np.random.default_rng(0).standard_normal((*shape, 2), np.float32)
    channels, axes = values.view(np.complex64)[..., 0], ["users", "rx", "tx", "subcarriers"]
    axes = axes[: len(shape)]
    yield "users first", channels, axes
    yield "users last", np.moveaxis(channels, 0, -1).copy(), [*axes[1:], "users"]
    yield "users first, double", channels.astype(np.complex128), axes


def cpu_seconds(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(name: str, bare: Callable[[], Any], ours: Callable[[], Any], size: int) -> None:
    times = [[cpu_seconds(bare), cpu_seconds(ours)] for _ in range(REPEATS)]
    theirs, own = np.min(times, axis=0)
    row = f"{theirs:.3f} | {own:.3f} | {own / theirs:.1f} | {peak_bytes(ours) / size:.2f}"
    print(f"| {name} | {row} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="200000,4,32", help="users,rx,tx[,subcarriers]")
    parser.add_argument("--only", default="", help="run the rows that contain this text")
    arguments = parser.parse_args()
    shape = tuple(map(int, arguments.shape.split(",")))
    positions = np.random.default_rng(1).uniform(0, 500, (shape[0], 3))
    print("| Task | Bare call (s) | chanforge (s) | Ratio | Peak memory / array |")
    print("|---|---|---|---|---|")
    for layout, channels, axes in layouts(shape):
        arrays = {"H": channels, "xyz": positions}
        for name, (suffix, write, read) in FORMATS.items():
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "site" + suffix)
                if arguments.only in (task := f"load {name}, {layout}"):
                    write(path, arrays)
                    load = partial(chanforge.load, path, axes=axes)
                    compare(task, partial(read, path), load, channels.nbytes)
                saved = layout == "users first" and name in SAVED
                if saved and arguments.only in (task := f"save {name}"):
                    save = partial(chanforge.ChannelSet(channels, positions).save, path)
                    compare(task, partial(write, path, arrays), save, channels.nbytes)


if __name__ == "__main__":
    main()
