"""The one training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from chanforge.progress import track

# The loss on one batch, which it draws with the given generator.
BatchLoss = Callable[[torch.Generator], Tensor]


@dataclass(frozen=True)
class TrainingSettings:
    """Adam's schedule. `averaging` is the share of the run over which weights are averaged."""

    steps: int
    learning_rate: float = 1e-3
    decay: Literal["cosine", "linear", "none"] = "cosine"
    warmup: float = 0.03
    weight_decay: float = 0.0
    averaging: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    final_rate: float = 0.0
    amsgrad: bool = False

    def rate_at(self, step: int) -> float:
        done = step / self.steps
        rise = min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        fall = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "none": 1.0}
        return rise * (self.final_rate + (self.learning_rate - self.final_rate) * fall[self.decay])


@dataclass(frozen=True)
class Adversary:
    """A second network, which takes `turns` steps on its own loss before each step of the first."""

    network: nn.Module
    batch_loss: BatchLoss
    turns: int = 1


def train(
    network: nn.Module,
    batch_loss: BatchLoss,
    settings: TrainingSettings,
    seed: int,
    description: str = "Training",
    adversary: Adversary | None = None,
) -> None:
    """Minimise `batch_loss` over the weights of `network`, and leave it ready for inference."""
    weights = list(network.parameters())
    generator = torch.Generator(weights[0].device).manual_seed(seed)
    updates = [_update(network, batch_loss, settings)]
    if adversary is not None:
        updates[:0] = [_update(adversary.network, adversary.batch_loss, settings)] * adversary.turns
    averaged_steps = round(settings.averaging * settings.steps)
    averages = [torch.zeros_like(weight) for weight in weights]

    with torch.enable_grad():
        for step in track(range(settings.steps), description):
            for update in updates:
                update(settings.rate_at(step), generator)
            if step >= settings.steps - averaged_steps:
                for average, weight in zip(averages, weights, strict=True):
                    average.add_(weight.detach(), alpha=1 / averaged_steps)
    if averaged_steps:
        for average, weight in zip(averages, weights, strict=True):
            weight.detach().copy_(average)
    network.eval()


def _update(
    network: nn.Module, batch_loss: BatchLoss, settings: TrainingSettings
) -> Callable[[float, torch.Generator], None]:
    """One step of Adam on `network` alone, at a given learning rate."""
    weights = [weight for weight in network.train().parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(
        weights,
        betas=settings.betas,
        weight_decay=settings.weight_decay,
        amsgrad=settings.amsgrad,
        fused=True,
    )

    def update(rate: float, generator: torch.Generator) -> None:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        batch_loss(generator).backward(inputs=weights)
        optimiser.step()

    return update
