"""A conditional convolutional generator and critic, and their Wasserstein losses."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from chanforge.learning.networks.embeddings import embedding

LATENTS = 32
_SLOPE = 0.2
_PENALTY_WEIGHT = 10.0


class Synthesiser(nn.Module):
    """Latent noise and a condition to a coarse image, which is doubled in size twice."""

    def __init__(self, planes: int, image: tuple[int, int], conditions: int, width: int) -> None:
        super().__init__()
        self.image = image
        coarse = (2 * width, math.ceil(image[0] / 4), math.ceil(image[1] / 4))
        self.embed = embedding(conditions, LATENTS)
        self.layers = nn.Sequential(
            nn.Linear(2 * LATENTS, math.prod(coarse)),
            nn.Unflatten(1, coarse),
            nn.LeakyReLU(_SLOPE),
            nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1),
            nn.LeakyReLU(_SLOPE),
            nn.ConvTranspose2d(width, planes, 4, stride=2, padding=1),
        )

    def forward(
        self, latents: Float[Tensor, "batch latents"], condition: Float[Tensor, "batch conditions"]
    ) -> Float[Tensor, "batch planes rows columns"]:
        images = self.layers(torch.cat([latents, self.embed(condition)], 1))
        return images[..., : self.image[0], : self.image[1]]


class Critic(nn.Module):
    """Scores an image by the product of its features with an embedding of the condition."""

    def __init__(self, planes: int, image: tuple[int, int], conditions: int, width: int) -> None:
        super().__init__()
        self.embed = embedding(conditions, 2 * width)
        self.features = nn.Sequential(
            nn.Conv2d(planes, width, 3, stride=2, padding=1),
            nn.LeakyReLU(_SLOPE),
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            nn.LeakyReLU(_SLOPE),
            nn.Flatten(),
            nn.Linear(2 * width * math.ceil(image[0] / 4) * math.ceil(image[1] / 4), 2 * width),
            nn.LeakyReLU(_SLOPE),
        )

    def forward(
        self,
        images: Float[Tensor, "batch planes rows columns"],
        condition: Float[Tensor, "batch conditions"],
    ) -> Float[Tensor, " batch"]:
        return (self.features(images) * self.embed(condition)).sum(1)


def critic_loss(
    critic: nn.Module, real: Tensor, fake: Tensor, condition: Tensor, generator: torch.Generator
) -> Float[Tensor, ""]:
    """WGAN-GP: part the scores, with the slope held near one between real and fake images."""
    share = torch.rand(len(real), 1, 1, 1, generator=generator, device=real.device)
    between = real.lerp(fake, share).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between, condition).sum(), between, create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
    real_score, fake_score = critic(torch.cat([real, fake]), condition.repeat(2, 1)).chunk(2)
    return (fake_score - real_score).mean() + _PENALTY_WEIGHT * penalty
