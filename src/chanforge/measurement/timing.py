"""Telling the delay of propagation from the receiver's timing offset.

A delay here is in cycles for each step between subcarriers, so it wraps round at one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.aperture import Link, wrap
from chanforge.measurement.pursuit import Components

# A path this far under the strongest is too faint to set the clock by.
_SIGNIFICANT = 0.1
# The most times that delays may wrap round across a site, where the band's step is unknown.
_MOST_WRAPS = 8


@dataclass(frozen=True)
class Timing:
    """Where the receiver's clock starts.

    Attributes:
        per_metre: the delay of a metre of path. Zero where the band's step is unknown.
        start: the delay of the first path, or with `flight` of a path of no length.
        flight: whether delays count from transmission, and not from each user's first path.
        steady: whether all snapshots share the clock.
    """

    per_metre: float = 0.0
    start: float = 0.0
    flight: bool = False
    steady: bool = True

    @classmethod
    def of(
        cls,
        link: Link,
        components: Components,
        distances: Float[np.ndarray, " users"],
        per_metre: float,
    ) -> "Timing":
        """The clock under which most first paths coincide, unless too few do under any."""
        if not link.band.axes or not len(components):
            return cls()
        arrivals, width = (
            first_arrivals(link, components).double().numpy(),
            link.band.beam_widths[0],
        )
        slopes = [0.0]
        if (extent := np.ptp(distances)) > 0:
            trials = np.arange(0, _MOST_WRAPS, width / 25)[1:] / extent
            trials = trials[:: 1 + len(trials) // 20_000]
            focus = np.exp(2j * np.pi * (arrivals - trials[:, None] * distances)).sum(1)
            slopes.append(per_metre or float(trials[np.abs(focus).argmax()]))

        clocks = []
        for slope in slopes:
            starts = arrivals - slope * distances
            gaps = wrap(starts[:, None] - starts)
            together = np.abs(gaps) < width / 25
            middle = together.sum(1).argmax()
            start = wrap(starts[middle] + np.median(gaps[together[middle], middle]))
            clocks.append(
                (together[middle].mean(), cls(slope or per_metre, float(start), slope > 0))
            )
        share, clock = max(clocks, key=lambda pair: pair[0])
        if share > 0.3 + 2 / len(arrivals):
            return clock
        # Errors of position or small offsets blur the time of flight, and it still shows.
        options = (arrivals, arrivals - per_metre * distances)
        still, flown = (abs(np.exp(2j * np.pi * option).mean()) for option in options)
        flight = bool(flown > still + 2 / len(arrivals) ** 0.5)
        return cls(per_metre, usual_delay(options[flight]), flight, steady=False)

    def expected(self, distances: Float[np.ndarray, " users"]) -> Float[np.ndarray, " users"]:
        """The delay from which generated paths count."""
        return self.start + self.flight * self.per_metre * distances

    def starts(
        self, link: Link, components: Components, distances: Float[np.ndarray, " users"]
    ) -> Float[Tensor, " users"]:
        """The delay from which measured paths count."""
        if self.steady:
            return torch.tensor(wrap(self.expected(distances))).float()
        return first_arrivals(link, components)

    def excess_delays(
        self, link: Link, components: Components, distances: Float[np.ndarray, " users"]
    ) -> Float[Tensor, "users paths"]:
        """Each path's delay after the first one's, or with `flight` after the direct path's."""
        if not link.band.axes:
            return torch.zeros_like(components.powers)
        first, slack = self.starts(link, components, distances), link.band.beam_widths[0].item() / 2
        return (slack - components.frequencies[..., -1] - first[:, None]) % 1 - slack


def usual_delay(delays: Float[np.ndarray, " users"]) -> float:
    """The receiver's latency: the mean of `delays`, or zero where chance could have moved it."""
    turns = np.exp(2j * np.pi * delays)
    mean = turns.mean()
    is_late = abs(mean.imag) > 3 * turns.imag.std() / len(turns) ** 0.5
    is_half = mean.real < -3 * turns.real.std() / len(turns) ** 0.5
    return float(np.angle(mean) / (2 * np.pi)) if is_late or is_half else 0.0


def first_arrivals(link: Link, components: Components) -> Float[Tensor, " users"]:
    """The delay of each user's earliest path.

    Delays wrap round, so the earliest is the one that the others' power follows most closely.
    """
    delays, powers = -components.frequencies[..., -1], components.powers
    slack = float(link.band.beam_widths[0]) / 20
    lags = (delays[:, None] - delays[:, :, None] + slack) % 1
    significant = powers >= _SIGNIFICANT * powers.amax(1, keepdim=True)
    costs = (lags * (powers * significant)[:, None]).sum(2)
    earliest = costs.masked_fill(~significant, torch.inf).argmin(1)
    return delays[torch.arange(len(earliest)), earliest]
