"""Noticing from the observations alone that a model doesn't describe them."""

import math

import torch
from jaxtyping import Bool
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal, root
from chanforge.learning.magnitudes import power
from chanforge.ris.chain import Chain
from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.interface import Belief
from chanforge.ris.linear import axis_covariances
from chanforge.ris.links import Priors

# Fewer cases can't show other statistics, let alone teach them.
FEWEST_TO_RELEARN = 40
# Of a covariance's squared norm: about a tenth more or less space between elements.
_NOTABLE_SHIFT = 0.005
# In nats: the odds that a case is like the training cases, and the most that others can add.
_FAMILIAR_ODDS, _MOST_HEARSAY = 4.0, 24.0
# The rival of D's prior has this share of its power independent from element to element.
_RIVAL_WHITE = 0.15


def reconciled(belief: Belief, evidence: Evidence, believed_snr: float = math.inf) -> Belief:
    """`belief`, moved towards the observation as far as it misses that by more than the noise.

    A right posterior mean leaves a residual of the noise's power less its own error. Any excess is
    signal that the model can't hold. A Wiener gain puts it back, so that a seen entry is never
    worse than the observation, and it counts as error at the hidden ones. `believed_snr` is the
    highest that `belief` assumed.
    """
    seen, per_column = evidence.seen, belief.mean[0, ..., 0].numel()
    noise = (per_column / evidence.precision).where(seen, 0)
    errors = belief.errors * (believed_snr / evidence.precision).clamp(max=1).where(seen, 1)
    residual = (evidence.observed - belief.mean) * per_element(seen)
    left, columns = power(residual).sum((1, 2, 3)), seen.sum(1).clamp(min=1)
    excess = (left - noise.sum(1) + (errors * seen).sum(1)).clamp(min=0).minimum(left)
    # Chance gives an excess of up to twice the standard error of the noise's power.
    certain = (excess - 2 * noise.sum(1) / (columns * per_column).sqrt()).clamp(min=0)
    gain = (certain / left.clamp(min=1e-20))[:, None]
    errors = errors + (excess / columns)[:, None] * (1 - gain * seen)
    return Belief(
        belief.mean + per_element(gain) * residual, errors.minimum(noise).where(seen, errors)
    )


def contradicted(priors: Priors, chain: Chain) -> Bool[Tensor, " cases"]:
    """The cases that a wider prior of D explains better than the learned one.

    A small case shows little alone, so what the others show counts against it too.
    """
    odds = chain.log_evidence(_widened(priors.between)) - chain.log_evidence(priors.between)
    votes = odds.clamp(-_FAMILIAR_ODDS, _FAMILIAR_ODDS)
    return odds + (votes.sum() - votes).clamp(0, _MOST_HEARSAY) > _FAMILIAR_ODDS


def _widened(between: MatrixNormal) -> MatrixNormal:
    """A prior of Dᵀ with no mean and the same second moments, but a white share along RIS₂."""
    rows, columns = between.second_moments()
    white = torch.eye(len(columns), dtype=columns.dtype, device=columns.device)
    columns = (columns * (len(columns) / columns.trace())).lerp(white, _RIVAL_WHITE)
    return MatrixNormal(0 * between.mean, root(rows / len(columns), 1e-3), root(columns, 0.0))


def statistics_differ(moments: MatrixNormal, learned_from: int, evidence: Evidence) -> bool:
    """Whether these cases show other correlations than `moments`, and enough to learn them from.

    Two halves of the cases are compared with the model. What their differences from it have in
    common is real, and what they don't is sampling error.
    """
    if len(evidence) < FEWEST_TO_RELEARN:
        return False
    halves = evidence[0::2], evidence[1::2]
    one, other = (half.seen.float().mT @ half.seen.float() > 0 for half in halves)
    paired = one & other
    if not (paired.diagonal().all() and paired.diagonal(1).all()):
        return False
    learned = _axis_moments(moments, evidence.observed.shape[1:])
    for axis, matrices in enumerate(zip(learned, *map(axis_covariances, halves), strict=True)):
        model, one, other = (
            matrix / matrix.diagonal().real.mean() * (paired if axis == 2 else 1)
            for matrix in matrices
        )
        shift = ((one - model).conj() * (other - model)).real.sum()
        chance = power(one - other).sum() * (1 + 2 * len(evidence) / learned_from)
        if shift > _NOTABLE_SHIFT * power(model).sum() + chance:
            return True
    return False


def _axis_moments(moments: MatrixNormal, shape: torch.Size) -> list[Tensor]:
    """What `axis_covariances` would give for cases drawn from `moments`, up to scale."""
    rows = moments.row_root * power(moments.column_root).sum().sqrt()
    rows = torch.cat([rows, moments.mean], 1).unflatten(0, shape[:2])
    columns = moments.column_root * power(moments.row_root).sum().sqrt()
    roots = (
        rows.flatten(1),
        rows.transpose(0, 1).flatten(1),
        torch.cat([columns, moments.mean.mT], 1),
    )
    return [side @ side.mH for side in roots]
