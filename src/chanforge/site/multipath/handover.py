"""The paths of a user who stands between anchors, as one fades out and the next fades in."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.radio.paths import Paths


def blended(
    paths: Paths,
    powers: Float[Tensor, "visits paths"],
    users: Int[np.ndarray, " visits"],
    weights: Float[np.ndarray, " visits"],
) -> Paths:
    """One row for each user, with room for two anchors' paths. Of more, the strongest are kept.

    `paths` has a row for each visit, with `powers` in any unit, and `users` is sorted.
    """
    assert paths.identities is not None
    starts, (visits, count) = np.flatnonzero(np.diff(users, prepend=-1)), powers.shape
    anchors, first = np.diff(starts, append=visits), torch.from_numpy(starts).to(powers.device)
    shares = (torch.from_numpy(weights).to(powers)[:, None] * (powers > 0)).flatten()
    entries, factors = (
        (first * count)[:, None].repeat(1, 2 * count),
        powers.new_zeros(len(first), 2 * count),
    )
    for number in np.unique(anchors).tolist():
        rows = torch.from_numpy(np.flatnonzero(anchors == number)).to(powers.device)
        own = entries[rows, :1] + torch.arange(number * count, device=powers.device)
        scales = _amplitudes(shares.take(own), paths.identities.take(own) if number > 1 else None)
        if number > 2:
            kept = (scales**2 * powers.take(own)).topk(2 * count).indices
            own, scales = own.gather(1, kept), scales.gather(1, kept)
        entries[rows, : own.shape[1]], factors[rows, : own.shape[1]] = own, scales

    def picked(part: Tensor) -> Tensor:
        return part.flatten(0, 1).index_select(0, entries.flatten()).unflatten(0, entries.shape)

    joined = replace(paths, facings_rad=None).map(picked)
    joined.gains.mul_(factors[..., None, None])
    joined.identities.masked_fill_(factors == 0, -1)  # type: ignore[union-attr]
    return replace(
        joined, facings_rad=None if paths.facings_rad is None else paths.facings_rad[first]
    )


def _amplitudes(shares: Float[Tensor, "users paths"], identities: Tensor | None) -> Tensor:
    """A path that several anchors have is one wave, so its amplitudes add and not its powers."""
    if identities is None:
        return shares.sqrt()
    ordered, order = identities.sort(dim=1)
    numbers = (ordered.diff(dim=1, prepend=ordered[:, :1]) > 0).cumsum(1)
    waves = torch.empty_like(order).scatter_(1, order, numbers)
    totals = torch.zeros_like(shares).scatter_add_(1, waves, shares).gather(1, waves)
    return shares * (totals + 1e-20).rsqrt()
