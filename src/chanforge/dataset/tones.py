"""Which subcarriers carry a channel."""

import numpy as np
from jaxtyping import Bool, Complex

_USERS = 512
# No fade or filter takes a subcarrier this far below the band for all users and antennas.
_FAINT = 1e-5


def live_tones(
    channels: Complex[np.ndarray, "users rx tx *band"],
) -> Bool[np.ndarray, " subcarriers"]:
    """False for subcarriers that are empty, zero but for rounding, or filled with a constant.

    Narrowband channels have one, which is live.
    """
    return ~np.logical_or(*dead_tones(channels))


def dead_tones(
    channels: Complex[np.ndarray, "users rx tx *band"],
) -> tuple[Bool[np.ndarray, " subcarriers"], Bool[np.ndarray, " subcarriers"]]:
    """The subcarriers that are empty, and those whose values don't depend on the user."""
    tones = int(np.prod(channels.shape[3:]))
    heard = np.flatnonzero(channels.any(axis=tuple(range(1, channels.ndim))))
    if tones == 1 or not len(heard):
        return np.zeros(tones, bool), np.zeros(tones, bool)
    count = int(np.clip(2**22 // channels[0].size, 8, _USERS))
    sample = channels[heard[:: -(-len(heard) // count)]].astype(np.complex128)
    sample = sample.reshape(len(sample), -1, tones)
    sizes = np.abs(sample)
    # Magnitudes, since a constant stays one under each packet's own phase.
    steady = (np.ptp(sizes, axis=0) <= 1e-4 * sizes.max(0)).all(0) & sizes.any((0, 1))
    varying = ~steady & sizes.any((0, 1))
    # Where no subcarrier varies, that is the channel: one user, or one path of unit gain.
    constant = steady & varying.any()
    power = np.mean(sizes**2, axis=1) * ~constant
    share = np.mean(power / np.maximum(power.max(1, keepdims=True), 1e-300), axis=0)
    empty = (share <= _FAINT * share.max()) & ~constant
    if (varying & ~empty).any():
        return np.asarray(empty), constant
    return np.asarray(~sizes.any((0, 1))), np.zeros(tones, bool)
