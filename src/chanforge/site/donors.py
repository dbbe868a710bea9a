"""Which measured user lends their paths to a position."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.site.keyed_noise import KeyedNoise
from chanforge.site.neighbours import Kernel, Nearby, Neighbours

# Two donors share a user whose distances to them differ by less than about this part.
_HANDOVER = 0.1
# On a statistical site, even the best donor misses by this share of what any user would.
_STATISTICAL_MISS = 0.55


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
    doubt = float(np.median(best) / (np.median(anyone) + 1e-9)) / _STATISTICAL_MISS
    return replace(kernel, sharpness=kernel.sharpness / min(max(doubt, 0.27), 1) ** 3.5)


def path_traits(
    offsets: Float[Tensor, "users paths dims"],
    shares: Float[Tensor, "users paths"],
    widths: Float[np.ndarray, " dims"],
) -> Float[np.ndarray, "users traits"]:
    """Each channel's correlation at a few lags on each axis, seen from its direct path."""
    lags = torch.tensor(np.outer([0.06, 0.12, 0.25, 0.5], 1 / widths)).round().clamp(min=1)
    turns = torch.exp(2j * torch.pi * lags * offsets[:, :, None])
    correlations = (shares[..., None, None] * turns).sum(1)
    return torch.view_as_real(correlations).flatten(1).numpy() / max(1, lags.numel()) ** 0.5


def donors_along(
    kernel: Kernel, nearby: Nearby, routes: Int[np.ndarray, " users"], seed: int
) -> tuple[Int[np.ndarray, "users 2"], Float[np.ndarray, "users 2"]]:
    """The two leading donors at each snapshot, and their shares of its power.

    A route gives each donor a fixed head start. By the Gumbel-max trick the leader is then drawn
    as by `Kernel.choose`, and yet changes only now and then along the way.
    """
    keyed = KeyedNoise(seed, routes.repeat(nearby.users.shape[1]), nearby.users.ravel())
    luck = keyed.uniform(nearby.users.size).reshape(nearby.users.shape)
    scores = np.pad(
        kernel.log_weights(nearby) - np.log(-np.log(luck)), ((0, 0), (0, 2)), constant_values=-1e30
    )
    order = np.argsort(-scores, axis=1)[:, :3]
    best = np.take_along_axis(scores, order, 1)
    # The runner-up has faded out by the time that a third takes its place.
    floor = np.maximum(best[:, 2:], best[:, :1] - _HANDOVER * max(2, kernel.sharpness))
    shares = np.maximum(best[:, :2] - floor, [1e-12, 0]) ** 2
    donors = np.take_along_axis(nearby.users, order[:, :2] % nearby.users.shape[1], 1)
    return donors, shares / shares.sum(1, keepdims=True)
