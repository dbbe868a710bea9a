"""How each experiment of the paper's Section IV, and its Table I, is run."""

from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from chanforge.metrics.beams import peak_beams, peak_cdf, peak_offsets
from chanforge.metrics.comparison import Comparison
from chanforge.metrics.users import Users, View
from chanforge.model import Model
from chanforge.reporting import plots
from chanforge.reporting.pictures import EXAMPLES
from chanforge.site.generator import Generator
from chanforge.workflows.experiments.description import Experiment, Outcome
from chanforge.workflows.experiments.splits import Split
from chanforge.workflows.experiments.study import Study, timed
from chanforge.workflows.quiet import quiet_generators

_LONG_ENOUGH_SECONDS = 1.0
_MOST_TIMED_USERS = 2**15


def example_channels(study: Study, experiment: Experiment) -> Outcome:
    """Each method's channel at a few tested positions of each region, beside the real one."""
    peaks: dict[str, dict[str, list[int]]] = {}
    pictures: dict[str, list[np.ndarray]] = {}
    rows: list[str] = []
    for region in experiment.regions:
        measured, tested = study.splits[region]
        few = Split(measured, tested[:EXAMPLES])
        sets = {method: study.generated(method, few) for method in experiment.methods}
        for name, channel_set in (sets | {"real": few.tested}).items():
            users = Users(channel_set, View.of(tested), np.arange(EXAMPLES))
            peaks.setdefault(name, {})[f"{region}_peaks"] = peak_beams(users).tolist()
            pictures.setdefault(name, []).extend(plots.beam_pictures(users))
        rows += [f"{region.capitalize()} {number + 1}" for number in range(EXAMPLES)]
    columns = {name: np.stack(column) for name, column in pictures.items()}
    return Outcome(peaks, plots.channel_grid(columns, rows))


def peak_match(study: Study, experiment: Experiment) -> Outcome:
    """The CDF of the distance between generated and true peaks, with the figures of `evaluate`."""
    (region,) = experiment.regions
    split = study.splits[region]
    numbers: dict[str, dict[str, Any]] = {}
    for method in experiment.methods:
        comparison = Comparison(study.generated(method, split), split.tested)
        figures = comparison.figures(split.measured).generated
        kept = {name: figures[name] for name in ("detector_auc", "copies") if name in figures}
        numbers[method] = _peak_figures(comparison.peak_offsets()) | kept

    real = Comparison(split.tested, split.tested)
    # The tested users come in random order, so the next row is a guess that knows the site alone.
    guesses = peak_offsets(np.roll(real.real.peaks, 1), real.real.peaks, real.view)
    numbers["random user"] = _peak_figures(guesses)
    curves = {name: figures["peak_cdf"] for name, figures in numbers.items()}
    numbers["nearest real user"] = _peak_figures(real.reference_peak_offsets())
    return Outcome(numbers, plots.peak_cdfs(curves, numbers["nearest real user"]["peak_cdf"]))


def costs(study: Study, experiment: Experiment) -> Outcome:
    """Each method's size, and its measured time to fit and to generate."""
    (region,) = experiment.regions
    measured, tested = study.splits[region]
    numbers = {}
    for method in experiment.methods:
        fitting, model = study.fit_seconds(method, measured), study.model(method, measured)
        count, sampling = _time_sampling(model, tested.require_positions())
        numbers[method] = {
            "parameters": _parameters(model.generator),
            "fit_seconds": fitting["seconds"],
            "fit_cpu_seconds": fitting["cpu_seconds"],
            "channels_per_second": count / sampling["seconds"],
            "channels_per_cpu_second": count / max(sampling["cpu_seconds"], 1e-6),
        }
    labels = {
        "parameters": "Network parameters",
        "fit_seconds": "Time to fit (s)",
        "channels_per_second": "Channels generated a second",
    }
    panels = {
        label: {method: figures[name] for method, figures in numbers.items()}
        for name, label in labels.items()
    }
    return Outcome(numbers, plots.costs(panels))


def _peak_figures(offsets: np.ndarray) -> dict[str, Any]:
    shares = peak_cdf(offsets)
    return {"peak_exact": shares[0], "peak_within_2": shares[2], "peak_cdf": shares}


def _time_sampling(model: Model, positions: np.ndarray) -> tuple[int, dict[str, float]]:
    """Ask for ever more channels, until starting up no longer counts."""
    count = min(32, len(positions))
    while True:
        with quiet_generators():
            _, seconds = timed(partial(model.sample, at=np.resize(positions, (count, 3))))
        if seconds["cpu_seconds"] > _LONG_ENOUGH_SECONDS or 4 * count > _MOST_TIMED_USERS:
            return count, seconds
        count *= 4


def _parameters(part: Any) -> int:
    """The weights of the networks in a generator, or in the records that it is made of."""
    if isinstance(part, nn.Module):
        return sum(weights.numel() for weights in part.parameters())
    if isinstance(part, Generator) or is_dataclass(part):
        return sum(map(_parameters, vars(part).values()))
    return 0
