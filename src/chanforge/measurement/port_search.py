"""Where the ports of a large array are, in the users' frame.

The phase between two ports loses each snapshot's own phase and timing. Over users it follows the
difference of their distances, up to a constant from the cables. A pose is fitted to that alone.
"""

import math

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.distance import cdist
from torch import Tensor

from chanforge.measurement.hardware import Hardware
from chanforge.radio.arrays import phasors
from chanforge.radio.ports import PortTable

_USERS, _PAIRS = 64, 32
_GUESSES = 5000
# The ranks of the neighbours that each port is paired with, and the poses kept, stage by stage.
_STAGES = (((1,), 32), ((1, 6), 8), ((1, 6, 24), 16), ((1, 6, 24), 1))
_STEPS = 50


def posed_ports(
    hardware: Hardware, table: PortTable, rng: np.random.Generator
) -> Float[np.ndarray, "ports 3"]:
    """The ports of `table`, moved, turned and scaled to where the direct wave fits best."""
    rows = hardware.sample[:_USERS]
    centre = hardware.positions[rows].mean(0)
    users = torch.tensor((hardware.positions[rows] - centre) / hardware.wavelength_m).float()
    apart = cdist(table.coordinates, table.coordinates)
    apart[(table.polarisations[:, None] != table.polarisations) | (apart == 0)] = np.inf
    if np.isinf(step := np.median(apart.min(1))):
        step = 1.0
    shape = torch.tensor((table.coordinates - table.coordinates.mean(0)) / step).float()
    extent = float(
        max(users.square().sum(1).mean().sqrt(), shape.square().sum(1).mean().sqrt() / 2)
    )

    # The centre in units of `extent`, then turns about z, y and x, and the log of the spacing.
    poses = torch.zeros(_GUESSES, 7)
    reach, bearing, rise, turn, spacing = torch.from_numpy(rng.random((5, _GUESSES), np.float32))
    ground = 0.05 * 180**reach * torch.exp(2j * math.pi * bearing)
    poses[:, :4] = torch.stack(
        [ground.real, ground.imag, ground.abs() * rise**2, 2 * math.pi * turn], 1
    )
    poses[:, 6] = math.log(0.4) + spacing * math.log(2)
    # Half of the guesses take a table at its word, if it names its unit.
    if table.unit is not None:
        poses[::2, 6] = math.log(step / (hardware.wavelength_m if table.unit == "metres" else 1))

    tones = np.flatnonzero(hardware.link.band.sizes)
    tones = tones[
        np.argsort(np.abs(hardware.link.band.coordinates[tones].sum(1)))[: 1 + len(tones) // 4]
    ]
    channels = hardware.channels[rows][..., tones]
    for ranks, kept in _STAGES:
        ports = np.flatnonzero(hardware.link.station.sizes)
        others = np.argsort(apart[ports])[:, np.minimum(ranks, len(apart) - 1) - 1].T
        pairs = np.stack([np.tile(ports, len(ranks)), others.ravel()])
        pairs = pairs[:, :: 1 + pairs.shape[1] // (_PAIRS * len(ranks) + 1)]
        products = (channels[:, :, pairs[0]] * channels[:, :, pairs[1]].conj()).sum((1, 3))
        products = products.sgn() * products.abs().sqrt()

        def fit(poses: Tensor, pairs: np.ndarray = pairs, products: Tensor = products) -> Tensor:
            places = _placed(poses, shape[pairs.ravel()], extent)
            first, second = torch.cdist(users.expand(len(poses), -1, -1), places).chunk(2, 2)
            return (products * phasors(first - second)).sum(1).abs().sum(1)

        if kept > len(poses):
            # Far pairs give a peak every wavelength, and the best so far may be on the wrong one.
            hops = torch.from_numpy(rng.standard_normal((_GUESSES // 2, 7), np.float32))
            hops *= torch.tensor([0.5] * 3 + [0.3] * 4) / extent
            poses = torch.cat([poses, poses[rng.integers(len(poses), size=len(hops))] + hops])
        poses = poses[
            torch.cat([fit(some) for some in poses.split(256)]).argsort(descending=True)[:kept]
        ]
        optimiser = torch.optim.Adam([poses.requires_grad_()])
        with torch.enable_grad():
            for done in range(_STEPS):
                optimiser.param_groups[0]["lr"] = 0.05 / len(ranks) ** 2 * (1 - done / _STEPS)
                optimiser.zero_grad()
                fit(poses).sum().neg().backward()
                optimiser.step()
        poses = poses.detach()
    found = _placed(poses, shape, extent)[0].double().numpy() * hardware.wavelength_m
    return found + centre


def _placed(poses: Tensor, shape: Tensor, extent: float) -> Float[Tensor, "poses ports 3"]:
    cos, sin = poses[:, 3:6, None].cos().unbind(1), poses[:, 3:6, None].sin().unbind(1)
    x, y, z = shape.T
    y, z = cos[2] * y - sin[2] * z, sin[2] * y + cos[2] * z
    z, x = cos[1] * z - sin[1] * x, sin[1] * z + cos[1] * x
    x, y = cos[0] * x - sin[0] * y, sin[0] * x + cos[0] * y
    return torch.stack([x, y, z], 2) * poses[:, 6, None, None].exp() + extent * poses[:, None, :3]
