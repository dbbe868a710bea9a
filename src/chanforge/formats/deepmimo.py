"""DeepMIMO scenario folders, in the layouts of versions 2, 3 and 4."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.containers import open_variables
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.rays import RAY_FIELDS, Mount, Scenario, choose_station, sum_rays
from chanforge.storage.inputs import check_input, reading

_V2_FILE = re.compile(r"(.+)\.(\d+)\.CIR\.mat")
_V3_FILE = re.compile(r"BS(\d+)_UE_(\d+)-(\d+)\.mat")
_V4_FILE = re.compile(r"power_t(\d+)_tx(\d+)_r(\d+)\.(npz|npy|mat)")


@dataclass(frozen=True, eq=False)
class _Source:
    """One base station's users. `rays` reads them a file at a time, in order."""

    users: int
    rays: Iterator[tuple[Float[np.ndarray, "7 users paths"], Float[np.ndarray, "users 3"]]]
    bs_position: np.ndarray
    carrier_hz: float | None
    origin: str


def is_scenario_file(path: Path) -> bool:
    return any(pattern.fullmatch(path.name) for pattern in (_V2_FILE, _V3_FILE, _V4_FILE))


def read_scenario(
    folder: Path, bs: int | None, rx: Mount, tx: Mount, offsets_hz: Float[np.ndarray, " tones"]
) -> Scenario:
    """The sum of all paths from base station `bs` to every user, in the scenario's order."""
    with reading(folder, "DeepMIMO scenario"):
        source = _open(folder, bs)
        shape = (source.users, len(rx.array), len(tx.array), len(offsets_hz))
        check_channel_shape(shape)
        channels, positions = np.zeros(shape, np.complex64), np.empty((source.users, 3))
        done = 0
        for rays, places in source.rays:
            users = slice(done, done + len(places))
            if rays.shape[1] != len(places) or users.stop > source.users:
                raise ValueError("its files disagree on the number of users")
            sum_rays(rays, rx, tx, offsets_hz, channels[users])
            positions[users], done = places, users.stop
        if done != source.users:
            raise ValueError("its files disagree on the number of users")
    station = source.bs_position.ravel()[:3].astype(np.float64)
    return Scenario(channels, positions, station, source.carrier_hz, source.origin)


def _open(folder: Path, bs: int | None) -> _Source:
    names = sorted(entry.name for entry in folder.iterdir())
    for pattern, opener in ((_V4_FILE, _open_v4), (_V3_FILE, _open_v3), (_V2_FILE, _open_v2)):
        if files := [match for name in names if (match := pattern.fullmatch(name))]:
            return opener(folder, files, bs)
    raise InputError(
        "this folder holds no DeepMIMO rays (power_t*_tx*_r*, BS*_UE_*.mat or *.CIR.mat). "
        "Name a file, or the folder that has them: for a dynamic scenario, one scene's."
    )


def _open_v4(folder: Path, files: list[re.Match[str]], bs: int | None) -> _Source:
    with reading(folder / "params.json", "JSON file"):
        params = json.loads(check_input(folder / "params.json").read_bytes())
    sets = params.get("txrx_sets", {})
    # Base stations also receive from each other, and those links are not users.
    files = [f for f in files if not sets.get(f"txrx_set_{int(f[3])}", {}).get("is_tx")] or files
    stations = sorted({(int(f[1]), int(f[2])) for f in files})
    number, origin = choose_station(list(range(1, len(stations) + 1)), bs)
    files = [f for f in files if (int(f[1]), int(f[2])) == stations[number - 1]]
    # A matrix may be there in several formats.
    grids = {int(f[3]): f[0].removeprefix("power") for f in files}.values()

    def matrix(field: str, grid: str) -> np.ndarray:
        return _only_array(folder / f"{field}{grid}")

    places = [matrix("rx_pos", grid).reshape(-1, 3) for grid in grids]
    rays = (np.stack([matrix(field, grid) for field in RAY_FIELDS]) for grid in grids)
    return _Source(
        sum(map(len, places)),
        zip(rays, places, strict=True),
        matrix("tx_pos", next(iter(grids))),
        params.get("rt_params", {}).get("frequency"),
        f"DeepMIMO v4, {origin}",
    )


def _open_v3(folder: Path, files: list[re.Match[str]], bs: int | None) -> _Source:
    number, origin = choose_station([int(f[1]) for f in files], bs)
    files = sorted((f for f in files if int(f[1]) == number), key=lambda f: int(f[2]))
    for start, file in zip([0, *(int(f[3]) for f in files)], files, strict=False):
        if int(file[2]) != start:
            raise InputError(
                f"the file with base station {number}'s users from {start} on is missing. "
                "Copy the whole scenario again."
            )
    carrier_hz, transmit_dbm = _parameters(folder / "params.mat")
    users = int(files[-1][3])
    # Each grid is its first row, its last row, and the users in a row.
    first, last, width = (
        _loadmat(folder / "params.mat", "user_grids").get("user_grids", np.zeros((1, 3))).T
    )
    if users < (listed := int((last - first + 1) @ width)):
        logging.getLogger(__name__).warning(
            f"{folder}: params.mat lists {listed:,} users, and the files end after {users:,}."
        )

    def rays(path: Path) -> tuple[np.ndarray, np.ndarray]:
        # A dual-polarised scenario has four sets of rays; DeepMIMO's own default is VV.
        content = _loadmat(path, "channels", "channels_VV", "rx_locs")
        cells = content.get("channels", content.get("channels_VV")).ravel()
        paths = [cell["p"].item()[:7] for cell in cells]
        counts = np.array([p.shape[1] if p.size else 0 for p in paths])
        flat = np.concatenate([np.zeros((7, 0), np.float32), *(p for p in paths if p.size)], 1)
        return _padded(flat, counts, transmit_dbm), content["rx_locs"][:, :3]

    station = _loadmat(folder / files[0][0], "tx_loc").get("tx_loc")
    if station is None:
        station = _loadmat(folder / f"BS{number}_BS.mat", "rx_locs")["rx_locs"][number - 1]
    parts = (rays(folder / file[0]) for file in files)
    return _Source(users, parts, station, carrier_hz, f"DeepMIMO v3, {origin}")


def _open_v2(folder: Path, files: list[re.Match[str]], bs: int | None) -> _Source:
    number, origin = choose_station([int(f[2]) for f in files], bs)
    name = files[0][1]
    carrier_hz, transmit_dbm = _parameters(folder / f"{name}.params.mat")
    places = _only_array(folder / f"{name}.Loc.mat")[:, 1:4]
    streams = [
        _only_array(folder / f"{name}.{number}.{part}.mat").ravel()
        for part in ("CIR", "DoA", "DoD")
    ]
    # After the number of users, each has its index, its number of paths, and four values a path.
    is_path, counts, start = np.zeros(len(streams[0]), bool), np.zeros(len(places), int), 1
    for user in range(len(places)):
        counts[user] = streams[0][start + 1]
        stop = start + 2 + 4 * counts[user]
        is_path[start + 2 : stop], start = True, stop
    cir, arrival, departure = (stream[is_path].reshape(-1, 4).T for stream in streams)
    rays = _padded(np.vstack([cir[1:], arrival[1:3], departure[1:3]]), counts, transmit_dbm)
    station = _only_array(folder / f"{name}.TX_Loc.mat")[number - 1, 1:4]
    return _Source(
        len(places), iter([(rays, places)]), station, carrier_hz, f"DeepMIMO v2, {origin}"
    )


def _padded(
    flat: Float[np.ndarray, "7 rays"], counts: np.ndarray, transmit_dbm: float
) -> Float[np.ndarray, "7 users paths"]:
    present = np.arange(counts.max(initial=1)) < counts[:, None]
    rays = np.full((7, *present.shape), np.nan, flat.dtype)
    rays[:, present] = flat
    rays[2] -= transmit_dbm
    return rays


def _parameters(path: Path) -> tuple[float, float]:
    content = _loadmat(path, "carrier_freq", "transmit_power")
    return float(content["carrier_freq"].item()), float(content["transmit_power"].item())


def _only_array(path: Path) -> np.ndarray:
    with open_variables(path) as variables:
        if variables[0].problem:
            raise InputError(f"{variables[0].name} holds {variables[0].problem}.")
        return variables[0].read()


def _loadmat(path: Path, *names: str) -> Any:
    from scipy.io import loadmat

    with reading(path, "MATLAB file"), check_input(path).open("rb") as file:
        return loadmat(file, variable_names=names)
