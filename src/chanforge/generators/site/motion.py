"""How each measured path changes as its user moves.

A path may turn with the direct one, as the clusters of a statistical model do, or stay, as one from
a fixed scatterer does. A reflection from a wall does neither; but it shows again at the neighbours,
and its gradient can be read from them.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.generators.site.neighbours import Neighbours
from chanforge.generators.site.paths import Link, Paths, wrap

_WITNESSES = 10
_PROPOSERS = 4
_BATCH = 64
# A path counts as seen again within this share of a beam width, and within this many cycles.
_MATCH_BEAMS, _MATCH_CYCLES = 0.2, 0.015
# At most this share of the gradients that are kept may be chance.
_FALSE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Motion:
    """A path moves by `follows` times the direct path's change, plus its own gradient."""

    follows: Float[Tensor, "users paths"]
    gradients: Float[Tensor, "users paths 2 dims"]
    # The distance, for each user, beyond which its gradients are not trusted.
    reach: Float[Tensor, " users"]

    @classmethod
    def fit(
        cls, link: Link, paths: Paths, direct: Float[Tensor, "users dims"], neighbours: Neighbours
    ) -> "Motion":
        tolerance = torch.tensor(np.minimum(_MATCH_BEAMS * link.beam_widths, _MATCH_CYCLES)).float()
        nearby = neighbours.others_near(np.arange(len(direct)))
        others = torch.from_numpy(nearby.users[:, :_WITNESSES])
        steps = -torch.from_numpy(nearby.steps[:, :_WITNESSES, :2]).float()
        turns = direct[others] - direct[:, None]

        def tested(rows: Tensor, witnesses: Tensor) -> tuple[Tensor, ...]:
            parts = [
                _test_motions(
                    paths[some], paths[witnesses[some]], steps[some], turns[some], tolerance
                )
                for some in rows.split(_BATCH)
            ]
            return tuple(map(torch.cat, zip(*parts, strict=True)))

        everyone = torch.arange(len(direct))
        follow_lead, gradient_lead, gradients = tested(everyone, others)
        # Among many paths some line up by chance: as many as with the neighbours in wrong places.
        few = everyone[:: 1 + len(everyone) // 300]
        tracked = gradient_lead > _margin(gradient_lead[few], tested(few, others.flip(1))[1])

        offsets = wrap(paths.frequencies - direct[:, None]).abs() / tolerance
        is_direct = (offsets[..., link.spans[1]] < 1).all(2)
        # Where its own sightings don't decide, a path does what most such paths do.
        habit = (follow_lead * paths.powers.sqrt())[~tracked & ~is_direct].sum().sign()
        follows = (follow_lead + habit + is_direct >= 0) & ~tracked
        reach = steps.norm(dim=2).amax(1).clamp(min=1e-6)
        return cls(follows.float(), gradients * tracked[..., None, None], reach)

    def shifts(
        self,
        donors: Tensor,
        steps: Float[Tensor, "users 3"],
        turns: Float[Tensor, "users paths dims"],
    ) -> Float[Tensor, "users paths dims"]:
        """The change in each donor's frequencies over `steps`, as the direct path `turns`."""
        ground = steps[:, :2]
        ground = ground / (ground.norm(dim=1) / self.reach[donors]).clamp(min=1)[:, None]
        drift = (self.gradients[donors] * ground[:, None, :, None]).sum(2)
        # Paths past those that were tested are diffuse, and go as the strongest does.
        slots = torch.arange(turns.shape[1], device=turns.device)
        slots = slots * (slots < drift.shape[1])
        return self.follows[donors][:, slots, None] * turns + drift[:, slots]


def _margin(leads: Tensor, by_chance: Tensor) -> float:
    """The least lead in sightings, from the two that any gradient has, that chance seldom gives."""
    for margin in np.arange(2, _WITNESSES, 0.5):
        if (by_chance > margin).sum() < _FALSE_SHARE * (leads > margin).sum():
            return float(margin)
    return np.inf


def _test_motions(
    paths: Paths, others: Paths, steps: Tensor, turns: Tensor, tolerance: Tensor
) -> tuple[Tensor, ...]:
    """Sightings that following gains on staying, and a gradient on both; and that gradient."""
    count = paths.amplitudes.shape[1]
    live = paths.live
    users, slots = live.nonzero(as_tuple=True)
    steps, turns = steps[users], turns[users]
    # (path, neighbour, neighbour's path, dims)
    gaps = wrap(others.frequencies[users] - paths.frequencies[users, slots, None, None])
    unlike = (others.levels[users] - paths.levels[live][:, None, None]).square()

    def sightings(shifts: Tensor) -> tuple[Tensor, Tensor]:
        """For (path, motion, neighbour, dims) shifts: how well, and by which gap, each is seen."""
        misses = torch.cdist((shifts / tolerance).transpose(1, 2), gaps / tolerance) ** 2
        costs, matches = (misses + unlike[:, :, None]).min(3)
        matched = gaps.gather(2, matches[..., None].expand(-1, -1, -1, gaps.shape[3]))
        return (-costs / 2).exp().transpose(1, 2), matched.transpose(1, 2)

    gradients = _proposals(gaps, unlike, steps)
    for keep in (3, 1):
        seen, matched = sightings(steps[:, None] @ gradients)
        best = torch.arange(len(seen))[:, None], seen.sum(2).topk(min(keep, seen.shape[1])).indices
        gradients = _regress(steps[:, None], matched[best], seen[best].sqrt())
    motions = torch.cat([turns[:, None], 0 * turns[:, None], steps[:, None] @ gradients], 1)

    scores = torch.zeros(len(live), count, 3)
    scores[live] = sightings(motions)[0].sum(2)
    found = torch.zeros(len(live), count, *gradients.shape[2:])
    found[live] = gradients[:, 0]
    following, staying, tracking = scores.unbind(2)
    return following - staying, tracking - torch.maximum(following, staying), found


def _proposals(
    gaps: Tensor, unlike: Tensor, steps: Tensor
) -> Float[Tensor, "paths proposals 2 dims"]:
    """Gradients through the likeliest matches at each pair of the closest neighbours."""
    proposers = min(_PROPOSERS, gaps.shape[1])
    costs = (gaps / 0.05).square().sum(3) + 2 * unlike
    likeliest = costs.topk(min(2, costs.shape[2]), largest=False).indices[:, :proposers]
    matches = gaps[:, :proposers].gather(2, likeliest[..., None].expand(-1, -1, -1, gaps.shape[3]))
    pairs = list(combinations(range(proposers), 2)) or [(0, 0)]
    ranks = range(matches.shape[2])
    who = torch.tensor([pair for pair in pairs for _ in ranks for _ in ranks])
    which = torch.tensor([(first, second) for _ in pairs for first in ranks for second in ranks])
    return _regress(steps[:, who], matches[:, who, which], torch.ones(1))


def _regress(steps: Tensor, gaps: Tensor, weights: Tensor) -> Tensor:
    """Weighted least squares, with no gradient across the steps if they all lie on one line."""
    weighted = (steps * weights[..., None]).mT
    normal = weighted @ steps
    ridge = 1e-3 * normal.diagonal(dim1=-2, dim2=-1).sum(-1) + 1e-12
    # Cramer's rule: LAPACK would be called once for each of these 2×2 systems.
    xx, xy, yy = normal[..., 0, 0] + ridge, normal[..., 0, 1], normal[..., 1, 1] + ridge
    inverse = torch.stack([yy, -xy, -xy, xx], -1) / (xx * yy - xy**2)[..., None]
    return inverse.unflatten(-1, (2, 2)) @ (weighted @ gaps)
