"""Whether each array is a line or a plane, which a file of cascades doesn't state."""

import torch
from jaxtyping import Complex
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence

# Of the station, RIS₁ and RIS₂: (ports,) for a line, or (rows, columns) with columns fastest.
Shapes = tuple[tuple[int, ...], ...]
_SIGNIFICANT = 3.0


def learn_shapes(training: Evidence) -> Shapes:
    return tuple(_shape(training.observed.movedim(axis, 1)) for axis in (2, 1, 3))


def _shape(fibres: Complex[Tensor, "cases ports a b"]) -> tuple[int, ...]:
    """In a case, the phase from one port to the next is alike everywhere but at a row's end."""
    ports = fibres.shape[1]
    steps = torch.cat(
        [(part[:, 1:] * part[:, :-1].conj()).sum((2, 3)) for part in fibres.split(64)]
    )
    steps = steps.sgn()
    votes = (steps * (steps.sum(1, keepdim=True) - steps).sgn().conj()).real
    counts = (power(steps) > 0).sum(0).clamp(min=1)
    agreement = votes.sum(0) / counts
    if ports < 4 or votes.sum() < _SIGNIFICANT * votes.sum(1).square().sum().sqrt():
        return (ports,)
    # With two columns the ends of rows are half of all steps, and it shows that they alternate.
    near, far = ((steps[:, lag:] * steps[:, :-lag].conj()).real.mean() for lag in (1, 2))
    if ports % 2 == 0 and near < far / 3:
        return (ports // 2, 2)
    breaks = agreement.quantile(0.75) / 2 - agreement
    scores = {
        columns: float(breaks[columns - 1 :: columns].sum())
        for columns in range(ports, 2, -1)
        if ports % columns == 0
    }
    columns = max(scores, key=scores.__getitem__)
    return (ports,) if columns == ports else (ports // columns, columns)
