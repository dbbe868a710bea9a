"""Figures 3 and 4 of the double-RIS paper, with LMMSE and the default estimator added."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from chanforge import ris
from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.learning.checkpoints import checkpoints
from chanforge.learning.devices import choose_device
from chanforge.learning.digests import fingerprint
from chanforge.reporting.ris_plots import error_curves
from chanforge.ris.model import FEWEST_CASES, METHODS
from chanforge.workflows.experiments.description import Outcome
from chanforge.workflows.outputs import write_json

logger = logging.getLogger(__name__)

SNRS = (-5, 0, 5, 10, 15, 20)


@dataclass(frozen=True)
class Figure:
    """`panels` are the elements of each surface and the mask ratio."""

    title: str
    panels: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class CaseCounts:
    """For one size of the surfaces: the numbers of cases, and steps other than a method's own."""

    trained: int
    tested: int
    steps: Mapping[str, int] = field(default_factory=dict)


FIGURES = {
    "ris-figure-3": Figure("NMSE against SNR for two sizes of surface", ((16, 0.2), (64, 0.2))),
    "ris-figure-4": Figure(
        "NMSE against SNR for two mask ratios", ((16, 0.2), (64, 0.2), (16, 0.5), (64, 0.5))
    ),
}
SIZES = {
    "quick": {16: CaseCounts(2000, 400), 64: CaseCounts(2000, 400)},
    "paper": {16: CaseCounts(2000, 2000), 64: CaseCounts(2000, 2000)},
}


@dataclass(frozen=True)
class SurfaceStudy:
    """One size of surface. Files in `cache` are named by a digest of all that went into them."""

    cache: Path
    elements: int
    size: CaseCounts
    seed: int = 0
    device: str | None = None

    def steps(self, method: str) -> int:
        return METHODS[method].steps and self.size.steps.get(method, METHODS[method].steps)

    def model(self, method: str) -> ris.Model:
        path = self._path(method, ".safetensors")
        if not path.exists():
            logger.info(f"Fitting {method} to surfaces of {self.elements} elements.")
            training, steps = self._cases(self.size.trained, self.seed), self.steps(method) or None
            with checkpoints(path.with_suffix(".checkpoint")):
                model = ris.fit(training, method, steps=steps, seed=self.seed, device=self.device)
                model.save(path)
        return ris.load_model(path, device=self.device)

    def tested(self) -> ris.Cases:
        return self._cases(self.size.tested, self.seed ^ 1)

    def curve(self, method: str, ratio: float) -> list[float]:
        """NMSE in dB at each of `SNRS`."""
        path = self._path(method, ".json", self.size.tested, ratio, SNRS)
        if not path.exists():
            model, truth, errors = self.model(method), self.tested().channels, []
            logger.info(f"Testing {method} at M = {self.elements}, ρ = {ratio}.")
            for snr in SNRS:
                cases = ris.observe(truth, mask_ratio=ratio, snr=snr, seed=self.seed)
                errors.append(ris.nmse_db(model.estimate(cases, seed=self.seed).channels, truth))
            write_json(path, errors)
        return json.loads(path.read_text())

    def _cases(self, count: int, seed: int) -> ris.Cases:
        return ris.simulate(count, m1=self.elements, m2=self.elements, seed=seed)

    def _path(self, method: str, suffix: str, *more: Any) -> Path:
        digest = fingerprint(self.size.trained, self.steps(method), self.seed, more)
        return self.cache / f"ris-{method}-{self.elements}-{digest}{suffix}"


def plan(
    cache: Path,
    size: str,
    trained: int | None,
    tested: int | None,
    steps: int | None,
    seed: int,
    device: str | None,
) -> list[SurfaceStudy]:
    """A study for each size of surface, with any given numbers in place of those of `size`."""
    check_choice("size", size, SIZES)
    for name, count, least in (
        ("training cases", trained, FEWEST_CASES),
        ("test cases", tested, 1),
        ("steps", steps, 1),
    ):
        if count is not None:
            whole_number(f"The number of {name}", count, least)
    seed = checked_seed(seed)
    every = {} if steps is None else dict.fromkeys(METHODS, steps)
    sizes = {
        elements: CaseCounts(trained or own.trained, tested or own.tested, every or own.steps)
        for elements, own in SIZES[size].items()
    }
    return [
        SurfaceStudy(cache, elements, chosen, seed, device) for elements, chosen in sizes.items()
    ]


def describe(experiment: str, size: str, studies: list[SurfaceStudy]) -> dict[str, Any]:
    return {
        "experiment": experiment,
        "title": FIGURES[experiment].title,
        "size": size,
        "seed": studies[0].seed,
        "device": str(choose_device(studies[0].device)),
        "chanforge": version("chanforge"),
    } | {
        f"M = {study.elements}": {
            "trained": study.size.trained,
            "tested": study.size.tested,
            "steps": {method: steps for method in METHODS if (steps := study.steps(method))},
        }
        for study in studies
    }


def run(experiment: str, studies: list[SurfaceStudy]) -> Outcome:
    by_elements = {study.elements: study for study in studies}
    panels = {
        f"M = {elements}, ρ = {ratio}": {
            method: by_elements[elements].curve(method, ratio) for method in METHODS
        }
        for elements, ratio in FIGURES[experiment].panels
    }
    numbers = {
        f"{method}, {panel}": {f"{snr} dB": error for snr, error in zip(SNRS, curve, strict=True)}
        for panel, curves in panels.items()
        for method, curve in curves.items()
    }
    return Outcome(numbers, error_curves(SNRS, panels))
