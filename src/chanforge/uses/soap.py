"""Adam in the eigenbases of each weight matrix's gradients, the method known as SOAP."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from chanforge.progress import track
from chanforge.training.loop import TrainingSettings

_MOMENTUM, _MEMORY = 0.9, 0.98
_STEPS_BETWEEN_BASES = 10
# A gradient is cut to this many times the usual size.
_CLIP = 2.5


def minimise(
    loss: Callable[[], Tensor],
    weights: Sequence[Tensor],
    schedule: TrainingSettings,
    description: str,
) -> None:
    """A network whose inputs are strongly correlated learns sooner so than with Adam alone."""
    states, usual = [_Weight(each) for each in weights], math.inf
    for step in track(range(schedule.steps), description):
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(), weights)
        size = float(torch.cat([each.flatten() for each in gradients]).norm())
        if not 0 < size < math.inf:
            continue
        kept = min(size, _CLIP * usual)
        usual = kept if usual == math.inf else 0.9 * usual + 0.1 * kept
        unbiased = math.sqrt(1 - _MEMORY ** (step + 1)) / (1 - _MOMENTUM ** (step + 1))
        for state, gradient in zip(states, gradients, strict=True):
            turn = step % _STEPS_BETWEEN_BASES == 1
            state.update(gradient * (kept / size), unbiased * schedule.rate_at(step), turn)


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
            left, right = (
                (new.T @ old).square() for new, old in zip(bases, self._bases, strict=True)
            )
            self._square, self._bases = left @ self._square @ right.T, bases
        left, right = self._bases
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._square.lerp_((left.T @ gradient @ right).square_(), 1 - _MEMORY)
        step = (left.T @ self._mean @ right).div_(self._square.sqrt().add_(1e-8))
        self._matrix.addmm_(left @ step, right.T, alpha=-rate)
