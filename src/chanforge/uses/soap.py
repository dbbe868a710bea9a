"""Adam in the eigenbases of each weight matrix's gradients (SOAP, Vyas et al. 2024)."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.98
_STEPS_BETWEEN_BASES = 10


class Soap:
    """A network whose inputs are strongly correlated learns several times sooner than with Adam."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._weights, self._steps = [_Weight(each) for each in weights], 0

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor], rate: float) -> None:
        self._steps += 1
        rate *= (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.update(gradient, rate, self._steps % _STEPS_BETWEEN_BASES == 2)


class _Weight:
    def __init__(self, weight: Tensor) -> None:
        self._matrix = weight.detach().view(len(weight), -1)
        self._mean, self._square = torch.zeros_like(self._matrix), torch.zeros_like(self._matrix)
        self._bases = [torch.eye(size, device=weight.device) for size in self._matrix.shape]
        self._scatters = [1e-12 * basis for basis in self._bases]

    def update(self, gradient: Tensor, rate: float, turn: bool) -> None:
        gradient = gradient.reshape(self._matrix.shape)
        for scatter, side in zip(self._scatters, (gradient, gradient.T), strict=True):
            scatter.addmm_(side, side.T, beta=_MEMORY)
        if turn:
            bases = [torch.linalg.eigh(each.double())[1].float() for each in self._scatters]
            left, right = ((new.T @ old).square() for new, old in zip(bases, self._bases, strict=True))
            self._square, self._bases = left @ self._square @ right.T, bases
        left, right = self._bases
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._square.lerp_((left.T @ gradient @ right).square_(), 1 - _MEMORY)
        step = (left.T @ self._mean @ right).div_(self._square.sqrt().add_(1e-8))
        self._matrix.addmm_(left @ step, right.T, alpha=-rate)
