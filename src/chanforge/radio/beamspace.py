"""The unitary DFT between antennas and beams, taken along each axis of each array."""

import numpy as np
from jaxtyping import Complex

ArrayShape = tuple[int, ...]


def to_beamspace(
    channels: Complex[np.ndarray, "users rx tx *subcarriers"],
    rx_shape: ArrayShape,
    tx_shape: ArrayShape,
) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
    """`channels` in DFT beams, shifted so that broadside is central."""
    grid, axes = _on_grid(channels, rx_shape, tx_shape)
    return np.fft.fftshift(np.fft.fftn(grid, axes=axes, norm="ortho"), axes).reshape(channels.shape)


def from_beamspace(
    beams: Complex[np.ndarray, "users rx tx *subcarriers"],
    rx_shape: ArrayShape,
    tx_shape: ArrayShape,
) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
    """The inverse of `to_beamspace`."""
    grid, axes = _on_grid(beams, rx_shape, tx_shape)
    return np.fft.ifftn(np.fft.ifftshift(grid, axes), axes=axes, norm="ortho").reshape(beams.shape)


def _on_grid(
    values: np.ndarray, rx_shape: ArrayShape, tx_shape: ArrayShape
) -> tuple[np.ndarray, tuple[int, ...]]:
    grid = values.reshape(len(values), *rx_shape, *tx_shape, *values.shape[3:])
    sizes = enumerate((*rx_shape, *tx_shape), 1)
    # An axis of one antenna has nothing to transform, unless it is all there is.
    return grid, tuple(axis for axis, size in sizes if size > 1) or (1,)
