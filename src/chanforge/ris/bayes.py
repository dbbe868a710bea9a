"""The default estimator: the posterior mean under the model of the links that data bears out."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal
from chanforge.learning.magnitudes import power
from chanforge.ris.diffuse import diffuse_belief, diffuse_draw
from chanforge.ris.evidence import Evidence, per_element
from chanforge.ris.factors import learn_priors
from chanforge.ris.interface import Belief, Estimator
from chanforge.ris.linear import LinearFilter, learn_moments
from chanforge.ris.links import Priors
from chanforge.ris.mismatch import reconciled, statistics_differ
from chanforge.ris.shapes import Shapes, learn_shapes
from chanforge.ris.sparse import SPARSE_SNR, sparse_belief, sparse_draw
from chanforge.storage.model_file import State

logger = logging.getLogger(__name__)

DIFFUSE, SPARSE = "diffuse", "sparse"
_TRIAL_SNRS = (1.0, 10.0, 100.0)
_FEWEST_TRIALS, _MOST_TRIALS, _TRIAL_ENTRIES = 4, 64, 2**18
_TRIAL_HIDDEN = 0.25
# A second model takes time, so it must lower the held-out error by this share.
_WORTHWHILE = 0.04
_LONGEST_STEP = 20.0


@dataclass(frozen=True, eq=False)
class Bayes(Estimator):
    """Diffuse links with learned Gaussian priors, sparse links, or both: held-out cases decide.

    Attributes:
        trust: the diffuse model's weight against LMMSE at each trial SNR, for hidden and for seen
            elements. Data that is no cascade gets the linear estimate.
        kinds: the models in use, the better one first. A case that contradicts the diffuse model
            gets the sparse one in any case, since that assumes nothing about the site.
        learned_from: the number of training cases.
    """

    moments: MatrixNormal
    priors: Priors
    trust: Float[np.ndarray, "snrs 2"]
    kinds: tuple[str, ...]
    shapes: Shapes
    learned_from: int

    steps = 100

    @classmethod
    def fit(cls, training: Evidence, moments: MatrixNormal, steps: int, seed: int) -> "Bayes":
        device = training.observed.device
        random = torch.Generator(device).manual_seed(seed)
        order = torch.randperm(len(training), generator=random, device=device)
        trials = _TRIAL_ENTRIES // training.observed[0].numel()
        trials = min(_MOST_TRIALS, max(_FEWEST_TRIALS, trials))
        spare = min(trials, len(training) // 5)
        learned = training[order[spare:]]
        held_out = training[order[torch.arange(trials) % spare]]
        priors, shapes = learn_priors(learned, steps, random), learn_shapes(training)
        rival = learn_moments(learned)
        results = [_trial(priors, rival, shapes, held_out, snr, random) for snr in _TRIAL_SNRS]
        trust, losses = (np.array(part) for part in zip(*results, strict=True))
        # What each model loses alone against both together.
        alone = dict(zip((DIFFUSE, SPARSE), losses.mean(0), strict=True))
        kinds = sorted(alone, key=alone.__getitem__)[: 1 + int(min(alone.values()) > _WORTHWHILE)]
        return cls(moments, priors, trust, tuple(kinds), shapes, len(training))

    def state(self) -> State:
        parts = {name: prior.state() for name, prior in self.priors._asdict().items()}
        settings = {
            "trust": self.trust.tolist(),
            "kinds": self.kinds,
            "shapes": self.shapes,
            "learned_from": self.learned_from,
        }
        return State(settings).with_parts(**parts)

    @classmethod
    def restore(cls, state: State, moments: MatrixNormal, shape: tuple[int, ...]) -> "Bayes":
        parts = (MatrixNormal.restore(state.part(n), moments.mean.device) for n in Priors._fields)
        first, antennas, second = shape
        # Format 1 stores only the diffuse model.
        old = {"kinds": [DIFFUSE], "shapes": [[antennas], [first], [second]], "learned_from": 500}
        settings: dict[str, Any] = old | state.settings
        return cls(
            moments,
            Priors(*parts),
            np.array(settings["trust"]),
            tuple(settings["kinds"]),
            tuple(map(tuple, settings["shapes"])),
            settings["learned_from"],
        )

    def describe(self) -> str:
        words: dict[tuple[str, ...], str] = {
            (DIFFUSE,): "diffuse scattering",
            (SPARSE,): "a few paths each, with any dense multipath",
        }
        sizes = ("x".join(map(str, shape)) for shape in self.shapes[1:])
        links = words.get(self.kinds, "a mixture of paths and diffuse scattering")
        surfaces = f", on surfaces of {' and '.join(sizes)}" if SPARSE in self.kinds else ""
        return f"The links are best described as {links}{surfaces}."

    def adapted(self, evidence: Evidence, seed: int) -> "Bayes":
        if not statistics_differ(self.moments, self.learned_from, evidence):
            return self
        logger.warning(
            "These cases are correlated unlike the model's training cases, so their statistics "
            "are learned from the observations themselves. To do that once and keep it, fit a "
            "model to them."
        )
        return self.fit(evidence, learn_moments(evidence), self.steps, seed)

    def estimate(self, evidence: Evidence, random: torch.Generator) -> Belief:
        if DIFFUSE not in self.kinds:
            return _sparse(self.shapes, evidence, random)
        sampled, unfamiliar = diffuse_belief(self.priors, evidence, random)
        linear = LinearFilter(self.moments, evidence).belief()
        belief = _trusting(sampled, linear, self._trust(evidence), evidence)
        if SPARSE in self.kinds:
            return _merged(belief, _sparse(self.shapes, evidence, random), evidence, unfamiliar)
        if unfamiliar.any():
            fallback = _sparse(self.shapes, evidence[unfamiliar], random)
            belief.mean[unfamiliar], belief.errors[unfamiliar] = fallback.mean, fallback.errors
        return replace(belief, unfamiliar=int(unfamiliar.sum()))

    def draw(self, evidence: Evidence, random: torch.Generator) -> Tensor:
        if self.kinds[0] == SPARSE:
            return sparse_draw(self.shapes, evidence, random)
        drawn, unfamiliar = diffuse_draw(self.priors, evidence, random)
        if unfamiliar.any():
            drawn[unfamiliar] = sparse_draw(self.shapes, evidence[unfamiliar], random)
        return drawn

    def _trust(self, evidence: Evidence) -> Float[Tensor, "cases second"]:
        levels = evidence.precision.amax(1).log().cpu().numpy()
        hidden, seen = (
            evidence.precision.new_tensor(np.interp(levels, np.log(_TRIAL_SNRS), trust))[:, None]
            for trust in self.trust.T
        )
        return seen.where(evidence.seen, hidden)


def _sparse(shapes: Shapes, evidence: Evidence, random: torch.Generator) -> Belief:
    return reconciled(sparse_belief(shapes, evidence, random), evidence, SPARSE_SNR)


def _trusting(sampled: Belief, linear: Belief, trust: Tensor, evidence: Evidence) -> Belief:
    step = sampled.mean - linear.mean
    # On average a right step is shorter than LMMSE's error. A lost chain extrapolates far beyond.
    plausible = _LONGEST_STEP * linear.errors / (power(step).sum((1, 2)) + 1e-20)
    trust = trust * plausible.clamp(max=1).where(~evidence.seen, 1)
    # The error is quadratic in the weight, and least where the weight was put.
    errors = sampled.errors.lerp(linear.errors, (1 - trust).square())
    mean = linear.mean + per_element(trust) * step
    return reconciled(Belief(mean, errors), evidence)


def _merged(one: Belief, other: Belief, evidence: Evidence, only_other: Tensor) -> Belief:
    """The best point between two estimates, for each case's hidden and its seen elements.

    Their errors and their distance are the sides of a triangle whose third corner is the truth.
    """
    step, seen = other.mean - one.mean, evidence.seen

    def pooled(values: Tensor) -> Tensor:
        return (values * seen).sum(1, keepdim=True).where(seen, (values * ~seen).sum(1)[:, None])

    distance = power(step).sum((1, 2))
    weight = (0.5 + pooled(one.errors - other.errors) / (2 * pooled(distance) + 1e-20)).clamp(0, 1)
    weight = weight.where(~only_other[:, None], 1)
    errors = one.errors.lerp(other.errors, weight)
    errors = (errors - weight * (1 - weight) * distance).maximum(errors / 2)
    return Belief(one.mean + per_element(weight) * step, errors)


def _trial(
    priors: Priors,
    moments: MatrixNormal,
    shapes: Shapes,
    cases: Evidence,
    snr: float,
    random: torch.Generator,
) -> tuple[list[float], list[float]]:
    """From predicting `cases` out of a worse view of them: the trust, and each model's loss.

    The loss is the logarithm of a model's error alone over that of both together.
    """
    kept = torch.rand(cases.precision.shape, generator=random, device=random.device) > _TRIAL_HIDDEN
    worse = cases.degraded((cases.precision / 2).clamp(max=snr) * kept, random)
    # Taking the added noise away again, in this proportion, leaves a target whose noise is
    # independent of the input's (Pang et al., Recorrupted-to-Recorrupted). No truth is needed.
    share = (worse.precision / (cases.precision - worse.precision)).where(worse.seen, 0)
    target = cases.observed - per_element(share) * (worse.observed - cases.observed)
    linear = LinearFilter(moments, worse).belief()
    sampled, unfamiliar = diffuse_belief(priors, worse, random)
    step = sampled.mean - linear.mean
    agreement = (step.conj() * (target - linear.mean)).real.sum((1, 2))
    length = power(step).sum((1, 2))
    hidden, seen = (
        (agreement[group].sum() / length[group].sum().clamp(min=1e-20)).clamp(0, 1)
        for group in (cases.seen & ~worse.seen, worse.seen)
    )
    diffuse = _trusting(sampled, linear, seen.where(worse.seen, hidden), worse)
    sparse = _sparse(shapes, worse, random)
    both = _merged(diffuse, sparse, worse, unfamiliar)
    # Each miss also holds the target's own noise, so only their differences are errors.
    misses = [power(target - b.mean).sum((1, 2))[cases.seen].sum() for b in (diffuse, sparse, both)]
    expected = both.errors[cases.seen].sum() + 1e-20
    losses = [math.log(max(0.1, 1 + float((miss - misses[2]) / expected))) for miss in misses[:2]]
    return [float(hidden), float(seen)], losses
