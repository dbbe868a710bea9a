"""A Gibbs sampler over G₂, D and u, and learning their statistics with it.

Given two of the links, the observations are linear in the third, whose posterior is Gaussian.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.diffusion.gaussian import MatrixNormal, Posterior, Probes, root
from chanforge.networks.magnitudes import power
from chanforge.progress import track
from chanforge.ris.evidence import Evidence
from chanforge.ris.linear import axis_covariances, learn_mean

# The SNR at which a chain starts. There it moves freely, and can't be trapped.
_HOTTEST = 0.3
# For cases of up to 1,024 entries. Larger ones pin the links more firmly, and get a lower SNR.
_LEARNING_SNR, _LEARNING_ENTRIES = 10.0, 1024
_MOST_CASES, _FEWEST_CASES, _MOST_ENTRIES = 4000, 400, 2**22
_LEARNING_OVERSHOOT = 0.78
# Directions of a covariance, against their mean power. Each one kept slows every sweep.
_WEAKEST_LEARNED, _WEAKEST_KEPT = 2e-3, 1e-2
_BLOCK_ENTRIES = 2**19


class Priors(NamedTuple):
    """Of G₂ (antennas × second), Dᵀ (first × second) and u (first × 1)."""

    station: MatrixNormal
    between: MatrixNormal
    user: MatrixNormal


class Chain:
    """The three links of each case, started from the priors.

    The data can't tell a link's gain at an element from the next link's: only the priors can, and
    plain Gibbs steps creep along those valleys. Adler's over-relaxation lands `overshoot` of the
    way to the far side of each conditional mean. It keeps the posterior, and travels far faster.
    """

    def __init__(self, priors: Priors, cases: int, overshoot: float, random: torch.Generator):
        self.links = [prior.draw(cases, random) for prior in priors]
        self.overshoot, self._random = overshoot, random

    def cascade(
        self, between: Tensor | None = None
    ) -> Complex[Tensor, "cases first antennas second"]:
        station, own, user = self.links
        return ((own if between is None else between) * user)[:, :, None] * station[:, None]

    def sweep(self, priors: Priors, evidence: Evidence) -> Complex[Tensor, "cases first second"]:
        """Redraw each link in turn. Returns the mean of Dᵀ given the other two."""
        observed, precision = evidence.observed, evidence.precision
        onward = self.links[1] * self.links[2]
        weights = precision * power(onward).sum(1)
        matched = (observed * onward.conj()[:, :, None]).sum(1) * precision[:, None]
        self._redraw(
            0, Posterior(priors[0], None, weights).probed(self._probes(0, evidence)), matched
        )

        station, between, _ = self.links
        weights = precision * power(station).sum(1)
        matched = (observed * station.conj()[:, None]).sum(2) * precision[:, None]
        rows = (power(between) * weights[:, None]).sum(2)
        posterior = Posterior(priors[2], rows, None).probed(self._probes(2, evidence))
        self._redraw(2, posterior, (matched * between.conj()).sum(2, keepdim=True))

        user = self.links[2]
        posterior = Posterior(priors[1], power(user)[..., 0], weights).probed(
            self._probes(1, evidence)
        )
        return self._redraw(1, posterior, matched * user.conj())

    def _redraw(self, link: int, posterior: Posterior, weighted: Tensor) -> Tensor:
        mean = posterior.mean(weighted)
        fresh = math.sqrt(1 - self.overshoot**2) * posterior.deviation(self._random)
        self.links[link] = mean + self.overshoot * (mean - self.links[link]) + fresh
        return mean

    def _probes(self, link: int, evidence: Evidence) -> Probes | None:
        """The pilots as readings of one link."""
        if (pilots := evidence.pilots) is None:
            return None
        station, between, user = self.links
        incoming = pilots.first * user.mT
        outgoing = pilots.second[:, :, None] * station[:, None]
        if link == 0:
            left = torch.eye(station.shape[1], device=station.device).to(torch.complex64)[
                None, None
            ]
            right = (pilots.second * (incoming @ between))[:, :, None]
        elif link == 1:
            left, right = incoming[:, :, None], outgoing
        else:
            left = pilots.first[:, :, None] * (outgoing @ between.mT[:, None])
            right = user.new_ones(1, 1, 1, 1)
        return Probes(left, right, pilots.received, pilots.noise)


def cooling(sweeps: int, final_snr: float) -> list[float]:
    """The SNR to believe at each sweep. Rising slowly, it keeps a chain out of false valleys."""
    return [_HOTTEST * (final_snr / _HOTTEST) ** (sweep / sweeps) for sweep in range(sweeps)]


def learn_priors(training: Evidence, sweeps: int, random: torch.Generator) -> Priors:
    """Stochastic EM: a sweep of one chain for each case, then the moments of what they drew.

    Full channels don't reveal the links either, so they are treated like any observation.
    Large or partial cases get twice `sweeps`.
    """
    priors = _first_guess(training)
    entries = training.observed[0].numel()
    if len(training) > (most := min(_MOST_CASES, max(_FEWEST_CASES, _MOST_ENTRIES // entries))):
        training = training[torch.linspace(0, len(training) - 1, most).long()]
    if entries > _LEARNING_ENTRIES or not training.seen.all():
        # Either way the draws echo the priors more, and EM needs longer.
        sweeps *= 2
    size = max(1, _BLOCK_ENTRIES // entries)
    blocks = [training[start : start + size] for start in range(0, len(training), size)]
    # At a higher SNR the chains would hardly move. The added noise is modelled, and biases nothing.
    snr = _LEARNING_SNR * min(1.0, _LEARNING_ENTRIES / entries) ** 0.6
    level = training.precision.new_full((1, 1), snr)
    blocks = [block.degraded(level, random) for block in blocks]
    chains = [Chain(priors, len(block), _LEARNING_OVERSHOOT, random) for block in blocks]
    warm_up = cooling(sweeps // 5, snr)
    for sweep in track(range(sweeps), "Learning the links"):
        for chain, block in zip(chains, blocks, strict=True):
            chain.sweep(priors, block.capped(warm_up[sweep]) if sweep < len(warm_up) else block)
        if sweep >= len(warm_up) // 2:
            _level(chains)
            drawn = zip(*(chain.links for chain in chains), strict=True)
            least = _WEAKEST_KEPT if sweep == sweeps - 1 else _WEAKEST_LEARNED
            priors = Priors(*(_moments(torch.cat(link), least) for link in drawn))
    return priors


def _level(chains: list[Chain]) -> None:
    """Give u and G₂ unit power at every element, and D the rest, which changes no cascade.

    Nothing else holds those gains, and if they drift, real directions look too weak to keep.
    """
    station, _, user = (torch.cat(link) for link in zip(*(c.links for c in chains), strict=True))
    by_second, by_first = (
        (powers + 1e-6).sqrt() for powers in (power(station).mean((0, 1)), power(user).mean(0))
    )
    for chain in chains:
        station, between, user = chain.links
        chain.links = [station / by_second, between * by_first * by_second, user / by_first]


def _moments(drawn: Complex[Tensor, "cases rows columns"], least: float) -> MatrixNormal:
    mean = drawn.mean(0)
    rows, columns = ((drawn - mean).movedim(axis, 0).flatten(1) for axis in (1, 2))
    return _prior(mean, (rows @ rows.mH, columns @ columns.mH), power(rows).mean(), least)


def _prior(
    mean: Tensor, sides: Iterable[Tensor], variance: Float[Tensor, ""], least: float
) -> MatrixNormal:
    row_root, column_root = (root(side / side.diag().real.mean(), least) for side in sides)
    return MatrixNormal(mean, row_root * variance.sqrt(), column_root)


def _first_guess(training: Evidence) -> Priors:
    """Priors from the cascade's moments, which are entrywise products of the links' own.

    The phases of each product go to one of its two links, and the means are split to match.
    """
    first, antennas, second = axis_covariances(training)
    left, strengths, right = torch.linalg.svd(learn_mean(training).permute(2, 1, 0), False)
    station, onward = left[:, :, 0].mT, right[:, 0].mT * strengths[:, 0]
    steps = (onward[:, :-1].conj() * onward[:, 1:]).sum(0).angle()
    turn = (1j * torch.cat([steps.new_zeros(1), steps.cumsum(0)])).exp()
    share = (power(onward).mean() / len(antennas)).clamp(1e-12, 0.99) ** (1 / 3)
    means = (station * turn, onward / turn, torch.ones_like(onward[:, :1]))
    sides = ((antennas, second), (first, second.abs()), (first.abs(), first.new_ones(1, 1)))
    return Priors(
        *(
            _prior(
                mean * (share / power(mean).mean().clamp(min=1e-20)).sqrt(),
                (_widened(side.to(torch.complex64)) for side in pair),
                1 - share,
                _WEAKEST_LEARNED,
            )
            for mean, pair in zip(means, sides, strict=True)
        )
    )


def _widened(covariance: Tensor) -> Tensor:
    """With some power in every direction, as EM never finds one that its first guess lacks."""
    kept = root(covariance, 0.0)
    return kept @ kept.mH + 0.05 * torch.eye(len(kept), device=kept.device)
