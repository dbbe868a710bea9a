"""Steps of an optimiser on one network, with gradients averaged over any other processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from chanforge.learning.weights import export_weights
from chanforge.storage.model_file import State

# The loss on one batch, which it draws with the given generator.
BatchLoss = Callable[[torch.Generator], Tensor]


class Learner:
    """A network, its loss and its optimiser."""

    def __init__(
        self,
        network: nn.Module,
        batch_loss: BatchLoss,
        process_group: Any,
        optimiser: Callable[[list[nn.Parameter]], torch.optim.Optimizer],
    ) -> None:
        self._network = network.train()
        self._objective: nn.Module = _Objective(network, batch_loss)
        if process_group is not None:
            self._objective = DistributedDataParallel(self._objective, process_group=process_group)
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._optimiser = optimiser(self._weights)

    def update(self, rate: float, generator: torch.Generator) -> None:
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        self._objective(generator).backward(inputs=self._weights)
        self._optimiser.step()

    def state(self) -> State:
        """All that `update` changes."""
        moments = {
            f"{index}/{name}": moment.numpy(force=True).copy()
            for index, named in self._optimiser.state_dict()["state"].items()
            for name, moment in named.items()
        }
        weights = export_weights(self._network)
        return State().with_parts(weights=State({}, weights), moments=State({}, moments))

    def resume(self, state: State) -> None:
        weights = state.part("weights").arrays
        self._network.load_state_dict({name: torch.tensor(weights[name]) for name in weights})
        moments: dict[int, dict[str, Tensor]] = {}
        for key, moment in state.part("moments").arrays.items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(moment)
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})


class _Objective(nn.Module):
    """A network with its loss as the forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, network: nn.Module, batch_loss: BatchLoss) -> None:
        super().__init__()
        self.network, self.batch_loss = network, batch_loss

    def forward(self, generator: torch.Generator) -> Tensor:
        return self.batch_loss(generator)
