"""The search for each link's paths: one at a time, for as long as they raise the evidence."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.links import BETWEEN, STATION, Correlator, cascade
from chanforge.ris.scattering import scattering
from chanforge.ris.shapes import Shapes
from chanforge.ris.waves import MOST_PATHS, Waves, first_paths, refined, with_best_path

# In nats. A path must beat the best of all directions by this much.
_PATH_PRICE = 3.0
# Paths that may be tried without a gain. One can be worth little until the next is found.
_PATIENCE = 3
# For G₂, D and u. D goes last: while it has one path, a new path of another link may fit as well
# in D, where it would then be needed many times over.
_PREFERENCES = (2.0, 1.0, 3.0)
_FEW_PATHS, _MOST_RETRIES, _RETRY_ELEMENTS = 4, 4, 48
_ITERATIONS, _SWEEPS = 3, 2


def find_paths(
    shapes: Shapes, evidence: Evidence, random: torch.Generator
) -> tuple[list[Waves], Float[Tensor, " cases"], Float[Tensor, " cases"]]:
    """Each case's paths, their log-evidence against no signal, and how far they are confirmed.

    With few elements seen, a path can land on a sidelobe, and many more then make up for it. So a
    case that needs many is searched again. If it still does, its paths are confirmed only as far
    as another search foretells the same hidden elements.
    """
    links, scores = _pursue(shapes, evidence, evidence.precision)
    confirmed = torch.ones_like(evidence.precision[:, 0])
    ambiguous = (_many(links) & ~evidence.seen.all(1)).nonzero()[:, 0]
    retries = min(_MOST_RETRIES, _RETRY_ELEMENTS // max(1, int(evidence.seen.sum(1).min())))
    if not (len(ambiguous) and retries):
        return links, scores, confirmed
    again = evidence[ambiguous.repeat(retries)]
    # Other weights on the elements give other sidelobes.
    weights = torch.empty_like(again.precision).exponential_(generator=random)
    found, found_scores = _pursue(shapes, again, again.precision * weights)

    searches = ([link[ambiguous] for link in links], found)
    foretold = torch.cat([cascade(*(link.matrix() for link in search)) for search in searches])
    foretold = foretold.unflatten(0, (retries + 1, -1)) * per_element(~evidence.seen[ambiguous])
    foretold = torch.nn.functional.normalize(foretold.flatten(2), dim=2)
    rows = torch.arange(len(ambiguous), device=ambiguous.device)
    winner = torch.cat([scores[ambiguous], found_scores]).view(retries + 1, -1).argmax(0)
    agreement = (foretold * foretold[winner, rows].conj()).sum(2).real.topk(2, 0).values[1]

    retry = (winner - 1).clamp(min=0) * len(ambiguous) + rows
    _keep_better(links, scores, ambiguous, [link[retry] for link in found], found_scores[retry])
    confirmed[ambiguous] = agreement.clamp(0, 1).where(_many(links)[ambiguous], 1)
    return links, scores, confirmed


def _many(links: list[Waves]) -> Tensor:
    return links[STATION].used.sum(1).maximum(links[BETWEEN].used.sum(1)) > _FEW_PATHS


def _pursue(shapes: Shapes, evidence: Evidence, weights: Tensor) -> tuple[list[Waves], Tensor]:
    """One greedy search, in which new paths are looked for under `weights` on the elements."""
    correlator = Correlator(evidence.observed)
    links = first_paths(shapes, Evidence(evidence.observed, weights), correlator)
    best = [link.padded(MOST_PATHS + 1) for link in links]
    cases = torch.arange(len(evidence), device=evidence.observed.device)
    records, misses = evidence.precision.new_full(cases.shape, -math.inf).double(), 0 * cases
    # The first three paths are a single path of the cascade.
    prices = records.new_tensor([_price(link) for link in links])
    rebate = prices.sum() - math.log(evidence.observed[0].numel()) - _PATH_PRICE
    for _ in range(3 * MOST_PATHS - 2):
        links = refined(links, evidence, correlator, _ITERATIONS)
        counts = torch.stack([link.used.sum(1) for link in links]).double()
        scores = scattering(links, evidence, correlator, _SWEEPS)[1] - prices @ counts
        misses = (misses + 1) * ~_keep_better(best, records, cases, links, scores + rebate)
        weighted = Evidence(evidence.observed, weights[cases])
        links, worths = with_best_path(links, weighted, correlator, _PREFERENCES)
        # A path is found on a grid, and gains a little more once it is refined.
        going = (misses < _PATIENCE) & (worths > 0.9 * prices[:, None]).any(0)
        if not going.any():
            break
        if not going.all():
            cases, misses, evidence = cases[going], misses[going], evidence[going]
            links, correlator = [link[going] for link in links], Correlator(evidence.observed)
    return best, records


def _keep_better(
    best: list[Waves], records: Tensor, cases: Tensor, links: list[Waves], scores: Tensor
) -> Tensor:
    """Write `links` and `scores` over those `cases` of `best` and `records` that they beat."""
    better = scores > records[cases]
    rows = cases[better]
    records[rows] = scores[better]
    for kept, link in zip(best, links, strict=True):
        found = link[better].padded(kept.used.shape[1])
        kept.gains[rows], kept.frequencies[rows], kept.used[rows] = (
            found.gains,
            found.frequencies,
            found.used,
        )
    return better


def _price(link: Waves) -> float:
    return math.log(link.rows.ports * link.columns.ports) + _PATH_PRICE
