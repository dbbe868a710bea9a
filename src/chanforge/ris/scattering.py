"""What a link holds beside its paths: dense multipath, independent from entry to entry."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence
from chanforge.ris.links import BETWEEN, STATION, USER, Correlator
from chanforge.ris.waves import Waves


class LinkPosterior(NamedTuple):
    """One link's posterior, entry by entry, when it is its paths plus a rest of power `level`."""

    mean: Tensor
    variance: Tensor
    level: Tensor
    weights: Tensor
    # What the paths leave unexplained, times the weights.
    residual: Tensor

    def moments(self) -> Tensor:
        return power(self.mean) + self.variance

    def kept(self) -> Tensor:
        """The weight of the paths in `mean`, against the observation."""
        return 1 / (1 + self.level * self.weights)


def scattering(
    links: list[Waves], evidence: Evidence, correlator: Correlator, sweeps: int
) -> tuple[list[LinkPosterior], Float[Tensor, " cases"]]:
    """Variational Bayes for the links about their paths, and its bound on the log-evidence."""
    paths, precision = [link.matrix() for link in links], evidence.precision[:, None]
    zero = precision.new_zeros(len(evidence), 1, 1)
    station, between, user = (LinkPosterior(part, zero, zero, zero, zero) for part in paths)
    through = precision * station.moments().sum(1, keepdim=True)
    matched = correlator.with_station(station.mean * precision)
    # The smaller links go first, or D would take all that they could explain with fewer numbers.
    for _ in range(sweeps):
        strengths = between.moments()
        at_user = (matched * between.mean.conj()).sum(2, keepdim=True)
        user = _rest(paths[USER], at_user, strengths @ through.mT, user.level)
        at_station = correlator.with_onward(between.mean * user.mean) * precision
        weights = precision * (user.moments().mT @ strengths)
        station = _rest(paths[STATION], at_station, weights, station.level)
        through = precision * station.moments().sum(1, keepdim=True)
        matched = correlator.with_station(station.mean * precision)
        between = _rest(
            paths[BETWEEN], matched * user.mean.conj(), user.moments() * through, between.level
        )
    fit = (paths[BETWEEN].conj() * (2 * between.residual + between.weights * paths[BETWEEN])).real
    terms = [fit + power(between.residual) * between.variance + between.kept().log()]
    for rest in (station, user):
        kept = rest.kept()
        terms.append(1 - kept + kept.log() - power(rest.residual) * rest.variance * kept)
    bound = torch.stack([term.sum((1, 2), dtype=torch.float64) for term in terms]).sum(0)
    return [station, between, user], bound


def _rest(paths: Tensor, matched: Tensor, weights: Tensor, level: Tensor) -> LinkPosterior:
    """A link's posterior, with `level` moved towards its most likely value."""
    residual = matched - weights * paths
    excess, squares = power(residual) - weights, weights.square().expand_as(residual)
    for _ in range(2):
        say = (1 + level * weights).pow(-2)
        level = (excess * say).sum((1, 2), keepdim=True).clamp(min=0)
        level = level / ((squares * say).sum((1, 2), keepdim=True) + 1e-12)
    variance = (level / (1 + level * weights)).expand_as(residual)
    return LinkPosterior(paths + residual * variance, variance, level, weights, residual)
