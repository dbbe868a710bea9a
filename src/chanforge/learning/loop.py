"""The one training loop."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from chanforge.learning.jobs import Stage, current_job
from chanforge.learning.learner import BatchLoss, Learner
from chanforge.learning.processes import Processes
from chanforge.learning.soap import Soap
from chanforge.learning.weights import export_weights, import_weights
from chanforge.progress import track
from chanforge.storage.model_file import State

# Steps between asking whether a checkpoint is due, on which all processes have to agree.
_STEPS_BETWEEN_CHECKS = 20


@dataclass(frozen=True)
class TrainingSettings:
    """The optimiser and its schedule.

    Attributes:
        averaging: the share of the run over which weights are averaged.
    """

    steps: int
    learning_rate: float = 1e-3
    decay: Literal["cosine", "linear", "none"] = "cosine"
    warmup: float = 0.03
    weight_decay: float = 0.0
    averaging: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    final_rate: float = 0.0
    amsgrad: bool = False
    soap: bool = False

    def optimiser(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.soap:
            return Soap(weights, self.betas, self.weight_decay)
        return torch.optim.AdamW(
            weights,
            0.0,
            self.betas,
            weight_decay=self.weight_decay,
            amsgrad=self.amsgrad,
            fused=True,
        )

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
    """Minimise `batch_loss` over the weights of `network`, and leave it ready for inference.

    Inside a `job`, training resumes from its checkpoint, and its processes average their gradients.
    """
    job, device = current_job(), next(network.parameters()).device
    stage = job.next_stage(network.state_dict(), settings, seed, device.type)
    progress = stage.progress()
    if progress is not None and progress.settings["step"] == settings.steps:
        import_weights(network, progress.arrays)
        return

    with torch.enable_grad(), job.group.process_group(device) as process_group:
        # The run gets no name: if DistributedDataParallel outlives its group, freeing it can hang.
        _Run(network, batch_loss, adversary, settings, seed, job.group, process_group).complete(
            stage, progress, description
        )
    stage.record(State({"step": settings.steps}, export_weights(network)))


class _Run:
    """All that changes in the course of training."""

    def __init__(
        self,
        network: nn.Module,
        batch_loss: BatchLoss,
        adversary: Adversary | None,
        settings: TrainingSettings,
        seed: int,
        group: Processes,
        process_group: Any,
    ) -> None:
        self._network, self._settings = network, settings
        self._group, self._process_group = group, process_group
        self._weights = [weight.detach() for weight in network.parameters()]
        self._averages = [torch.zeros_like(weight) for weight in self._weights]
        self._averaged_steps = round(settings.averaging * settings.steps)
        device = self._weights[0].device
        # The CPU's generator reads 32 bits of a seed. An odd stride keeps ranks and seeds apart.
        self._generator = torch.Generator(device).manual_seed(seed + 0x9E3779B1 * group.rank)

        self._learners = {
            "learner": Learner(network, batch_loss, process_group, settings.optimiser)
        }
        self._turns = [self._learners["learner"]]
        if adversary is not None:
            rival = Learner(
                adversary.network, adversary.batch_loss, process_group, settings.optimiser
            )
            self._learners["adversary"] = rival
            self._turns[:0] = [rival] * adversary.turns

    def complete(self, stage: Stage, progress: State | None, description: str) -> None:
        first = 0 if progress is None else self._resume(progress)
        for step in track(range(first, self._settings.steps), description):
            if step > first and step % _STEPS_BETWEEN_CHECKS == 0 and stage.is_due():
                stage.record(self._progress(step))
            self._advance(step)
        self._finish()

    def _advance(self, step: int) -> None:
        rate = self._settings.rate_at(step)
        for learner in self._turns:
            learner.update(rate, self._generator)
        if step >= self._settings.steps - self._averaged_steps:
            for average, weight in zip(self._averages, self._weights, strict=True):
                average.add_(weight, alpha=1 / self._averaged_steps)

    def _finish(self) -> None:
        if self._averaged_steps:
            for average, weight in zip(self._averages, self._weights, strict=True):
                weight.copy_(average)
        if self._process_group is not None:
            # The last batch left each process with running statistics of its own.
            for buffer in self._network.buffers():
                torch.distributed.broadcast(buffer, 0, self._process_group)
        self._network.eval()

    def _progress(self, step: int) -> State:
        randomness = self._group.gather(self._generator.get_state().tolist())
        arrays = {f"average {i}": a.numpy(force=True).copy() for i, a in enumerate(self._averages)}
        state = State({"step": step}, arrays | {"randomness": np.array(randomness, np.uint8)})
        return state.with_parts(**{name: each.state() for name, each in self._learners.items()})

    def _resume(self, progress: State) -> int:
        """Take up `progress`, and return the step that comes next."""
        for name, learner in self._learners.items():
            learner.resume(progress.part(name))
        for index, average in enumerate(self._averages):
            average.copy_(torch.tensor(progress.arrays[f"average {index}"]))
        self._generator.set_state(torch.tensor(progress.arrays["randomness"][self._group.rank]))
        return progress.settings["step"]
