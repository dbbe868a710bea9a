"""The HDF5 files of quadriga-lib, in which each snapshot of each channel is one user."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.limits import check_channel_shape, check_memory
from chanforge.formats.rays import Scenario, choose_station, sum_paths
from chanforge.storage.inputs import reading


@dataclass(frozen=True, eq=False)
class _Snapshot:
    group: str
    rx_position: np.ndarray
    tx_position: np.ndarray


def is_quadriga(path: Path) -> bool:
    with reading(path, "HDF5 file"), h5py.File(path) as file:
        first = file.get("channel_0", file.get("channel_1"))
        marked = isinstance(first, h5py.Group) and ("Snap_0" in first or "coeff_re" in first)
        return marked or ("Order" in file and "ChannelDims" in file)


def read_quadriga(path: Path, bs: int | None, offsets_hz: Float[np.ndarray, " tones"]) -> Scenario:
    """The sum of each snapshot's paths, in the order of the file's layout."""
    with reading(path, "quadriga-lib file"), h5py.File(path) as file:
        names = _channels(file)
        snapshots = [snapshot for name in names for snapshot in _snapshots(file[name])]
        if not snapshots:
            raise InputError("no channel has coefficients. Write them with hdf5_write_channel.")
        rows, positions, station, origin = _links(snapshots, bs)
        first = file[snapshots[rows[0]].group]
        _, transmitters, receivers = first["coeff_re"].shape
        shape = (len(rows), receivers, transmitters, len(offsets_hz))
        check_channel_shape(shape)
        channels = np.empty(shape, np.complex64)
        for channel, row in zip(channels, rows, strict=True):
            _sum_snapshot(file[snapshots[row].group], offsets_hz, channel)
        carrier = np.ravel(file[names[0]].attrs.get("CenterFrequency", 0))[0]
    # Stored in single precision: its shortest decimal form is the frequency that was meant.
    carrier_hz = float(str(carrier)) if carrier > 0 else None
    return Scenario(channels, positions, station, carrier_hz, f"quadriga-lib, {origin}")


def _channels(file: h5py.File) -> list[str]:
    if "Order" in file:
        return [f"channel_{index}" for index in _values(file["Order"]) if index]
    return _numbered(file, "channel_")


def _numbered(group: h5py.Group, prefix: str) -> list[str]:
    numbers = (name.removeprefix(prefix) for name in group if name.startswith(prefix))
    return [f"{prefix}{number}" for number in sorted(filter(str.isdecimal, numbers), key=int)]


def _snapshots(channel: h5py.Group) -> list[_Snapshot]:
    # A lone snapshot is stored in the channel itself.
    groups = [f"{channel.name}/{name}" for name in _numbered(channel, "Snap_")]
    groups = groups or ([channel.name] if "coeff_re" in channel else [])
    ends = []
    for name in ("rx_position", "tx_position"):
        stored = (
            _values(channel[name]) if name in channel else channel.attrs.get(name, [np.nan] * 3)
        )
        ends.append(
            np.broadcast_to(np.reshape(stored, (-1, 3)), (len(groups), 3)) if groups else ()
        )
    return [_Snapshot(*parts) for parts in zip(groups, *ends, strict=True)]


def _links(
    snapshots: list[_Snapshot], bs: int | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, str]:
    """One base station's snapshots, their users' positions, its own, and a description."""
    users = np.array([snapshot.rx_position for snapshot in snapshots], np.float64)
    stations = np.array([snapshot.tx_position for snapshot in snapshots], np.float64)
    uplink = len(np.unique(np.nan_to_num(stations), axis=0)) > len(
        np.unique(np.nan_to_num(users), axis=0)
    )
    if uplink:
        users, stations = stations, users
    places = [tuple(place) for place in np.nan_to_num(stations).tolist()]
    numbers = {place: number for number, place in enumerate(dict.fromkeys(places), start=1)}
    number, origin = choose_station(list(numbers.values()), bs)
    rows = np.flatnonzero([numbers[place] == number for place in places])
    station = stations[rows[0]]
    return (
        rows,
        None if np.isnan(users).all() else users[rows],
        None if np.isnan(station).any() else station,
        f"{origin}{', receiving' if uplink else ''}, each snapshot a user",
    )


def _sum_snapshot(snapshot: h5py.Group, offsets_hz: np.ndarray, channel: np.ndarray) -> None:
    if "coeff_re" not in snapshot:
        channel[...] = 0
        return
    coefficients = (_values(snapshot["coeff_re"]) + 1j * _values(snapshot["coeff_im"])).T
    if coefficients.shape[:2] != channel.shape[:2]:
        raise InputError(
            f"{snapshot.name} has {coefficients.shape[:2]} antennas, and the first channel has "
            f"{channel.shape[:2]}. Write each pair of arrays to a file of its own."
        )
    if offsets_hz.any():
        channel[...] = sum_paths(coefficients, _values(snapshot["delay"]).T, offsets_hz)
    else:
        channel[...] = coefficients.sum(2, keepdims=True)


def _values(dataset: h5py.Dataset) -> np.ndarray:
    check_memory(dataset.name, dataset.nbytes)
    return dataset[()]
