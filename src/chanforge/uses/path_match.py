"""How likely a channel's own paths are at a place, given those that measurements lend to it."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from chanforge.measurement.aperture import wrap
from chanforge.uses.lent_paths import Waves

_TRAITS = 5
_ANCHORS = 3
_STEPS = 120
# Paths under this share of the power count for less, since noise and ghosts look like them.
_CLEAR_SHARE = 0.003


class Lent(NamedTuple):
    """Paths that were moved to each place.

    Attributes:
        traits: what says how far to trust each: its `strength`, the logarithm of how far it was
            moved, and whether it is direct, of a cluster, or from a fixed point.
        log_odds: far below zero for a path that may not be used.
    """

    frequencies: Float[Tensor, "users places lent axes"]
    traits: Float[Tensor, "users places lent traits"]
    log_odds: Float[Tensor, "users places lent"]


def strength(shares: Tensor) -> Tensor:
    """About 1 for all of the power, and 0 for a fiftieth."""
    return (shares + 1e-5).log() / 4 + 1


class PathMatch(nn.Module):
    """A mixture: each of a channel's paths is near one of the lent ones, or is anywhere.

    Errors follow Cauchy's law. Its width on each axis, and each lent path's weight, are log-linear
    in the paths' traits. If `has_delays`, they are the last axis.
    """

    def __init__(self, beam_widths: Float[Tensor, " axes"], has_delays: bool) -> None:
        super().__init__()
        self._has_delays, self._first_widths = has_delays, beam_widths / 10
        self.of_lent = nn.Parameter(torch.zeros(1 + _TRAITS, 1 + len(beam_widths)))
        self.of_own = nn.Parameter(torch.zeros(2, 4))

    @torch.enable_grad()
    def fit(self, own: Waves, lent: Lent) -> None:
        """By maximum likelihood, from users at their true places."""
        optimiser = torch.optim.Adam(self.parameters(), 0.1, weight_decay=1e-3)
        for _ in range(_STEPS):
            optimiser.zero_grad()
            self(own, lent).mean().neg().backward()
            optimiser.step()

    def forward(self, own: Waves, lent: Lent) -> Float[Tensor, "users places"]:
        """The log-likelihood, against paths that might be anywhere."""
        # From here on the axes are users, places, own paths and lent paths.
        log_odds, *log_widths = (self.of_lent[0] + lent.traits @ self.of_lent[1:])[:, :, None].unbind(-1)
        shares = own.shares[:, None, :, None]
        blur, stray, mistimed, liking = (self.of_own[0] + strength(shares)[..., None] * self.of_own[1]).unbind(-1)
        log_odds = log_odds + lent.log_odds[:, :, None] + liking * lent.traits[:, :, None, :, 0]
        density, squares = log_odds.softmax(3), torch.zeros(())
        sharpness = [
            (-log_width).exp() / first * (-blur).exp()
            for log_width, first in zip(log_widths, self._first_widths, strict=True)
        ]
        gaps = [
            mine[:, None, :, None] - theirs[:, :, None]
            for mine, theirs in zip(own.frequencies.unbind(-1), lent.frequencies.unbind(-1), strict=True)
        ]
        angles = len(gaps) - self._has_delays
        for gap, sharp in zip(gaps[:angles], sharpness, strict=False):
            squares, density = squares + (wrap(gap) * sharp).square(), density * sharp
        density = density * _cauchy(squares, angles)
        by_angle = density.sum(3, keepdim=True)
        say, stray = (shares / _CLEAR_SHARE).clamp(max=1) * shares**0.15, stray.sigmoid()

        def summed(densities: Tensor) -> Tensor:
            return (say * (stray + (1 - stray) * densities + 1e-20).log()).sum((2, 3))

        if not self._has_delays:
            return summed(by_angle)
        # The timing offset is unknown. Each of the likeliest pairs of paths proposes one.
        gap, sharp, sums = gaps[-1], sharpness[-1], []
        pairs = (density[:, :, :2] * shares[:, :, :2]).flatten(2).topk(_ANCHORS).indices
        density = density * sharp
        for pair in pairs.split(1, 2):
            offset = gap.flatten(2).gather(2, pair)[..., None]
            timed = (density * _cauchy((wrap(gap - offset) * sharp).square(), 1)).sum(3, keepdim=True)
            is_anchor = pair // gap.shape[3] == torch.arange(gap.shape[2])
            timed = torch.lerp(timed, by_angle, mistimed.sigmoid())
            sums.append(summed(by_angle.where(is_anchor[..., None], timed)))
        return torch.stack(sums).logsumexp(0)


def _cauchy(squares: Tensor, dimensions: int) -> Tensor:
    half = (dimensions + 1) / 2
    root = (1 + squares).rsqrt()
    return root ** (dimensions + 1) * (math.gamma(half) / math.pi**half)
