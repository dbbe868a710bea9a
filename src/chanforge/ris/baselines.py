"""The paper's two baselines, which it names and doesn't describe."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from chanforge.learning.diffusion.losses import noise_like
from chanforge.learning.loop import Adversary, TrainingSettings, train
from chanforge.learning.networks.gan import Critic, critic_loss
from chanforge.learning.networks.unet import UNet
from chanforge.learning.randomness import seeded_weights
from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.neural import Lessons, NetworkEstimator
from chanforge.ris.refiner import CONDITIONS, NetworkInput, as_planes, plane_counts, view

_LSTM_WIDTH, _GAN_WIDTH = 48, 16
_ADVERSARIAL_WEIGHT = 0.003
_AVERAGED_DRAWS = 4


class Lstm(NetworkEstimator):
    """A bidirectional LSTM that runs along RIS₂ through each B_m."""

    steps = 2000
    draws_samples = False

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        seen = view(self.moments, evidence, rank_one=False)
        return seen.corrected(self.network(seen.planes))

    def _build(self, first: int, antennas: int, second: int) -> nn.Module:
        return _RowLstm(*plane_counts(antennas, rank_one=False))

    def _train(self, lessons: Lessons, steps: int, seed: int) -> None:
        def batch_loss(random: torch.Generator) -> Tensor:
            truth, evidence = lessons(random)
            seen = view(self.moments, evidence, rank_one=False)
            return seen.loss(seen.corrected(self.network(seen.planes)), truth)

        train(self.network, batch_loss, TrainingSettings(steps, 6e-3), seed)


class Cgan(NetworkEstimator):
    """A U-Net with a plane of noise, trained on its squared error and against a critic."""

    steps = 2000

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        seen = view(self.moments, evidence, rank_one=False)
        draws = [self._forge(seen, random) for _ in range(_AVERAGED_DRAWS)]
        return torch.stack(draws).mean(0)

    def draw(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        return self._forge(view(self.moments, evidence, rank_one=False), random)

    def _build(self, first: int, antennas: int, second: int) -> nn.Module:
        planes, outputs = plane_counts(antennas, rank_one=False)
        return UNet(planes + 1, (first, second), CONDITIONS, _GAN_WIDTH, outputs)

    def _forge(self, seen: NetworkInput, random: torch.Generator) -> Tensor:
        planes = torch.cat([seen.planes, noise_like(seen.planes[:, :1], random)], 1)
        return seen.corrected(self.network(planes, planes.new_zeros(1), seen.condition))

    def _train(self, lessons: Lessons, steps: int, seed: int) -> None:
        first, antennas, second = self.shape
        with seeded_weights(seed + 1):
            critic = Critic(4 * antennas, (first, second), CONDITIONS, _GAN_WIDTH)
        critic.to(self.moments.mean.device)
        # The critic's turn comes first, and leaves its batch for the generator's.
        batches = []

        def critic_batch_loss(random: torch.Generator) -> Tensor:
            truth, evidence = lessons(random)
            seen = view(self.moments, evidence, rank_one=False)
            fake = self._forge(seen, random)
            batches.append((truth, seen, fake))
            real, forged = _exhibit(truth, seen), _exhibit(fake.detach(), seen)
            return critic_loss(critic, real, forged, seen.condition, random)

        def batch_loss(random: torch.Generator) -> Tensor:
            truth, seen, fake = batches.pop()
            score = critic(_exhibit(fake, seen), seen.condition).mean()
            return seen.loss(fake, truth) - _ADVERSARIAL_WEIGHT * score

        settings = TrainingSettings(steps, 3e-3, betas=(0.5, 0.99))
        train(
            self.network, batch_loss, settings, seed, adversary=Adversary(critic, critic_batch_loss)
        )


class _RowLstm(nn.Module):
    def __init__(self, planes: int, outputs: int) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.Linear(planes, _LSTM_WIDTH), nn.GELU())
        self.lstm = nn.LSTM(_LSTM_WIDTH, _LSTM_WIDTH, batch_first=True, bidirectional=True)
        self.write = nn.Linear(2 * _LSTM_WIDTH, outputs)

    def forward(
        self, planes: Float[Tensor, "cases planes first second"]
    ) -> Float[Tensor, "cases outputs first second"]:
        states, _ = self.lstm(self.read(planes.movedim(1, 3).flatten(0, 1)))
        return self.write(states).unflatten(0, (len(planes), -1)).movedim(3, 1)


def _exhibit(channels: Tensor, seen: NetworkInput) -> Tensor:
    """What the critic judges: the step from the LMMSE estimate, beside that estimate."""
    step = (channels - seen.linear) * per_element(seen.errors.rsqrt())
    return torch.cat([as_planes(step), as_planes(seen.linear)], 1)
