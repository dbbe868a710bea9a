"""Channel sets from Sionna's arrays. Sionna isn't imported: that would reseed torch."""

from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.validation import as_array_shape, columns_fastest
from chanforge.errors import InputError
from chanforge.formats.contents import frequency_response
from chanforge.formats.limits import check_channel_shape
from chanforge.storage.inputs import naming


def from_sionna_cfr(
    cfr: Any,
    positions: Any = None,
    *,
    frequencies: Any = None,
    bs: int | None = None,
    uplink: bool | None = None,
    time_step: int = 0,
    **description: Any,
) -> ChannelSet:
    """The channels in what `Paths.cfr` or `cir_to_ofdm_channel` returned, of any `out_type`.

    Args:
        cfr: (rx, rx_ant, tx, tx_ant, time, frequency). A batch axis before them adds users.
        positions: (users, 3) in metres.
        frequencies: those given to Sionna, in hertz from the carrier.
        bs: the base station's number, from 1, where there are several.
        uplink: whether the users are the transmitters. Default: they are the more numerous side.
        time_step: the index of the time step to take.
        description: more fields of ChannelSet. With `rx_shape` or `tx_shape` as Sionna's
            (num_rows, num_cols), that array is renumbered so that columns count fastest.
    """
    with naming("Sionna"):
        values = _at_time(_as_array(cfr), "cfr", -2, time_step)
        channels = _users(values, bs, uplink)
        return _channel_set(channels, positions, _offsets(frequencies), description)


def from_sionna_cir(
    a: Any,
    tau: Any,
    positions: Any = None,
    *,
    frequencies: Any = None,
    bs: int | None = None,
    uplink: bool | None = None,
    time_step: int = 0,
    **description: Any,
) -> ChannelSet:
    """The sum of the paths that `Paths.cir` or a channel model returned.

    Args:
        a: (rx, rx_ant, tx, tx_ant, path, time). A batch axis before them adds users.
        tau: seconds, with or without the antenna axes.
        frequencies: where to sum the paths, in hertz from the carrier. Default: at the carrier.

    The other arguments are those of `from_sionna_cfr`.
    """
    with naming("Sionna"):
        offsets, gains, delays = _offsets(frequencies), _as_array(a), _as_array(tau)
        stored = f"a has shape {gains.shape} and tau {delays.shape}"
        delays = delays[None] if gains.ndim == 6 else delays
        delays = delays[:, :, None, :, None] if delays.ndim == 4 else delays
        gains = _at_time(gains, "a", -1, time_step)
        if delays.shape not in (
            gains.shape,
            (*gains.shape[:2], 1, gains.shape[3], 1, gains.shape[5]),
        ):
            raise InputError(f"{stored}, which don't match. Pass both as `cir` returned them.")
        gains, delays = _users(gains, bs, uplink), _users(delays, bs, uplink)
        check_channel_shape((*gains.shape[:3], *getattr(offsets, "shape", ())))
        channels = frequency_response(gains, delays, offsets)
        return _channel_set(channels, positions, offsets, description)


def _offsets(frequencies: Any) -> np.ndarray | None:
    return None if frequencies is None else _as_array(frequencies).astype(float).ravel()


def _channel_set(
    channels: np.ndarray, positions: Any, offsets: np.ndarray | None, description: dict[str, Any]
) -> ChannelSet:
    rx = as_array_shape(description.get("rx_shape"), "rx", channels.shape[1])
    tx = as_array_shape(description.get("tx_shape"), "tx", channels.shape[2])
    channels = columns_fastest(channels, rx, tx)
    if positions is not None:
        # A list of Sionna's points is (users, 3, 1), and a batch is (batch, users, 3).
        positions = _as_array(positions)
        positions = positions[..., 0] if positions.shape[-1:] == (1,) else positions
        positions = positions.reshape(-1, *positions.shape[-1:])
    fields: dict[str, Any] = {"source": "Sionna", "subcarrier_offsets_hz": offsets} | description
    return ChannelSet(
        channels[..., 0] if channels.shape[3:] == (1,) else channels, positions, **fields
    )


def _as_array(values: Any) -> np.ndarray:
    """Any of Sionna's output types. Dr.Jit gives complex numbers as a pair (real, imaginary)."""
    if isinstance(values, tuple | list) and len(values) == 2 and _as_array(values[0]).ndim > 5:
        return _as_array(values[0]) + 1j * _as_array(values[1])
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _at_time(values: np.ndarray, name: str, axis: int, step: int) -> np.ndarray:
    """One time step, with a batch axis first."""
    if values.ndim not in (6, 7) or values.dtype.kind != "c":
        raise InputError(
            f"{name} is {values.dtype} of shape {values.shape}. Pass it as Sionna returned it: "
            "complex, with six axes or with a batch axis before them."
        )
    if not 0 <= step < values.shape[axis]:
        raise InputError(f"time_step is {step}. Give 0 to {values.shape[axis] - 1}.")
    return np.moveaxis(values if values.ndim == 7 else values[None], axis, 0)[step]


def _users(values: np.ndarray, bs: int | None, uplink: bool | None) -> np.ndarray:
    """(batch, rx, rx_ant, tx, tx_ant, last) as (users, rx_ant, tx_ant, last)."""
    uplink = values.shape[3] > values.shape[1] if uplink is None else uplink
    links = values.transpose((1, 0, 3, 2, 4, 5) if uplink else (3, 0, 1, 2, 4, 5))
    if (bs is None and len(links) > 1) or not 1 <= (1 if bs is None else bs) <= len(links):
        raise InputError(
            f"there are {len(links)} base stations, taken to be the "
            f"{'receivers' if uplink else 'transmitters'}. Choose one with bs=1 to {len(links)}, "
            f"and pass uplink={not uplink} if they are the other side."
        )
    return np.concatenate(links[(bs or 1) - 1])
