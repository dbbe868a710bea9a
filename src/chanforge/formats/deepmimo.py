"""DeepMIMO scenario folders, in the layouts of versions 2, 3 and 4."""

import json
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.containers import only_array
from chanforge.formats.contents import choose_station
from chanforge.formats.naming import listing
from chanforge.radio.arrays import phasors, unit_vectors
from chanforge.radio.paths import Paths
from chanforge.storage.inputs import check_input, reading

_V2_FILE = re.compile(r"(.+)\.(\d+)\.CIR\.mat")
_V3_FILE = re.compile(r"BS(\d+)_UE_(\d+)-(\d+)\.mat")
_V4_FILE = re.compile(r"power_t(\d+)_tx(\d+)_r(\d+)\.(npz|npy|mat)")
# Angles are in degrees, with the polar angle counted from the zenith, and power is a gain in dB.
_RAY_FIELDS = ("phase", "delay", "power", "aoa_az", "aoa_el", "aod_az", "aod_el")


@dataclass(frozen=True, eq=False)
class Scenario:
    """One base station's rays, padded with NaN. `params` is version 4's params.json."""

    rays: Float[np.ndarray, "7 users paths"]
    positions: np.ndarray
    bs_position: np.ndarray
    carrier_hz: float | None
    origin: str
    params: dict[str, Any] = field(default_factory=dict)
    # What `chanforge export` adds for each user: rx_facing, route and time_s.
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def paths(self, rows: np.ndarray) -> Paths:
        """The rays of these users, between vertical antennas."""
        rays = self.rays[:, rows].astype(float)
        real = ~np.isnan(rays[2])
        used = real.any(0)
        phase, delay, power, *degrees = np.where(real, rays, 0)[..., used]
        gains = np.zeros((*power.shape, 2, 2), np.complex64)
        gains[..., 0, 0] = real[:, used] * 10 ** (power / 20) * phasors(phase / 360)
        arrivals, departures = (
            unit_vectors(np.radians(azimuth), np.radians(90 - polar))
            for azimuth, polar in (degrees[:2], degrees[2:])
        )
        facings = np.radians(self.extras["rx_facing"][rows]) if "rx_facing" in self.extras else None
        return Paths(gains, delay, departures, arrivals, facings_rad=facings)


def is_scenario_file(path: Path) -> bool:
    return any(pattern.fullmatch(path.name) for pattern in (_V2_FILE, _V3_FILE, _V4_FILE))


def read_scenario(folder: Path, bs: int | None) -> Scenario:
    """The rays from base station `bs` to every user, in the scenario's order."""
    names = sorted(entry.name for entry in folder.iterdir())
    for pattern, read in ((_V4_FILE, _read_v4), (_V3_FILE, _read_v3), (_V2_FILE, _read_v2)):
        if files := [match for name in names if (match := pattern.fullmatch(name))]:
            scenario = read(folder, files, bs)
            if scenario.rays.shape[1] != len(scenario.positions):
                raise ValueError("its files disagree on the number of users")
            return scenario
    if scenes := sorted({path.parent for path in folder.glob("*/*") if is_scenario_file(path)}):
        raise InputError(f"this scenario has scenes. Name one's folder: {listing(scenes, 'or')}.")
    raise InputError(
        "this folder holds no DeepMIMO rays (power_t*_tx*_r*, BS*_UE_*.mat or *.CIR.mat) and no "
        "KU Leuven samples (channel_measurement_*.npy). Name a file, or the folder that has them."
    )


def _read_v4(folder: Path, files: list[re.Match[str]], bs: int | None) -> Scenario:
    with reading(path := _shared_file(folder, "params.json"), "JSON file"):
        params = json.loads(check_input(path).read_bytes())
    sets = params.get("txrx_sets", {})
    # Base stations also receive from each other, and those links are not users.
    files = [f for f in files if not sets.get(f"txrx_set_{int(f[3])}", {}).get("is_tx")] or files
    stations = sorted({(int(f[1]), int(f[2])) for f in files})
    number, origin = choose_station(range(1, len(stations) + 1), bs)
    files = [f for f in files if (int(f[1]), int(f[2])) == stations[number - 1]]
    # A matrix may be there in several formats.
    grids = list({int(f[3]): f[0].removeprefix("power") for f in files}.values())

    def joined(name: str) -> np.ndarray:
        return np.concatenate([only_array(folder / f"{name}{grid}").ravel() for grid in grids])

    rays = [np.stack([only_array(folder / f"{n}{grid}") for n in _RAY_FIELDS]) for grid in grids]
    extras = [n for n in ("rx_facing", "route", "time_s") if (folder / f"{n}{grids[0]}").exists()]
    return Scenario(
        _end_to_end(rays),
        joined("rx_pos").reshape(-1, 3),
        joined("tx_pos"),
        params.get("rt_params", {}).get("frequency"),
        f"DeepMIMO v4, {origin}",
        params,
        {name: joined(name) for name in extras},
    )


def _read_v3(folder: Path, files: list[re.Match[str]], bs: int | None) -> Scenario:
    number, origin = choose_station([int(f[1]) for f in files], bs)
    files = sorted((f for f in files if int(f[1]) == number), key=lambda f: int(f[2]))
    for start, file in zip([0, *(int(f[3]) for f in files)], files, strict=False):
        if int(file[2]) != start:
            raise InputError(
                f"the file with base station {number}'s users from {start} on is missing. "
                "Copy the whole scenario again."
            )
    params = _loadmat(_shared_file(folder, "params.mat"))
    # Each grid is its first row, its last row, and the users in a row.
    first, last, width = params.get("user_grids", np.zeros((1, 3))).T
    if (users := int(files[-1][3])) < (listed := int((last - first + 1) @ width)):
        logging.getLogger(__name__).warning(
            f"{folder}: params.mat lists {listed:,} users, and the files end after {users:,}."
        )
    rays, places = [], []
    for file in files:
        # A dual-polarised scenario has four sets of rays; DeepMIMO's own default is VV.
        content = _loadmat(folder / file[0], "channels", "channels_VV", "rx_locs", "tx_loc")
        cells = content.get("channels", content.get("channels_VV")).ravel()
        paths = [cell["p"].item()[:7] for cell in cells]
        counts = np.array([p.shape[1] if p.size else 0 for p in paths])
        flat = np.concatenate([np.zeros((7, 0), np.float32), *(p for p in paths if p.size)], 1)
        rays.append(_padded(flat, counts, params))
        places.append(content["rx_locs"][:, :3])
    if (station := content.get("tx_loc")) is None:
        station = _loadmat(folder / f"BS{number}_BS.mat", "rx_locs")["rx_locs"][number - 1]
    carrier_hz, origin = float(params["carrier_freq"].item()), f"DeepMIMO v3, {origin}"
    return Scenario(_end_to_end(rays), np.concatenate(places), station, carrier_hz, origin)


def _read_v2(folder: Path, files: list[re.Match[str]], bs: int | None) -> Scenario:
    number, origin = choose_station([int(f[2]) for f in files], bs)

    def matrix(name: str) -> np.ndarray:
        return only_array(_shared_file(folder, f"{files[0][1]}.{name}.mat"))

    params = _loadmat(_shared_file(folder, f"{files[0][1]}.params.mat"))
    places = matrix("Loc")[:, 1:4]
    streams = [matrix(f"{number}.{part}").ravel() for part in ("CIR", "DoA", "DoD")]
    # After the number of users, each has its index, its number of paths, and four values a path.
    is_path, counts, start = np.zeros(len(streams[0]), bool), np.zeros(len(places), int), 1
    for user in range(len(places)):
        counts[user] = streams[0][start + 1]
        stop = start + 2 + 4 * counts[user]
        is_path[start + 2 : stop], start = True, stop
    cir, arrival, departure = (stream[is_path].reshape(-1, 4).T for stream in streams)
    rays = _padded(np.vstack([cir[1:], arrival[1:3], departure[1:3]]), counts, params)
    carrier_hz, origin = float(params["carrier_freq"].item()), f"DeepMIMO v2, {origin}"
    return Scenario(rays, places, matrix("TX_Loc")[number - 1, 1:4], carrier_hz, origin)


def _shared_file(folder: Path, name: str) -> Path:
    """A dynamic scenario keeps what its scenes share in the folder above them."""
    above = folder.resolve().parent / name
    return above if above.exists() and not (folder / name).exists() else folder / name


def _padded(flat: Float[np.ndarray, "7 rays"], counts: np.ndarray, params: Any) -> np.ndarray:
    present = np.arange(counts.max(initial=1)) < counts[:, None]
    rays = np.full((7, *present.shape), np.nan, flat.dtype)
    rays[:, present] = flat
    rays[2] -= float(params["transmit_power"].item())
    return rays


def _end_to_end(parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    widest = max(part.shape[2] for part in parts)
    for index, part in enumerate(parts):
        spare = ((0, 0), (0, 0), (0, widest - part.shape[2]))
        parts[index] = np.pad(part, spare, constant_values=np.nan)
    return np.concatenate(parts, 1)


def _loadmat(path: Path, *names: str) -> Any:
    from scipy.io import loadmat

    with reading(path, "MATLAB file"), check_input(path).open("rb") as file:
        return loadmat(file, variable_names=names or None)
