"""CRNet (Lu, Wang and Song, 2020), the autoencoder for CSI feedback.

Images are held as (planes, rows, columns, batch). With 2 to 14 planes, the usual layouts leave
the processor's vector units mostly idle; with the batch innermost every operation fills them.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

SLOPE = 0.3
# Up to this height, treating rows as planes saves more time than its zero weights cost.
_MOST_FOLDED_ROWS = 8
_VECTOR_WIDTH = 8


def convolve(
    images: Float[Tensor, "inputs rows columns batch"],
    kernel: Float[Tensor, "outputs inputs height width"],
) -> Float[Tensor, "outputs rows columns batch"]:
    """`conv2d` with same padding, by whichever route is quickest for the shapes."""
    inputs, rows, columns, batch = images.shape
    outputs, _, height, width = kernel.shape
    if torch.jit.is_tracing():
        # The other routes fix the size of the batch.
        usual = functional.conv2d(images.permute(3, 0, 1, 2), kernel, padding="same")
        return usual.permute(1, 2, 3, 0)
    if height == width == 1:
        result = kernel.flatten(1) @ images.flatten(1)
    elif height == 1 and inputs * rows > _VECTOR_WIDTH:
        each_row = images.transpose(0, 1)
        result = functional.conv2d(each_row, kernel.mT, padding=(width // 2, 0)).transpose(0, 1)
    elif rows > _MOST_FOLDED_ROWS:
        padding = height // 2, width // 2 * batch
        result = functional.conv2d(images.flatten(2), kernel, padding=padding, dilation=(1, batch))
    elif width == 1:
        result = _folded(kernel, rows).flatten(1) @ images.reshape(inputs * rows, -1)
    else:
        planes = images.flatten(0, 1)
        result = functional.conv2d(planes, _folded(kernel, rows), padding=(width // 2, 0))
    return result.reshape(outputs, rows, columns, batch)


def _folded(kernel: Tensor, rows: int) -> Tensor:
    """The kernel along the columns alone, between planes that are (plane, row) pairs."""
    outputs, inputs, height, width = kernel.shape
    row, tap = (torch.arange(count, device=kernel.device) for count in (rows, height))
    band = (row - row[:, None])[..., None] == tap - height // 2
    spread = torch.einsum("oihw,rsh->orisw", kernel, band.to(kernel.dtype))
    return spread.reshape(outputs * rows, inputs * rows, width, 1)


class BatchNorm(nn.Module):
    """Batch normalisation whose statistics for inference are measured once, after training."""

    mean: Tensor
    variance: Tensor

    def __init__(self, planes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(planes))
        self.bias = nn.Parameter(torch.zeros(planes))
        self.register_buffer("mean", torch.zeros(planes))
        self.register_buffer("variance", torch.ones(planes))

    def forward(self, images: Tensor) -> Tensor:
        flat = images.flatten(1)[None]
        if self.training:
            # The same arithmetic as `batch_norm` here, in half the time.
            flat = functional.group_norm(flat, len(images), self.weight, self.bias)
        else:
            flat = functional.batch_norm(flat, self.mean, self.variance, self.weight, self.bias)
        return flat.view(images.shape)

    def measure(self, arguments: tuple[Tensor]) -> None:
        self.variance, self.mean = torch.var_mean(arguments[0].flatten(1), 1, correction=0)


class Layer(nn.Module):
    """A convolution without bias, batch normalisation and, if `activated`, a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, *size: int, activated: bool = True) -> None:
        super().__init__()
        self.kernel = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs, *size)))
        self.norm = BatchNorm(outputs)
        self.activated = activated

    def forward(self, images: Tensor) -> Tensor:
        images = convolve(images, self.kernel)
        images = self.norm(images)
        return functional.leaky_relu(images, SLOPE) if self.activated else images


class Branches(nn.Module):
    """A fine and a coarse view of an image, merged into two planes."""

    def __init__(self, planes: int, coarse: list[Layer]) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            Layer(2, planes, 3, 3), Layer(planes, planes, 1, 9), Layer(planes, planes, 9, 1)
        )
        self.coarse = nn.Sequential(*coarse)
        self.merge = Layer(2 * planes, 2, 1, 1, activated=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.merge(torch.cat([self.fine(images), self.coarse(images)]))


class CRNet(nn.Module):
    """Images with values from 0 to 1, to code words of `length` numbers, and back.

    With `bits`, each number is squashed by a sigmoid and rounded to a whole number below
    2 ** bits. Gradients pass straight through the rounding, so both halves learn to bear it.
    """

    def __init__(self, rows: int, columns: int, length: int, bits: int | None) -> None:
        super().__init__()
        self.image, self.levels = (2, rows, columns), None if bits is None else 2**bits
        self.features = Branches(2, [Layer(2, 2, 3, 3)])
        self.squeeze = _linear(2 * rows * columns, length)
        self.expand = _linear(length, 2 * rows * columns)
        self.head = Layer(2, 2, 5, 5)
        self.blocks = nn.ModuleList(
            Branches(7, [Layer(2, 7, 1, 5), Layer(7, 7, 5, 1)]) for _ in range(2)
        )

    def encode(
        self, images: Float[Tensor, "batch 2 rows columns"]
    ) -> Float[Tensor, "batch length"]:
        features = self.features(images.permute(1, 2, 3, 0).contiguous())
        codes = self.squeeze(functional.leaky_relu(features, SLOPE).flatten(0, 2).T)
        if self.levels is None:
            return codes
        smooth = codes.sigmoid() * self.levels
        return smooth.detach().floor().clamp(max=self.levels - 1) + (smooth - smooth.detach())

    def decode(self, codes: Float[Tensor, "batch length"]) -> Float[Tensor, "batch 2 rows columns"]:
        if self.levels is not None:
            # Cell centres, at the scale of the sigmoid's input.
            codes = 4 * ((codes + 0.5) / self.levels - 0.5)
        images = self.head(self.expand(codes).T.contiguous().view(*self.image, -1))
        for block in self.blocks:
            images = functional.leaky_relu(images + block(images), SLOPE)
        return images.sigmoid().permute(3, 0, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(self.encode(images))

    @torch.no_grad()
    def settle(self, images: Float[Tensor, "batch 2 rows columns"]) -> None:
        """Fix every normalisation at the statistics of `images`, for inference."""
        norms = [module for module in self.eval().modules() if isinstance(module, BatchNorm)]
        hooks = [norm.register_forward_pre_hook(BatchNorm.measure) for norm in norms]
        self(images)
        for hook in hooks:
            hook.remove()


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
