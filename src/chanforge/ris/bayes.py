"""The default estimator: the posterior mean under learned priors of G₂, D and u."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.diffusion.gaussian import MatrixNormal
from chanforge.networks.magnitudes import power
from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.factors import Chain, Priors, cooling, learn_priors
from chanforge.ris.interface import Belief, Estimator
from chanforge.ris.linear import LinearFilter, learn_moments
from chanforge.storage.model_file import State

_CHAINS, _COOLING_SWEEPS, _AVERAGED_SWEEPS = 2, 50, 64
# Less while cooling, as a chain that overshoots far also forgets its start slowly.
_COOLING_OVERSHOOT, _OVERSHOOT = 0.86, 0.95
# Chains believe no SNR above `_COLDEST`, where they would hardly move. What an observation above
# `_CLEAN` adds is put back linearly.
_COOLED, _COLDEST, _CLEAN = 15.0, 45.0, 100.0
_TRIAL_SNRS = (1.0, 10.0, 100.0)
_FEWEST_TRIALS, _MOST_TRIALS, _TRIAL_ENTRIES = 16, 64, 2**18
_TRIAL_HIDDEN = 0.25


class Bayes(Estimator):
    """Averages a Gibbs sampler, and leans on LMMSE as far as held-out cases show that it should.

    `trust` is the sampler's weight against LMMSE at each trial SNR, for hidden and seen elements.
    """

    steps = 100

    def __init__(
        self, moments: MatrixNormal, priors: Priors, trust: Float[np.ndarray, "snrs 2"]
    ) -> None:
        super().__init__(moments)
        self.priors, self.trust = priors, trust

    @classmethod
    def fit(cls, training: Evidence, moments: MatrixNormal, steps: int, seed: int) -> "Bayes":
        device = training.observed.device
        random = torch.Generator(device).manual_seed(seed)
        order = torch.randperm(len(training), generator=random, device=device)
        trials = _TRIAL_ENTRIES // training.observed[0].numel()
        trials = min(_MOST_TRIALS, max(_FEWEST_TRIALS, trials))
        spare = min(trials, len(training) // 5)
        learned = training[order[spare:]]
        trial = training[order[torch.arange(trials) % spare]]
        priors, rival = learn_priors(learned, steps, random), learn_moments(learned)
        trust = [_earned_trust(priors, rival, trial, snr, random) for snr in _TRIAL_SNRS]
        return cls(moments, priors, np.array(trust))

    def state(self) -> State:
        parts = {name: prior.state() for name, prior in self.priors._asdict().items()}
        return State({"trust": self.trust.tolist()}).with_parts(**parts)

    @classmethod
    def restore(cls, state: State, moments: MatrixNormal, shape: tuple[int, ...]) -> "Bayes":
        parts = (MatrixNormal.restore(state.part(n), moments.mean.device) for n in Priors._fields)
        return cls(moments, Priors(*parts), np.array(state.settings["trust"]))

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Belief:
        linear = LinearFilter(self.moments, evidence).belief()
        sampled = posterior_mean(self.priors, evidence, random)
        levels = evidence.precision.amax(1).log().cpu().numpy()
        hidden, seen = (
            linear.errors.new_tensor(np.interp(levels, np.log(_TRIAL_SNRS), trust))[:, None]
            for trust in self.trust.T
        )
        trust = seen.where(evidence.seen, hidden)
        return Belief(
            linear.mean + per_element(trust) * (sampled.mean - linear.mean),
            # The error is quadratic in the weight, and least where the weight was put.
            sampled.errors.lerp(linear.errors, (1 - trust).square()),
        )

    def draw(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        return posterior_draw(self.priors, evidence, random)


def posterior_mean(priors: Priors, evidence: Evidence, random: torch.Generator) -> Belief:
    """The mean of a few chains, and the error that their spread foretells."""
    means, spreads = zip(
        *(_chain_mean(priors, evidence, random) for _ in range(_CHAINS)), strict=True
    )
    mean = torch.stack(means).mean(0)
    # Chains differ by what each has not explored, and their mean is off by a share of that again.
    apart = power(torch.stack(means) - mean).sum((0, 2, 3)) / (_CHAINS - 1)
    errors = torch.stack(spreads).mean(0) + apart * (1 + 1 / _CHAINS)
    gain = _cleaner_share(evidence)
    noise = evidence.observed[0, ..., 0].numel() / evidence.precision.clamp(min=_CLEAN)
    return Belief(
        mean + per_element(gain) * (evidence.observed - mean),
        (1 - gain).square() * errors + gain.square() * noise,
    )


def posterior_draw(priors: Priors, evidence: Evidence, random: torch.Generator) -> Tensor:
    chain = _cooled_chain(priors, evidence, random)
    for _ in range(_AVERAGED_SWEEPS):
        chain.sweep(priors, evidence.capped(_COLDEST))
    drawn = chain.cascade()
    return drawn + per_element(_cleaner_share(evidence)) * (evidence.observed - drawn)


def _cooled_chain(priors: Priors, evidence: Evidence, random: torch.Generator) -> Chain:
    chain = Chain(priors, len(evidence), _COOLING_OVERSHOOT, random)
    for snr in cooling(_COOLING_SWEEPS, _COOLED):
        chain.sweep(priors, evidence.capped(snr))
    chain.overshoot = _OVERSHOOT
    return chain


def _chain_mean(
    priors: Priors, evidence: Evidence, random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """One chain's mean, and the squared distance of its draws from that, for each element."""
    chain, tempered = _cooled_chain(priors, evidence, random), evidence.capped(_COLDEST)
    total, draws = torch.zeros_like(evidence.observed), []
    for sweep in range(_AVERAGED_SWEEPS):
        # D's conditional mean in place of its draw: the same average, with less noise.
        total += chain.cascade(chain.sweep(priors, tempered))
        if sweep % 8 == 4:
            draws.append(chain.cascade())
    mean = total / _AVERAGED_SWEEPS
    return mean, power(torch.stack(draws) - mean).sum((2, 3)).mean(0)


def _cleaner_share(evidence: Evidence) -> Tensor:
    """The observation's weight beside the chains: nothing up to `_CLEAN`, and then rising."""
    return (1 - _CLEAN / evidence.precision.clamp(min=_CLEAN)).square()


def _earned_trust(
    priors: Priors, moments: MatrixNormal, trial: Evidence, snr: float, random: torch.Generator
) -> list[float]:
    """The weights on the sampler, for hidden and for seen elements, that best predict `trial`."""
    kept = torch.rand(trial.precision.shape, generator=random, device=random.device) > _TRIAL_HIDDEN
    worse = trial.degraded((trial.precision / 2).clamp(max=snr) * kept, random)
    # Taking the added noise away again, in this proportion, leaves a target whose noise is
    # independent of the input's (Pang et al., Recorrupted-to-Recorrupted). No truth is needed.
    share = (worse.precision / (trial.precision - worse.precision)).where(worse.seen, 0)
    target = trial.observed - per_element(share) * (worse.observed - trial.observed)
    linear = LinearFilter(moments, worse)(worse.observed)
    step = posterior_mean(priors, worse, random).mean - linear
    agreement = (step.conj() * (target - linear)).real.sum((1, 2))
    length = power(step).sum((1, 2))
    return [
        float((agreement[group].sum() / length[group].sum().clamp(min=1e-20)).clamp(0, 1))
        for group in (trial.seen & ~worse.seen, worse.seen)
    ]
