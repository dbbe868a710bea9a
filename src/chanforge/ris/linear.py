"""The linear estimators, and the second moments that every method starts from."""

import torch
from jaxtyping import Complex
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal, Posterior, Probes, root
from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.interface import Belief, Estimator

_WEAKEST_DIRECTION = 1e-5


class ZeroFill(Estimator):
    """The observation as it is."""

    draws_samples = False

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        return evidence.observed


class Lmmse(Estimator):
    """The best linear estimate, jointly over both surfaces, the antennas and the pilots."""

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Belief:
        return LinearFilter(self.moments, evidence).belief()

    def draw(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        linear = LinearFilter(self.moments, evidence)
        deviation = linear.posterior.deviation(random)
        return linear(evidence.observed) + deviation.view_as(evidence.observed)


class LinearFilter:
    """The LMMSE filter for the masks, noise and pilots of `evidence`."""

    def __init__(self, moments: MatrixNormal, evidence: Evidence) -> None:
        self._evidence, probes = evidence, None
        if pilots := evidence.pilots:
            antennas = torch.eye(evidence.observed.shape[2], device=evidence.observed.device)
            left = (pilots.first[:, :, None, :, None] * antennas[:, None, :]).flatten(3)
            probes = Probes(left, pilots.second[:, :, None], pilots.received, pilots.noise)
        self.posterior = Posterior(moments, None, evidence.precision).probed(probes)

    def __call__(
        self, observed: Complex[Tensor, "cases first antennas second"]
    ) -> Complex[Tensor, "cases first antennas second"]:
        weighted = observed * per_element(self._evidence.precision)
        return self.posterior.mean(weighted.flatten(1, 2)).view_as(observed)

    def belief(self) -> Belief:
        return Belief(self(self._evidence.observed), self.posterior.column_errors())


def learn_moments(training: Evidence) -> MatrixNormal:
    """The mean and a Kronecker covariance, with RIS₁ and the antennas together as the rows."""
    mean = learn_mean(training)
    first, antennas, second = (
        root(covariance, _WEAKEST_DIRECTION) for covariance in axis_covariances(training, mean)
    )
    rows = torch.kron(first.contiguous(), antennas.contiguous())
    rows = rows * (len(rows) / power(rows).sum().clamp(min=1e-20)).sqrt()
    return MatrixNormal(mean.flatten(0, 1), rows, second)


def learn_mean(training: Evidence) -> Complex[Tensor, "first antennas second"]:
    weights = _reliability(training)
    mean = torch.einsum(
        "cmnk,ck->mnk", training.observed, weights.to(torch.complex64)
    ) / weights.sum(0)
    # James and Stein's shrinkage: of a mean that is only sampling error, little is kept.
    return mean * (1 - (1 / weights.sum(0)).mean() / power(mean).mean()).clamp(min=0)


def axis_covariances(training: Evidence, mean: Tensor | None = None) -> list[Tensor]:
    """Along RIS₁, the antennas and RIS₂, about `mean` or zero, with the noise taken out."""
    weights = _reliability(training)
    noise = (weights.square() / training.precision).where(training.seen, 0).sum(0)
    sums: list = [0, 0, 0]
    for observed, weight in zip(training.observed.split(64), weights.split(64), strict=True):
        centred = (observed if mean is None else observed - mean) * per_element(weight)
        for axis in range(3):
            fibres = centred.movedim(axis + 1, 0).flatten(1)
            sums[axis] = sums[axis] + fibres @ fibres.mH / (centred[0].numel() // len(fibres))
    pairs = weights.mT @ weights
    return [
        (total - noise.mean() * torch.eye(len(total), device=total.device)) / pairs.diag().mean()
        for total in sums[:2]
    ] + [(sums[2] - noise.diag()) / pairs.clamp(min=1e-20)]


def _reliability(training: Evidence) -> Tensor:
    """The signal's share of the observed power, so that noisy cases count for less."""
    return training.precision / (1 + training.precision)
