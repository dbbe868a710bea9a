"""The arrays of Sionna's `cfr` and `cir`. Sionna isn't imported: that would reseed torch."""

import math
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from chanforge.errors import InputError
from chanforge.formats.copying import slabs
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.rays import sum_paths

_BLOCK_VALUES = 2**20


def as_array(values: Any) -> np.ndarray:
    """Any of Sionna's output types. Dr.Jit gives complex numbers as a pair (real, imaginary)."""
    if isinstance(values, tuple | list) and len(values) == 2 and np.ndim(as_array(values[0])) > 5:
        return as_array(values[0]) + 1j * as_array(values[1])
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def from_cfr(
    cfr: Any, bs: int | None, uplink: bool | None, time_step: int
) -> Complex[np.ndarray, "users rx tx subcarriers"]:
    """One base station and time step of (rx, rx_ant, tx, tx_ant, time, frequency)."""
    values = _batched(as_array(cfr), "cfr", "(rx, rx_ant, tx, tx_ant, time, frequency)")
    return _users(_at_time(values, 5, time_step), bs, _is_uplink(values, uplink))


def from_cir(
    a: Any,
    tau: Any,
    offsets_hz: Float[np.ndarray, " subcarriers"],
    bs: int | None,
    uplink: bool | None,
    time_step: int,
) -> Complex[np.ndarray, "users rx tx subcarriers"]:
    """The frequency response of `a` (rx, rx_ant, tx, tx_ant, path, time) with delays `tau`."""
    gains, delays = as_array(a), as_array(tau)
    stored = f"a has shape {gains.shape} and tau {delays.shape}"
    delays = delays[None] if gains.ndim == 6 else delays
    gains = _at_time(_batched(gains, "a", "(rx, rx_ant, tx, tx_ant, path, time)"), 6, time_step)
    delays = delays[:, :, None, :, None] if delays.ndim == 4 else delays
    if delays.shape not in (gains.shape, (*gains.shape[:2], 1, gains.shape[3], 1, gains.shape[5])):
        raise InputError(f"{stored}, which don't match. Pass both as `cir` returned them.")
    uplink = _is_uplink(gains, uplink)
    gains, delays = _users(gains, bs, uplink), _users(delays, bs, uplink)
    shape = (*gains.shape[:3], len(offsets_hz))
    check_channel_shape(shape)
    channels = np.empty(shape, np.complex64)
    per_user = math.prod(shape[1:]) * max(1, gains.shape[3])
    for rows in slabs(len(gains), max(1, _BLOCK_VALUES // per_user)):
        # A delay of -1 marks padding.
        real = np.where(delays[rows] >= 0, gains[rows], 0)
        channels[rows] = sum_paths(real, delays[rows], offsets_hz)
    return channels


def columns_fastest(
    channels: Complex[np.ndarray, "users rx tx subcarriers"],
    rx_shape: tuple[int, ...],
    tx_shape: tuple[int, ...],
) -> Complex[np.ndarray, "users rx tx subcarriers"]:
    """Renumber the antennas of planar arrays, which Sionna counts down each column first."""
    rx, tx = (np.arange(math.prod(s)).reshape(s, order="F").ravel() for s in (rx_shape, tx_shape))
    return channels[:, rx[:, None], tx]


def _batched(values: np.ndarray, name: str, layout: str) -> np.ndarray:
    if values.ndim not in (6, 7) or values.dtype.kind != "c":
        raise InputError(
            f"{name} is {values.dtype} of shape {values.shape}. Pass it as Sionna returned it: "
            f"complex {layout}, with or without a batch axis first."
        )
    return values if values.ndim == 7 else values[None]


def _at_time(values: np.ndarray, axis: int, step: int) -> np.ndarray:
    if not 0 <= step < values.shape[axis]:
        raise InputError(f"time_step is {step}. Give 0 to {values.shape[axis] - 1}.")
    return values[(slice(None),) * axis + (step,)]


def _is_uplink(values: np.ndarray, uplink: bool | None) -> bool:
    return values.shape[3] > values.shape[1] if uplink is None else uplink


def _users(values: np.ndarray, bs: int | None, uplink: bool) -> np.ndarray:
    """(batch, rx, rx_ant, tx, tx_ant, last) as (users, rx_ant, tx_ant, last)."""
    links = values.transpose((1, 0, 3, 2, 4, 5) if uplink else (3, 0, 1, 2, 4, 5))
    if (bs is None and len(links) > 1) or not 1 <= (1 if bs is None else bs) <= len(links):
        raise InputError(
            f"there are {len(links)} base stations, taken to be the "
            f"{'receivers' if uplink else 'transmitters'}. Choose one with bs=1 to {len(links)}, "
            f"and pass uplink={not uplink} if they are the other side."
        )
    chosen = links[(bs or 1) - 1]
    return chosen.reshape(math.prod(chosen.shape[:2]), *chosen.shape[2:])
