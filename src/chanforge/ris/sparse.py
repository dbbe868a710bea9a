"""An estimate that needs no training: in each case, each link is a few paths and a white rest.

The number of paths and the strength of each rest are both fitted, so one model spans sparse links,
rich scattering and all that lies between.
"""

from itertools import product

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.losses import noise_like
from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence, per_case, per_element
from chanforge.ris.interface import Belief
from chanforge.ris.link_search import find_paths
from chanforge.ris.links import BETWEEN, STATION, USER, Correlator, cascade
from chanforge.ris.scattering import LinkPosterior, scattering
from chanforge.ris.shapes import Shapes
from chanforge.ris.waves import Waves, leverage, refined, responses

# Above this SNR, rounding would show in the evidence.
SPARSE_SNR = 1e3
_ITERATIONS, _SWEEPS = 8, 12


def sparse_belief(shapes: Shapes, evidence: Evidence, random: torch.Generator) -> Belief:
    evidence = evidence.capped(SPARSE_SNR)
    means, variances, present = _link_posteriors(shapes, evidence, random)
    station, between, user = (power(mean) for mean in means)
    station_variance, between_variance, user_variance = variances
    onward_variance = (between_variance * (user + user_variance) + between * user_variance).sum(1)
    onward, station, station_variance = (
        x.sum(1) for x in (between * user, station, station_variance)
    )
    errors = onward_variance * (station + station_variance) + onward * station_variance
    errors += (1 - present[:, None]) * onward * station
    belief = Belief(per_case(present) * cascade(*means), errors)
    return _with_pilots(_cautious(belief, ~evidence.seen), evidence)


def sparse_draw(shapes: Shapes, evidence: Evidence, random: torch.Generator) -> Tensor:
    """The fit to a noisier observation, and a fresh rest at the hidden elements.

    Adding the noise once more moves a least-squares fit as far as its posterior spreads.
    """
    noisier = evidence.degraded(evidence.precision / 2, random).capped(SPARSE_SNR)
    means, variances, _ = _link_posteriors(shapes, noisier, random)
    hidden = ~evidence.seen[:, None]
    for link in (STATION, BETWEEN):
        means[link] += (variances[link] * hidden).sqrt() * noise_like(means[link], random)
    return cascade(*means)


def _link_posteriors(
    shapes: Shapes, evidence: Evidence, random: torch.Generator
) -> tuple[list[Tensor], list[Tensor], Float[Tensor, " cases"]]:
    """The mean and variance of every entry of each link, and the chance that any signal is seen."""
    links, scores, confirmed = find_paths(shapes, evidence, random)
    correlator = Correlator(evidence.observed)
    links = [link.padded(int(link.used.sum(1).max())) for link in links]
    links = refined(links, evidence, correlator, _ITERATIONS)
    rests, _ = scattering(links, evidence, correlator, _SWEEPS)
    hidden, further = ~evidence.seen[:, None], leverage(links, evidence)[:, None, None]
    means, variances = [], []
    for index, (link, rest) in enumerate(zip(links, rests, strict=True)):
        kept = rest.kept().expand_as(rest.mean)
        # Each complex parameter costs one entry's noise. Where links meet, D's count for both.
        unknowns = link.used.sum(1) * (1 + link.frequencies.shape[2] / 2)
        if index != BETWEEN:
            unknowns -= 1 + (link.columns if index == STATION else link.rows).axes / 2
        uncertainty = unknowns[:, None, None] / (
            (rest.weights * kept).sum((1, 2), keepdim=True) + 1
        )
        mean, variance = rest.mean, rest.variance + uncertainty * kept.square()
        if index != USER:
            blurred, blur = _over_all_frequencies(link, rest)
            if index == STATION:
                sure = confirmed[:, None, None]
                blurred, blur = sure * blurred, blur + (1 - sure.square()) * power(blurred)
            mean = blurred.where(hidden, mean)
            unseen = (
                rest.variance * _rest_scale(rests, evidence) if index == BETWEEN else rest.variance
            )
            variance = (unseen + uncertainty * further + blur).where(hidden, variance)
        means.append(mean)
        variances.append(variance)
    return means, variances, scores.sigmoid().float()


def _rest_scale(rests: list[LinkPosterior], evidence: Evidence) -> Float[Tensor, "cases 1 1"]:
    """The cascade's power over the product of its links' powers, where it was seen.

    With strong rests, the fit may let one link rise where the next one falls. That changes no seen
    entry, but it overstates what a hidden element holds.
    """
    station, between, user = (rest.moments() for rest in rests)
    share = (evidence.seen / evidence.seen.sum(1, keepdim=True).clamp(min=1))[..., None]
    station = station.sum(1, keepdim=True)
    joint = (station * (user.mT @ between)) @ share
    apart = (station @ share) * user.sum(1, keepdim=True) * (between.mean(1, keepdim=True) @ share)
    return (joint / (apart + 1e-20)).clamp(max=1)


def _over_all_frequencies(link: Waves, rest: LinkPosterior) -> tuple[Tensor, Tensor]:
    """The paths, each averaged over the frequencies along RIS₂ that fit, and the variance of that.

    A weak path could lie anywhere, and a regular mask gives even a strong one an alias.
    """
    (left, right), kept = link.sides(), rest.kept()
    weights = (rest.weights * kept).expand_as(rest.mean).sum(1, keepdim=True)
    total, gains = weights.sum(2, keepdim=True) + 1e-12, link.gains[..., None]
    alone = (left.mH @ (rest.residual * kept)) * right.mH + gains * weights
    half_beams = (np.arange(round(2 / width)) * width / 2 for width in link.columns.beam_widths)
    shifts = responses(link.columns, total.new_tensor([list(product(*half_beams))]))
    shifted = alone @ shifts[0].conj() / total
    chances = (power(shifted) * total).softmax(2) * link.used[..., None]
    # The path itself at no shift: its gain was fitted together with its neighbours'.
    shifted[..., 0] = link.gains
    averaged = (chances * shifted) @ shifts[0].mT
    variance = ((chances * power(shifted)).sum(2, keepdim=True) - power(averaged)).clamp(min=0)
    return left @ (averaged * right.mT), variance.sum(1, keepdim=True)


def _cautious(belief: Belief, hidden: Tensor) -> Belief:
    """`belief`, shrunk at the `hidden` elements as far as its own error outweighs it there.

    Paths that are weak beside the rest were mostly fitted to it, and foretell nothing.
    """
    foretold = power(belief.mean).sum((1, 2))
    errors, strength = ((x * hidden).sum(1, keepdim=True) for x in (belief.errors, foretold))
    kept = (1 - (errors / (errors + strength + 1e-20)).square()).where(hidden, 1)
    # Entries have unit power, which bounds the error of a guess that is unrelated to them.
    unrelated = belief.mean[0, ..., 0].numel() + kept.square() * foretold
    errors = belief.errors.minimum(unrelated).where(hidden, belief.errors)
    return Belief(per_element(kept) * belief.mean, errors)


def _with_pilots(belief: Belief, evidence: Evidence) -> Belief:
    """The linear update by the pilots, as if the errors of all entries were independent."""
    if (pilots := evidence.pilots) is None:
        return belief
    first, antennas = belief.mean.shape[1:3]
    uncertainty = belief.errors / (first * antennas)
    along_first = pilots.first @ pilots.first.mH
    gram = along_first * ((pilots.second * uncertainty[:, None]) @ pilots.second.mH)
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-4).add_(pilots.noise[:, None])
    inverse = torch.linalg.inv(gram)
    heard = torch.einsum("cpm,cmnk,cpk->cpn", pilots.first, belief.mean, pilots.second)
    pull: Complex[Tensor, "cases pilots antennas"] = inverse @ (pilots.received - heard)
    step = torch.einsum("cpm,cpn,cpk->cmnk", pilots.first.conj(), pull, pilots.second.conj())
    told = (pilots.second.conj() * ((inverse * along_first.mT) @ pilots.second)).real.sum(1)
    errors = belief.errors - antennas * uncertainty.square() * told
    return Belief(belief.mean + per_element(uncertainty) * step, errors.clamp(min=0))
