"""The eigenvectors of each subband, as the user's encoder finds them."""

import torch
from torch import Tensor

from chanforge.tasks.real_pairs import Complexes, joined, squares, unit_rows

# They raise the eigenvalues to the power 4,096, which separates two that differ by 0.1%.
_SQUARINGS = 12


def stacked_subbands(parts: Tensor, subband: int) -> Tensor:
    """Channels (users, user, bs, tones, 2) as (users, subbands, rows, bs, 2), peaking at one.

    A subband's matrix has a row for each of its tones and each of the user's antennas.
    """
    # Squares of raw gains can underflow.
    peaks = parts.abs().amax((1, 2, 3, 4), keepdim=True)
    parts = parts / torch.where(peaks > 0, peaks, 1)
    subband = min(subband, parts.shape[3])
    padded = torch.nn.functional.pad(parts, (0, 0, 0, -parts.shape[3] % subband))
    return padded.unflatten(3, (-1, subband)).permute(0, 3, 4, 1, 2, 5).flatten(2, 3)


def leading_eigenvectors(matrices: Complexes, rank: int) -> Complexes:
    """Of AᴴA for each matrix A, as (users, layers, subbands, bs): by squaring, which ONNX runs."""
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.conj().mT @ matrices
    vectors: list[Complexes] = []
    for _ in range(rank):
        if vectors:
            found = vectors[-1][..., None]
            matrices = matrices - (matrices @ found) * found.conj().mT
        gram = matrices @ matrices.conj().mT
        for squaring in range(_SQUARINGS):
            # From a norm of one, two squarings can't underflow.
            if squaring % 2 == 0:
                gram = unit_rows(gram.flatten(-2)).unflatten(-1, tuple(gram.shape[-2:]))
            gram = gram @ gram
        # Every row is now a multiple of the leading left vector. The strongest is the most exact.
        powers = squares(gram).sum(-1)
        strongest = powers.argmax(-1, keepdim=True) == torch.arange(
            gram.shape[-1], device=powers.device
        )
        left = unit_rows((gram * strongest[..., None].float()).sum(-2))
        vectors.append(unit_rows((left[..., None, :] @ matrices)[..., 0, :]).conj())
    return joined(vectors, 1)
