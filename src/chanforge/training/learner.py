"""Steps of AdamW on one network, with gradients averaged over any other processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.adamw import adamw

# The loss on one batch, which it draws with the given generator.
BatchLoss = Callable[[torch.Generator], Tensor]


class Learner:
    """Uses torch's functional AdamW: the class imports the compiler, which takes a second."""

    def __init__(
        self,
        network: nn.Module,
        batch_loss: BatchLoss,
        process_group: Any,
        betas: tuple[float, float],
        weight_decay: float,
        amsgrad: bool,
    ) -> None:
        self._network = network.train()
        self._objective: nn.Module = _Objective(network, batch_loss)
        if process_group is not None:
            self._objective = DistributedDataParallel(self._objective, process_group=process_group)
        self._betas, self._weight_decay, self._amsgrad = betas, weight_decay, amsgrad
        self._weights: list[Tensor] = [w for w in network.parameters() if w.requires_grad]
        self._means, self._squares, self._largest_squares = (
            [torch.zeros_like(weight) for weight in self._weights if needed]
            for needed in (True, True, amsgrad)
        )
        self._steps = [weight.new_zeros((), dtype=torch.float32) for weight in self._weights]

    def update(self, rate: float | Tensor, generator: torch.Generator) -> None:
        for weight in self._weights:
            weight.grad = None
        self._objective(generator).backward(inputs=self._weights)
        gradients: list[Any] = [weight.grad for weight in self._weights]
        with torch.no_grad():
            adamw(
                self._weights,
                gradients,
                self._means,
                self._squares,
                self._largest_squares,
                self._steps,
                fused=True,
                capturable=self._weights[0].is_cuda,
                amsgrad=self._amsgrad,
                beta1=self._betas[0],
                beta2=self._betas[1],
                lr=rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def tensors(self) -> list[Tensor]:
        """All that `update` changes."""
        moments = [*self._means, *self._squares, *self._largest_squares, *self._steps]
        return [*self._network.state_dict().values(), *moments]


class _Objective(nn.Module):
    """A network with its loss as the forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, network: nn.Module, batch_loss: BatchLoss) -> None:
        super().__init__()
        self.network, self.batch_loss = network, batch_loss

    def forward(self, generator: torch.Generator) -> Tensor:
        return self.batch_loss(generator)
