"""Position-conditioned DDIM, its ablations, and flow matching with the same network."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from chanforge.baselines.published.encoding import COORDINATES, PLANES, Encoding
from chanforge.baselines.published.network_generator import Batches, NetworkGenerator
from chanforge.checks import check_choice, positive_number, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.learning.diffusion import losses, samplers
from chanforge.learning.diffusion.schedules import linear_beta_levels
from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.networks.unet import UNet

DIFFUSION_STEPS = 256
WIDTHS = {"small": 16, "released": 256}
# The released size keeps its authors' schedule. The small one learns far sooner at a higher rate.
SCHEDULES: dict[str, dict[str, Any]] = {
    "small": {"steps": 10_000, "batch": 32, "learning_rate": 4e-3},
    "released": {"epochs": 50_000, "batch": 128, "learning_rate": 1e-4},
}
_POSITION_SPREAD = 8.0
# Feature values in one pass of the network. More would leave the processor's cache.
_PASS_VALUES = 2**19


@dataclass(frozen=True)
class UNetSettings:
    """The schedule follows `size`, and `sampling_steps` the objective.

    Training lasts `steps` batches or, without them, `epochs` passes over the users with a path.
    """

    objective: str = "diffusion"
    size: str = "small"
    beamspace: bool = True
    conditioned: bool = True
    sampler: str = "ddim"
    sampling_steps: int | None = None
    steps: int | None = None
    epochs: int | None = None
    batch: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        check_choice("objective", self.objective, ("diffusion", "flow", "one-shot"))
        check_choice("size", self.size, WIDTHS)
        diffuses = self.objective == "diffusion"
        check_choice("sampler", self.sampler, ("ddim", "ddpm"))
        if self.sampler == "ddpm" and not diffuses:
            raise InputError(f"The sampler applies only to diffusion, not to {self.objective}.")
        defaults = SCHEDULES[self.size] | {"sampling_steps": DIFFUSION_STEPS if diffuses else 10}
        if self.steps is not None or self.epochs is not None:
            defaults |= {"steps": None, "epochs": None}
        for name, default in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        whole_number("sampling_steps", self.sampling_steps, most=DIFFUSION_STEPS)
        whole_number("batch", self.batch, least=2)
        positive_number("learning_rate", self.learning_rate)
        if self.epochs is not None:
            whole_number("epochs", self.epochs)

    def steps_for(self, users: int) -> int:
        return self.steps or (self.epochs or 1) * math.ceil(users / (self.batch or 1))


class UNetGenerator(NetworkGenerator):
    """The paper's Algorithms 1 and 2 (diffusion), 3 and 4 (one-shot), or flow matching."""

    Settings = UNetSettings

    @staticmethod
    def _encoding(reached: ChannelSet, settings: UNetSettings) -> Encoding:
        return Encoding.fit(reached, settings.beamspace, _POSITION_SPREAD * settings.conditioned)

    def _build(self) -> nn.Module:
        return UNet(PLANES, self.encoding.image, COORDINATES, WIDTHS[self.settings.size])

    def _train(self, batches: Batches, seed: int) -> None:
        objectives: dict[str, Callable[..., Tensor]] = {
            "diffusion": partial(
                losses.noise_prediction_loss,
                levels=linear_beta_levels(DIFFUSION_STEPS).to(self.device),
            ),
            "flow": losses.flow_matching_loss,
            "one-shot": losses.one_shot_loss,
        }
        objective = objectives[self.settings.objective]

        def batch_loss(random: torch.Generator) -> Tensor:
            planes, conditions = batches(random)
            return objective(partial(self.network, condition=conditions), planes, generator=random)

        steps = self.settings.steps_for(self.users.reached.n)
        schedule = TrainingSettings(steps, self.settings.learning_rate, "linear")
        train(self.network, batch_loss, schedule, seed)

    def _generate(self, conditions: Tensor, fresh_noise: Callable[..., Tensor]) -> Tensor:
        predict = partial(self._predict, conditions)
        noise = partial(fresh_noise, PLANES, *self.encoding.image)
        if self.settings.objective == "one-shot":
            return predict(noise(), conditions.new_ones(1))
        if self.settings.objective == "flow":
            return samplers.euler_flow(predict, noise(), self.settings.sampling_steps)

        trained = linear_beta_levels(DIFFUSION_STEPS)
        denoise = losses.noise_prediction_denoiser(predict, trained)
        levels = trained[
            torch.linspace(0, DIFFUSION_STEPS, self.settings.sampling_steps + 1).long()
        ]
        noisy = noise() * math.hypot(1, levels[0])
        if self.settings.sampler == "ddpm":
            return samplers.ddpm(denoise, noisy, levels, noise)
        return samplers.ddim(denoise, noisy, levels)

    def _predict(self, conditions: Tensor, planes: Tensor, time: Tensor) -> Tensor:
        values = WIDTHS[self.settings.size] * math.prod(self.encoding.image)
        rows = max(1, _PASS_VALUES * (1 if self.device.type == "cpu" else 256) // values)
        passes = zip(planes.split(rows), conditions.split(rows), strict=True)
        return torch.cat([self.network(images, time, given) for images, given in passes])
