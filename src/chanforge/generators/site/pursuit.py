"""Splitting measured channels into paths.

Each round adds the strongest path left and then refits all paths together. Without the joint fit,
two paths within a beam width come out as one path and its ghosts, which mean nothing once their
phases are redrawn.
"""

from dataclasses import replace

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.paths import Link, Paths, squared_norms, station_looks
from chanforge.progress import track

# Paths under this share of a channel's power are left out.
FAINTEST = 1e-6
_BATCH_ENTRIES = 2**20
_ROUNDS = 3
# The weight of the prior on amplitudes, in units of the unexplained power of one entry. A
# channel counts as having 64 entries or more, or the prior would swamp its paths.
_RIDGE = 2.0


def extract_paths(
    link: Link,
    channels: Complex[Tensor, "users user station band"],
    resolved: int,
    faint: int = 0,
) -> Paths:
    """Up to `resolved` jointly fitted paths of each unit-norm channel, then `faint` greedy ones."""
    found = [
        _extract(link, channels[rows], resolved, faint)
        for rows in track(_batches(channels), "Finding paths")
    ]
    return Paths.join(found, 0)


def rest_power(
    link: Link, channels: Complex[Tensor, "users user station band"], paths: Paths
) -> Float[Tensor, " users"]:
    """The power in each channel that `paths` leave unexplained."""
    rests = (channels[rows] - link.synthesise(paths[rows]) for rows in _batches(channels))
    return torch.cat([squared_norms(rest) for rest in rests])


def _batches(channels: Tensor) -> list[slice]:
    size = max(1, min(256, _BATCH_ENTRIES // channels[0].numel()))
    return [slice(start, start + size) for start in range(0, len(channels), size)]


def _extract(link: Link, channels: Tensor, resolved: int, faint: int) -> Paths:
    found: list[Paths] = []
    rest = channels
    for count in range(resolved + faint):
        path = _strongest_path(link, rest)
        found.append(path.scaled(path.powers > FAINTEST))
        if count < resolved:
            rounds = _ROUNDS * (3 if count == resolved - 1 else 1)
            paths, rest = _refit(link, channels, Paths.join(found, 1), rounds)
            found = [paths.strongest_first()]
        else:
            rest = rest - link.synthesise(found[-1])
    paths = Paths.join(found, 1)
    return paths.scaled(paths.powers > FAINTEST / 10)


def _strongest_path(link: Link, rest: Tensor) -> Paths:
    """Search one aperture at a time, each within the beam that the ones before it chose."""
    users = len(rest)
    found = []
    rest = station_looks(rest)
    for aperture in (link.station, link.band, link.user):
        looks = rest.reshape(users, -1, aperture.ports)
        best = aperture.search_grid[aperture.power_spectrum(looks).argmax(1)]
        weights = aperture.polarisation_weights(looks, best)
        rest = looks @ aperture.respond(best, weights).conj()[..., None]
        found.append((best, weights))
    (at_station, weights), (delay, _), (at_user, _) = found
    frequencies = torch.cat([at_user, at_station, delay], 1)
    return Paths(frequencies[:, None], rest.reshape(users, 1), weights[:, None])


def _refit(link: Link, channels: Tensor, paths: Paths, rounds: int) -> tuple[Paths, Tensor]:
    """Levenberg-Marquardt on all frequencies and amplitudes; also returns what is left over."""
    rest = channels - link.synthesise(paths)
    damping = torch.full((len(channels),), 0.02)
    for _ in range(rounds):
        error = squared_norms(rest)
        # A prior that each path keeps its size: it empties twins that share one true path.
        variance = _RIDGE * error / max(link.entries, 64) + FAINTEST / 10
        ridge = variance[:, None] / paths.powers.clamp(1e-12, 0.3)
        trial = _step(link, paths, rest, ridge, damping)
        trial_rest = channels - link.synthesise(trial)
        penalty = (ridge * (trial.powers - paths.powers)).sum(1)
        better = squared_norms(trial_rest) + penalty < error
        rows = torch.arange(len(channels))
        paths = Paths.join([paths, trial], 0)[rows + len(rows) * better]
        rest = torch.where(better[:, None, None, None], trial_rest, rest)
        damping = torch.where(better, damping / 4, damping * 10).clamp(min=1e-4)
    return paths, rest


def _step(link: Link, paths: Paths, rest: Tensor, ridge: Tensor, damping: Tensor) -> Paths:
    users, count, dims = paths.frequencies.shape
    # Every column of the Jacobian is a product of one vector for each aperture, so its Gram
    # matrix is a product of three small ones. Column block 0 is amplitude; the rest, frequency.
    factors = []
    for aperture, span, response in zip(
        link.apertures, link.spans, link.responses(paths), strict=True
    ):
        slopes = torch.ones(1 + dims, 1, aperture.ports)
        slopes[1:][span, 0] = aperture.phase_slopes.T
        factors.append((response[:, None] * slopes).flatten(1, 2))
    user, station, band = factors
    gram = (user.conj() @ user.mT) * (station.conj() @ station.mT)
    if link.band.dims:
        gram = gram * (band.conj() @ band.mT)
        seen = (rest.flatten(1, 2) @ band.mH).unflatten(1, rest.shape[1:3])
        seen = (seen * station.mH[:, None]).sum(2)
    else:
        seen = rest[..., 0] @ station.mH
    overlap = (seen * user.mH).sum(1)

    # Real unknowns: both parts of each amplitude, and the frequencies.
    columns = torch.cat([torch.arange(count), torch.arange(count * (1 + dims))])
    ones = torch.ones_like(paths.amplitudes)
    scales = torch.cat([ones, 1j * ones, (1j * paths.amplitudes).repeat(1, dims)], 1)
    normal = (scales.conj()[:, :, None] * gram[:, columns][:, :, columns] * scales[:, None]).real
    gradient = (scales.conj() * overlap[:, columns]).real.clone()
    gradient[:, : 2 * count] -= ridge.repeat(1, 2) * torch.cat(
        [paths.amplitudes.real, paths.amplitudes.imag], 1
    )
    diagonal = normal.diagonal(dim1=1, dim2=2)
    diagonal += damping[:, None] * diagonal + 1e-9
    diagonal[:, : 2 * count] += ridge.repeat(1, 2)
    change = torch.cholesky_solve(gradient[..., None], torch.linalg.cholesky_ex(normal).L)
    change = change.reshape(users, 2 + dims, count).nan_to_num(0, 0, 0)

    reach = torch.tensor(link.beam_widths / 2, dtype=torch.float32)
    return replace(
        paths,
        frequencies=paths.frequencies + change[:, 2:].mT.clamp(-reach, reach),
        amplitudes=paths.amplitudes + torch.complex(change[:, 0], change[:, 1]),
    )
