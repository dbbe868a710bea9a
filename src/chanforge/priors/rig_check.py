"""Whether channels were taken with the rig, and in the frame, that a model knows."""

import logging

import numpy as np
from jaxtyping import Bool, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.radio.band import tone_spacing
from chanforge.sampling.fitted_site import FittedSite

logger = logging.getLogger(__name__)

_AXES = ("receive antennas", "transmit antennas", "subcarriers")
_WAY_OUT = "Use a model that was fitted with the same arrays and band."
_STATION_TOLERANCE_M = 1.0


def check_shape(
    shape: tuple[int, ...], model: FittedSite, source: str, partial: bool = False
) -> None:
    """`shape` is that of one user's channel, which may be `partial`ly observed."""
    given, known = ((*each, 1)[:3] for each in (shape, model.channel_shape))
    if given == known:
        return
    differences = [
        f"{mine:,} {axis} where the model has {its:,}"
        for axis, mine, its in zip(_AXES, given, known, strict=True)
        if mine != its
    ]
    reorder = "Put the axes in the order users, rx, tx, subcarriers."
    way_out = reorder if sorted(given) == sorted(known) else _WAY_OUT
    if partial and all(mine <= its for mine, its in zip(given, known, strict=True)):
        way_out += " If these are the pilots alone, put them on the whole grid and give a mask."
    raise InputError(f"{source}: there are {', and '.join(differences)}. {way_out}")


def check_rig(channels: ChannelSet, model: FittedSite) -> None:
    """Refuse another shape, array or band. What either leaves unstated is taken to agree."""
    known, source = model.layout, channels.source
    check_shape(channels.channels.shape[1:], model, source)
    for side in ("rx", "tx"):
        mine, its = (getattr(each, f"{side}_shape") for each in (channels, known))
        if len(mine) == len(its) and mine != its:
            raise InputError(
                f"{source}: the {side} array is {'x'.join(map(str, mine))}, and the model's is "
                f"{'x'.join(map(str, its))}. {_WAY_OUT}"
            )
    mine, its = channels.carrier_hz, known.carrier_hz
    if mine and its and not np.isclose(mine, its, rtol=1e-4):
        raise InputError(
            f"{source}: the carrier is {mine / 1e9:g} GHz, and the model's is {its / 1e9:g} GHz. "
            f"{_WAY_OUT}"
        )
    mine, its = channels.subcarrier_offsets_hz, known.subcarrier_offsets_hz
    if mine is not None and its is not None:
        differs = np.abs(mine - its) > 0.01 * (tone_spacing(its) or np.inf)
        if differs.any():
            first = differs.argmax()
            raise InputError(
                f"{source}: the band differs from the model's. Subcarrier {first} (counting from "
                f"0) lies {mine[first] / 1e3:g} kHz from the carrier, and the model's lies "
                f"{its[first] / 1e3:g} kHz from it. {_WAY_OUT}"
            )


def has_same_station(channels: ChannelSet, model: FittedSite) -> bool:
    """False, after a warning, if the two state different places for the base station."""
    mine, its = channels.bs_position, model.layout.bs_position
    if mine is None or its is None or channels.projection_epsg != model.layout.projection_epsg:
        return True
    apart = float(np.linalg.norm((mine - its)[:2]))
    if apart > _STATION_TOLERANCE_M:
        logger.warning(
            f"{channels.source}: the base station stands {apart:,.0f} m from the model's, so these "
            "channels don't fit the model: they are of another site or coordinate frame."
        )
    return apart <= _STATION_TOLERANCE_M


def on_site(
    positions: Float[np.ndarray, "users 3"], model: FittedSite
) -> tuple[Bool[np.ndarray, " users"], str]:
    """Which positions are within the site's own width of it, and a sentence about the others."""
    width = max(float(np.linalg.norm(np.ptp(model.region.positions, axis=0))), model.region.reach)
    distances = model.region.distances(positions)
    near = distances <= width
    return near, (
        f"{(~near).sum():,} of {len(near):,} positions lie up to {distances.max():,.0f} m from the "
        f"measurements, on a site {width:,.0f} m across. They don't fit the model: are they in "
        "another coordinate frame or unit?"
    )


def usual_height(model: FittedSite) -> float:
    return float(np.quantile(model.region.positions[:, 2], 0.5, method="lower"))
