"""QuaDRiGa's `mat_save` and quadriga-lib's HDF5, in which each snapshot of a link is one user."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.contents import Contents, choose_station, frequency_response
from chanforge.formats.limits import check_memory
from chanforge.formats.positions import Positions
from chanforge.formats.variables import Variable

_SAVED = re.compile(r"channel_(\d{5,})_(\w+)")


@dataclass(frozen=True, eq=False)
class _SavedLink:
    antennas: tuple[int, ...]
    snapshots: int
    # A snapshot's coefficients (rx, tx, paths) and delays, or None where it has no path.
    paths: Callable[[int], tuple[np.ndarray, np.ndarray] | None]
    # The file's CenterFrequency, and each end's _position and _orientation.
    facts: dict[str, Any]

    def track(self, end: str) -> np.ndarray:
        places = np.reshape(self.facts.get(f"{end}_position", [np.nan] * 3), (-1, 3))
        return np.broadcast_to(places, (self.snapshots, 3))

    def first(self, fact: str, count: int) -> tuple[Any, ...]:
        return tuple(np.nan_to_num(np.ravel(self.facts.get(fact, [0] * count))[:count]))


def is_quadriga_lib(file: Any) -> bool:
    first = file.get("channel_0", file.get("channel_1", ()))
    marked = hasattr(first, "keys") and ("Snap_0" in first or "coeff_re" in first)
    return marked or ("Order" in file and "Version" in file and "ChannelDims" in file)


def is_mat_save(variables: Sequence[Variable]) -> bool:
    return any(_SAVED.fullmatch(v.name) and v.name.endswith("_Coeffs") for v in variables)


def read_quadriga_lib(file: Any, bs: int | None, offsets_hz: np.ndarray | None) -> Contents:
    numbered = (int(name[8:]) for name in file if re.fullmatch(r"channel_\d+", name))
    order = filter(None, _values(file["Order"]).flat) if "Order" in file else sorted(numbered)
    links = [_library_link(file[f"channel_{number}"]) for number in order]
    layout = _values(file["ChannelDims"]) if "ChannelDims" in file else np.ones(1)
    return _contents("quadriga-lib", links, layout, bs, offsets_hz)


def read_mat_save(
    variables: Sequence[Variable], bs: int | None, offsets_hz: np.ndarray | None
) -> Contents:
    saved: dict[int, dict[str, Variable]] = {}
    for variable in variables:
        if (match := _SAVED.fullmatch(variable.name)) and not variable.problem:
            saved.setdefault(int(match[1]), {})[match[2]] = variable
    layout = next((v.read() for v in variables if v.name == "ChannelDims"), np.ones(1))
    links = [_saved_link(saved[number]) for number in sorted(saved)]
    return _contents("QuaDRiGa's mat_save", links, layout, bs, offsets_hz)


def _library_link(channel: Any) -> _SavedLink:
    facts = dict(channel.attrs) | {n: _values(channel[n]) for n in channel if n[1:3] == "x_"}
    # A lone snapshot is stored in the channel itself, and one without a path not at all.
    groups = {int(name[5:]): channel[name] for name in channel if name.startswith("Snap_")}
    groups = {n: group for n, group in (groups or {0: channel}).items() if "coeff_re" in group}
    snapshots = int(np.ravel(facts.get("NumSnap", max(groups, default=-1) + 1))[0])

    def paths(snapshot: int) -> tuple[np.ndarray, np.ndarray] | None:
        if (group := groups.get(snapshot)) is None:
            return None
        gains = _values(group["coeff_re"]) + 1j * _values(group["coeff_im"])
        return gains.T, _values(group["delay"]).T if "delay" in group else np.zeros(gains.shape).T

    antennas = next((group["coeff_re"].shape[:0:-1] for group in groups.values()), ())
    return _SavedLink(antennas, snapshots, paths, facts)


def _saved_link(parts: dict[str, Variable]) -> _SavedLink:
    facts = {n: v.read().T for n, v in parts.items() if n[1:3] == "x_" or n == "CenterFrequency"}
    if "Coeffs" not in parts:
        return _SavedLink((), len(facts.get("rx_position", ())), lambda _: None, facts)
    shape = (*parts["Coeffs"].shape, 1, 1)[:4]

    def paths(snapshot: int) -> tuple[np.ndarray, np.ndarray]:
        gains, delays = (parts[name].read() for name in ("Coeffs", "Delays"))
        delays = delays.reshape(shape if delays.size == gains.size else (1, 1, *shape[2:]))
        return gains.reshape(shape)[..., snapshot], delays[..., snapshot]

    return _SavedLink(shape[:2], shape[3], paths, facts)


def _contents(
    tool: str,
    links: list[_SavedLink],
    layout: np.ndarray,
    bs: int | None,
    offsets: np.ndarray | None,
) -> Contents:
    links = [link for link in links if link.snapshots]
    if not any(link.antennas for link in links):
        raise InputError("no channel has coefficients. Save them after `get_channels`.")
    spread = partial(_places, links)
    user, fixed = ("tx", "rx") if spread("tx") > spread("rx") else ("rx", "tx")
    stations: dict[Any, list[_SavedLink]] = {}
    seen: Counter[Any] = Counter()
    carrier_hz = None
    for link in links:
        mast = link.first(f"{fixed}_position", 3), link.first(f"{fixed}_orientation", 3)
        # Stored in single precision: its shortest decimal form is the frequency that was meant.
        carrier_hz = float(str(link.first("CenterFrequency", 1)[0])) or carrier_hz
        station = carrier_hz, mast
        # In a table of links, the same user at the same mast again is in another sector.
        seen[pair := (station, link.track(user).tobytes())] += 1
        tabled = (layout > 1).sum() > 1 and not np.isnan(link.track(user)).any()
        stations.setdefault((*station, seen[pair] * tabled), []).append(link)
    number, origin = choose_station(range(1, len(stations) + 1), bs)
    (carrier_hz, *_), links = list(stations.items())[number - 1]
    if len(antennas := {link.antennas for link in links} - {()}) != 1:
        raise InputError(
            f"the channels of {origin} have {sorted(antennas) or 'no'} antennas. Write each pair "
            "of arrays to a file of its own."
        )
    snapshots = [(link, snapshot) for link in links for snapshot in range(link.snapshots)]
    shape = (len(snapshots), *antennas.pop(), *getattr(offsets, "shape", ()))

    def read(rows: np.ndarray) -> np.ndarray:
        channels = np.zeros((len(rows), *shape[1:]), np.complex64)
        for channel, (link, snapshot) in zip(channels, (snapshots[r] for r in rows), strict=True):
            if paths := link.paths(snapshot):
                channel[...] = frequency_response(paths[0][None], paths[1][None], offsets)[0]
        return channels

    users, place = (
        np.concatenate([k.track(user) for k in links], dtype=float),
        links[0].track(fixed),
    )
    fields: dict[str, Any] = {
        "bs_position": None if np.isnan(place).any() else place[0],
        "carrier_hz": carrier_hz,
    }
    fields["subcarrier_offsets_hz"] = offsets
    positions = None if np.isnan(users).all() else Positions(users, "metres", "the scenario")
    fields["bs_side"] = fixed if spread(user) > spread(fixed) else None
    notes = [f"{tool}, {origin}{', receiving' * (fixed == 'rx')}, each snapshot a user"]
    return Contents(shape, read, positions, fields, notes, panel_order="columns")


def _places(links: list[_SavedLink], end: str) -> int:
    return len(np.unique(np.nan_to_num(np.concatenate([k.track(end) for k in links])), axis=0))


def _values(dataset: Any) -> np.ndarray:
    check_memory(dataset.name, dataset.nbytes)
    return np.asarray(dataset[()])
