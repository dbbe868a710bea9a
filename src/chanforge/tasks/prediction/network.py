"""A network that chooses a filter over time for each beam and delay of a channel.

Complex numbers are a last axis of (real, imaginary), so that ONNX can run it.
"""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

_WIDTH, _LAYERS = 64, 3
# A cell, the cells around it, and the whole channel.
_SCALES = 3
_TINY = 1e-12


class FilterNetwork(nn.Module):
    """Predicts each cell, a beam at one delay, as a weighted sum of its own past values.

    A cell holds few paths, so its past is a few tones. The weights come from covariances over
    time, with the cell's mean Doppler shift taken out. So the network sees neither gain nor phase
    nor direction, and what it learns in one cell holds in all.
    """

    neighbours: Tensor

    def __init__(self, grid: tuple[int, ...], history: int, ahead: int) -> None:
        """`grid` is the shape of the base station's array, and then the number of subcarriers."""
        super().__init__()
        self.grid, self.history, self.ahead = grid, history, ahead
        self.first = nn.Linear(_SCALES * (history**2 + 1) + 2, _WIDTH)
        self.layers = nn.ModuleList(nn.Linear(_WIDTH, 2 * _WIDTH) for _ in range(_LAYERS))
        self.last = nn.Linear(_WIDTH, 2 * history)
        self.last.weight.data *= 0.1
        cells = torch.arange(math.prod(grid)).reshape(grid)
        axes = [axis for axis, size in enumerate(grid) if size > 1]
        around = [cells, *(cells.roll(step, axis) for axis in axes for step in (1, -1))]
        self.register_buffer("neighbours", torch.stack(around).flatten(1).T, persistent=False)

    def to_cells(
        self, channels: Float[Tensor, "users times user bs tones 2"]
    ) -> Float[Tensor, "users cells times user 2"]:
        cells = self._transformed(channels.flatten(3, 4).unflatten(3, self.grid), inverse=False)
        return cells.flatten(3, -2).movedim(3, 1).contiguous()

    def to_channels(
        self, cells: Float[Tensor, "users cells user 2"]
    ) -> Float[Tensor, "users user bs tones 2"]:
        channels = self._transformed(cells.movedim(1, 2).unflatten(2, self.grid), inverse=True)
        return channels.flatten(2, -3)

    def forward(
        self,
        past: Float[Tensor, "users cells history user 2"],
        overall: Float[Tensor, "users history history"],
        chosen: Int[Tensor, "#users chosen"],
    ) -> Float[Tensor, "users chosen user 2"]:
        """The `chosen` cells at the later time. `past` has unit power, and covariance `overall`."""
        users = torch.arange(past.shape[0], device=past.device)[:, None, None]
        around = past[users, self.neighbours[chosen]]
        own = covariance(around[:, :, :1])
        covariances = torch.stack([own, covariance(around), overall[:, None].expand_as(own)], 2)

        later, earlier = (own.diagonal(side, 2, 3).sum(2) for side in (-1, 1))
        doppler = torch.atan2(later - earlier, later + earlier + _TINY)[..., None]
        times = torch.arange(self.history, device=past.device)
        turns = doppler[..., None, None] * (times[:, None] - times)
        steady = covariances * turns.cos() - covariances.mT * turns.sin()
        powers = covariances.diagonal(0, 3, 4).mean(3) + _TINY
        shapes = (steady / powers[..., None, None] - 1).flatten(2)

        hidden = self.first(torch.cat([shapes, powers.log() / 3, doppler.cos(), doppler.sin()], 2))
        for layer in self.layers:
            gate, value = layer(hidden).chunk(2, 2)
            hidden = hidden + nn.functional.silu(gate) * value
        onwards = doppler * (self.history - 1 + self.ahead - times)
        weights = _product(
            self.last(hidden).unflatten(2, (-1, 2)), torch.stack([onwards.cos(), onwards.sin()], 3)
        )
        return _product(weights[:, :, :, None], around[:, :, 0]).sum(2)

    def _transformed(self, parts: Tensor, inverse: bool) -> Tensor:
        """The unitary DFT along each axis of the grid, which come last before the parts."""
        transform = torch.fft.ifft if inverse else torch.fft.fft
        values = torch.view_as_complex(parts.contiguous())
        for axis, size in enumerate(self.grid, values.ndim - len(self.grid)):
            values = transform(values, dim=axis, norm="ortho") if size > 1 else values
        return torch.view_as_real(values)


def covariance(
    cells: Float[Tensor, "*batch cells history user 2"],
) -> Float[Tensor, "*batch history history"]:
    """Over time, as the sum of its real and imaginary parts: a Hermitian matrix loses nothing."""
    real, imaginary = cells.transpose(-4, -3).flatten(-3, -2).unbind(-1)
    return (real @ (real - imaginary).mT + imaginary @ (real + imaginary).mT) / real.shape[-1]


def _product(first: Tensor, second: Tensor) -> Tensor:
    (a, b), (c, d) = first.unbind(-1), second.unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], -1)
