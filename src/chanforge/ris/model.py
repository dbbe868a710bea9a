"""A fitted double-RIS estimator: what users call, whatever the method."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.diffusion.gaussian import MatrixNormal
from chanforge.errors import InputError
from chanforge.networks.magnitudes import power
from chanforge.progress import track
from chanforge.ris.baselines import Cgan, Lstm
from chanforge.ris.bayes import Bayes
from chanforge.ris.cases import Cases, sizes_text
from chanforge.ris.cdm import Cdm
from chanforge.ris.evidence import Evidence, per_case, unit_evidence
from chanforge.ris.files import write_arrays
from chanforge.ris.interface import Belief, Estimator
from chanforge.ris.linear import Lmmse, ZeroFill, elements_are_correlated, learn_moments
from chanforge.ris.system import MOST_ENTRIES
from chanforge.storage.atomic import PathLike
from chanforge.storage.model_file import State, read_model, write_model
from chanforge.training.devices import choose_device
from chanforge.training.jobs import job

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
_UNCORRELATED = (
    "The training data shows no correlation between the elements of RIS₂, as at a spacing of half "
    "a wavelength. Hidden elements can't be inferred from seen ones: without pilots, no method "
    "gets the NMSE below the hidden share."
)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Posterior means. `bayes` and `lmmse` also say what NMSE to expect of each, as a ratio."""

    channels: Complex[np.ndarray, "cases first antennas second"]
    expected_nmse: Float[np.ndarray, " cases"] | None = None
    samples: Complex[np.ndarray, "cases samples first antennas second"] | None = None

    def save(self, path: PathLike) -> None:
        write_arrays(path, {name: array for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Estimates full channels at any SNR, mask and scale. Made by `fit` or `load_model`."""

    method: str
    estimator: Estimator
    shape: tuple[int, ...]
    correlated: bool

    def __repr__(self) -> str:
        return f"<Double-RIS model {self.method!r}: {sizes_text(self.shape)}>"

    @torch.no_grad()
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
        random = torch.Generator(estimator.moments.mean.device).manual_seed(checked_seed(seed))
        channels, expected = np.empty_like(cases.observed), []
        for rows, evidence, amplitude in self._blocks(cases, "Estimating"):
            result = estimator.estimate(evidence, random)
            mean, errors = result if isinstance(result, Belief) else (result, None)
            channels[rows] = _rescaled(mean, amplitude)
            if errors is not None:
                expected.append(errors.sum(1) / (errors.sum(1) + power(mean).sum((1, 2, 3))))
        drawn = np.empty((len(cases), samples, *self.shape), channels.dtype) if samples else None
        if drawn is not None:
            for rows, evidence, amplitude in self._blocks(cases, "Sampling"):
                for index in range(samples):
                    drawn[rows, index] = _rescaled(estimator.draw(evidence, random), amplitude)
        return Estimate(channels, torch.cat(expected).cpu().numpy() if expected else None, drawn)

    def save(self, path: PathLike) -> None:
        state = State(
            {"ris_method": self.method, "shape": self.shape, "correlated": self.correlated}
        )
        parts = {"moments": self.estimator.moments.state(), "estimator": self.estimator.state()}
        write_model(path, state.with_parts(**parts))

    def _configured(
        self, cases: Cases, samples: int, sampler: str | None, guidance: int | float | None
    ) -> Estimator:
        """The estimator for this request, once the request is known to be sound."""
        observed, mask, _ = cases.observations()
        if cases.shape != self.shape:
            raise InputError(
                f"{cases.source}: the cases have shape {sizes_text(cases.shape)}, and the model "
                f"was fitted to {sizes_text(self.shape)}. Fit a model to these sizes."
            )
        whole_number("The number of samples", samples, 0, MOST_ENTRIES // observed.size)
        if samples and not self.estimator.draws_samples:
            drawing = ", ".join(name for name, kind in METHODS.items() if kind.draws_samples)
            raise InputError(f"The method {self.method!r} draws no samples. These do: {drawing}.")
        if not (self.correlated or mask.all()):
            logger.warning(_UNCORRELATED)
        if isinstance(self.estimator, Cdm):
            return self.estimator.steered(sampler, guidance)
        if sampler is not None or guidance is not None:
            raise InputError(f"The sampler and guidance belong to 'cdm', not to {self.method!r}.")
        return self.estimator

    def _blocks(self, cases: Cases, description: str) -> Iterator[tuple[slice, Evidence, Tensor]]:
        readings = 0 if cases.pilots is None else cases.pilots[0].size
        size = max(1, _BLOCK_ENTRIES // (math.prod(self.shape) * (1 + readings // 16)))
        for start in track(range(0, len(cases), size), description):
            rows = slice(start, start + size)
            yield rows, *unit_evidence(cases[rows], self.estimator.moments.mean.device)


def fit(
    training: Cases | Sequence[Cases],
    method: str = "bayes",
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Model:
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
    correlated = elements_are_correlated(evidence)
    if not correlated:
        logger.warning(_UNCORRELATED)
    with job(method, steps, seed, evidence):
        estimator = kind.fit(evidence, learn_moments(evidence), steps, seed)
    return Model(method, estimator, sets[0].shape, correlated)


def load_model(path: PathLike, *, device: str | None = None) -> Model:
    """The model that `Model.save` or `chanforge ris fit` wrote to `path`."""
    state = read_model(path)
    method = state.settings.get("ris_method")
    if method not in METHODS:
        raise InputError(f"{path}: not a double-RIS model. Make one with `chanforge ris fit`.")
    shape = tuple(state.settings["shape"])
    moments = MatrixNormal.restore(state.part("moments"), choose_device(device))
    estimator = METHODS[method].restore(state.part("estimator"), moments, shape)
    return Model(method, estimator, shape, state.settings["correlated"])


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


def _rescaled(unit: Tensor, amplitude: Tensor) -> np.ndarray:
    return (unit * per_case(amplitude)).cpu().numpy()
