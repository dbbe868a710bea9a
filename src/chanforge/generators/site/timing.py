"""Telling the delay of propagation from the receiver's timing offset.

A delay shows as a negative frequency across the band, in cycles for each subcarrier.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.generators.site.paths import Link, Paths, wrap
from chanforge.radio.arrays import SPEED_OF_LIGHT

# A path this far under the strongest is too faint to set the clock by.
_SIGNIFICANT = 0.03


def first_arrivals(link: Link, paths: Paths) -> Float[Tensor, " users"]:
    """The band frequency of each user's earliest path.

    Delays wrap round, so the earliest is the one that the others' power follows most closely.
    """
    frequencies, powers = paths.frequencies[..., -1], paths.powers
    slack = float(link.band.beam_widths[0]) / 20
    lags = (frequencies[:, :, None] - frequencies[:, None] + slack) % 1
    significant = powers >= _SIGNIFICANT * powers.amax(1, keepdim=True)
    costs = (lags * (powers * significant).sqrt()[:, None]).sum(2)
    return frequencies.gather(1, costs.masked_fill(~significant, torch.inf).argmin(1)[:, None])[
        :, 0
    ]


def steady_slope(
    link: Link,
    arrivals: Float[np.ndarray, " users"],
    distances: Float[np.ndarray, " users"] | None,
    spacing_hz: float | None,
) -> float | None:
    """Band frequency for each metre from the station, or None where the timing is random.

    It is zero where delays count from the first path, and not where they count from transmission.
    """
    candidates = {0.0: arrivals}
    if distances is not None and spacing_hz is not None:
        slope = -spacing_hz / SPEED_OF_LIGHT
        candidates[slope] = arrivals - slope * distances
    tolerance = link.band.beam_widths[0] / 25
    shares = {
        slope: (np.abs(wrap(rest[:, None] - rest)) < tolerance).mean(1).max()
        for slope, rest in candidates.items()
    }
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > 0.3 + 2 / len(arrivals) else None


def without_timing_offsets(
    link: Link, channels: Tensor, arrivals: Float[Tensor, " users"]
) -> Tensor:
    """`channels` with each user's first path moved to delay zero."""
    ramps = torch.exp(-1j * arrivals[:, None] * link.band.phase_slopes[:, 0])
    return channels * ramps[:, None, None]
