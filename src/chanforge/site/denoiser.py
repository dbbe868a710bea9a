"""The position-conditioned diffusion model over a channel's paths.

A path is a point: its angles and delay less those of the direct path, and its level. Each
coordinate has its own unit of noise, by which paths differ between neighbouring measurements.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from chanforge.diffusion.losses import noise_like
from chanforge.diffusion.samplers import multistep
from chanforge.diffusion.schedules import geometric_levels
from chanforge.training.jobs import current_job
from chanforge.training.loop import TrainingSettings, train

_WIDTH = 32
_BATCH = 64
# The noise levels of training, in those units.
_LOWEST, _HIGHEST = 0.04, 2.5
# The levels of sampling, as shares of the one at which it starts.
_SAMPLING_LEVELS = geometric_levels(1.0, 0.2, 3)


class Given(NamedTuple):
    """What the denoiser is told besides the noisy paths."""

    live: Bool[Tensor, "users paths"]
    # The noise on each path's angles and delay, relative to the user's noise level.
    doubts: Float[Tensor, "users paths"]
    direct: Float[Tensor, "users dims"]
    position: Float[Tensor, "users *views features"]

    def to(self, device: torch.device) -> "Given":
        return Given(*(part.to(device) for part in self))


class PathDenoiser(nn.Module):
    """Predicts the noise on each path from the path, its fellows and the position.

    One small network serves all paths. It has no phases to learn, and few enough weights that a
    hundred channels teach it how paths lie without teaching it those channels.
    """

    units: Tensor

    def __init__(self, paths: int, units: Float[Tensor, " coordinates"], features: int) -> None:
        super().__init__()
        self.register_buffer("units", units)
        dims = len(units) - 1
        self.read = nn.Linear(9 * dims + 3, _WIDTH)
        self.rank = nn.Parameter(torch.zeros(paths, _WIDTH))
        self.context = nn.Sequential(
            nn.Linear(_WIDTH + features + 1, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, 2 * _WIDTH)
        )
        self.mix = nn.Linear(_WIDTH, _WIDTH)
        self.write = nn.Linear(_WIDTH, dims + 1)
        nn.init.zeros_(self.write.weight)
        nn.init.zeros_(self.write.bias)

    def forward(
        self,
        points: Float[Tensor, "users paths coordinates"],
        sigma: Float[Tensor, " users"],
        given: Given,
    ) -> Float[Tensor, "users paths coordinates"]:
        offsets, levels = points[..., :-1], points[..., -1:]
        # Places to which paths cling: the direct path, the strongest path, and broadside.
        gaps = torch.cat([offsets, offsets - offsets[:, :1], offsets + given.direct[:, None]], 2)
        gaps = gaps - gaps.round()
        misses = gaps / ((sigma[:, None] * given.doubts)[..., None] * self.units[:-1].repeat(3))
        nearness = (misses * misses).clamp_(max=160).mul_(-1 / 8).exp_()
        where = [misses * nearness, nearness, (2 * math.pi * gaps).sin()]
        what = [levels + 1.5, levels - levels[:, :1], given.doubts.log()[..., None]]
        hidden = self.read(torch.cat(where + what, 2)).add_(self.rank).relu_()

        pooled = ((given.live / given.live.sum(1, keepdim=True))[:, None] @ hidden)[:, 0]
        context = self.context(torch.cat([pooled, given.position, sigma.log()[:, None]], 1))
        scale, shift = context[:, None].chunk(2, 2)
        return self.write(torch.addcmul(shift, self.mix(hidden), 1 + scale).relu_())

    def learn(self, points: Tensor, given: Given, steps: int, seed: int) -> None:
        """Train on measured paths, with one of several views of each user's position at a time."""
        count = current_job().own_share(_BATCH)

        def batch_loss(generator: torch.Generator) -> Tensor:
            rows, views = (
                torch.randint(size, (count,), generator=generator, device=points.device)
                for size in given.position.shape[:2]
            )
            live, doubts, direct, position = given
            batch = Given(live[rows], doubts[rows], direct[rows], position[rows, views])
            uniform = torch.rand(count, generator=generator, device=points.device)
            sigma = _LOWEST * (_HIGHEST / _LOWEST) ** uniform
            clean = points[rows]
            noise = noise_like(clean, generator)
            predicted = self(clean + self._scales(sigma, batch.doubts) * noise, sigma, batch)
            # Strong paths shape the channel, so their errors count for more.
            weights = batch.live * 10 ** (clean[..., -1] / 4)
            return ((predicted - noise).square().mean(2) * weights).mean()

        settings = TrainingSettings(steps, learning_rate=6e-3, weight_decay=0.1)
        train(self, batch_loss, settings, seed, "Learning the paths")

    def redraw(
        self,
        draft: Float[Tensor, "users paths coordinates"],
        sigma: Float[Tensor, " users"],
        given: Given,
        noise: Float[Tensor, "users paths coordinates"],
    ) -> Float[Tensor, "users paths coordinates"]:
        """Noise `draft` to each user's level `sigma`, and run the reverse diffusion from there."""
        scales = self._scales(sigma, given.doubts)

        def denoise(change: Tensor, share: float) -> Tensor:
            return change - share * self(torch.addcmul(draft, scales, change), share * sigma, given)

        return draft + scales * multistep(denoise, noise, _SAMPLING_LEVELS)

    def _scales(self, sigma: Tensor, doubts: Tensor) -> Float[Tensor, "users paths coordinates"]:
        scales = (sigma[:, None, None] * self.units).repeat(1, doubts.shape[1], 1)
        scales[..., :-1] *= doubts[..., None]
        return scales
