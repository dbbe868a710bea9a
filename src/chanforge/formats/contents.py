"""What every reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from chanforge.errors import InputError
from chanforge.formats.naming import listing
from chanforge.formats.positions import Positions
from chanforge.radio.arrays import phasors


@dataclass(eq=False)
class Contents:
    """What a file holds, in the standard order of axes but not yet read or checked."""

    shape: tuple[int, ...]
    # The channels of some users, given in rising order.
    read: Callable[[np.ndarray], np.ndarray]
    positions: Positions | None
    # Other keywords of ChannelSet, as the file has them.
    fields: dict[str, Any] = field(default_factory=dict)
    # How the file was read, as sentences for the user.
    notes: list[str] = field(default_factory=list)
    # Whether the file has our own names and axes, so that nothing was inferred.
    is_standard: bool = False
    # What the tool that wrote it does, as defaults for the options of these names.
    panel_order: str = "rows"
    subcarrier_order: str = "centred"
    # Where that is known without reading the channels.
    has_path: np.ndarray | None = None


def choose_station(numbers: Sequence[int], bs: int | None) -> tuple[int, str]:
    """The base station that `bs` asks for, or the first, and how to tell the user so."""
    numbers = sorted(set(numbers))
    chosen = numbers[0] if bs is None else bs
    if chosen not in numbers:
        raise InputError(f"there is no base station {bs}. Give --bs {listing(numbers, 'or')}.")
    others = f" (of {len(numbers)}; choose with --bs)" if len(numbers) > 1 else ""
    return chosen, f"base station {chosen}{others}"


def frequency_response(
    taps: Complex[np.ndarray, "*batch paths"],
    delays_s: Float[np.ndarray, "#*batch paths"],
    offsets_hz: Float[np.ndarray, " subcarriers"] | None,
) -> np.ndarray:
    """The sum of paths at the carrier, or on a last axis of subcarriers.

    These paths come with a gain for each pair of antennas and no directions, so no rig applies.
    """
    # Sionna pads with a delay of -1, and others with NaN.
    real = delays_s > -1
    taps, delays_s = np.where(real, taps, 0), np.where(real, delays_s, 0).astype(float)
    if offsets_hz is None:
        return taps.sum(-1)
    response = np.empty((*taps.shape[:-1], len(offsets_hz)), np.complex64)
    delays_s = np.broadcast_to(delays_s, (len(taps), *delays_s.shape[1:]))
    for row, (gains, delays) in enumerate(zip(taps, delays_s, strict=True)):
        response[row] = (gains[..., None, :] @ phasors(-delays[..., None] * offsets_hz))[..., 0, :]
    return response
