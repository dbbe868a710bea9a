"""Complex arithmetic on pairs of real tensors, for ONNX, which has no complex numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A complex tensor, or a `RealPair` in its place.
Complexes = Any


@dataclass(frozen=True, eq=False)
class RealPair:
    """Stands in for a complex tensor in code that keeps to the operators and methods here."""

    real: Tensor
    imag: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "RealPair":
        return cls(values.real.clone(), values.imag.clone())

    @property
    def shape(self) -> tuple[int, ...]:
        """As constants, also while tracing. `real.shape` follows the number of users."""
        return tuple(map(int, self.real.shape))

    @property
    def mT(self) -> "RealPair":
        return each_part(lambda part: part.transpose(-1, -2), self)

    def conj(self) -> "RealPair":
        return RealPair(self.real, -self.imag)

    def sum(self, axis: int) -> "RealPair":
        return each_part(lambda part: part.sum(axis), self)

    def flatten(self, first: int, last: int = -1) -> "RealPair":
        return each_part(lambda part: part.flatten(first, last), self)

    def __getitem__(self, index: Any) -> "RealPair":
        return each_part(lambda part: part[index], self)

    def __add__(self, other: "RealPair") -> "RealPair":
        return RealPair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "RealPair") -> "RealPair":
        return RealPair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> "RealPair":
        return self._product(torch.mul, other)

    def __matmul__(self, other: Any) -> "RealPair":
        return self._product(torch.matmul, other)

    def _product(self, times: Callable[[Tensor, Tensor], Tensor], other: Any) -> "RealPair":
        if not isinstance(other, RealPair):
            return each_part(lambda part: times(part, other), self)
        return RealPair(
            times(self.real, other.real) - times(self.imag, other.imag),
            times(self.real, other.imag) + times(self.imag, other.real),
        )


def parts_of(values: Complexes) -> Tensor:
    """The real and imaginary parts, along a new last axis."""
    return torch.stack([values.real, values.imag], -1)


def each_part(function: Callable[..., Tensor], *values: Complexes) -> Complexes:
    """A `function` that only moves or adds entries, of complex tensors or of pairs."""
    if not isinstance(values[0], RealPair):
        return function(*values)
    return RealPair(function(*(v.real for v in values)), function(*(v.imag for v in values)))


def unflattened(values: Complexes, axis: int, sizes: tuple[int, ...]) -> Complexes:
    """`unflatten`, which the ONNX exporter would tie to the number of users that it traced."""
    shape = list(map(int, values.shape))
    axis, known = axis % len(shape), abs(math.prod(sizes))
    shape[axis : axis + 1] = [int(size) if size > 0 else shape[axis] // known for size in sizes]
    return each_part(lambda part: part.reshape(-1, *shape[1:]), values)


def joined(values: list[Complexes], axis: int) -> Complexes:
    return each_part(lambda *parts: torch.stack(parts, axis), *values)


def squares(values: Complexes) -> Tensor:
    return values.real.square() + values.imag.square()


def unit_rows(values: Complexes) -> Complexes:
    """Rows of unit norm. A row of zeros stays so."""
    return values * squares(values).sum(-1, keepdim=True).clamp(min=1e-30).rsqrt()


class OperationCounter(TorchFunctionMode):
    """Counts the real additions and multiplications within its block."""

    total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.__name__.strip("_")
        if name == "matmul":
            self.total += 2 * args[0].shape[-1] * result.numel()
        elif name in ("add", "sub", "mul", "div", "square"):
            self.total += result.numel()
        elif name == "sum":
            self.total += args[0].numel()
        return result
