"""Channels as they are stored on request: in beamspace, or divided by their largest magnitude."""

import numpy as np
from jaxtyping import Complex, Float

from chanforge.dataset.validation import row_blocks
from chanforge.radio.beamspace import ArrayShape, from_beamspace, to_beamspace

# Only antenna-domain values are ever called `channels`, so that no script mistakes the others.
VARIABLE_NAMES = {"antenna": "channels", "beamspace": "beamspace", "paper": "paper_beamspace"}
SCALE_NAME = "channel_scale"


def encode(
    channels: Complex[np.ndarray, "users rx tx *subcarriers"],
    shapes: tuple[ArrayShape, ArrayShape],
    domain: str,
    normalise: bool,
) -> dict[str, np.ndarray]:
    """The variables that store `channels`."""
    paper = domain == "paper"
    if domain == "antenna" and not normalise:
        return {VARIABLE_NAMES[domain]: channels}
    shapes = _dft_shapes(channels, shapes, domain)
    planes = (len(channels), 2, *channels.shape[1:])
    stored = np.empty(planes, np.float32) if paper else np.empty_like(channels)
    scale = np.ones(len(channels))
    for rows in row_blocks(channels):
        block = channels[rows].astype(np.complex128)
        block = block if domain == "antenna" else to_beamspace(block, *shapes)
        if normalise or paper:
            peaks = np.abs(block).max(axis=tuple(range(1, block.ndim)), keepdims=True)
            block, scale[rows] = block / np.where(peaks > 0, peaks, 1), peaks.ravel()
        stored[rows] = np.stack([block.real, block.imag], axis=1) if paper else block
    return {VARIABLE_NAMES[domain]: stored} | ({SCALE_NAME: scale} if normalise or paper else {})


def decoded(
    values: Complex[np.ndarray, "users rx tx *subcarriers"],
    shapes: tuple[ArrayShape, ArrayShape],
    domain: str,
    scale: Float[np.ndarray, " users"] | None,
) -> np.ndarray:
    """Undo `encode`."""
    values, shapes = values.copy(), _dft_shapes(values, shapes, domain)
    # Rows with NaN or infinity are reported, with their index, once the set is built.
    with np.errstate(invalid="ignore", over="ignore"):
        for rows in row_blocks(values):
            if domain != "antenna":
                values[rows] = from_beamspace(values[rows], *shapes)
            if scale is not None:
                values[rows] *= scale[rows].reshape(-1, *[1] * (values.ndim - 1))
    return values


def _dft_shapes(
    values: np.ndarray, shapes: tuple[ArrayShape, ArrayShape], domain: str
) -> tuple[ArrayShape, ArrayShape]:
    # The paper's code takes one DFT over all the antennas of a side, even for a planar array.
    return (values.shape[1:2], values.shape[2:3]) if domain == "paper" else shapes
