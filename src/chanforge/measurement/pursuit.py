"""Splitting measured channels into paths.

Each round adds the strongest path left and then refits all paths together. Without the joint fit,
two paths within a beam width come out as one path and its ghosts, which mean nothing once their
phases are redrawn.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import Link, squared_norms
from chanforge.progress import track
from chanforge.radio.arrays import phasors

Channels = Complex[Tensor, "users user station band"]

# Paths under this share of a channel's power are left out.
FAINTEST = 1e-6
# The weight of the prior on amplitudes, in units of the unexplained power of one entry. A
# channel counts as having 64 entries or more, or the prior would swamp its paths.
_RIDGE = 2.0
_BATCH_USERS, _BATCH_ENTRIES = 256, 2**19


@dataclass(frozen=True)
class Components:
    """Paths as a `Link` sees them, the same number for each user. A spare one has no amplitude."""

    frequencies: Float[Tensor, "users paths dims"]
    amplitudes: Complex[Tensor, "users paths user_polarisations station_polarisations"]

    def __len__(self) -> int:
        return len(self.amplitudes)

    def __getitem__(self, index: Any) -> "Components":
        return Components(self.frequencies[index], self.amplitudes[index])

    @classmethod
    def join(cls, pieces: list["Components"], dim: int) -> "Components":
        frequencies = torch.cat([piece.frequencies for piece in pieces], dim)
        return cls(frequencies, torch.cat([piece.amplitudes for piece in pieces], dim))

    @property
    def powers(self) -> Float[Tensor, "users paths"]:
        return power(self.amplitudes).sum((2, 3))

    def scaled(self, factors: Tensor) -> "Components":
        return Components(self.frequencies, self.amplitudes * factors[..., None, None])

    def strongest_first(self) -> "Components":
        order = self.powers.argsort(dim=1, descending=True, stable=True)
        return self[torch.arange(len(order))[:, None], order]


def find_components(
    link: Link, channels: Channels, joint: int, greedy: int = 0, rounds: int = 3
) -> Components:
    """Up to `joint` jointly fitted paths of each unit-norm channel, then `greedy` more.

    Each new path is followed by `rounds` steps of the joint fit.
    """
    runs = _batches(channels)
    found = [
        _extract(link, _in_subbands(link, some), joint, greedy, rounds)
        for some in (runs if len(runs) < 8 else track(runs, "Finding paths"))
    ]
    return Components.join(found, 0)


def residual_powers(
    link: Link, channels: Channels, components: Components
) -> Float[Tensor, " users"]:
    return squared_norms(left_over(link, channels, components))


def left_over(link: Link, channels: Channels, components: Components) -> Channels:
    """What `components` leave unexplained of each channel."""
    back = link.subbands[0].flatten()[: link.band.ports].argsort()
    residuals, start = [], 0
    for some in _batches(channels):
        fitted = _summed(link, components[start : (start := start + len(some))])
        residuals.append(some - fitted.permute(0, 2, 4, 1, 3).flatten(3)[..., back])
    return torch.cat(residuals)


def _batches(channels: Tensor) -> tuple[Tensor, ...]:
    return channels.split(max(1, min(_BATCH_USERS, _BATCH_ENTRIES // channels[0].numel())))


def _in_subbands(link: Link, channels: Tensor) -> Complex[Tensor, "users parts user tones station"]:
    tones, weights, _ = link.subbands
    return (channels[..., tones] * (weights > 0)).permute(0, 3, 1, 4, 2).contiguous()


def _extract(link: Link, channels: Tensor, joint: int, greedy: int, rounds: int) -> Components:
    pairs = (link.user.polarisation_count, link.station.polarisation_count)
    shape = (len(channels), joint + greedy)
    found = Components(
        torch.zeros(*shape, len(link.beam_widths)), channels.new_zeros(shape + pairs)
    )
    rows, residual = torch.arange(len(channels)), channels
    for count in range(1, joint + greedy + 1):
        new = _strongest(link, residual)
        # A user with nothing left to find costs no more.
        going = new.powers[:, 0] > FAINTEST
        if not going.all():
            rows, residual, channels, new = (
                rows[going],
                residual[going],
                channels[going],
                new[going],
            )
        if not len(rows):
            break
        paths = Components.join([found[rows, : count - 1], new], 1)
        residual = residual - _summed(link, new)
        # Refitting is most of the work, and a path that white noise would give isn't worth it.
        worth = new.powers[:, 0] > link.noise_peak * squared_norms(residual) / link.entries
        some = (worth | (count == joint)).nonzero()[:, 0]
        for _ in range(
            0 if count > joint or not len(some) else 1 + (count == joint and rounds > 1)
        ):
            fit = _refit(link, channels[some], paths[some], squared_norms(residual[some]), rounds)
            fit = fit.strongest_first()
            paths.frequencies[some], paths.amplitudes[some] = fit.frequencies, fit.amplitudes
            residual[some] = channels[some] - _summed(link, fit)
        found.frequencies[rows, :count] = paths.frequencies
        found.amplitudes[rows, :count] = paths.amplitudes
    return found.scaled(found.powers > FAINTEST / 10)


def _responses(link: Link, frequencies: Tensor) -> list[Complex[Tensor, "users _ _ paths _"]]:
    """Of the user's array, the base station's and the band, for each subband and polarisation."""
    tones, weights, scales = link.subbands
    user, station, band = (
        frequencies[..., span] @ aperture.slopes
        for aperture, span in zip(link.apertures, link.spans, strict=True)
    )
    arrays = [
        phasors(cycles[:, None, None] * scales[:, None, None, None]) * aperture.weights[:, None]
        for cycles, aperture in ((user, link.user), (station, link.station))
    ]
    return [*arrays, (phasors(band[..., tones]) * weights).transpose(1, 2)[:, :, None]]


def _summed(link: Link, paths: Components) -> Complex[Tensor, "users parts user tones station"]:
    user, station, band = _responses(link, paths.frequencies)
    # (users, parts, station polarisations, paths, user ports)
    user = (user[:, :, :, None] * paths.amplitudes.movedim(1, 3)[:, None, ..., None]).sum(2)
    left = (user[..., None] * band[..., None, :]).flatten(2, 3)
    return (left.flatten(3).mT @ station.flatten(2, 3)).unflatten(2, left.shape[3:])


def _strongest(link: Link, residual: Tensor) -> Components:
    """Search one aperture at a time, each within the beam that the ones before it chose."""
    tones, _, scales = link.subbands
    frequencies = torch.zeros(len(residual), 1, len(link.beam_widths))
    at_user, at_station, on_band = link.spans

    frequencies[:, 0, at_station] = link.station.peak(residual.flatten(2, 3), scales)
    station = _responses(link, frequencies)[1][:, :, :, 0]
    # (users, parts, user ports, tones, station polarisations)
    seen = (residual.flatten(2, 3) @ station.mH).unflatten(2, residual.shape[2:4])
    back = tones.flatten()[: link.band.ports].argsort()
    looks = seen.permute(0, 2, 4, 1, 3).flatten(3)[..., back].flatten(1, 2)
    frequencies[:, 0, on_band] = link.band.peak(looks[:, None])
    band = _responses(link, frequencies)[2]
    seen = (seen * band.mT.conj()).sum((1, 3))
    frequencies[:, 0, at_user] = link.user.peak(seen.mT[:, None])
    user = _responses(link, frequencies)[0][:, len(scales) // 2, :, 0]
    return Components(frequencies, (user.conj() @ seen)[:, None])


class _Fit(NamedTuple):
    """The best amplitudes at some frequencies, and the Gauss-Newton system for moving those."""

    frequencies: Tensor
    amplitudes: Tensor
    explained: Tensor
    normal: Tensor
    gradient: Tensor


def _refit(
    link: Link, channels: Tensor, paths: Components, error: Tensor, rounds: int
) -> Components:
    """Levenberg-Marquardt on all frequencies, with the amplitudes projected out."""
    # A prior that each path keeps its size: it empties twins that share one true path.
    variance = _RIDGE * error / max(link.entries, 64) + FAINTEST / 10
    ridge = variance[:, None] * paths.amplitudes[0, 0].numel() / paths.powers.clamp(1e-12, 0.3)
    fit, damping = _linearised(link, channels, paths.frequencies, ridge), torch.tensor([0.02])
    reach = torch.tensor(link.beam_widths / 2, dtype=torch.float32)
    for _ in range(rounds if len(reach) else 0):
        diagonal = fit.normal.diagonal(dim1=1, dim2=2)
        normal = fit.normal + torch.diag_embed(damping[:, None] * diagonal.abs() + 1e-9)
        change = torch.cholesky_solve(fit.gradient[..., None], torch.linalg.cholesky_ex(normal).L)
        change = change.reshape(len(channels), len(reach), -1).mT.nan_to_num(0, 0, 0)
        trial = _linearised(link, channels, fit.frequencies + change.clamp(-reach, reach), ridge)
        better = trial.explained > fit.explained - FAINTEST / 4
        worse = (~better).nonzero()[:, 0]
        fit = _Fit(
            *(new.index_copy_(0, worse, old[worse]) for new, old in zip(trial, fit, strict=True))
        )
        damping = torch.where(better, damping / 4, damping * 10).clamp(min=1e-4)
    return Components(fit.frequencies, fit.amplitudes.mT.reshape(paths.amplitudes.shape))


def _linearised(link: Link, channels: Tensor, frequencies: Tensor, ridge: Tensor) -> _Fit:
    count, dims = frequencies.shape[1:]
    gram, overlap = _gram(link, channels, frequencies)
    own, cross = (
        gram[..., :count, :count] + torch.diag_embed(ridge)[:, None],
        gram[..., :count, count:],
    )
    root, failed = torch.linalg.cholesky_ex(own)
    solved = torch.cholesky_solve(torch.cat([overlap[..., :count, None], cross], 3), root)
    solved = solved.masked_fill_(failed[..., None, None] > 0, 0)
    amplitudes = solved[..., 0]
    taken = cross.mH @ solved
    repeated = amplitudes.repeat(1, 1, dims)
    normal = (gram[..., count:, count:] - taken[..., 1:]) * repeated[:, :, None]
    return _Fit(
        frequencies,
        amplitudes,
        (amplitudes.conj() * overlap[..., :count]).real.sum((1, 2)),
        normal.mul_(repeated.conj()[..., None]).real.sum(1),
        (repeated.conj() * (overlap[..., count:] - taken[..., 0])).real.sum(1),
    )


def _gram(link: Link, channels: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """The Gram matrix of the responses and their derivatives, and their overlap with `channels`.

    Columns come in blocks: the responses, then each frequency's derivative. Every column is a
    product of one vector for each aperture, so the Gram matrix is a product of three small ones.
    """
    count, dims = frequencies.shape[1:]
    slopes = [link.user.slopes, link.station.slopes, link.band.slopes[:, link.subbands[0]]]
    factors, columns = [], []
    for response, slope, span in zip(
        _responses(link, frequencies), slopes, link.spans, strict=True
    ):
        turns = torch.cat([slope.new_ones(1, *slope.shape[1:]), 2j * math.pi * slope])
        turns = turns.movedim(0, -2)[..., None, :, None, :]
        factors.append((response[:, :, :, None] * turns).flatten(3, 4))
        blocks = torch.zeros(1 + dims, dtype=torch.long)
        blocks[1:][span] = torch.arange(1, 1 + len(slope))
        columns.append((blocks[:, None] * count + torch.arange(count)).flatten())

    user, station, band = (factor[:, :, :, c] for factor, c in zip(factors, columns, strict=True))
    gram = station.conj() @ station.mT
    if link.band.axes:
        gram *= band.conj() @ band.mT
    gram = ((user.conj() @ user.mT)[:, :, :, None] * gram[:, :, None]).sum(1).flatten(1, 2)

    seen = factors[1].flatten(2, 3).conj() @ channels.flatten(2, 3).mT
    seen = seen.unflatten(2, factors[1].shape[2:4])[:, :, :, columns[1]]
    seen = (seen.unflatten(4, channels.shape[2:4]) * band.conj()[..., None, :]).sum(5)
    return gram, (user.conj()[:, :, :, None] * seen[:, :, None]).sum((1, 5)).flatten(1, 2)
