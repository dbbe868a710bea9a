"""Codebooks: one beam f of unit norm in each row. A channel H delivers H·f."""

import logging
import os
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Complex, Integer

from chanforge.errors import InputError
from chanforge.formats.containers import file_kind, open_variables

logger = logging.getLogger(__name__)


def dft_codebook(
    shape: tuple[int, ...], oversampling: int
) -> Complex[np.ndarray, "beams antennas"]:
    """DFT beams on the grid of `dft_grid`, columns counting fastest and broadside first."""
    axes = [
        np.exp(-2j * np.pi * np.outer(np.arange(beams), np.arange(antennas)) / beams)
        for beams, antennas in zip(dft_grid(shape, oversampling), shape, strict=True)
    ]
    return (reduce(np.kron, axes) / np.sqrt(np.prod(shape))).astype(np.complex64)


def dft_grid(shape: tuple[int, ...], oversampling: int) -> tuple[int, ...]:
    """Beams along each axis. Along an axis of one antenna, all would be the same."""
    return tuple(antennas * oversampling if antennas > 1 else 1 for antennas in shape)


def spread_beams(grid: tuple[int, ...], count: int) -> Integer[np.ndarray, " count"]:
    """`count` beams spread evenly over a grid that wraps around."""
    size = int(np.prod(grid))
    if max(grid) == size:
        return np.arange(count) * size // count
    places, sides = np.indices(grid).reshape(len(grid), -1).T, np.array(grid)
    chosen, gaps = [], np.full(size, np.inf)
    for _ in range(count):
        chosen.append(gaps.argmax())
        offsets = np.abs(places - places[chosen[-1]])
        gaps = np.minimum(gaps, (np.minimum(offsets, sides - offsets) ** 2).sum(1))
    return np.sort(chosen)


def own_codebook(given: Any, antennas: int) -> Complex[np.ndarray, "beams antennas"]:
    """A user's matrix of beams, or a file that holds one, either way round and at any scale."""
    in_file = isinstance(given, str | os.PathLike)
    source = str(given) if in_file else "The codebook"
    try:
        beams = np.asarray(_read_matrix(Path(given)) if in_file else given, np.complex128)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: this is not a matrix of numbers ({error}).") from error
    if beams.ndim == 2 and beams.shape[1] != antennas:
        beams = beams.T
    if beams.ndim != 2 or beams.shape[1] != antennas or len(beams) < 2:
        raise InputError(
            f"{source}: the base station has {antennas} antennas, and these beams have shape "
            f"{beams.T.shape}. Give two or more rows of {antennas} weights, a row for each beam."
        )
    if in_file and len(beams) == antennas and not np.allclose(beams, beams.T):
        logger.warning(
            f"{source}: the matrix is square, and each row is taken as a beam. If its beams are "
            "columns, save its transpose."
        )
    norms = np.linalg.norm(beams, axis=1, keepdims=True)
    if len(faulty := np.flatnonzero(~(np.isfinite(norms) & (norms > 0)))):
        raise InputError(f"{source}: beam {faulty[0]} (from 0) is zero or not finite. Remove it.")
    return np.ascontiguousarray(beams / norms, np.complex64)


def _read_matrix(path: Path) -> np.ndarray:
    if file_kind(path) == "text":
        raise InputError(
            f"{path}: save the codebook as a matrix in a .npy, .npz, .mat or .h5 file."
        )
    with open_variables(path) as variables:
        matrices = [v for v in variables if len(v.shape) == 2 and min(v.shape) > 1]
        if len(matrices) != 1:
            raise InputError(
                f"{path}: a codebook is one matrix, and this file holds "
                f"{', '.join(map(str, variables)) or 'nothing'}. Save the matrix alone."
            )
        return matrices[0].read()
