"""Model format 3: what each part of the default generator and of `paths` is stored as.

The names here are the file format. If a field is renamed, write `stored_name=field` below. A field
that is added with a default needs no new format: files without it get that default.
"""

from typing import Any

import numpy as np
import torch

from chanforge.measurement.geometry import Geometry
from chanforge.measurement.mounting import Mounting
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.covariance import Covariance
from chanforge.site.field.coverage import Coverage
from chanforge.site.field.gain import GainModel
from chanforge.site.field.kriging import Kriging
from chanforge.site.field.mirror_images import Images
from chanforge.site.field.model import FieldModel
from chanforge.site.field.neighbours import Kernel, Neighbours
from chanforge.site.field.residual import ResidualField
from chanforge.site.interface import Support
from chanforge.site.multipath.arrivals import Facing
from chanforge.site.multipath.campaign import Resolution
from chanforge.site.multipath.measurements import Clock, Measurements
from chanforge.site.multipath.model import MultipathSite
from chanforge.storage.model_file import State

_PARTS: dict[str, tuple[type, str]] = {
    "antennas": (Antennas, "positions_m slants_deg axes pattern facings responses"),
    "clock": (Clock, "start_s speed"),
    "covariance": (Covariance, "samples user_root station_root band_root sample_share"),
    "coverage": (Coverage, "neighbours reached kernel"),
    "diffuse-field": (ResidualField, "rests=residuals kriging covariance kernel port_powers"),
    "facing": (Facing, "turns from_station_rad"),
    "field-model": (
        FieldModel,
        "rig neighbours gain diffuse images delays_s borrowed coverage=vote",
    ),
    "gain": (GainModel, "slope closest shadowing kernel scatter corrections"),
    "geometry": (Geometry, "station at_station at_user other_station"),
    "images": (Images, "ports maps cells krigings means deviations"),
    "kernel": (Kernel, "sharpness radial blur"),
    "kriging": (Kriging, "wavelike length nugget"),
    "measurements": (Measurements, "positions paths array_gain_db station resolution clock facing"),
    "mounting": (Mounting, "steps found"),
    "multipath-model": (MultipathSite, "rig measurements weights spherical scattering"),
    "neighbours": (Neighbours, "positions station rise"),
    "paths": (Paths, "gains delays_s departures arrivals diffuse"),
    "pattern": (Pattern, "gains_db"),
    "resolution": (
        Resolution,
        "azimuth_rad elevation_rad length_m arrival_rad arrival_axis_rad arrivals posed flight "
        "metres",
    ),
    "rig": (Rig, "station user carrier_hz offsets_hz uplink leakage"),
    "support": (
        Support,
        "carrier band delays station_axes user_axes station_polarisations user_polarisations "
        "orientation directions surrounding",
    ),
}
_GENERATORS = {
    "SiteGenerator": "model=site support second_station findings=found",
    "PathsGenerator": "positions power rig paths=measured geometry neighbours",
}
_PART_NAMES = {kind: name for name, (kind, _) in _PARTS.items()}


def to_state(generator: Any) -> State:
    arrays: dict[str, np.ndarray] = {}

    def record(part: Any, names: str, place: str) -> dict[str, Any]:
        return {name: stored(getattr(part, field), place + name) for name, field in _pairs(names)}

    def stored(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray | torch.Tensor):
            is_tensor = isinstance(value, torch.Tensor)
            array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
            arrays[place] = array.astype(np.complex64) if np.iscomplexobj(array) else array
            return {"tensor" if is_tensor else "array": place}
        if isinstance(value, dict):
            return {"table": {key: stored(item, f"{place}/{key}") for key, item in value.items()}}
        if isinstance(value, list):
            return [stored(item, f"{place}/{index}") for index, item in enumerate(value)]
        if name := _PART_NAMES.get(type(value)):
            return {"part": name, "holds": record(value, _PARTS[name][1], f"{place}/")}
        return value.item() if isinstance(value, np.generic) else value

    return State(record(generator, _GENERATORS[type(generator).__name__], ""), arrays)


def from_state(state: State, generator: Any) -> Any:
    return _built(generator, _GENERATORS[generator.__name__], state.settings, state)


def restored(value: Any, state: State) -> Any:
    """One of `state`'s settings. Whatever the file says, only the parts above can be built."""
    match value:
        case {"array": place}:
            return np.array(state.arrays[place])
        case {"tensor": place}:
            return torch.tensor(state.arrays[place])
        case {"table": items}:
            return {key: restored(item, state) for key, item in items.items()}
        case {"part": name, "holds": holds}:
            return _built(*_PARTS[name], holds, state)
        case list():
            return [restored(item, state) for item in value]
    return value


def _built(kind: Any, names: str, holds: dict[str, Any], state: State) -> Any:
    held = ((field, holds[name]) for name, field in _pairs(names) if name in holds)
    return kind(**{field: restored(value, state) for field, value in held})


def _pairs(names: str) -> list[tuple[str, str]]:
    return [(name.partition("=")[0], name.rpartition("=")[2]) for name in names.split()]
