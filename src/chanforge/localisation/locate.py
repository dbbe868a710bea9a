"""Where a channel was measured, from its similarity to generated ones."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import as_channel_set
from chanforge.errors import InputError
from chanforge.localisation.channel_fingerprints import ChannelFingerprints
from chanforge.localisation.path_fingerprints import PathFingerprints
from chanforge.localisation.position_posterior import PositionPosterior
from chanforge.priors import rig_check
from chanforge.priors.path_prior import PathPrior
from chanforge.priors.place_tables import place_columns, save_columns
from chanforge.priors.site_draws import row_runs, split_level
from chanforge.progress import track
from chanforge.sampling.fitted_site import FittedSite
from chanforge.storage.atomic import PathLike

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
def locate(model: FittedSite, channels: Any, *, ignore_gain: bool = False) -> Locations:
    """See `Model.locate`."""
    users = ChannelSet(channels) if isinstance(channels, np.ndarray) else as_channel_set(channels)
    rig_check.check_rig(users, model)
    users = users.in_frame_of(model.layout)
    rig_check.has_same_station(users, model)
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
    """A model's fingerprints, and how to weigh their evidence with the gain and without."""

    def __init__(self, model: FittedSite) -> None:
        path_prior = PathPrior.of(model)
        self._fingerprints = (
            ChannelFingerprints(model)
            if path_prior is None
            else PathFingerprints(model, path_prior)
        )
        evidence, true = self._fingerprints.known_users()
        self._with_gain, self._without_gain = (
            PositionPosterior.fit(self._fingerprints.places, each, true)
            for each in (evidence, evidence.without_gain())
        )

    def locate(self, shapes: Tensor, levels: Tensor, ignore_gain: bool) -> np.ndarray:
        evidence = self._fingerprints.evidence(shapes, levels)
        if ignore_gain:
            return self._without_gain.locate(evidence.without_gain())
        return self._with_gain.locate(evidence)


_locators: WeakKeyDictionary[FittedSite, _Locator] = WeakKeyDictionary()
