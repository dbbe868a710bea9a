"""How likely a channel's own paths are at a place, given the path prior there."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from chanforge.learning.loop import TrainingSettings, train
from chanforge.measurement.aperture import wrap
from chanforge.priors.path_prior import TRAITS, PriorPaths, strength

_ANCHORS = 3
_STEPS, _PRIOR_PRECISION = 120, 1e-3
# Paths under this share of the power count for less, since noise and ghosts look like them.
_CLEAR_SHARE = 0.003


class Own(NamedTuple):
    """The paths that were found in channels, the strongest first.

    Attributes:
        noise: the share of the channel's power that noise would give to a path.
    """

    shares: Float[Tensor, "users own"]
    frequencies: Float[Tensor, "users own axes"]
    noise: Float[Tensor, " users"]

    def at(self, rows: slice, paths: int | None = None) -> "Own":
        return Own(self.shares[rows, :paths], self.frequencies[rows, :paths], self.noise[rows])

    @property
    def say(self) -> Float[Tensor, "users 1 own"]:
        """The weight of each path's log-likelihood."""
        return ((self.shares / _CLEAR_SHARE).clamp(max=1) * self.shares**0.15)[:, None]


class _Pairs(NamedTuple):
    """Each own path against each prior one, on axes of users, places, own and prior paths."""

    by_angle: Tensor
    delay_gaps: Tensor
    delay_sharpness: Tensor
    stray: Tensor
    mistimed: Tensor

    def by_delay(self, offset: Tensor | float) -> Tensor:
        squares = (wrap(self.delay_gaps - offset) * self.delay_sharpness).square()
        return torch.linalg.vecdot(self.by_angle * self.delay_sharpness, _cauchy(squares, 1))


class PathMatch(nn.Module):
    """A mixture: each of a channel's paths is near a prior one, or is anywhere.

    Errors follow Cauchy's law. Its width on each axis, and each prior path's weight, are log-linear
    in the paths' traits. If `has_delays`, they are the last axis.
    """

    def __init__(self, beam_widths: Float[Tensor, " axes"], has_delays: bool) -> None:
        super().__init__()
        self._has_delays, self._beam_widths = has_delays, beam_widths
        self.of_prior = nn.Parameter(torch.zeros(1 + TRAITS, 1 + len(beam_widths)))
        self.of_own = nn.Parameter(torch.zeros(2, 4))

    def fit(self, log_likelihood: Callable[[], Tensor]) -> None:
        def loss(_: torch.Generator) -> Tensor:
            prior = sum(weight.square().sum() for weight in self.parameters())
            return _PRIOR_PRECISION / 2 * prior - log_likelihood().mean()

        train(self, loss, TrainingSettings(_STEPS, 0.1, "none", 0.0), 0, "Matching paths")

    def untimed(self, own: Own, prior: PriorPaths) -> Float[Tensor, "users places"]:
        """The log-likelihood under an unknown timing offset, against paths from anywhere."""
        pairs = self._pairs(own, prior)
        by_angle = pairs.by_angle.sum(3)

        def summed(densities: Tensor) -> Tensor:
            return (own.say * (pairs.stray + (1 - pairs.stray) * densities + 1e-20).log()).sum(2)

        if not self._has_delays:
            return summed(by_angle)
        # Each of the likeliest pairs of paths proposes an offset.
        odds = (pairs.by_angle[:, :, :2] * own.shares[:, None, :2, None]).flatten(2)
        sums, (*_, paths, prior_paths) = [], pairs.delay_gaps.shape
        for pair in odds.topk(min(_ANCHORS, odds.shape[2])).indices.split(1, 2):
            offset = pairs.delay_gaps.flatten(2).gather(2, pair)[..., None]
            timed = torch.lerp(pairs.by_delay(offset), by_angle, pairs.mistimed)
            sums.append(summed(by_angle.where(pair // prior_paths == torch.arange(paths), timed)))
        return torch.stack(sums).logsumexp(0)

    def timed(
        self,
        own: Own,
        prior: PriorPaths,
        shifts: Float[Tensor, " shifts"],
        usual: Float[Tensor, "shifts users own"],
    ) -> Float[Tensor, "shifts users places own"]:
        """Each own path's density with its delay shifted, where `usual` is that of any path's."""
        pairs = self._pairs(own, prior)
        timed = torch.stack([pairs.by_delay(-shift) for shift in shifts])
        found = (1 - pairs.stray) * pairs.by_angle.sum(3)
        return (
            (1 - pairs.stray) * (1 - pairs.mistimed) * timed
            + usual[:, :, None] * (pairs.stray + found * pairs.mistimed)
            + 1e-20
        )

    def _pairs(self, own: Own, prior: PriorPaths) -> _Pairs:
        log_odds, *log_widths = (self.of_prior[0] + prior.traits @ self.of_prior[1:])[
            :, :, None
        ].unbind(-1)
        shares = own.shares[:, None, :, None]
        blur, stray, mistimed, liking = (
            self.of_own[0] + strength(shares)[..., None] * self.of_own[1]
        ).unbind(-1)
        log_odds = log_odds + prior.log_odds[:, :, None] + liking * prior.traits[:, :, None, :, 0]
        # The Cramér-Rao bound on a frequency, in beam widths squared.
        unsure = 1.5 / math.pi**2 * own.noise[:, None, None, None] / (shares + 1e-9)
        sharpness = [
            unsure.addcmul((2 * log_width).exp(), (2 * blur).exp(), value=0.01).rsqrt() / beam
            for log_width, beam in zip(log_widths, self._beam_widths, strict=True)
        ]
        gaps = [
            mine[:, None, :, None] - theirs[:, :, None]
            for mine, theirs in zip(
                own.frequencies.unbind(-1), prior.frequencies.unbind(-1), strict=True
            )
        ]
        density, squares, angles = (
            log_odds.softmax(3),
            torch.zeros(()),
            len(gaps) - self._has_delays,
        )
        for gap, sharp in zip(gaps[:angles], sharpness, strict=False):
            squares, density = squares + (wrap(gap) * sharp).square(), density * sharp
        density = density * _cauchy(squares, angles)
        return _Pairs(
            density, gaps[-1], sharpness[-1], stray[..., 0].sigmoid(), mistimed[..., 0].sigmoid()
        )


def _cauchy(squares: Tensor, dimensions: int) -> Tensor:
    half = (dimensions + 1) / 2
    return (1 + squares).rsqrt() ** (dimensions + 1) * (math.gamma(half) / math.pi**half)
