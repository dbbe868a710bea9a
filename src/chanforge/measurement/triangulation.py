"""Each port's place by itself, where all snapshots share one phase reference.

The users then form a synthetic array, which is focused on one point after another.
"""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.hardware import Hardware
from chanforge.radio.arrays import phasors

_FIRST_USERS, _MOST_USERS = 48, 768
_MOST_POINTS = 400_000
# In wavelengths: no port is taken to be closer to the middle of the users.
_CLOSEST = 8.0
_TRIALS = 8


def triangulated_ports(hardware: Hardware) -> Float[np.ndarray, "ports 3"] | None:
    """None if the users are too far apart to compare their phases, or no focus stands out."""
    positions = hardware.positions / hardware.wavelength_m
    centre = positions[np.linalg.norm(positions - np.median(positions, 0), axis=1).argmin()]
    rows = np.argsort(np.linalg.norm(positions - centre, axis=1))[:_MOST_USERS]
    users = torch.tensor(positions[rows] - centre).float()
    tones = np.flatnonzero(hardware.link.band.sizes)
    values = hardware.channels[rows, 0, :, tones[len(tones) // 2]]

    count = min(_FIRST_USERS, len(rows))
    points = _search_points(float(users[:count].norm(dim=1).max()))
    if points is None:
        return None
    focus = torch.cat(
        [
            (_waves(some, users[:count]).conj() @ values[:count]).abs()
            for some in points.split(2**14)
        ]
    )
    best = focus.topk(min(_TRIALS, len(points)), 0)
    # At a point of no meaning the ratio is exponential, so the best of n is about ln n.
    ratios = best.values[0] ** 2 / values[:count].abs().square().sum(0).clamp(min=1e-30)
    if ratios.median() < math.log(len(points)) + 3:
        return None
    found = points[best.indices]
    while True:
        found, strengths = _focused(found, users[:count], values[:count].T)
        if count == len(rows):
            break
        count = min(2 * count, len(rows))
    found = found[strengths.argmax(0), torch.arange(values.shape[1])]
    return (_as_places(found).double().numpy() + centre) * hardware.wavelength_m


def _search_points(radius: float) -> Float[Tensor, "points 3"] | None:
    """Level direction cosines and curvatures, as fine as users within `radius` resolve them."""
    across, depths = 1 + math.ceil(6 * radius), 1 + math.ceil(2 * radius**2 / _CLOSEST)
    if across**2 * depths > _MOST_POINTS:
        return None
    cosines, curvatures = torch.linspace(-1, 1, across), (torch.arange(depths) + 0.5) / depths
    points = torch.cartesian_prod(cosines, cosines, curvatures / _CLOSEST)
    return points[points[:, :2].norm(dim=1) <= 1 + 1 / across]


def _as_places(points: Tensor) -> Tensor:
    """Above the users, who can't tell a port from its image in their own plane."""
    rise = (1 - points[..., :2].square().sum(-1, keepdim=True)).clamp(min=1e-4).sqrt()
    return torch.cat([points[..., :2], rise], -1) / points[..., 2:].clamp(min=1e-3)


def _waves(points: Tensor, users: Tensor) -> Tensor:
    return phasors(-(_as_places(points)[..., None, :] - users).norm(dim=-1))


def _focused(points: Tensor, users: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each of (trials, ports) `points` moved to the top of its peak, by halving steps."""
    radius = float(users.norm(dim=1).max()) + 1e-3
    units = torch.tensor([1 / radius, 1 / radius, min(2 / radius**2, 1 / _CLOSEST)]) / 4
    moves = torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3)])[:, None, None] * units
    for scale in (1, 1, 0.5, 0.5, 0.25, 0.25, 0.12, 0.06):
        trials = points + scale * moves
        strengths, best = (_waves(trials, users).conj() * values).sum(3).abs().max(0)
        points = trials.take_along_dim(best[None, ..., None], 0)[0]
    return points, strengths
