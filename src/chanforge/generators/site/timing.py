"""Telling the delay of propagation from the receiver's timing offset.

A delay shows as a negative frequency across the band, in cycles for each subcarrier.
"""

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.paths import Link, Paths, wrap
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.radio.band import tone_spacing

# A path this far under the strongest is too faint to set the clock by.
_SIGNIFICANT = 0.1


def first_arrivals(link: Link, paths: Paths) -> Float[Tensor, " users"]:
    """The band frequency of each user's earliest path.

    Delays wrap round, so the earliest is the one that the others' power follows most closely.
    """
    frequencies, powers = paths.frequencies[..., -1], paths.powers
    slack = float(link.band.beam_widths[0]) / 20
    lags = (frequencies[:, :, None] - frequencies[:, None] + slack) % 1
    significant = powers >= _SIGNIFICANT * powers.amax(1, keepdim=True)
    costs = (lags * (powers * significant)[:, None]).sum(2)
    earliest = costs.masked_fill(~significant, torch.inf).argmin(1)
    return frequencies[torch.arange(len(earliest)), earliest]


def steady_slope(
    link: Link,
    paths: Paths,
    distances: Float[np.ndarray, " users"],
    offsets_hz: Float[np.ndarray, " band"] | None,
) -> float | None:
    """Band frequency for each metre from the station, or None where the timing is random.

    It is zero where delays count from the first path, and not where they count from transmission.
    """
    if not link.band.dims:
        return 0.0
    arrivals = first_arrivals(link, paths).double().numpy()
    candidates = {0.0: arrivals}
    if offsets_hz is not None and (spacing := tone_spacing(offsets_hz)) and np.ptp(distances) > 0:
        slope = -spacing / SPEED_OF_LIGHT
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


def offsets_without_paths(
    link: Link, channels: Complex[Tensor, "users user station band"]
) -> Float[Tensor, " users"] | None:
    """Each user's timing offset, from the centre of their delay profile, or None if steady.

    Fading moves that centre too, so offsets count only if removing them sharpens the mean profile.
    """
    if not link.band.dims:
        return None
    order = link.band.coordinates[:, 0].argsort()
    centres = (channels[..., order[1:]] * channels[..., order[:-1]].conj()).sum((1, 2, 3)).angle()
    centres = centres / (2 * torch.pi)
    before, after = (
        link.band.power_spectrum(some.flatten(1, 2)[:, :8]).mean(0)
        for some in (channels[:200], without_timing_offsets(link, channels[:200], centres[:200]))
    )
    if after.square().sum() < 1.3 * before.square().sum():
        return None
    return centres + link.band.search_grid[after.argmax(), 0]
