"""Model format 2: what each part of the default generator and of `paths` is stored as.

The names here are the file format. If a field is renamed, write `stored_name=field` below.
"""

from typing import Any

import numpy as np
import torch

from chanforge.generators.interface import Support
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.mounting import Mounting
from chanforge.measurement.survey import Optics
from chanforge.measurement.timing import Timing
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.coverage import Coverage
from chanforge.site.diffuse import Covariance, DiffuseField
from chanforge.site.drafts import Drafts
from chanforge.site.field_model import FieldModel
from chanforge.site.forecast import BeamForecast
from chanforge.site.gain import GainModel
from chanforge.site.images import Images
from chanforge.site.kriging import Kriging
from chanforge.site.neighbours import Kernel, Neighbours
from chanforge.site.path_model import PathModel
from chanforge.site.redrawing import Redrawing
from chanforge.site.scattering import Scattering
from chanforge.site.sources import Sources
from chanforge.storage.model_file import State

_PARTS: dict[str, tuple[type, str]] = {
    "antennas": (Antennas, "positions_m slants_deg axes pattern facings responses"),
    "beam-forecast": (BeamForecast, "shape kernel surprise"),
    "covariance": (Covariance, "samples user_root station_root band_root sample_share"),
    "coverage": (Coverage, "neighbours reached kernel skill"),
    "diffuse-field": (DiffuseField, "rests kriging covariance kernel port_powers"),
    "drafts": (Drafts, "optics neighbours sources distinct"),
    "field-model": (FieldModel, "rig neighbours gain diffuse images delays_s borrowed"),
    "gain": (GainModel, "slope closest shadowing kernel scatter corrections"),
    "geometry": (Geometry, "station at_station at_user other_station"),
    "images": (Images, "ports maps cells krigings means deviations"),
    "kernel": (Kernel, "sharpness radial blur"),
    "kriging": (Kriging, "wavelike length nugget"),
    "mounting": (Mounting, "steps found"),
    "neighbours": (Neighbours, "positions station rise"),
    "optics": (Optics, "geometry timing widths step_hz"),
    "path-model": (
        PathModel,
        "rig drafts donor_kernel gain users_turn spherical redrawing scattering",
    ),
    "paths": (Paths, "gains delays_s departures arrivals diffuse"),
    "pattern": (Pattern, "gains_db"),
    "redrawing": (Redrawing, "units doubts weights"),
    "rig": (Rig, "station user carrier_hz offsets_hz uplink leakage"),
    "scattering": (Scattering, "clear shares covariance"),
    "sources": (
        Sources,
        "kinds outward inward outward_map inward_map delays levels polarisations facings",
    ),
    "support": (
        Support,
        "carrier band delays station_axes user_axes station_polarisations user_polarisations "
        "orientation directions surrounding",
    ),
    "timing": (Timing, "per_metre start flight steady"),
}
_GENERATORS = {
    "SiteGenerator": "model support coverage beams station second_station findings=found",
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
    """Only the parts listed here can be built, whatever the file says."""

    def built(kind: Any, names: str, holds: dict[str, Any]) -> Any:
        return kind(**{field: restored(holds[name]) for name, field in _pairs(names)})

    def restored(value: Any) -> Any:
        match value:
            case {"array": place}:
                return np.array(state.arrays[place])
            case {"tensor": place}:
                return torch.tensor(state.arrays[place])
            case {"table": items}:
                return {key: restored(item) for key, item in items.items()}
            case {"part": name, "holds": holds}:
                return built(*_PARTS[name], holds)
            case list():
                return [restored(item) for item in value]
        return value

    return built(generator, _GENERATORS[generator.__name__], state.settings)


def _pairs(names: str) -> list[tuple[str, str]]:
    return [(name.partition("=")[0], name.rpartition("=")[2]) for name in names.split()]
