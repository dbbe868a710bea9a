"""Small scenarios in each of DeepMIMO's layouts, all with the same rays."""

import json
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

USERS, PATHS, TRANSMIT_DBM = 12, 5, 7.0
FIELDS = ("phase", "delay", "power", "aoa_az", "aoa_el", "aod_az", "aod_el")
STATIONS = np.array([[0.0, 0, 10], [50, 20, 6]])


@pytest.fixture
def rays():
    """For two base stations: (field, user, path) padded with NaN, with gains in dB."""
    rng = np.random.default_rng(0)
    low, high = [-180, 0, -110, -180, 0, -180, 0], [180, 1e-6, -80, 180, 180, 180, 180]
    values = np.moveaxis(rng.uniform(low, high, (2, USERS, PATHS, 7)), 3, 1).astype(np.float32)
    counts = np.arange(USERS) % (PATHS + 1)
    values[:, :, np.arange(PATHS) >= counts[:, None]] = np.nan
    positions = rng.uniform(0, 100, (USERS, 3)).astype(np.float32)
    return SimpleNamespace(values=values, counts=counts, positions=positions, stations=STATIONS)


@pytest.fixture
def scenario(rays, tmp_path):
    """Write `rays` into the folder "site", as a scenario of the given version."""

    def write(version, **options):
        folder = tmp_path / "site"
        folder.mkdir()
        {2: write_v2, 3: write_v3, 4: write_v4}[version](folder, rays, **options)
        return folder

    return write


def parameters():
    return {
        "carrier_freq": 28e9,
        "transmit_power": TRANSMIT_DBM,
        "num_BS": 2,
        "user_grids": [[1, 1, USERS]],
        "doppler_available": 0,
        "dual_polar_available": 0,
    }


def received(rays, station, user):
    paths = rays.values[station, :, user, : rays.counts[user]].copy()
    paths[2] += TRANSMIT_DBM
    return paths


def write_v2(folder, rays):
    def write(name, values):
        savemat(folder / f"site.{name}.mat", {"array_full": values})

    savemat(folder / "site.params.mat", parameters())
    write("Loc", np.column_stack([np.arange(1, USERS + 1), rays.positions]))
    write("TX_Loc", np.column_stack([[1, 2], STATIONS]))
    for station in range(2):
        for name, rows in (("CIR", [0, 1, 2]), ("DoA", [3, 4, 2]), ("DoD", [5, 6, 2])):
            stream = [USERS]
            for user, count in enumerate(rays.counts):
                paths = np.vstack([np.arange(1, count + 1), received(rays, station, user)[rows]])
                stream += [user + 1, count, *paths.T.ravel()]
            write(f"{station + 1}.{name}", np.array(stream, float))
        write(f"{station + 1}.LoS", np.ones(USERS + 1))
        write(f"{station + 1}.PL", np.ones((USERS, 2)))


def write_v3(folder, rays, edges=(0, 2, 10, USERS)):
    savemat(folder / "params.mat", parameters())
    for station in range(2):
        for start, stop in pairwise(edges):
            cells = np.empty((1, stop - start), object)
            for user in range(start, stop):
                paths = received(rays, station, user)
                cells[0, user - start] = {"p": np.vstack([paths, np.zeros_like(paths[:1])])}
            places = np.pad(rays.positions[start:stop], ((0, 0), (0, 2)))
            content = {"channels": cells, "rx_locs": places, "tx_loc": STATIONS[station]}
            savemat(folder / f"BS{station + 1}_UE_{start}-{stop}.mat", content)


def write_v4(folder, rays, suffix="npz"):
    def write(name, values):
        key, path = name.split("_t0")[0], folder / f"{name}.{suffix}"
        writers = {
            "npz": lambda: np.savez_compressed(path, **{key: values}),
            "npy": lambda: np.save(path, values),
            "mat": lambda: savemat(path, {key: values}),
        }
        writers[suffix]()

    sets = {
        "txrx_set_0": {"id": 0, "is_tx": False, "is_rx": True, "num_points": USERS},
        "txrx_set_1": {"id": 1, "is_tx": True, "is_rx": True, "num_points": 2},
    }
    params = {"rt_params": {"frequency": 28e9}, "txrx_sets": sets, "scene": {"num_scenes": 1}}
    (folder / "params.json").write_text(json.dumps(params | {"materials": {}}))
    for station in range(2):
        # Set 1 holds the links between the base stations.
        for receivers, places in enumerate((rays.positions, STATIONS)):
            link = f"t001_tx{station:03}_r{receivers:03}"
            for field, values in zip(FIELDS, rays.values[station], strict=True):
                write(f"{field}_{link}", values[: len(places)])
            write(f"rx_pos_{link}", places)
            write(f"tx_pos_{link}", STATIONS[station : station + 1])
