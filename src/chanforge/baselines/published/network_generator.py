"""What the U-Net and the GAN have in common."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from chanforge.baselines.baseline import Baseline, MeasuredUsers, narrowband_with_path
from chanforge.baselines.published.encoding import Encoding
from chanforge.dataset.channel_set import ChannelSet
from chanforge.learning.jobs import current_job
from chanforge.learning.randomness import RowNoise, seeded_weights
from chanforge.learning.weights import export_weights, import_weights
from chanforge.storage.model_file import State

# Draws the planes and conditions of one batch of measurements.
Batches = Callable[[torch.Generator], tuple[Tensor, Tensor]]


class NetworkGenerator(Baseline):
    """A network that maps noise and a position to a channel's shape."""

    def __init__(
        self,
        settings: Any,
        encoding: Encoding,
        users: MeasuredUsers,
        device: torch.device,
        seed: int = 0,
    ) -> None:
        self.settings, self.encoding, self.users, self.device = settings, encoding, users, device
        with seeded_weights(seed):
            self.network = self._build().to(device)

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: Any, seed: int, device: torch.device
    ) -> "NetworkGenerator":
        reached = narrowband_with_path(measured)
        encoding = cls._encoding(reached, settings)
        planes = encoding.planes(reached.channels).to(device)
        conditions = encoding.conditions(reached.require_positions()).to(device)
        count = current_job().own_share(settings.batch)

        def batches(random: torch.Generator) -> tuple[Tensor, Tensor]:
            rows = torch.randint(len(planes), (count,), generator=random, device=device)
            return planes[rows], conditions[rows]

        generator = cls(settings, encoding, MeasuredUsers.of(measured), device, seed)
        generator._train(batches, seed)
        return generator

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx"]:
        def fresh_noise(*shape: int) -> Tensor:
            return torch.from_numpy(noise.normal(len(positions), *shape)).to(self.device)

        with torch.no_grad():
            planes = self._generate(
                self.encoding.conditions(positions).to(self.device), fresh_noise
            )
        return self.users.with_closest_gain(self.encoding.channels(planes), positions)

    def state(self) -> State:
        return State().with_parts(
            network=State(asdict(self.settings), export_weights(self.network)),
            encoding=self.encoding.state(),
            users=self.users.state(),
        )

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "NetworkGenerator":
        network = state.part("network")
        encoding = Encoding.restore(state.part("encoding"))
        users = MeasuredUsers.restore(state.part("users"))
        generator = cls(cls.Settings(**network.settings), encoding, users, device)
        import_weights(generator.network, network.arrays)
        return generator

    @staticmethod
    @abstractmethod
    def _encoding(reached: ChannelSet, settings: Any) -> Encoding: ...

    @abstractmethod
    def _build(self) -> nn.Module: ...

    @abstractmethod
    def _train(self, batches: Batches, seed: int) -> None: ...

    @abstractmethod
    def _generate(self, conditions: Tensor, fresh_noise: Callable[..., Tensor]) -> Tensor:
        """Planes for each row of `conditions`. `fresh_noise` takes the shape of one row's noise."""
