"""The posterior under learned Gaussian priors of the three links, by averaging chains."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.ris.chain import Chain
from chanforge.ris.evidence import Evidence
from chanforge.ris.interface import Belief
from chanforge.ris.links import Priors
from chanforge.ris.mismatch import contradicted, reconciled


class Schedule(NamedTuple):
    """A chain cools through `snrs`, and is then averaged. Its filters are rebuilt at each stage."""

    chains: int
    snrs: tuple[float, ...]
    cooling_sweeps: int
    averaged_stages: int
    averaged_sweeps: int
    overshoot: float = 0.94
    keeps_filters: bool = True


_THOROUGH = Schedule(2, (1.0, 2.0, 4.0, 8.0, 16.0), 8, 4, 16)
# Each independent row of D shows anew how the gains at RIS₂ divide between D and G₂. With
# `_FIRM_ROWS` of them, and few elements hidden, a chain starts near the truth.
_FIRM = Schedule(1, (6.0, 20.0), 7, 2, 16)
_FIRM_ROWS, _FIRM_SEEN = 28, 0.7
# With `_LONG_COLUMNS` independent columns a filter costs dozens of sweeps, so few are built.
_LONG = Schedule(1, (8.0,), 12, 2, 56, overshoot=0.97)
_LONG_COLUMNS = 48
# Below this SNR a link's magnitudes change from sweep to sweep, and a kept filter costs 0.2 dB.
_FAINT_SNR = 0.5
# Less while cooling, as a chain that overshoots far also forgets its start slowly.
_COOLING_OVERSHOOT = 0.84
# Chains believe no SNR above this, where they would hardly move.
_COLDEST = 45.0


def diffuse_belief(
    priors: Priors, evidence: Evidence, random: torch.Generator
) -> tuple[Belief, Bool[Tensor, " cases"]]:
    """The mean of the chains with its error, and which cases contradict the priors."""
    schedule, means, spreads = _schedule(priors, evidence), [], []
    for _ in range(schedule.chains):
        chain = _cooled_chain(priors, evidence, schedule, random)
        for _ in range(schedule.averaged_stages):
            chain.tune(priors, _COLDEST)
            mean, spread = _stage_mean(chain, schedule.averaged_sweeps)
            means.append(mean)
            spreads.append(spread)
    mean = torch.stack(means).mean(0)
    # Stages differ by what each has not explored, and their mean is off by a share of that again.
    apart = power(torch.stack(means) - mean).sum((0, 2, 3)) / max(1, len(means) - 1)
    errors = torch.stack(spreads).mean(0) + apart * (1 + 1 / len(means))
    return reconciled(Belief(mean, errors), evidence, _COLDEST), contradicted(priors, chain)


def diffuse_draw(
    priors: Priors, evidence: Evidence, random: torch.Generator
) -> tuple[Complex[Tensor, "cases first antennas second"], Bool[Tensor, " cases"]]:
    """A draw of each case's posterior, and which cases contradict the priors."""
    schedule = _schedule(priors, evidence)
    chain = _cooled_chain(priors, evidence, schedule, random)
    for _ in range(schedule.averaged_stages):
        chain.tune(priors, _COLDEST)
        for _ in range(schedule.averaged_sweeps):
            chain.sweep()
    drawn = Belief(chain.cascade(), torch.zeros_like(evidence.precision))
    return reconciled(drawn, evidence).mean, contradicted(priors, chain)


def _schedule(priors: Priors, evidence: Evidence) -> Schedule:
    rows, columns = priors.between.row_root.shape[1], priors.between.column_root.shape[1]
    if rows >= _FIRM_ROWS and evidence.seen.float().mean() >= _FIRM_SEEN:
        return _FIRM
    if columns >= _LONG_COLUMNS:
        return _LONG
    if rows >= _FIRM_ROWS:
        return _THOROUGH._replace(chains=1)
    return _THOROUGH._replace(keeps_filters=bool(evidence.precision.amax(1).median() > _FAINT_SNR))


def _cooled_chain(
    priors: Priors, evidence: Evidence, schedule: Schedule, random: torch.Generator
) -> Chain:
    chain = Chain(priors, evidence, schedule.snrs[0], random)
    chain.overshoot, chain.keeps_filters = _COOLING_OVERSHOOT, schedule.keeps_filters
    for snr in schedule.snrs:
        chain.tune(priors, snr)
        for _ in range(schedule.cooling_sweeps):
            chain.sweep()
    chain.overshoot = schedule.overshoot
    return chain


def _stage_mean(chain: Chain, sweeps: int) -> tuple[Tensor, Tensor]:
    """The mean over `sweeps`, and for each element the squared distance of two draws from it."""
    first = chain.cascade()
    total = torch.zeros_like(first)
    for _ in range(sweeps):
        # G₂'s conditional mean in place of its draw: the same average, with less noise.
        station, onward = chain.sweep()
        total.addcmul_(onward[:, :, None], station[:, None], value=1 / sweeps)
    return total, (power(first - total) + power(chain.cascade() - total)).sum((1, 2)) / 2
