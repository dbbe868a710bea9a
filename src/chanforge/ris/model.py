"""A fitted double-RIS estimator: what users call, whatever the method."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.errors import InputError
from chanforge.learning.devices import choose_device
from chanforge.learning.diffusion.gaussian import MatrixNormal
from chanforge.learning.jobs import job
from chanforge.learning.magnitudes import power
from chanforge.progress import track
from chanforge.ris.baselines import Cgan, Lstm
from chanforge.ris.bayes import Bayes
from chanforge.ris.cases import Cases, sizes_text
from chanforge.ris.cdm import Cdm
from chanforge.ris.evidence import Evidence, per_case, unit_evidence
from chanforge.ris.files import write_arrays
from chanforge.ris.interface import Belief, Estimator
from chanforge.ris.linear import Lmmse, ZeroFill, learn_moments
from chanforge.ris.mismatch import FEWEST_TO_RELEARN
from chanforge.ris.system import MOST_ENTRIES
from chanforge.storage.atomic import PathLike
from chanforge.storage.model_file import State, read_model, write_model

logger = logging.getLogger(__name__)

METHODS: dict[str, type[Estimator]] = {
    "bayes": Bayes,
    "cdm": Cdm,
    "lstm": Lstm,
    "cgan": Cgan,
    "lmmse": Lmmse,
    "zero-fill": ZeroFill,
}
FEWEST_CASES = 10
_BLOCK_ENTRIES = 2**18
# A few cases of any site look unfamiliar by chance.
_STRAY_SHARE = 0.05
# A request is compared with the training cases by a sample of it.
_SAMPLED_CASES, _SAMPLED_ENTRIES = 1000, 2**21


@dataclass(frozen=True, eq=False)
class Estimate:
    """Posterior means. `bayes` and `lmmse` also say what NMSE to expect of each, as a ratio."""

    channels: Complex[np.ndarray, "cases first antennas second"]
    expected_nmse: Float[np.ndarray, " cases"] | None = None
    samples: Complex[np.ndarray, "cases samples first antennas second"] | None = None

    def save(self, path: PathLike) -> None:
        write_arrays(path, {name: array for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True, eq=False, repr=False)
class RisModel:
    """Estimates full channels at any SNR, mask and scale. Made by `fit` or `load_model`."""

    method: str
    estimator: Estimator
    shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"<Double-RIS model {self.method!r}: {sizes_text(self.shape)}>"

    def estimate(
        self,
        cases: Cases,
        *,
        samples: int = 0,
        sampler: str | None = None,
        guidance: int | float | None = None,
        seed: int = 0,
    ) -> Estimate:
        """The full channel of each case, from its observations and pilots alone.

        Args:
            samples: the number of posterior samples to return for each case, beside the mean.
            sampler: for `cdm`'s samples, "few-step" (the default) or "paper".
            guidance: for `cdm`, the paper's λ₂. The default is 1.
        """
        estimator = self._configured(cases, samples, sampler, guidance)
        device, seed = estimator.moments.mean.device, checked_seed(seed)
        estimator = estimator.adapted(_sample_of(cases, device), seed)
        channels = np.empty_like(cases.observed)
        drawn = np.empty((len(cases), samples, *self.shape), channels.dtype)
        readings = 0 if cases.pilots is None else cases.pilots[0].size
        size = max(1, _BLOCK_ENTRIES // (math.prod(self.shape) * (1 + readings // 16)))

        @torch.no_grad()
        def work(block: int) -> tuple[np.ndarray, int] | None:
            rows = slice(block * size, (block + 1) * size)
            evidence, amplitude = unit_evidence(cases[rows], device)
            key = int(np.random.SeedSequence([seed, block]).generate_state(1)[0])
            random = torch.Generator(device).manual_seed(key)
            result = estimator.estimate(evidence, random)
            channels[rows] = _rescaled(
                result.mean if isinstance(result, Belief) else result, amplitude
            )
            for index in range(samples):
                drawn[rows, index] = _rescaled(estimator.draw(evidence, random), amplitude)
            return (
                (_expected_nmse(result), result.unfamiliar) if isinstance(result, Belief) else None
            )

        blocks = range(math.ceil(len(cases) / size))
        reports = [report for block in track(blocks, "Estimating") if (report := work(block))]
        if (unfamiliar := sum(count for _, count in reports)) > _STRAY_SHARE * len(cases):
            logger.warning(
                f"{unfamiliar:,} of {len(cases):,} cases are unlike the model's training cases, "
                "and were estimated without the learned correlations. A model fitted to such "
                "cases may do better."
            )
        expected = np.concatenate([ratios for ratios, _ in reports]) if reports else None
        return Estimate(channels, expected, drawn if samples else None)

    def save(self, path: PathLike) -> None:
        state = State({"ris_method": self.method, "shape": self.shape})
        parts = {"moments": self.estimator.moments.state(), "estimator": self.estimator.state()}
        write_model(path, state.with_parts(**parts))

    def _configured(
        self, cases: Cases, samples: int, sampler: str | None, guidance: int | float | None
    ) -> Estimator:
        """The estimator for this request, once the request is known to be sound."""
        observed = cases.observations()[0]
        if cases.shape != self.shape:
            raise InputError(
                f"{cases.source}: the cases have shape {sizes_text(cases.shape)}, and the model "
                f"was fitted to {sizes_text(self.shape)}. Fit a model to these sizes."
            )
        whole_number("The number of samples", samples, 0, MOST_ENTRIES // observed.size)
        if samples and not self.estimator.draws_samples:
            drawing = ", ".join(name for name, kind in METHODS.items() if kind.draws_samples)
            raise InputError(f"The method {self.method!r} draws no samples. These do: {drawing}.")
        if isinstance(self.estimator, Cdm):
            return self.estimator.steered(sampler, guidance)
        if sampler is not None or guidance is not None:
            raise InputError(f"The sampler and guidance belong to 'cdm', not to {self.method!r}.")
        return self.estimator


def fit(
    training: Cases | Sequence[Cases],
    method: str = "bayes",
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | None = None,
) -> RisModel:
    """Learn from full channels where `training` has them, and elsewhere from its observations.

    Args:
        training: one set of cases, or several to pool.
        steps: the length of training, in place of the method's own. Linear methods ignore it.
    """
    check_choice("method", method, METHODS)
    kind, seed = METHODS[method], checked_seed(seed)
    steps = kind.steps if steps is None else whole_number("The number of steps", steps)
    sets = [training] if isinstance(training, Cases) else list(training)
    evidence = _pooled(sets, choose_device(device))
    with job(method, steps, seed, evidence):
        estimator = kind.fit(evidence, learn_moments(evidence), steps, seed)
    if finding := estimator.describe():
        logger.info(finding)
    return RisModel(method, estimator, sets[0].shape)


def load_model(path: PathLike, *, device: str | None = None) -> RisModel:
    """The model that its `save` or `chanforge ris fit` wrote to `path`."""
    state = read_model(path)
    method = state.settings.get("ris_method")
    if method not in METHODS:
        raise InputError(f"{path}: not a double-RIS model. Make one with `chanforge ris fit`.")
    shape = tuple(state.settings["shape"])
    moments = MatrixNormal.restore(state.part("moments"), choose_device(device))
    estimator = METHODS[method].restore(state.part("estimator"), moments, shape)
    return RisModel(method, estimator, shape)


def _pooled(sets: list[Cases], device: torch.device) -> Evidence:
    """All cases with any signal. A full channel is an observation that hides nothing."""
    if not sets:
        raise InputError("There is nothing to learn from. Give at least one set of cases.")
    observed, precision = [], []
    for cases in sets:
        if cases.shape != sets[0].shape:
            raise InputError(
                f"{cases.source}: the cases have shape {sizes_text(cases.shape)}, and those of "
                f"{sets[0].source} have {sizes_text(sets[0].shape)}. Pool files of one system."
            )
        if cases.channels is not None:
            cases = Cases(None, cases.channels, np.ones(cases.shape[2]), 0)
        for start in range(0, len(cases), 256):
            evidence, _ = unit_evidence(cases[start : start + 256], device)
            alive = evidence.observed.flatten(1).any(1)
            observed.append(evidence.observed[alive])
            precision.append(evidence.precision[alive])
    pooled, names = Evidence(torch.cat(observed), torch.cat(precision)), [s.source for s in sets]
    if len(pooled) < FEWEST_CASES:
        raise InputError(
            f"{', '.join(names)}: only {len(pooled)} cases are not all zero, and a model needs at "
            f"least {FEWEST_CASES}. Add cases."
        )
    if unseen := (~pooled.seen.any(0)).nonzero()[:, 0].tolist():
        raise InputError(
            f"{', '.join(names)}: elements {unseen} of RIS₂ (counting from 0) are hidden in every "
            "case, so nothing can be learned about them. Add cases with other masks."
        )
    return pooled


def _sample_of(cases: Cases, device: torch.device) -> Evidence:
    """Evenly spread cases, without their pilots and without any that are all zero."""
    most = max(FEWEST_TO_RELEARN, min(_SAMPLED_CASES, _SAMPLED_ENTRIES // math.prod(cases.shape)))
    rows = np.linspace(0, len(cases) - 1, min(most, len(cases))).round().astype(int)
    evidence, _ = unit_evidence(cases[rows].without_pilots(), device)
    return evidence[evidence.observed.flatten(1).any(1)]


def _expected_nmse(belief: Belief) -> np.ndarray:
    errors = belief.errors.sum(1)
    return (errors / (errors + power(belief.mean).sum((1, 2, 3))).clamp(min=1e-20)).cpu().numpy()


def _rescaled(unit: Tensor, amplitude: Tensor) -> np.ndarray:
    return (unit * per_case(amplitude)).cpu().numpy()
