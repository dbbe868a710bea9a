"""Splitting measured channels into paths.

Each round adds the strongest path left and then refits all paths together. Without the joint fit,
two paths within a beam width come out as one path and its ghosts, which mean nothing once their
phases are redrawn.
"""

from dataclasses import replace

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.pace import Pace
from chanforge.generators.site import records
from chanforge.generators.site.aperture import batches
from chanforge.generators.site.paths import Link, Paths, squared_norms, station_looks
from chanforge.progress import track
from chanforge.training.jobs import current_job

# Paths under this share of a channel's power are left out.
FAINTEST = 1e-6
# torch splits these small solves poorly, so threads take a batch each. More would wait for Python.
_MOST_THREADS = 4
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
    stage = current_job().next_stage(link, channels.shape, resolved, faint, shared=False)
    earlier = stage.progress()
    found = [] if earlier is None else [records.from_state(Paths, earlier)]
    runs = [rows for rows in batches(channels) if rows.start >= sum(map(len, found))]

    pace = Pace(threads=min(torch.get_num_threads(), _MOST_THREADS)).within(len(runs))
    fresh = pace.map(
        lambda batch: _extract(link, channels[runs[batch[0]]], resolved, faint), range(len(runs))
    )
    for paths in track(fresh, "Finding paths", len(runs)):
        found.append(paths)
        if stage.is_due():
            stage.record(records.to_state(Paths.join(found, 0)))
    paths = Paths.join(found, 0)
    stage.record(records.to_state(paths))
    return paths


def left_over(
    link: Link, channels: Complex[Tensor, "users user station band"], paths: Paths
) -> Complex[Tensor, "users user station band"]:
    """What `paths` leave unexplained of each channel."""
    fitted = link.synthesise(paths)
    return torch.sub(channels, fitted, out=fitted)


def rest_power(
    link: Link, channels: Complex[Tensor, "users user station band"], paths: Paths
) -> Float[Tensor, " users"]:
    """The power in each channel that `paths` leave unexplained."""
    rests = (left_over(link, channels[rows], paths[rows]) for rows in batches(channels))
    return torch.cat([squared_norms(rest) for rest in rests])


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
            rest = left_over(link, rest, found[-1])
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
    rest = left_over(link, channels, paths)
    error = squared_norms(rest)
    damping = torch.full((len(channels),), 0.02)
    for _ in range(rounds):
        # A prior that each path keeps its size: it empties twins that share one true path.
        variance = _RIDGE * error / max(link.entries, 64) + FAINTEST / 10
        ridge = variance[:, None] / paths.powers.clamp(1e-12, 0.3)
        trial = _step(link, paths, rest, ridge, damping)
        trial_rest = left_over(link, channels, trial)
        trial_error = squared_norms(trial_rest)
        better = trial_error + (ridge * (trial.powers - paths.powers)).sum(1) < error
        # Most trials are kept, so it is cheaper to undo the others.
        worse = (~better).nonzero()[:, 0]
        for new, old in (
            (trial.frequencies, paths.frequencies),
            (trial.amplitudes, paths.amplitudes),
            (trial_rest, rest),
            (trial_error, error),
        ):
            new.index_copy_(0, worse, old.index_select(0, worse))
        paths, rest, error = trial, trial_rest, trial_error
        damping = torch.where(better, damping / 4, damping * 10).clamp(min=1e-4)
    return paths, rest


def _step(link: Link, paths: Paths, rest: Tensor, ridge: Tensor, damping: Tensor) -> Paths:
    users, count, dims = paths.frequencies.shape
    gram, overlap = _linearise(link, paths, rest)
    # Real unknowns: the amplitudes' imaginary parts, their real parts, and the frequencies.
    normal = torch.empty(users, (2 + dims) * count, (2 + dims) * count)
    normal[:, count:, count:] = gram.real
    normal[:, :count, :count] = gram.real[:, :count, :count]
    normal[:, :count, count:] = gram.imag[:, :count]
    normal[:, count:, :count] = -gram.imag[:, :, :count]
    overlap[:, :count] -= ridge * paths.amplitudes
    gradient = torch.cat([overlap.imag[:, :count], overlap.real], 1)
    diagonal = normal.diagonal(dim1=1, dim2=2)
    diagonal += damping[:, None] * diagonal + 1e-9
    diagonal[:, : 2 * count] += ridge.repeat(1, 2)
    change = torch.cholesky_solve(gradient[..., None], torch.linalg.cholesky_ex(normal).L)
    change = change.reshape(users, 2 + dims, count).nan_to_num(0, 0, 0)

    reach = torch.tensor(link.beam_widths / 2, dtype=torch.float32)
    return replace(
        paths,
        frequencies=paths.frequencies + change[:, 2:].mT.clamp(-reach, reach),
        amplitudes=paths.amplitudes + torch.complex(change[:, 1], change[:, 0]),
    )


def _linearise(link: Link, paths: Paths, rest: Tensor) -> tuple[Tensor, Tensor]:
    """The Jacobian's Gram matrix, and its overlap with `rest`.

    Its columns come in blocks: the amplitudes, and then each frequency. Every column is a product
    of one vector for each aperture, so the Gram matrix is a product of three small ones.
    """
    _, count, dims = paths.frequencies.shape
    factors = []
    for aperture, span, response in zip(
        link.apertures, link.spans, link.responses(paths), strict=True
    ):
        factor = response[:, None].repeat(1, 1 + dims, 1, 1)
        if aperture.dims:
            scaled = response * (1j * paths.amplitudes[..., None])
            factor[:, 1:][:, span] = scaled[:, None] * aperture.phase_slopes.T[:, None]
        factors.append(factor.flatten(1, 2))
    user, station, band = factors
    gram = (user.conj() @ user.mT).mul_(station.conj() @ station.mT)
    if link.band.dims:
        gram *= band.conj() @ band.mT
        # Only the last block differs on the band, and this is the largest product of all.
        plain, sloped = (rest.flatten(1, 2) @ band[:, -2 * count :].mH).split(count, 2)
        seen = torch.cat([*[plain] * dims, sloped], 2).unflatten(1, rest.shape[1:3])
        seen = (seen * station.mH[:, None]).sum(2)
    else:
        seen = rest[..., 0] @ station.mH
    return gram, (seen * user.mH).sum(1)
