"""Channel sets from Sionna's arrays."""

from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.validation import as_array_shape
from chanforge.formats import sionna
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
        channels = sionna.from_cfr(cfr, bs, uplink, time_step)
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
        offsets = _offsets(frequencies)
        where = np.zeros(1) if offsets is None else offsets
        channels = sionna.from_cir(a, tau, where, bs, uplink, time_step)
        return _channel_set(channels, positions, offsets, description)


def _offsets(frequencies: Any) -> np.ndarray | None:
    return None if frequencies is None else sionna.as_array(frequencies).astype(float).ravel()


def _channel_set(
    channels: np.ndarray, positions: Any, offsets: np.ndarray | None, description: dict[str, Any]
) -> ChannelSet:
    rx = as_array_shape(description.get("rx_shape"), "rx", channels.shape[1])
    tx = as_array_shape(description.get("tx_shape"), "tx", channels.shape[2])
    channels = sionna.columns_fastest(channels, rx, tx)
    if positions is not None:
        # A list of Sionna's points is (users, 3, 1), and a batch is (batch, users, 3).
        positions = sionna.as_array(positions)
        positions = positions[..., 0] if positions.shape[-1:] == (1,) else positions
        positions = positions.reshape(-1, *positions.shape[-1:])
    fields: dict[str, Any] = {"source": "Sionna", "subcarrier_offsets_hz": offsets} | description
    return ChannelSet(channels[..., 0] if channels.shape[3] == 1 else channels, positions, **fields)
