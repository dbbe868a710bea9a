"""How the experiments of the paper's Section V are run: tasks trained on augmented sets.

The study's measured users are the pool. It gives the reference, and its first users are the
measurements.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.reporting.curves import Panel, curves
from chanforge.tasks.training import train_task
from chanforge.workflows.experiments.description import Experiment, Outcome
from chanforge.workflows.experiments.splits import Split
from chanforge.workflows.experiments.study import Study
from chanforge.workflows.quiet import quiet_generators

logger = logging.getLogger(__name__)

MEASURED, POOL = "measured alone", "whole pool"
# The paper's generators lose the path loss, so it sets their channels to one norm.
CONSTANT_NORM = ("cddim", "cddim-unconditioned", "channelgan")
_SNR_LABELS = {"snr_db": "Average SNR (dB)", "mean_snr_db": "Mean of the users' SNRs (dB)"}


def compression_curves(study: Study, experiment: Experiment) -> Outcome:
    """CRNet's NMSE against the number of measurements."""
    pool, counts = study.splits["inside"].measured, _counts(study)
    settings = study.task["settings"]
    lines: dict[str, list[float]] = {}
    for count in counts:
        for name in (*experiment.methods, "random phase", MEASURED):
            score = _scorer(study, "compression", name, pool[:count])
            figures = score(**settings, random_phase=name == "random phase")
            lines.setdefault(name, []).append(figures["nmse_db"])
    level = _scorer(study, "compression", POOL, pool)(**settings)["nmse_db"]
    numbers = {
        name: {f"nmse_db_{count}": value for count, value in zip(counts, line, strict=True)}
        for name, line in lines.items()
    }
    panel = Panel("", "NMSE (dB)", lines, {POOL: level})
    return Outcome(numbers | {POOL: {"nmse_db": level}}, curves([[panel]], "Measurements", counts))


def alignment_curves(study: Study, experiment: Experiment) -> Outcome:
    """The engine's SNR against the number of probes, as published and with scale-free features.

    A common phase changes no power, so the measurements alone are the random-phase baseline too.
    """
    pool, (count,) = study.splits["inside"].measured, _counts(study)
    probes, settings = study.task["probes"], study.task["settings"]
    scorers = {
        name: _scorer(study, "alignment", name, pool if name == POOL else pool[:count])
        for name in (*experiment.methods, MEASURED, POOL)
    }
    numbers: dict[str, Any] = {name: {} for name in scorers}
    columns = []
    for features in ("linear", "scale-free"):
        runs = {
            name: [score(**settings, probes=k, features=features) for k in probes]
            for name, score in scorers.items()
        }
        references = runs[POOL][0]["references"]
        column = []
        for figure, label in _SNR_LABELS.items():
            lines = {name: [run[figure] for run in line] for name, line in runs.items()}
            levels = {name: figures[figure] for name, figures in references.items()}
            column.append(Panel(f"{features.capitalize()} features", label, lines, levels))
            for name, line in lines.items():
                numbers[name].setdefault(features, {"probes": list(probes)})[figure] = line
        columns.append(column)
    logger.info(f"Single figures are for {features} features and {probes[-1]} probes.")
    for name, line in runs.items():
        numbers[name] |= {figure: line[-1][figure] for figure in references["mrt_mrc"]}
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Outcome(numbers | references, curves(rows, "Probing beam pairs", probes))


def _counts(study: Study) -> list[int]:
    """The numbers of measurements that are less than the pool."""
    pool, counts = study.splits["inside"].measured, study.task["measurements"]
    if len(pool) <= min(counts):
        raise InputError(
            f"Here --measured-users is the pool that the reference is trained on, and it must be "
            f"more than the {min(counts)} measurements that are augmented."
        )
    return [count for count in counts if count < len(pool)]


def _scorer(study: Study, task: str, name: str, measured: ChannelSet) -> Callable[..., Any]:
    """The task's figures for given settings, trained on `measured` as the method `name` adds."""
    split, total = Split(measured, study.splits["inside"].tested), study.task["augmented"]

    @cache
    def training_set() -> ChannelSet:
        if name not in study.settings:
            return measured
        with quiet_generators():
            generated = study.model(name, measured).sample(total - len(measured), seed=study.seed)
        if task == "alignment" and name in CONSTANT_NORM:
            generated = with_constant_norm(generated, measured.power[measured.has_path].mean())
        return ChannelSet.concatenate([measured, generated])

    def work(settings: dict[str, Any]) -> dict[str, Any]:
        train = replace(training_set(), source=f"the set {name!r} from {len(measured):,}")
        return train_task(
            task, train, split.tested, seed=study.seed, device=study.device, **settings
        ).figures

    def score(**settings: Any) -> Any:
        return study.remembered(name, split, [task, total, settings], partial(work, settings))

    return score


def with_constant_norm(channel_set: ChannelSet, power: float) -> ChannelSet:
    scales = np.sqrt(power / channel_set.power)
    return replace(channel_set, channels=(channel_set.channels.T * scales).T)
