"""The position-conditioned diffusion model over a channel's paths.

A path is a point: its frequencies less those of the direct path, and its level. Each coordinate has
its own unit of noise, the amount by which paths differ between neighbouring measurements.
"""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from chanforge.diffusion.losses import noise_like
from chanforge.diffusion.samplers import multistep
from chanforge.diffusion.schedules import geometric_levels
from chanforge.training.loop import TrainingSettings, train

WIDTH = 48
_BATCH = 64
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.1
_SAMPLING_STEPS = 4
# The noise levels of training, in those units.
_LOWEST, _HIGHEST = 0.04, 2.5
_LAST_LEVEL = 0.15


class PathDenoiser(nn.Module):
    """Predicts the noise on each path from the path, its fellows and the position.

    One small network serves all paths. It has no absolute phase to learn, and few enough weights
    that a hundred channels teach it how paths lie without teaching it those channels.
    """

    units: Tensor

    def __init__(self, paths: int, units: Float[Tensor, " coordinates"], conditions: int) -> None:
        super().__init__()
        self.register_buffer("units", units)
        dims = len(units) - 1
        self.read = nn.Linear(9 * dims + 2, WIDTH)
        self.rank = nn.Parameter(torch.zeros(paths, WIDTH))
        self.context = nn.Sequential(
            nn.Linear(WIDTH + conditions + 1, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 2 * WIDTH)
        )
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.write = nn.Linear(WIDTH, dims + 1)
        nn.init.zeros_(self.write.weight)
        nn.init.zeros_(self.write.bias)

    def forward(
        self,
        points: Float[Tensor, "users paths coordinates"],
        live: Bool[Tensor, "users paths"],
        sigma: Float[Tensor, " users"],
        direct: Float[Tensor, "users dims"],
        conditions: Float[Tensor, "users conditions"],
    ) -> Float[Tensor, "users paths coordinates"]:
        offsets, levels = points[..., :-1], points[..., -1:]
        # Places to which paths cling: the direct path, the strongest path, and broadside.
        gaps = torch.cat([offsets, offsets - offsets[:, :1], offsets + direct[:, None]], 2)
        gaps = gaps - gaps.round()
        misses = gaps / (sigma[:, None, None] * self.units[:-1].repeat(3))
        nearness = (-misses.square() / 8).clamp(min=-20).exp()
        features = [
            misses * nearness,
            nearness,
            (2 * math.pi * gaps).sin(),
            levels + 1.5,
            levels - levels[:, :1],
        ]
        hidden = (self.read(torch.cat(features, 2)) + self.rank).relu()

        shares = live / live.sum(1, keepdim=True)
        pooled = (shares[:, None] @ hidden)[:, 0]
        context = self.context(torch.cat([pooled, conditions, sigma.log()[:, None]], 1))
        scale, shift = context[:, None].chunk(2, 2)
        return self.write(torch.addcmul(shift, self.mix(hidden), 1 + scale).relu())

    def learn(
        self,
        points: Tensor,
        live: Tensor,
        direct: Tensor,
        conditions: Tensor,
        steps: int,
        seed: int,
    ) -> None:
        """Train on measured paths. `conditions` holds several views of each user's position."""

        def batch_loss(generator: torch.Generator) -> Tensor:
            rows, views = (
                torch.randint(size, (_BATCH,), generator=generator, device=points.device)
                for size in conditions.shape[:2]
            )
            uniform = torch.rand(_BATCH, generator=generator, device=points.device)
            sigma = _LOWEST * (_HIGHEST / _LOWEST) ** uniform
            noise = noise_like(points[rows], generator)
            noisy = points[rows] + sigma[:, None, None] * self.units * noise
            predicted = self(noisy, live[rows], sigma, direct[rows], conditions[rows, views])
            # Strong paths shape the channel, so their errors count for more.
            weights = (live[rows] * 10 ** (points[rows, :, -1] / 4))[..., None]
            return (functional.mse_loss(predicted, noise, reduction="none") * weights).mean()

        settings = TrainingSettings(steps, learning_rate=_LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        train(self, batch_loss, settings, seed, "Learning the paths")

    def redraw(
        self,
        draft: Tensor,
        live: Tensor,
        strength: Float[Tensor, " users"],
        direct: Tensor,
        conditions: Tensor,
        noise: Tensor,
    ) -> Tensor:
        """Noise `draft` to each user's level `strength`, and run the reverse diffusion from there."""
        scales = strength[:, None, None] * self.units

        def denoise(change: Tensor, sigma: float) -> Tensor:
            noisy = torch.addcmul(draft, scales, change)
            return change - sigma * self(noisy, live, sigma * strength, direct, conditions)

        levels = geometric_levels(1.0, _LAST_LEVEL, _SAMPLING_STEPS)
        return draft + scales * multistep(denoise, noise, levels)
