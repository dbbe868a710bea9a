"""Links that explain an observation, as the start of a chain.

A cascade doesn't show how the phase at each element divides between the two links that meet there.
A chain started at random has twists in those phases, which take hundreds of sweeps to unwind.
"""

import torch
from jaxtyping import Complex
from torch import Tensor

from chanforge.diffusion.gaussian import MatrixNormal
from chanforge.networks.magnitudes import power
from chanforge.ris.evidence import Evidence
from chanforge.ris.links import Correlator, Priors

_POWER_ITERATIONS = 3
_TINY = 1e-12


def starting_links(priors: Priors, evidence: Evidence, correlator: Correlator) -> list[Tensor]:
    """Each B[:, :, k] as a product of two vectors, with gains that make them fit `priors`."""
    station = torch.ones_like(evidence.observed[:, 0])
    for _ in range(_POWER_ITERATIONS):
        station = _unit(correlator.with_onward(correlator.with_station(station)), 1)
    onward = correlator.with_station(station)
    strengths = power(onward).mean(1, keepdim=True)
    # Elements and links that are mostly noise get less say.
    clean = (1 - 1 / (strengths * evidence.precision[:, None] + _TINY)).clamp(0.05, 1).sqrt()

    along_second = _coupling(priors.between, _unit(onward, 1) * clean)
    along_second += _coupling(priors.station, station * clean).conj()
    turn = _synchronised(along_second)[:, None]
    station = station * turn.conj() * (strengths.sqrt() * clean)
    onward = onward * turn * (strengths + _TINY).rsqrt()

    between = priors.between
    transposed = MatrixNormal(between.mean.mT, between.column_root, between.row_root)
    turn = _synchronised(_coupling(transposed, _unit(onward.mT, 1)))[..., None]
    user = turn.conj() * (power(onward).sum(2, keepdim=True) + _TINY).sqrt()
    user = _unit(user, 1) * _second_moments(priors.user)[0, 0].real.sqrt()
    between_start = onward / user

    # Each link takes its prior's power and its mean's phase, and G₂ what is left.
    level = (power(between_start) * evidence.seen[:, None]).sum((1, 2)) / evidence.seen.sum(1)
    wanted = _second_moments(between).diagonal().real.mean()
    gain = (wanted / (level + _TINY)).sqrt()[:, None, None] * _aligning(between_start, between)
    spin = _aligning(user, priors.user)
    return [station / (gain * spin), between_start * gain, user * spin]


def _second_moments(prior: MatrixNormal) -> Complex[Tensor, "columns columns"]:
    scatter = power(prior.row_root).sum() * prior.column_root @ prior.column_root.mH
    return scatter + prior.mean.mT @ prior.mean.conj()


def _coupling(
    prior: MatrixNormal, columns: Complex[Tensor, "cases rows columns"]
) -> Complex[Tensor, "cases columns columns"]:
    """Q, such that θᴴQθ is large where `columns`, turned by θ, correlate as under `prior`."""
    expected = _second_moments(prior)
    expected = expected * (prior.row_root.shape[1] / expected.diagonal().real.mean())
    return expected * (columns.mH @ columns)


def _synchronised(coupling: Complex[Tensor, "cases size size"]) -> Complex[Tensor, "cases size"]:
    """Phases that nearly maximise θᴴQθ: those of the leading eigenvector of Q, normalised."""
    coupling.diagonal(dim1=1, dim2=2).zero_()
    scale = (power(coupling).sqrt().sum(2) + _TINY).rsqrt()
    leading = torch.linalg.eigh(coupling * (scale[:, :, None] * scale[:, None]))[1][..., -1]
    return (1j * leading.angle()).exp()


def _aligning(link: Tensor, prior: MatrixNormal) -> Tensor:
    return (1j * (link.conj() * prior.mean).sum((1, 2), keepdim=True).angle()).exp()


def _unit(values: Tensor, axis: int) -> Tensor:
    return values * (power(values).sum(axis, keepdim=True) + _TINY).rsqrt()
