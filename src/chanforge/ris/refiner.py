"""What a network sees of a case, and how its output becomes an estimate.

A network that reads raw entries spends its training on rediscovering linear filtering. These
start from the LMMSE estimate, and weigh a few candidate corrections to it, entry by entry.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal
from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.linear import LinearFilter

CONDITIONS = 2
_SUMMARIES = 6
_LINEAR_CANDIDATES, _RANK_ONE_CANDIDATES = 2, 7


@dataclass(frozen=True)
class NetworkInput:
    """A batch of cases as images with a row for each element of RIS₁, and a column for RIS₂'s."""

    planes: Float[Tensor, "cases planes first second"]
    condition: Float[Tensor, "cases conditions"]
    linear: Complex[Tensor, "cases first antennas second"]
    candidates: Complex[Tensor, "cases candidates first antennas second"]
    # LMMSE's expected squared error in one entry.
    errors: Float[Tensor, "cases second"]

    def corrected(
        self, outputs: Float[Tensor, "cases outputs first second"]
    ) -> Complex[Tensor, "cases first antennas second"]:
        """The estimate from a gain for each candidate, and then planes to add as they are."""
        count = self.candidates.shape[1]
        gains, free = outputs[:, :count, :, None, :, None], outputs[:, count:]
        chosen = torch.view_as_complex((gains * torch.view_as_real(self.candidates)).sum(1))
        added = torch.complex(*free.transpose(1, 2).chunk(2, 2)) * per_element(self.errors.sqrt())
        # Small at first, so that training starts from LMMSE.
        return self.linear + 0.3 * chosen + 0.03 * added

    def loss(self, estimate: Tensor, truth: Tensor) -> Float[Tensor, ""]:
        """The squared error against LMMSE's, so that every noise level counts alike."""
        return (power(estimate - truth).mean((1, 2, 3)) / self.errors.mean(1)).mean()


def plane_counts(antennas: int, rank_one: bool) -> tuple[int, int]:
    """The planes in a `NetworkInput`, and the outputs that it takes."""
    candidates = _LINEAR_CANDIDATES + rank_one * _RANK_ONE_CANDIDATES
    return _SUMMARIES + 2 * candidates + 4 * antennas, candidates + 2 * antennas


def view(moments: MatrixNormal, evidence: Evidence, rank_one: bool) -> NetworkInput:
    smooth, observed = LinearFilter(moments, evidence), evidence.observed
    belief = smooth.belief()
    linear = belief.mean
    errors = (belief.errors / observed[0, ..., 0].numel()).clamp(min=1e-6)
    seen = per_element(evidence.seen)
    candidates = [linear * per_element(errors), (observed - linear) * seen]
    if rank_one:
        filled = observed.where(seen, linear)
        candidates += [other - linear for other in _rank_one_estimates(filled, linear, smooth)]
    stacked = torch.stack(candidates, 1)

    strength = power(linear).mean(2)
    levels = [evidence.seen.float(), evidence.precision.log1p() / 3, errors.log() / 3]
    profiles = [strength, strength.mean(1, keepdim=True), strength.mean(2, keepdim=True)]
    summaries = [level[:, None] for level in levels] + [(p + 0.02).log() / 2 for p in profiles]
    sizes = power(stacked).mean(3) / errors[:, None, None]
    overlaps = (stacked * linear.conj()[:, None]).real.mean(3) / (strength + errors[:, None])[
        :, None
    ]
    planes = [
        torch.stack([summary.expand_as(strength) for summary in summaries], 1),
        (sizes + 0.05).log() / 2,
        overlaps,
        0.2 * as_planes(observed),
        0.2 * as_planes(linear),
    ]
    condition = torch.stack([level.mean(1) for level in levels[:CONDITIONS]], 1)
    return NetworkInput(torch.cat(planes, 1), condition, linear, stacked, errors)


def as_planes(
    channels: Complex[Tensor, "cases first antennas second"],
) -> Float[Tensor, "cases planes first second"]:
    return torch.cat([channels.real, channels.imag], 2).transpose(1, 2)


def _rank_one_estimates(
    filled: Tensor, linear: Tensor, smooth: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """Estimates that use what LMMSE can't: each B[:, :, k] has rank one, and u is common to all."""
    leading = _emphasis(linear, 3)
    projected, cleaned = leading(linear), leading(filled)
    smoothed = smooth(cleaned)
    both = torch.stack([projected, cleaned]).flatten(3)
    gram = both[0] @ both[0].mH
    ridge = 0.1 * gram.diagonal(dim1=1, dim2=2).real.mean(1)[:, None, None] + 1e-9
    identity = torch.eye(gram.shape[1], device=gram.device)
    shared = torch.linalg.solve(gram + ridge * identity, gram) @ both
    return [
        projected,
        cleaned,
        smoothed,
        _emphasis(linear, 0)(linear),
        _emphasis(smoothed, 3)(smoothed),
        *shared.view(2, *linear.shape),
    ]


def _emphasis(channels: Tensor, squarings: int) -> Callable[[Tensor], Tensor]:
    """A filter over each element's antennas. Squaring turns it into the leading projector."""
    slices = channels.permute(0, 3, 2, 1)
    gram = slices @ slices.mH
    for squaring in range(squarings + 1):
        gram = gram @ gram if squaring else gram
        gram = gram / gram.diagonal(dim1=2, dim2=3).real.sum(2)[..., None, None].clamp(min=1e-20)
    return lambda values: (gram @ values.permute(0, 3, 2, 1)).permute(0, 3, 2, 1)
