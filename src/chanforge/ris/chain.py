"""A Gibbs sampler over G₂, D and u.

Given two of the links, the observations are linear in the third, whose posterior is Gaussian.
"""

import math
from functools import reduce

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal, Posterior, Probes
from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence
from chanforge.ris.links import BETWEEN, STATION, USER, Correlator, Priors, cascade
from chanforge.ris.start import starting_links

# How far an old filter may overrate an entry whose precision has since fallen.
_MOST_OVERRATING = 1.5


class Chain:
    """The three links of each case of `evidence`, as they move through their posterior.

    The data can't tell a link's gain at an element from the next link's: only the priors can, and
    plain Gibbs steps creep along those valleys. Adler's over-relaxation lands `overshoot` of the
    way to the far side of each conditional mean. It keeps the posterior, and travels far faster.

    A link's filter takes cubic time to build, and quadratic time to apply. It depends only on the
    other links' magnitudes, which change slowly, so it may be kept until the next call of `tune`.
    """

    def __init__(
        self, priors: Priors, evidence: Evidence, snr: float, random: torch.Generator
    ) -> None:
        self.overshoot, self.keeps_filters, self._random = 0.0, True, random
        self._all_evidence, self._correlator = evidence, Correlator(evidence.observed)
        self.links = starting_links(priors, evidence, self._correlator)
        self.tune(priors, snr)
        # The start is no draw, and overshooting would keep its errors alive.
        for _ in range(2):
            self.sweep()

    def tune(self, priors: Priors, snr: float) -> None:
        """From the next sweep on, follow `priors`, and believe no SNR above `snr`."""
        self._priors, self._evidence = priors, self._all_evidence.capped(snr)
        self._filters: dict[int, _LinkFilter] = {}

    def cascade(self) -> Complex[Tensor, "cases first antennas second"]:
        return cascade(*self.links)

    def sweep(self) -> tuple[Tensor, Tensor]:
        """Redraw each link in turn. Returns the mean of G₂ given Dᵀ·u, and that product."""
        precision = self._evidence.precision
        _, between, user = self.links
        onward, strengths = between * user, power(between)
        weights = precision * (power(user).mT @ strengths)[:, 0]
        matched = self._correlator.with_onward(onward) * precision[:, None]
        posterior, weighted = self._conditional(STATION, None, weights, matched)
        mean = posterior.mean(weighted)
        fresh = math.sqrt(1 - self.overshoot**2) * posterior.deviation(self._random)
        self.links[STATION] = mean + self.overshoot * (mean - self.links[STATION]) + fresh

        weights, matched = self._through_station()
        at_user = (matched * between.conj()).sum(2, keepdim=True)
        self._redraw(USER, (strengths @ weights[..., None])[..., 0], None, at_user)
        user = self.links[USER]
        self._redraw(BETWEEN, power(user)[..., 0], weights, matched.mul_(user.conj()))
        return mean, onward

    def log_evidence(self, between: MatrixNormal) -> Float[Tensor, " cases"]:
        """How well `between`, as the prior of Dᵀ, explains the data given the other two links."""
        (weights, matched), user = self._through_station(), self.links[USER]
        return Posterior(between, power(user)[..., 0], weights).log_evidence(matched * user.conj())

    def _through_station(self) -> tuple[Tensor, Tensor]:
        """The precision with which each column of Dᵀ·u is seen, and what is seen times that."""
        station, precision = self.links[STATION], self._evidence.precision
        matched = self._correlator.with_station(station * precision[:, None])
        return precision * power(station).sum(1), matched

    def _redraw(self, link: int, rows: Tensor, columns: Tensor | None, matched: Tensor) -> None:
        posterior, weighted = self._conditional(link, rows, columns, matched)
        last = self.links[link]
        self.links[link] = posterior.overrelaxed(weighted, last, self.overshoot, self._random)

    def _conditional(
        self, link: int, rows: Tensor | None, columns: Tensor | None, matched: Tensor
    ) -> tuple[Posterior, Tensor]:
        """A link's posterior, and the input to it, when the link is seen under these weights."""
        if link not in self._filters or not self.keeps_filters:
            self._filters[link] = _LinkFilter(self._priors[link], rows, columns)
        else:
            matched = self._filters[link].reweighted(matched, self.links[link], rows, columns)
        return self._filters[link].posterior.probed(self._probes(link)), matched

    def _probes(self, link: int) -> Probes | None:
        """The pilots as readings of one link."""
        if (pilots := self._evidence.pilots) is None:
            return None
        station, between, user = self.links
        incoming = pilots.first * user.mT
        outgoing = pilots.second[:, :, None] * station[:, None]
        if link == STATION:
            left = torch.eye(station.shape[1], dtype=user.dtype, device=user.device)[None, None]
            right = (pilots.second * (incoming @ between))[:, :, None]
        elif link == BETWEEN:
            left, right = incoming[:, :, None], outgoing
        else:
            left = pilots.first[:, :, None] * (outgoing @ between.mT[:, None])
            right = user.new_ones(1, 1, 1, 1)
        return Probes(left, right, pilots.received, pilots.noise)


class _LinkFilter:
    """A link's posterior under the weights of one sweep, for use in later ones too."""

    def __init__(self, prior: MatrixNormal, rows: Tensor | None, columns: Tensor | None) -> None:
        self.posterior, self._sides = Posterior(prior, rows, columns), _sides(rows, columns)
        self._weights = reduce(torch.mul, self._sides)

    def reweighted(
        self, matched: Tensor, last: Tensor, rows: Tensor | None, columns: Tensor | None
    ) -> Tensor:
        """`matched`, which was seen under new weights, as if seen under the filter's own.

        Where that would magnify its noise too much, the `last` draw makes up the weight.
        """
        sides = _sides(rows, columns)
        ratios = [
            (old / (new + 1e-20)).clamp_(max=_MOST_OVERRATING)
            for old, new in zip(self._sides, sides, strict=True)
        ]
        missing = self._weights - reduce(torch.mul, map(torch.mul, ratios, sides))
        return (matched * reduce(torch.mul, ratios)).addcmul_(missing, last)


def _sides(rows: Tensor | None, columns: Tensor | None) -> list[Tensor]:
    return [w.unsqueeze(axis) for w, axis in ((rows, 2), (columns, 1)) if w is not None]
