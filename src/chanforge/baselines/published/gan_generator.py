"""ChannelGAN, and cGAN, which also sees the position."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from chanforge.baselines.published.encoding import COORDINATES, PLANES, Encoding
from chanforge.baselines.published.network_generator import Batches, NetworkGenerator
from chanforge.checks import positive_number, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.learning.loop import Adversary, TrainingSettings, train
from chanforge.learning.networks.gan import LATENTS, Critic, Synthesiser, critic_loss
from chanforge.learning.randomness import seeded_weights

_POSITION_SPREAD = 4.0


@dataclass(frozen=True)
class GanSettings:
    """`steps` counts updates of the generator; the critic takes `critic_turns` before each."""

    conditioned: bool = True
    width: int = 32
    steps: int = 6_000
    critic_turns: int = 3
    batch: int = 32
    learning_rate: float = 2e-3

    def __post_init__(self) -> None:
        for name in ("width", "critic_turns", "batch"):
            whole_number(name, getattr(self, name))
        positive_number("learning_rate", self.learning_rate)


class GanGenerator(NetworkGenerator):
    """A Wasserstein GAN with gradient penalty, in beamspace."""

    Settings = GanSettings

    @staticmethod
    def _encoding(reached: ChannelSet, settings: GanSettings) -> Encoding:
        return Encoding.fit(reached, True, _POSITION_SPREAD * settings.conditioned)

    def _build(self) -> nn.Module:
        return Synthesiser(PLANES, self.encoding.image, COORDINATES, self.settings.width)

    def _train(self, batches: Batches, seed: int) -> None:
        settings = self.settings
        with seeded_weights(seed + 1):
            critic = Critic(PLANES, self.encoding.image, COORDINATES, settings.width).to(
                self.device
            )

        def forge(conditions: Tensor, random: torch.Generator) -> Tensor:
            latents = torch.randn(len(conditions), LATENTS, generator=random, device=self.device)
            return self.network(latents, conditions)

        def critic_batch_loss(random: torch.Generator) -> Tensor:
            real, conditions = batches(random)
            with torch.no_grad():
                fake = forge(conditions, random)
            return critic_loss(critic, real, fake, conditions, random)

        def batch_loss(random: torch.Generator) -> Tensor:
            _, conditions = batches(random)
            return -critic(forge(conditions, random), conditions).mean()

        schedule = TrainingSettings(
            settings.steps,
            settings.learning_rate,
            "linear",
            averaging=0.05,
            betas=(0.5, 0.9),
        )
        adversary = Adversary(critic, critic_batch_loss, settings.critic_turns)
        train(self.network, batch_loss, schedule, seed, adversary=adversary)

    def _generate(self, conditions: Tensor, fresh_noise: Callable[..., Tensor]) -> Tensor:
        return self.network(fresh_noise(LATENTS), conditions)
