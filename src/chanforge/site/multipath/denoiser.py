"""The diffusion that draws a user's level, the profile of their paths and the paths' corrections.

It works on *scores*: each value through the encoder's law for it alone, and then through the
inverse of the normal law. Scores that were independent would be noise already, so the denoiser
has only their dependence to learn, and a few steps are enough.
"""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from chanforge.site.multipath.campaign import DRAWN_PATHS
from chanforge.site.multipath.encoder import TRAITS, Candidates

# The level, the profile, and then each path's azimuth, elevation and excess length.
SCORES = 1 + DRAWN_PATHS + 3 * DRAWN_PATHS
STEPS = 4
_WIDTH = 128


class Denoiser(nn.Module):
    """The velocity of x = cos(t)·scores + sin(t)·noise, as t runs from zero to a right angle."""

    def __init__(self) -> None:
        super().__init__()
        self.read_given = nn.Linear(DRAWN_PATHS * (TRAITS + 2 + 3) + 2, 2 * _WIDTH)
        self.read_time = nn.Linear(4, 2 * _WIDTH, bias=False)
        self.read = nn.Linear(SCORES, _WIDTH, bias=False)
        self.mix = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.write = nn.Linear(_WIDTH, SCORES)
        self.write.weight.data *= 0.1

    def context(
        self,
        traits: Float[Tensor, "users drawn traits"],
        laws: Float[Tensor, "users levels 2"],
        widths: Float[Tensor, "users drawn 3"],
    ) -> Float[Tensor, "users _"]:
        """From the chosen paths' traits and widths, and the laws of the level and the profile."""
        given = [traits.flatten(1), widths.log().flatten(1) / 2 + 2, laws[..., 0] / 10 + 1.5]
        return self.read_given(torch.cat([*given, laws[..., 1].log() - 1], 1))

    def forward(
        self, noisy: Float[Tensor, "users scores"], time: Float[Tensor, "#users 1"], context: Tensor
    ) -> Float[Tensor, "users scores"]:
        angles = torch.cat([time, 3 * time], 1)
        first, second = (
            context + self.read_time(torch.cat([angles.cos(), angles.sin()], 1))
        ).chunk(2, 1)
        hidden = functional.silu(first.addmm(noisy, self.read.weight.T))
        return self.write(hidden + functional.silu(second.addmm(hidden, self.mix.weight.T)))

    def loss(
        self, scores: Tensor, context: Tensor, generator: torch.Generator
    ) -> Float[Tensor, "users scores"]:
        time = math.pi / 2 * torch.rand(len(scores), 1, generator=generator, device=scores.device)
        noise = torch.randn(scores.shape, generator=generator, device=scores.device)
        velocity = self(time.cos() * scores + time.sin() * noise, time, context)
        return (velocity - (time.cos() * noise - time.sin() * scores)) ** 2

    def sample(self, noise: Float[Tensor, "users scores"], context: Tensor) -> Tensor:
        """Follows the velocity back from noise. The result is smooth in the noise."""
        for step in range(STEPS):
            middle = noise.new_full((1, 1), math.pi / 2 * (1 - (step + 0.5) / STEPS))
            noise = noise - math.pi / 2 / STEPS * self(noise, middle, context)
        return noise


def chosen_laws(
    candidates: Candidates,
    places: Int[Tensor, " users"],
    chosen: Int[Tensor, "users drawn"],
    hypotheses: Int[Tensor, "users drawn"],
) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of `Denoiser.context`, for these candidates of these places."""
    rows = places[:, None] * candidates.rows.shape[1] + chosen
    cells = rows * candidates.hypotheses.shape[2] + hypotheses
    level = candidates.level.flatten(0, 2).index_select(0, cells[:, 0])
    profile = candidates.profile.flatten(0, 1).index_select(0, rows[:, 0])
    traits = functional.embedding(rows, candidates.traits.flatten(0, 1))
    widths = functional.embedding(cells, candidates.widths.flatten(0, 2))[..., :3]
    return traits, torch.cat([level[:, None], profile], 1), widths


def misses_of(scores: Tensor) -> Tensor:
    """Normal scores as values of Student's law with two degrees of freedom."""
    centred = torch.erf(scores.clamp(-3, 3) / math.sqrt(2))
    return centred * (2 / (1 - centred * centred)).sqrt()


def scores_of(misses: Tensor) -> Tensor:
    centred = misses * (2 + misses * misses).rsqrt()
    return math.sqrt(2) * torch.erfinv(centred.clamp(-0.9995, 0.9995))
