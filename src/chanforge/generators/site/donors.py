"""Which measured user lends their paths to a position."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.generators.site.neighbours import Kernel, Neighbours
from chanforge.generators.site.paths import Link, Paths


def tune_donor_kernel(neighbours: Neighbours, traits: Float[np.ndarray, "users traits"]) -> Kernel:
    """Smooth on a statistical site, and close to the nearest user on a ray-traced one."""
    rows, nearby = neighbours.left_out
    around = torch.from_numpy(traits[nearby.users])
    to_truth = (around - torch.from_numpy(traits[rows, None])).norm(dim=2).numpy()
    between = torch.cdist(around, around).numpy()

    def energy_score(weights: np.ndarray) -> float:
        variety = (between @ weights[..., None])[..., 0]
        return float((weights * (to_truth - variety / 2)).sum())

    kernel = Kernel.tuned(neighbours, energy_score)
    # That kernel is calibrated. Where the best donor is nearly right, others only add error.
    best = to_truth[np.arange(len(rows)), kernel.weights(nearby).argmax(1)]
    anyone = np.linalg.norm(traits[rows] - np.roll(traits[rows], len(rows) // 2, 0), axis=1)
    doubt = float(np.clip(np.median(best) / (np.median(anyone) + 1e-9), 0.1, 1))
    return replace(kernel, sharpness=kernel.sharpness / doubt**2)


def path_traits(
    link: Link, paths: Paths, direct: Float[Tensor, "users dims"]
) -> Float[np.ndarray, "users traits"]:
    """Each channel's correlation at a few lags on each axis, seen from its direct path."""
    lags = (
        torch.tensor(np.outer([0.06, 0.12, 0.25, 0.5], 1 / link.beam_widths)).round().clamp(min=1)
    )
    offsets = (paths.frequencies - direct[:, None])[:, :, None]
    shares = paths.powers / paths.powers.sum(1, keepdim=True)
    correlations = (shares[..., None, None] * torch.exp(2j * torch.pi * lags * offsets)).sum(1)
    return torch.view_as_real(correlations).flatten(1).numpy() / lags.numel() ** 0.5
