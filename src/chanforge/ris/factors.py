"""Learning the mean and covariance of each link from cascades."""

import math
from collections.abc import Iterable

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal, root
from chanforge.learning.magnitudes import power
from chanforge.progress import track
from chanforge.ris.chain import Chain
from chanforge.ris.evidence import Evidence
from chanforge.ris.linear import axis_covariances, learn_mean
from chanforge.ris.links import Priors

# At a higher SNR the chains would hardly move. The added noise is modelled, and biases nothing.
_LEARNING_SNR = 10.0
_MOST_CASES, _FEWEST_CASES, _MOST_ENTRIES = 4000, 400, 2**22
_LEARNING_OVERSHOOT, _SWEEPS_A_STAGE, _STAGES_A_START = 0.78, 2, 5
# Of the stages. In the rest, the chains forget their last start.
_STARTING_SHARE = 0.6
# Directions of a covariance, against their mean power. Each one kept slows every sweep.
_WEAKEST_LEARNED, _WEAKEST_KEPT = 2e-3, 1e-2
_BLOCK_ENTRIES = 2**19


def learn_priors(training: Evidence, sweeps: int, random: torch.Generator) -> Priors:
    """Stochastic EM: a few sweeps of one chain for each case, then the moments of what they drew.

    Full channels don't reveal the links either, so they are treated like any observation.
    Partial cases get twice `sweeps`.
    """
    priors = _first_guess(training)
    entries = training.observed[0].numel()
    if len(training) > (most := min(_MOST_CASES, max(_FEWEST_CASES, _MOST_ENTRIES // entries))):
        training = training[torch.linspace(0, len(training) - 1, most).long()]
    if not training.seen.all():
        # The draws then echo the priors more, and EM needs longer.
        sweeps *= 2
    size = max(1, _BLOCK_ENTRIES // entries)
    blocks = [training[start : start + size] for start in range(0, len(training), size)]
    level = training.precision.new_full((1, 1), _LEARNING_SNR)
    blocks = [block.degraded(level, random) for block in blocks]
    stages = math.ceil(sweeps / _SWEEPS_A_STAGE)
    for stage in track(range(stages), "Learning the links"):
        # A chain keeps the twists of a start under poor priors, and would teach them back.
        if stage % _STAGES_A_START == 0 and stage <= _STARTING_SHARE * stages:
            chains = [Chain(priors, block, _LEARNING_SNR, random) for block in blocks]
        for chain in chains:
            chain.tune(priors, _LEARNING_SNR)
            chain.overshoot = _LEARNING_OVERSHOOT
            for _ in range(_SWEEPS_A_STAGE):
                chain.sweep()
        _level(chains)
        drawn = zip(*(chain.links for chain in chains), strict=True)
        least = _WEAKEST_KEPT if stage == stages - 1 else _WEAKEST_LEARNED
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
