"""Which measured user lends their paths to a position, and how far off those paths will be."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.generators.site.neighbours import Kernel, Neighbours
from chanforge.generators.site.paths import Link, Paths, wrap

# At a half the score below is proper. A little less leans towards the likelier donors.
_REWARD_FOR_VARIETY = 0.42


def tune_donor_kernel(neighbours: Neighbours, traits: Float[np.ndarray, "users traits"]) -> Kernel:
    """The kernel whose donors have the best energy score for the traits of users left out."""
    rows, nearby = neighbours.left_out
    around = torch.from_numpy(traits[nearby.users])
    to_truth = (around - torch.from_numpy(traits[rows, None])).norm(dim=2).numpy()
    between = torch.cdist(around, around).numpy()

    def score(weights: np.ndarray) -> float:
        variety = (between @ weights[..., None])[..., 0]
        return float((weights * (to_truth - _REWARD_FOR_VARIETY * variety)).sum())

    return Kernel.tuned(neighbours, score)


def path_traits(
    link: Link, paths: Paths, direct: Float[Tensor, "users dims"]
) -> Float[np.ndarray, "users traits"]:
    """Each channel's correlation at a few lags on each axis, seen from its direct path."""
    lags = torch.tensor(
        np.maximum(np.outer([0.06, 0.12, 0.25, 0.5], 1 / link.beam_widths).round(), 1)
    )
    offsets = (paths.frequencies - direct[:, None])[:, :, None]
    shares = paths.powers / paths.powers.sum(1, keepdim=True)
    correlations = (shares[..., None, None] * torch.exp(2j * torch.pi * lags * offsets)).sum(1)
    return torch.view_as_real(correlations).flatten(1).numpy() / lags.numel() ** 0.5


def usual_misses(link: Link, drafts: Paths, truths: Paths) -> Float[Tensor, " coordinates"]:
    """How far the lesser paths of `truths` lie from their matches in `drafts`, on each coordinate."""
    widths = torch.tensor([*link.beam_widths, 1.0], dtype=torch.float32)
    frequencies = wrap(truths.frequencies[:, :, None] - drafts.frequencies[:, None])
    levels = truths.levels[:, :, None] - drafts.levels[:, None]
    gaps = torch.cat([frequencies, levels[..., None]], 3).abs() / widths
    closest = gaps.square().sum(3).argmin(2)
    misses = gaps.take_along_dim(closest[..., None, None], 2)[:, :, 0].flatten(0, 1)
    weights = truths.powers.sqrt()
    weights[:, 0] *= 0.1
    medians = np.quantile(
        misses.numpy(), 0.5, 0, weights=weights.flatten().numpy(), method="inverted_cdf"
    )
    return torch.from_numpy(medians).clamp(0.005, 0.5) * widths
