"""Where a channel was measured, from its likeness to generated ones."""

import logging
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.files import as_channel_set
from chanforge.errors import InputError
from chanforge.generators.model import Model
from chanforge.progress import track
from chanforge.storage.atomic import PathLike
from chanforge.uses import matching
from chanforge.uses.library import Library
from chanforge.uses.site_draws import row_runs, split_level
from chanforge.uses.tables import place_columns, save_columns

logger = logging.getLogger(__name__)

CONFIDENCE = 0.9
_SHORTLIST = 512
_MEDIAN_STEPS = 12

_libraries: WeakKeyDictionary[Model, Library] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Locations:
    """One row for each channel. One that is all zero has no position, and gets NaN.

    Attributes:
        positions: in the coordinates of the measurements.
        radius_m: the true position is within this distance nine times in ten.
        errors_m: the distance to the position that came with each channel, if any did.
    """

    positions: Float[np.ndarray, "users 3"]
    in_degrees: bool
    radius_m: Float[np.ndarray, " users"]
    errors_m: Float[np.ndarray, " users"] | None

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"<Locations: {len(self):,}, median radius {np.nanmedian(self.radius_m):.3g} m>"

    def summary(self) -> dict[str, Any]:
        located = ~np.isnan(self.radius_m)
        radii = self.radius_m[located]
        figures = {"located": len(radii), "median_radius_m": float(np.median(radii))}
        if self.errors_m is not None:
            errors = self.errors_m[located]
            figures["median_error_m"] = float(np.median(errors))
            figures["within_radius"] = float((errors <= radii).mean())
        return figures

    def columns(self) -> dict[str, np.ndarray]:
        return place_columns(self.positions, self.in_degrees) | {"radius_m": self.radius_m.round(4)}

    def save(self, path: PathLike) -> None:
        """Write a CSV table."""
        save_columns(path, self.columns())


@torch.no_grad()
def locate(model: Model, channels: Any, *, ignore_gain: bool = False) -> Locations:
    """The position of each of `channels` within the measured region, whatever its phase and timing.

    Args:
        channels: a file, a `ChannelSet` or an array. Positions that come with them are only
            compared with the result.
        ignore_gain: for channels that were normalised, or taken with automatic gain control.
    """
    users = ChannelSet(channels) if isinstance(channels, np.ndarray) else as_channel_set(channels)
    matching.check_rig(users, model)
    users = users.in_frame_of(model.layout)
    matching.has_same_station(users, model)
    reached = np.flatnonzero(users.has_path)
    if not len(reached):
        raise InputError(f"{users.source}: every channel is zero, so there is nobody to locate.")
    if model not in _libraries:
        _libraries[model] = Library.of(model)
    library = _libraries[model]

    found = np.full((len(users), 4), np.nan)
    for rows in track(list(row_runs(len(reached), len(library.positions), 2**19)), "Locating"):
        evidence = library.evidence(*split_level(users.channels[reached[rows]], model.device))
        found[reached[rows]] = _summarised(library, evidence, ignore_gain)
    errors = None
    if users.positions is not None:
        errors = np.linalg.norm((found[:, :3] - users.positions)[:, :2], axis=1)
    found[reached, :3] = model.layout.as_coordinates(found[reached, :3])
    return Locations(found[:, :3], model.layout.projection_epsg is not None, found[:, 3], errors)


def _summarised(library: Library, evidence: Tensor, ignore_gain: bool) -> np.ndarray:
    weights = torch.tensor([0.5 * (not ignore_gain), 6, 1, 1])[: evidence.shape[1]]
    scores, places = (weights @ evidence).topk(min(_SHORTLIST, evidence.shape[2]))
    chances, points = scores.softmax(1).numpy(force=True), library.positions[places.cpu().numpy()]
    centres = points[:, 0]
    for _ in range(_MEDIAN_STEPS):
        pull = chances / (np.linalg.norm(points - centres[:, None], axis=2) + 1)
        centres = np.einsum("up,upx->ux", pull / pull.sum(1, keepdims=True), points)
    distances = np.linalg.norm(points - centres[:, None], axis=2)
    radii = np.quantile(distances, CONFIDENCE, axis=1, weights=chances, method="inverted_cdf")
    return np.column_stack([centres, np.hypot(radii, 2.0)])
