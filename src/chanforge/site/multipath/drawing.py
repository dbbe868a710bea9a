"""One draw at a place: which candidates it has, and by diffusion their levels and corrections."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.site.drops import Drops, Purpose
from chanforge.site.multipath.anchors import Encoded
from chanforge.site.multipath.campaign import DRAWN_PATHS, FAINTEST_DB
from chanforge.site.multipath.denoiser import Denoiser, chosen_laws, misses_of
from chanforge.site.multipath.encoder import NEVER
from chanforge.site.multipath.sources import Sources

NEPERS_PER_DB = math.log(10) / 10


class Draw(NamedTuple):
    """The drawn paths, and then the dense multipath of one measured user.

    Attributes:
        rows: of the sources.
        shares: of the power.
        corrections: to add to the drawn paths' first three `Moved.coordinates`.
    """

    rows: Int[Tensor, "draws paths"]
    shares: Float[Tensor, "draws paths"]
    levels_db: Float[Tensor, " draws"]
    corrections: Float[Tensor, "draws 3 drawn"]

    def at(self, draws: Tensor) -> "Draw":
        return Draw(*(part.index_select(0, draws) for part in self))

    def strongest(self, count: int) -> "Draw":
        parts = self.rows[:, :count], self.shares[:, :count]
        return Draw(*parts, self.levels_db, self.corrections[..., :count])


class Drawing(NamedTuple):
    """All that draws need beside the encoder's output.

    Attributes:
        dense_db: each measured user's dense multipath against their strongest path.
        dense_shares: of that, by path.
        seen: which of the three corrected coordinates were measured.
    """

    denoiser: Denoiser
    sources: Sources
    dense_db: Float[Tensor, " users"]
    dense_shares: Float[Tensor, "users dense"]
    seen: Float[Tensor, "3 1"]
    highest_level_db: float

    def draw(
        self,
        encoded: Encoded,
        anchors: Int[Tensor, " draws"],
        drops: Drops,
        places: Float[np.ndarray, "draws 3"],
    ) -> Draw:
        """At these rows of `encoded`. `places` count in the distance over which a drop changes."""
        candidates, count = encoded.candidates, len(anchors)

        def on_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(anchors.device)

        rows = candidates.rows.index_select(0, anchors)
        # The direct path is one path, whoever it was taken from.
        keys = rows.numpy(force=True) * (np.arange(rows.shape[1]) > 0)

        def perturbed(logits: Tensor, purpose: Purpose) -> Tensor:
            """With Gumbel's noise added, the largest logit is a draw from their law."""
            uniform = on_device(drops.uniform(purpose, keys, places)).clamp_(1e-9, 1 - 1e-7)
            return logits.sub_(uniform.log_().neg_().log_())

        first = (
            perturbed(candidates.first.index_select(0, anchors), Purpose.STRONGEST).max(1).indices
        )
        later = candidates.later.flatten(0, 1).index_select(0, anchors * rows.shape[1] + first)
        odds, others = perturbed(later, Purpose.OTHERS).topk(DRAWN_PATHS - 1)
        chosen = torch.cat([first[:, None], others], 1)
        keys = np.take_along_axis(keys, chosen.numpy(force=True), 1)

        cells = (anchors[:, None] * rows.shape[1] + chosen).flatten()
        chances = candidates.hypotheses.flatten(0, 1).index_select(0, cells).exp_().cumsum_(1)
        luck = on_device(drops.steady(Purpose.HYPOTHESES, keys)).view(-1, 1)
        hypotheses = (
            torch.searchsorted(chances, luck).clamp_(max=chances.shape[1] - 1).view_as(chosen)
        )

        traits, laws, widths = chosen_laws(candidates, anchors, chosen, hypotheses)
        of_levels = np.broadcast_to(np.arange(1 + DRAWN_PATHS), (count, 1 + DRAWN_PATHS))
        of_corrections = (3 * keys[:, None] + np.arange(3)[:, None]).reshape(count, -1)
        noise = [
            on_device(drops.normal(Purpose.LEVELS, of_levels, places)),
            on_device(drops.normal(Purpose.CORRECTIONS, of_corrections, places)),
        ]
        scores = self.denoiser.sample(
            torch.cat(noise, 1), self.denoiser.context(traits, laws, widths)
        )

        levels = torch.addcmul(laws[..., 0], laws[..., 1], scores[:, : 1 + DRAWN_PATHS])
        corrections = misses_of(scores[:, 1 + DRAWN_PATHS :]).view(count, 3, -1)
        corrections *= widths.mT * self.seen * (chosen > 0)[:, None]
        ratios = (levels[:, 1:] * NEPERS_PER_DB).exp_() * (levels[:, 1:] > FAINTEST_DB)
        ratios[:, :-1] *= odds > NEVER / 2

        # The dense multipath is that of the neighbour who has most nearly as much.
        near = encoded.neighbours.index_select(0, anchors)
        owners = near.gather(1, (self.dense_db[near] - levels[:, -1:]).abs_().min(1, True).indices)
        dense = self.dense_shares.index_select(0, owners[:, 0]) * ratios[:, -1:]
        shares = torch.cat([torch.ones_like(ratios[:, :1]), ratios[:, :-1], dense], 1)
        dense_rows = self.sources.rows(owners, DRAWN_PATHS) + torch.arange(
            dense.shape[1], device=near.device
        )
        # The direct path is polarised as for a neighbour, with odds of one over their rank.
        waits = on_device(drops.steady(Purpose.POLARISATIONS, near.numpy(force=True))).log_()
        ranks = torch.arange(1, near.shape[1] + 1, device=near.device)
        direct = self.sources.rows(near.gather(1, (waits * ranks).max(1, True).indices), -1)
        rows = (rows.gather(1, chosen) + hypotheses).where(chosen > 0, direct)
        rows = torch.cat([rows, dense_rows], 1)
        level = levels[:, 0].clamp(max=self.highest_level_db)
        return Draw(rows, shares.div_(shares.sum(1, keepdim=True)), level, corrections)
