"""Complex tensors as real features."""

from torch import Tensor


def power(values: Tensor) -> Tensor:
    """Squared magnitudes, several times faster than by way of `abs`."""
    return values.real.square() + values.imag.square()
