"""The conditional U-Net of position-conditioned DDIM."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from chanforge.learning.networks.embeddings import embedding

NORM_GROUPS = 8


class UNet(nn.Module):
    """Two levels, no attention: 62k parameters on 4×32 images at width 16, and 15.6M at 256.

    Before each up block, the features are multiplied by an embedding of the condition, and an
    embedding of the time is added. Images of any size work: odd edges are pooled short and cropped.
    """

    def __init__(
        self,
        planes: int,
        image: tuple[int, int],
        conditions: int,
        width: int,
        outputs: int | None = None,
    ) -> None:
        super().__init__()
        coarse = (math.ceil(image[0] / 4), math.ceil(image[1] / 4))
        self.first, self.second = _convolution(planes, width), _convolution(width, width)
        self.down = nn.ModuleList([_down(width, width), _down(width, 2 * width)])
        self.bottom = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.GELU(),
            nn.ConvTranspose2d(2 * width, 2 * width, coarse),
            nn.GroupNorm(NORM_GROUPS, 2 * width),
            nn.ReLU(),
        )
        self.up = nn.ModuleList(_Up(inputs, width, conditions) for inputs in (2 * width, width))
        self.head = nn.Sequential(
            nn.Conv2d(2 * width, width, 3, padding=1),
            nn.GroupNorm(NORM_GROUPS, width),
            nn.ReLU(),
            nn.Conv2d(width, outputs or planes, 3, padding=1),
        )
        # Narrow convolutions run a fifth faster with the channels last.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self,
        images: Float[Tensor, "batch planes rows columns"],
        time: Float[Tensor, " #batch"],
        condition: Float[Tensor, "batch conditions"],
    ) -> Float[Tensor, "batch outputs rows columns"]:
        first = self.first(images.contiguous(memory_format=torch.channels_last))
        fine = (first + self.second(first)) / math.sqrt(2)
        middle = self.down[0](fine)
        coarse = self.down[1](middle)
        features = self.up[0](self.bottom(coarse), coarse, time, condition, middle.shape[2:])
        features = self.up[1](features, middle, time, condition, fine.shape[2:])
        return self.head(torch.cat([features, fine], 1))


class _Up(nn.Module):
    def __init__(self, inputs: int, width: int, conditions: int) -> None:
        super().__init__()
        self.scale, self.shift = embedding(conditions, inputs), embedding(1, inputs)
        self.enlarge = nn.ConvTranspose2d(2 * inputs, width, 2, stride=2)
        self.refine = nn.Sequential(*(_convolution(width, width) for _ in range(4)))

    def forward(
        self, features: Tensor, skip: Tensor, time: Tensor, condition: Tensor, size: torch.Size
    ) -> Tensor:
        scale, shift = self.scale(condition), self.shift(time[:, None])
        features = features * scale[..., None, None] + shift[..., None, None]
        enlarged = self.enlarge(torch.cat([features, skip], 1))
        return self.refine(enlarged[..., : size[0], : size[1]])


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.GELU()
    )


def _down(inputs: int, outputs: int) -> nn.Sequential:
    pool = nn.MaxPool2d(2, ceil_mode=True)
    return nn.Sequential(_convolution(inputs, outputs), _convolution(outputs, outputs), pool)
