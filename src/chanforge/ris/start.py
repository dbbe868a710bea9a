"""Links that explain an observation, as the start of a chain.

A cascade doesn't show how the phase at each element divides between the two links that meet there.
A chain started at random has twists in those phases, which take hundreds of sweeps to unwind.
"""

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal
from chanforge.learning.magnitudes import power
from chanforge.ris.evidence import Evidence
from chanforge.ris.links import Correlator, Priors

_POWER_ITERATIONS = 3
_TINY = 1e-12
# The most of a column's power to take for signal, as its magnitude is only a guess yet.
_CLEANEST = 0.93


def starting_links(priors: Priors, evidence: Evidence, correlator: Correlator) -> list[Tensor]:
    """Each B[:, :, k] as a product of two vectors, with gains that make them fit `priors`."""
    station = torch.ones_like(evidence.observed[:, 0])
    for _ in range(_POWER_ITERATIONS):
        station = _unit(correlator.with_onward(correlator.with_station(station)), 1)
    onward = correlator.with_station(station)
    strengths = power(onward).mean(1, keepdim=True)
    signal = (1 - 1 / (strengths[:, 0] * evidence.precision + _TINY)).clamp(0.05, _CLEANEST)
    signal = signal * evidence.seen
    station = station * (strengths * signal[:, None]).sqrt()
    onward = onward * (strengths + _TINY).rsqrt()

    misfit = _misfit(priors.between, onward, signal)
    misfit += _misfit(priors.station, station, signal).conj()
    turn = _synchronised(misfit)[:, None]
    station, onward = station * turn.conj(), onward * turn

    between = priors.between
    transposed = MatrixNormal(between.mean.mT, between.column_root, between.row_root)
    noise = ((1 - signal) * evidence.seen).sum(1, keepdim=True)
    signal = (1 - noise / (power(onward).sum(2) + _TINY)).clamp(0.05, _CLEANEST)
    turn = _synchronised(_misfit(transposed, _unit(onward.mT, 1), signal))[..., None]
    user = turn.conj() * (power(onward).sum(2, keepdim=True) + _TINY).sqrt()
    user = _unit(user, 1) * priors.user.second_moments()[1][0, 0].real.sqrt()
    between_start = onward / user

    # Each link takes its prior's power and its mean's phase, and G₂ what is left.
    level = (power(between_start) * evidence.seen[:, None]).sum((1, 2))
    level = level / evidence.seen.sum(1).clamp(min=1)
    wanted = between.second_moments()[1].diagonal().real.mean()
    gain = (wanted / (level + _TINY)).sqrt()[:, None, None] * _aligning(between_start, between)
    spin = _aligning(user, priors.user)
    return [station / (gain * spin), between_start * gain, user * spin]


def _misfit(
    prior: MatrixNormal,
    columns: Complex[Tensor, "cases rows columns"],
    signal: Float[Tensor, "cases columns"],
) -> Complex[Tensor, "cases columns columns"]:
    """Q, such that θᴴQθ is minus the log-likelihood under `prior` of `columns` turned by θ.

    `signal` is the share of each column's power that is not noise.
    """
    expected = prior.second_moments()[1]
    scale = (signal / expected.diagonal().real.mean()).sqrt()
    covariance = expected * (scale[:, :, None] * scale[:, None]) + (1 - signal).diag_embed()
    gram = columns.mH @ columns
    level = gram.diagonal(dim1=1, dim2=2).real.mean(1)[:, None, None]
    return torch.linalg.inv(covariance) * gram * (prior.row_root.shape[1] / (level + _TINY))


def _synchronised(misfit: Complex[Tensor, "cases size size"]) -> Complex[Tensor, "cases size"]:
    """Phases that nearly minimise θᴴQθ: those of the last eigenvector of Q, normalised."""
    scale = (misfit.diagonal(dim1=1, dim2=2).real + _TINY).rsqrt()
    misfit = misfit * (scale[:, :, None] * scale[:, None])
    misfit.diagonal(dim1=1, dim2=2).fill_(1)
    return (1j * torch.linalg.eigh(misfit)[1][..., 0].angle()).exp()


def _aligning(link: Tensor, prior: MatrixNormal) -> Tensor:
    return (1j * (link.conj() * prior.mean).sum((1, 2), keepdim=True).angle()).exp()


def _unit(values: Tensor, axis: int) -> Tensor:
    return values * (power(values).sum(axis, keepdim=True) + _TINY).rsqrt()
