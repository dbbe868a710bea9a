"""Noisy and partial observations of channels, from a file or from arrays."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import load_positions
from chanforge.errors import InputError
from chanforge.formats.containers import open_variables
from chanforge.formats.degrees import to_metres
from chanforge.formats.naming import listing
from chanforge.priors import rig_check
from chanforge.sampling.fitted_site import FittedSite
from chanforge.sampling.positions import checked_positions
from chanforge.storage.inputs import naming

logger = logging.getLogger(__name__)

_STATED = ("rx_shape", "tx_shape", "bs_position", "carrier_hz", "subcarrier_offsets_hz")
_NAMES = ("observed", "channels", "mask", "noise_variance", "projection_epsg", *_STATED)
_POSITIONS = re.compile(
    r"((users?|ue|rx)_?)?(pos|positions?|locs?|locations?|coords|coordinates|xyz?)"
)


@dataclass(frozen=True, eq=False)
class Observations:
    """Checked against a model.

    Attributes:
        users: the entries seen, with zeros for the rest, under the model's description.
        placed: whether each user has a position that the model can use.
    """

    users: ChannelSet
    mask: Bool[np.ndarray, "users rx tx *subcarriers"]
    noise_variance: Float[np.ndarray, " users"]
    placed: Bool[np.ndarray, " users"]


def as_observations(
    model: FittedSite, observed: Any, mask: Any, noise_variance: Any, positions: Any
) -> Observations:
    """`observed` is a file, a mapping, a `ChannelSet` or an array. The others replace its own."""
    source = "The observations"
    if isinstance(observed, str | os.PathLike):
        source, parts = str(observed), _read(Path(observed), model, positions is None)
    elif isinstance(observed, ChannelSet):
        own = None if observed.positions is None else observed
        source = observed.source
        parts = {name: getattr(observed, name) for name in _STATED}
        parts |= {"observed": observed.channels, "positions": own}
        if observed.projection_epsg is not None and observed.bs_position is not None:
            station = observed.as_coordinates(observed.bs_position[None])[0]
            parts |= {"bs_position": station, "projection_epsg": observed.projection_epsg}
    else:
        parts = dict(observed) if isinstance(observed, Mapping) else {"observed": observed}
    given = {"mask": mask, "noise_variance": noise_variance, "positions": positions}
    parts |= {name: value for name, value in given.items() if value is not None}
    with naming(source):
        return _checked(parts, model, source)


def _read(path: Path, model: FittedSite, with_positions: bool) -> dict[str, Any]:
    with open_variables(path) as variables:
        wanted = [variable for variable in variables if variable.key in _NAMES]
        for variable in wanted:
            if variable.problem:
                raise InputError(f"{variable.name} holds {variable.problem}.")
        parts: dict[str, Any] = {v.key: v.read() for v in wanted if v.size}
        located = [v for v in variables if _POSITIONS.fullmatch(v.key) and v.size]
    if located and with_positions:
        located = [v for v in located if v.key == "positions"] or located
        if len(located) > 1:
            raise InputError(
                f"{path}: {listing([v.name for v in located])} may each be the positions. "
                "Choose one with --positions-name."
            )
        parts["positions"] = load_positions(path, model.description, name=located[0].name)
    return parts or {str(variable): None for variable in variables}


def _checked(parts: dict[str, Any], model: FittedSite, source: str) -> Observations:
    observed = parts.get("observed", parts.get("channels"))
    if observed is None:
        raise InputError(
            f"there is no `observed` among {listing(list(parts))}. Save the noisy channels under "
            "that name, beside `mask` and `noise_variance`."
        )
    observed = _by_user(_numbers(observed, "observed", "iufc"), model, source)
    mask = _mask(parts.get("mask"), observed)
    if len(rows := np.nonzero(mask & ~np.isfinite(observed))[0]):
        raise InputError(
            f"`observed` is NaN or infinite where the mask is true, first for user {rows[0]} "
            "(counting from 0). Hide those entries in the mask."
        )
    if not observed[mask].any() and np.nan_to_num(observed).any():
        raise InputError(
            "`observed` is zero wherever the mask is true. True must mark what was seen."
        )
    stated = {name: parts.get(name) for name in (*_STATED, "projection_epsg")}
    seen = ChannelSet(np.where(mask, observed, 0), source=source, **stated)
    if seen.projection_epsg is not None and seen.bs_position is not None:
        seen = replace(seen, bs_position=to_metres(seen.bs_position[None], seen.projection_epsg)[0])
    rig_check.check_rig(seen, model)
    noise = _noise(parts.get("noise_variance"), len(seen))

    positions, placed = parts.get("positions"), np.zeros(len(seen), bool)
    same_station = rig_check.has_same_station(seen, model)
    if positions is not None:
        positions = checked_positions(positions, model.layout, rig_check.usual_height(model))
        placed, complaint = rig_check.on_site(positions, model)
        if not placed.all():
            logger.warning(f"{source}: {complaint} Those users are estimated without a position.")
    users = ChannelSet(seen.channels, positions, source=source, **model.description)
    if not np.iscomplexobj(observed):
        raise InputError("`observed` is real. Give complex values, with their phases.")
    return Observations(users, mask, noise, placed & same_station)


def _numbers(values: Any, name: str, kinds: str) -> np.ndarray:
    try:
        array = np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)
    except ValueError as error:
        raise InputError(f"`{name}` is not an array of numbers ({error}).") from error
    if array.dtype.kind not in kinds:
        raise InputError(
            f"`{name}` holds {array.dtype}. Give {'real ' * ('c' not in kinds)}numbers."
        )
    return array


def _by_user(observed: np.ndarray, model: FittedSite, source: str) -> np.ndarray:
    """With the model's axes. MATLAB drops those of length 1, and one user may come alone."""
    known = _long_axes(model.channel_shape)
    if observed.size and known in (_long_axes(observed.shape[1:]), _long_axes(observed.shape)):
        return observed.reshape(-1, *model.channel_shape)
    if observed.ndim in (3, 4) and observed.shape[:-1] != model.channel_shape:
        rig_check.check_shape(observed.shape[1:], model, source, partial=True)
    raise InputError(
        f"`observed` has shape {observed.shape}, and the model needs "
        f"(users, {', '.join(map(str, model.channel_shape))}) with at least one user."
    )


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _mask(given: Any, observed: np.ndarray) -> np.ndarray:
    if given is None:
        # Noise is never exactly zero, so zeros are entries that were not seen.
        return ~np.isnan(observed) & (observed != 0)
    mask = _numbers(given, "mask", "biuf")
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError(
            "`mask` holds values other than 0 and 1. Use 1 for an entry that was seen."
        )
    if _long_axes(mask.shape) in (_long_axes(observed.shape), _long_axes(observed.shape[1:])):
        mask = mask.reshape(-1, *observed.shape[1:])
    try:
        return np.broadcast_to(mask.astype(bool, copy=False), observed.shape)
    except ValueError:
        raise InputError(
            f"`mask` has shape {mask.shape}, and `observed` has {observed.shape}. Give both the "
            "same shape."
        ) from None


def _noise(given: Any, users: int) -> np.ndarray:
    if given is None:
        raise InputError(
            "there is no `noise_variance`. Give the noise power of one entry, in the units of "
            "|observed|², for each user or once for all (--noise-variance)."
        )
    noise = _numbers(given, "noise_variance", "iuf").astype(float).ravel()
    if len(noise) not in (1, users):
        raise InputError(
            f"`noise_variance` has {len(noise):,} values for {users:,} users. Give one for each "
            "user, or one for all."
        )
    if not (valid := np.isfinite(noise) & (noise >= 0)).all():
        raise InputError(
            f"`noise_variance` is {noise[valid.argmin()]:g} for user {valid.argmin()} (counting "
            "from 0). Give a power of zero or more, not decibels."
        )
    return np.broadcast_to(noise, users)
