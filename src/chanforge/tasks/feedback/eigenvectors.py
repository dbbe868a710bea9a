"""The eigenvectors of each subband, as the user's encoder finds them."""

import torch
from torch import Tensor

from chanforge.tasks.real_pairs import Complexes, joined, unflattened, unit_rows

# They raise the eigenvalues to the power 4,096, which separates two that differ by 0.1%.
_SQUARINGS = 12


def stacked_subbands(parts: Tensor, subband: int) -> Tensor:
    """Channels (users, user, bs, tones, 2) as (users, subbands, rows, bs, 2), peaking at one.

    A subband's matrix has a row for each of its tones and each of the user's antennas.
    """
    # Squares of raw gains can underflow.
    peaks = parts.abs().amax((1, 2, 3, 4), keepdim=True)
    parts = parts / torch.where(peaks > 0, peaks, 1)
    tones = int(parts.shape[3])
    subband = min(subband, tones)
    padded = torch.nn.functional.pad(parts, (0, 0, 0, -tones % subband))
    return unflattened(padded, 3, (-1, subband)).permute(0, 3, 4, 1, 2, 5).flatten(2, 3)


def leading_eigenvectors(matrices: Complexes, rank: int) -> Complexes:
    """Of AᴴA for each matrix A, as (users, layers, subbands, bs): by squaring, which ONNX runs."""
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.conj().mT @ matrices
    vectors: list[Complexes] = []
    for _ in range(rank):
        if vectors:
            found = vectors[-1][..., None]
            matrices = matrices - (matrices @ found) * found.conj().mT
        gram = _peaking_at_one(matrices @ matrices.conj().mT)
        for _ in range(_SQUARINGS // 3):
            for _ in range(3):
                gram = gram @ gram
            gram = _peaking_at_one(gram)
        # Every row is now a multiple of the leading left vector. The strongest is the most exact.
        rows = torch.arange(gram.shape[-1], device=gram.real.device)
        strongest = gram.real.amax(-1).argmax(-1, keepdim=True) == rows
        left = (gram * strongest[..., None].float()).sum(-2)
        vectors.append(unit_rows((left[..., None, :] @ matrices)[..., 0, :]).conj())
    return joined(vectors, 1)


def _peaking_at_one(gram: Complexes) -> Complexes:
    """Its largest entry is on the diagonal. From there, three squarings stay within range."""
    return gram * (1 / gram.real.amax((-2, -1), keepdim=True).clamp(min=1e-30))
