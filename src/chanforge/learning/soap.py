"""Adam in the eigenbases of each weight matrix's gradients: SOAP (Vyas and others, 2024)."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_STEPS_BETWEEN_BASES = 10
# A gradient is cut to this many times the usual size.
_CLIP = 2.5


class Soap(torch.optim.Optimizer):
    """A network whose inputs are strongly correlated learns sooner so than with Adam alone."""

    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float], weight_decay: float
    ) -> None:
        super().__init__(weights, {"lr": 0.0, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        size = torch.nn.utils.get_total_norm([weight.grad for weight in weights]).cpu()
        if not 0 < size < math.inf:
            return
        # What holds for all weights is kept with the first.
        shared = self.state[weights[0]]
        usual = shared.get("usual_size", size).cpu()
        kept = size.minimum(_CLIP * usual)
        shared["usual_size"] = usual.lerp(kept, 0.1)
        for weight in weights:
            matrix = weight.view(len(weight), -1)
            gradient = weight.grad.reshape(matrix.shape) * float(kept / size)
            _update(matrix, gradient, self.state[weight], group)


def _update(matrix: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    (momentum, memory), sides = group["betas"], ("left", "right")
    if "step" not in state:
        state |= {"step": torch.zeros(()), "mean": 0 * matrix, "square": 0 * matrix}
        for side, size in zip(sides, matrix.shape, strict=True):
            state[side] = torch.eye(size, device=matrix.device)
            state[f"{side}_scatter"] = 1e-12 * state[side]
    step = int(state["step"].add_(1))
    for side, seen in zip(sides, (gradient, gradient.T), strict=True):
        state[f"{side}_scatter"].addmm_(seen, seen.T, beta=memory)
    if step % _STEPS_BETWEEN_BASES == 2:
        bases = {side: torch.linalg.eigh(state[f"{side}_scatter"].double())[1] for side in sides}
        bases = {side: basis.float().contiguous() for side, basis in bases.items()}
        left, right = ((bases[side].T @ state[side]).square() for side in sides)
        state |= bases | {"square": left @ state["square"] @ right.T}
    left, right = state["left"], state["right"]
    state["mean"].lerp_(gradient, 1 - momentum)
    state["square"].lerp_((left.T @ gradient @ right).square_(), 1 - memory)
    change = (left.T @ state["mean"] @ right).div_(state["square"].sqrt().add_(1e-8))
    rate = group["lr"] * math.sqrt(1 - memory**step) / (1 - momentum**step)
    matrix.addmm_(left @ change, right.T, beta=1 - group["lr"] * group["weight_decay"], alpha=-rate)
