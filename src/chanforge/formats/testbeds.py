"""Public measurements as they are published: KU Leuven's folders and DICHASUS's TFRecords."""

import json
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.containers import only_array
from chanforge.formats.contents import Contents
from chanforge.formats.limits import check_claim
from chanforge.formats.naming import listing
from chanforge.formats.positions import Positions
from chanforge.radio.arrays import phasors
from chanforge.storage.inputs import check_input, reading

TFRECORDS = (".tfrecords", ".tfrecord")
_SAMPLE = re.compile(r"channel_measurement_(\d+)\.npy")
_CARRIER = "(?i)(carrier|center)?_?freq(uency)?"
_TENSOR_TYPES = {1: "<f4", 2: "<f8"}


def read_testbed(path: Path) -> Contents | None:
    """The measurements in a file or folder of either testbed, or None for any other."""
    recordings = [p for p in (path.iterdir() if path.is_dir() else [path]) if p.suffix in TFRECORDS]
    if len(recordings) > 1:
        raise InputError(f"name one of its recordings: {listing(sorted(recordings), 'or')}.")
    if recordings:
        return _read_dichasus(recordings[0])
    return _read_leuven(path) if path.is_dir() else None


def _read_leuven(folder: Path) -> Contents | None:
    """A folder with a file (antennas, subcarriers) for each sample, or None if it is no such."""
    samples = folder / "samples" if (folder / "samples").is_dir() else folder
    files = sorted((int(m[1]), m[0]) for p in samples.iterdir() if (m := _SAMPLE.fullmatch(p.name)))
    if not files:
        return None
    shape = (len(files), 1, *only_array(samples / files[0][1]).shape)

    def read(rows: np.ndarray) -> np.ndarray:
        channels = np.empty((len(rows), *shape[1:]), np.complex64)
        for channel, row in zip(channels, rows, strict=True):
            values = only_array(path := samples / files[row][1])
            if values.shape != shape[2:] or values.ndim != 2 or values.dtype.kind != "c":
                raise InputError(f"{path}: each sample must be complex, of shape {shape[2:4]}.")
            channel[0] = values
        return channels

    def millimetres(*names: str) -> np.ndarray | None:
        paths = [place / name for place in (samples, samples.resolve().parent) for name in names]
        return next((only_array(path) / 1000 for path in paths if path.exists()), None)

    users, positions = millimetres("user_positions.npy", "labels.npy"), None
    notes = ["KU Leuven's layout, which states no --carrier-hz or --subcarrier-spacing-hz"]
    if users is not None and files[-1][0] < len(users):
        positions = Positions(users[[n for n, _ in files]], "metres", "its list in millimetres")
    elif users is not None:
        notes.append(f"its list has {len(users):,} positions, and none for {files[-1][1]}")
    fields: dict[str, Any] = {"bs_side": "tx"}
    if (ports := millimetres("antenna_positions.npy")) is not None:
        fields["bs_ports"] = {"coordinates": ports.reshape(-1, 3), "unit": "metres"}
    return Contents(shape, read, positions, fields, notes)


def _read_dichasus(path: Path) -> Contents:
    """A TFRecord file, calibrated and ordered by the JSON files beside it."""
    starts, places, times, size = [], [], [], check_input(path).stat().st_size
    with path.open("rb") as file:
        while file.tell() < size:
            starts.append(file.tell())
            record = _record(file, size)
            if "csi" not in record:
                raise InputError(f"its records hold {', '.join(record)}, and DICHASUS's have csi.")
            name = next((n for n in ("pos-tachy", "pos-lidar", "pos") if n in record), None)
            places += [_tensor(record[name])] if name else []
            times += [_tensor(record["time"]).item()] if "time" in record else []
    antennas, tones, _ = _tensor(record["csi"]).shape
    spec, offsets, notes = _descriptions(path)
    panels = [np.array(panel["assignments"]) for panel in spec.get("antennas", [])]
    order = np.concatenate([panel.ravel() for panel in panels] or [np.arange(antennas)])
    delays, phases = (np.array(offsets.get(n, [0] * antennas))[order, None] for n in ("sto", "cpo"))
    calibration = phasors(delays * np.arange(tones) / tones + phases / (2 * np.pi))

    def read(rows: np.ndarray) -> np.ndarray:
        channels = np.empty((len(rows), 1, len(order), tones), np.complex64)
        with path.open("rb") as file:
            for channel, row in zip(channels, rows, strict=True):
                file.seek(starts[row])
                csi = _tensor(_record(file, size)["csi"])[order]
                channel[0] = np.fft.fftshift(csi[..., 0] + 1j * csi[..., 1], 1) * calibration
        return channels

    fields: dict[str, Any] = {"bs_side": "tx", "time_s": np.array(times) if times else None}
    fields["carrier_hz"] = next((v for k, v in spec.items() if re.fullmatch(_CARRIER, k)), None)
    fields["tx_shape"] = panels[0].shape if len(panels) == 1 else ()
    if "bandwidth" in spec:
        fields["subcarrier_offsets_hz"] = (
            (np.arange(tones) - tones // 2) * spec["bandwidth"] / tones
        )
    if panels and all({"location", "spacingX"} <= set(panel) for panel in spec["antennas"]):
        coordinates, facings = np.concatenate([_ports(panel) for panel in spec["antennas"]], 1)
        fields["bs_ports"] = {"coordinates": coordinates, "facings": facings, "unit": "metres"}
    positions = Positions(np.array(places, float), "metres", str(name)) if places else None
    return Contents((len(starts), 1, len(order), tones), read, positions, fields, notes)


def _descriptions(path: Path) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """The JSON files that give the panels and this recording's offsets, and a note on each."""
    documents = {}
    for each in sorted(path.parent.glob("*.json")):
        with reading(each, "JSON file"):
            documents[each.name] = json.loads(each.read_bytes())
    alone = sum(each.suffix in TFRECORDS for each in path.parent.iterdir()) == 1
    found, notes = [], ["DICHASUS's layout"]
    for key, what in (("antennas", "panels"), ("sto", "calibration")):
        names = [
            n for n, content in documents.items() if isinstance(content, dict) and key in content
        ]
        shared = [n for n in names if key == "antennas" or (alone and "dichasus-" not in n)]
        names = [name for name in names if Path(name).stem.endswith(path.stem)] or shared
        if len(names) > 1:
            raise InputError(f"{' and '.join(names)} each give its {what}. Keep one beside it.")
        found.append(documents[names[0]] if names else {})
        notes.append(
            f"{what} from {names[0]}" if names else f"no JSON file of its {what} beside it"
        )
    return found[0], found[1], notes


def _ports(panel: dict[str, Any]) -> np.ndarray:
    """Each port's place and facing. `assignments` shows a panel from its front."""
    right = np.array(panel.get("rightvector") or np.cross([0, 0, 1], panel["direction"]), float)
    up = np.array(panel.get("upvector") or np.cross(panel["direction"], right), float)
    right, up = right / np.linalg.norm(right), up / np.linalg.norm(up)
    grid = np.indices(np.shape(panel["assignments"])).reshape(2, -1).T
    steps = [-panel.get("spacingY", panel["spacingX"]) * up, panel["spacingX"] * right]
    places = panel["location"] + (grid - grid.mean(0)) @ steps
    return np.stack(np.broadcast_arrays(places, np.cross(right, up)))


def _record(file: BinaryIO, size: int) -> dict[str, Any]:
    """The features of the next `Example`, which follows its length and a checksum."""
    length = int.from_bytes(file.read(12)[:8], "little")
    check_claim("a record", file.tell() + length + 4, size)
    features = _message(_message(file.read(length + 4)[:-4])[1][0])[1]
    return {entry[1][0].decode(): entry[2][0] for entry in map(_message, features)}


def _tensor(feature: bytes) -> np.ndarray:
    """A feature that holds plain floats, or a serialised tensor."""
    kinds = _message(feature)
    if 2 in kinds:
        return np.frombuffer(_message(kinds[2][0])[1][0], "<f4")
    tensor = _message(_message(kinds[1][0])[1][0])
    shape = [_message(axis)[1][0] for axis in _message(tensor[2][0]).get(2, [])]
    values = next(tensor[number][0] for number in (4, 5, 6) if number in tensor)
    return np.frombuffer(values, _TENSOR_TYPES[tensor[1][0]]).reshape(shape)


def _message(data: bytes) -> dict[int, list[Any]]:
    """A protocol buffer's fields, by their numbers in TensorFlow's .proto files."""
    try:
        from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped]
    except ImportError as error:
        raise InputError(
            "TFRecords need protobuf. Install it with `pip install protobuf`."
        ) from error
    fields: dict[int, list[Any]] = {}
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        fields.setdefault(field.field_number, []).append(field.data)
    return fields
