"""Where a channel was measured, from its likeness to generated ones."""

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
from chanforge.uses.channel_library import ChannelLibrary
from chanforge.uses.lent_paths import Lender
from chanforge.uses.path_library import PathLibrary
from chanforge.uses.position_posterior import PositionPosterior
from chanforge.uses.site_draws import row_runs, split_level
from chanforge.uses.tables import place_columns, save_columns

_USERS_AT_ONCE = 64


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
    if model not in _locators:
        _locators[model] = _Locator(model)
    locator = _locators[model]

    found = np.full((len(users), 4), np.nan)
    for rows in track(list(row_runs(len(reached), 1, _USERS_AT_ONCE)), "Locating"):
        shapes, levels = split_level(users.channels[reached[rows]], model.device)
        found[reached[rows]] = locator.locate(shapes, levels, ignore_gain)
    errors = None
    if users.positions is not None:
        errors = np.linalg.norm((found[:, :3] - users.positions)[:, :2], axis=1)
    found[reached, :3] = model.layout.as_coordinates(found[reached, :3])
    return Locations(found[:, :3], model.layout.projection_epsg is not None, found[:, 3], errors)


class _Locator:
    """A model's library, and how to weigh its evidence with the gain and without."""

    def __init__(self, model: Model) -> None:
        lender = Lender.of(model)
        self._library = ChannelLibrary(model) if lender is None else PathLibrary(model, lender)
        evidence, true = self._library.rehearsal()
        self._with_gain, self._without_gain = (
            PositionPosterior.fit(self._library.places, each, true)
            for each in (evidence, evidence.without_gain())
        )

    def locate(self, shapes: Tensor, levels: Tensor, ignore_gain: bool) -> np.ndarray:
        evidence = self._library.evidence(shapes, levels)
        if ignore_gain:
            return self._without_gain.locate(evidence.without_gain())
        return self._with_gain.locate(evidence)


_locators: WeakKeyDictionary[Model, _Locator] = WeakKeyDictionary()
