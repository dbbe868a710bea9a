"""Where a channel was measured, from its likeness to generated ones."""

import math
from collections.abc import Iterator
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
from chanforge.training.randomness import RowNoise
from chanforge.uses import matching
from chanforge.uses.library import Library
from chanforge.uses.position_posterior import PositionPosterior
from chanforge.uses.site_draws import channels_at, covered_positions, row_runs, split_level
from chanforge.uses.tables import place_columns, save_columns

_REHEARSED_USERS = 300
_REHEARSED_SNR_DB = 20
_GAIN_ERROR_DB = 3.0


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
    for rows in track(list(locator.runs(len(reached))), "Locating"):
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
        self._library = library = Library.of(model)
        true = covered_positions(model, _REHEARSED_USERS, seed=1)
        shapes, levels = rehearsed(model, true)
        parts = [library.evidence(shapes[rows], levels[rows]) for rows in self.runs(len(true))]
        evidence = torch.cat(parts).cpu()
        self._posteriors = [
            PositionPosterior.fit(library.positions, evidence[:, first:], true) for first in (0, 1)
        ]

    def runs(self, users: int) -> Iterator[slice]:
        return row_runs(users, len(self._library.positions), 2**19)

    def locate(self, shapes: Tensor, levels: Tensor, ignore_gain: bool) -> np.ndarray:
        # The gain is the first kind of evidence.
        first = int(ignore_gain)
        return self._posteriors[first].locate(
            self._library.evidence(shapes, levels)[:, first:].cpu()
        )


_locators: WeakKeyDictionary[Model, _Locator] = WeakKeyDictionary()


def rehearsed(model: Model, positions: Float[np.ndarray, "users 3"]) -> tuple[Tensor, Tensor]:
    """Generated users, spoiled as real ones would be: by noise, and by a gain that is off."""
    shapes, levels = channels_at(model, positions, 6)
    noise = RowNoise(0)
    added = torch.from_numpy(noise.complex_normal(*shapes.shape)).to(shapes.device)
    errors = torch.from_numpy(noise.normal(len(levels))).to(shapes.device)
    shapes = shapes + added * 10 ** (-_REHEARSED_SNR_DB / 20)
    return shapes, levels + errors * (_GAIN_ERROR_DB * math.log(10) / 10)
