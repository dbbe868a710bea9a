"""The one score by which held-out measurements choose between models of a site.

It is an energy score: the distance from a draw to the measurement, less half that between two
draws. No generator does better than the true distribution, and one that copies a neighbour or
narrows its spread does worse. Two distances are added: how far two channels are from being
parallel, and how they differ in sparsity, rank and coherence across the band.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import unit_norm
from chanforge.measurement.pursuit import Channels

DRAWS = 4
_TONES = 16


def energy_scores(real: Channels, drawn: Sequence[Channels]) -> Float[np.ndarray, " users"]:
    """For each user, where less is better. `drawn` holds `DRAWS` channels for each."""
    tones = real.any(0).any(0).any(0).nonzero()[:, 0]
    tones = tones[:: 1 + (len(tones) - 1) // _TONES]
    sets = [unit_norm(some[..., tones]) for some in (real, *drawn)]
    traits = [_traits(some) for some in sets]
    spread = (traits[0].var(0) + 0.01).mul(2 * traits[0].shape[1]).sqrt()

    def distance(first: int, second: int) -> Tensor:
        a, b = sets[first], sets[second]
        # Subcarrier by subcarrier, so that timing offsets don't count.
        overlap = power((a * b.conj()).sum((1, 2))).sum(1)
        norms = (power(a).sum((1, 2)) * power(b).sum((1, 2))).sum(1)
        unlike = (1 - overlap / norms.clamp(min=1e-30)).clamp(min=0).sqrt()
        return unlike + ((traits[first] - traits[second]) / spread).norm(dim=1)

    draws = range(1, 1 + DRAWS)
    return (
        torch.stack([distance(0, n) - distance(n, 1 + n % DRAWS) / 2 for n in draws])
        .mean(0)
        .numpy()
    )


def _traits(channels: Channels) -> Float[Tensor, "users traits"]:
    middle = unit_norm(channels[..., channels.shape[3] // 2])
    beams = power(torch.fft.fft2(middle, norm="ortho"))
    pairs, at_station = (
        some.sort(descending=True).values for some in (beams.flatten(1), beams.sum(1))
    )
    ranks = np.unique(np.geomspace(1, max(1, pairs.shape[1] // 2), 8).astype(int)) - 1
    # The weakest beams tell a white floor from the skirts of clusters.
    floor = np.unique((np.linspace(0.4, 0.99, 4) * at_station.shape[1]).astype(int))
    modes = torch.linalg.svdvals(middle)[:, 1:4] ** 2
    shares = torch.cat([pairs[:, ranks], at_station[:, floor], modes], 1)
    lags = [lag for lag in (1, 2, 4, 8) if lag < channels.shape[3]]
    coherence = [(channels[..., n:] * channels[..., :-n].conj()).sum((1, 2, 3)).abs() for n in lags]
    return torch.column_stack([shares.clamp(min=3e-4).log(), *(4 * values for values in coherence)])
