"""`chanforge.check`: what the measurements alone say about the default generator."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from chanforge.checks import checked_seed
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.dataset.splitting import measured_rows
from chanforge.errors import InputError
from chanforge.generators.registry import DEFAULT_METHOD, find_method
from chanforge.metrics.beams import loss_db
from chanforge.metrics.catalogue import FIGURES
from chanforge.metrics.comparison import Comparison
from chanforge.metrics.folds import FOLDS, make_folds
from chanforge.metrics.holdout import Estimate, estimate, position_evidence
from chanforge.metrics.users import View
from chanforge.reporting import plots
from chanforge.reporting.content import Picture, Table, Verdict
from chanforge.reporting.page import check_report_path, write_report
from chanforge.reporting.pictures import comparison_pictures
from chanforge.storage.atomic import PathLike
from chanforge.workflows.check_verdict import judge, too_few
from chanforge.workflows.cross_validation import Trial, cross_validate

logger = logging.getLogger(__name__)

BASELINES = ("paths", "gmm", "nearest", "noise")
SHORT_STEPS = 600
FEWEST_TO_CHECK = 30
# In standard deviations. The best of 15 tests passes it by chance under once in a hundred.
POSITION_EVIDENCE = 3.5

_PLOTTED = {
    "beam_score": "Beam score (lower is better)",
    "peak_exact": "Strongest beam right (share)",
    "gain_score_db": "Gain score (dB, lower is better)",
}


@dataclass(frozen=True, eq=False)
class Check:
    """Each method's figures on held-out users, and by how much the default leads each baseline.

    With too few measurements nothing is fitted: `methods` is empty and `position_helps` is None.
    """

    verdict: Verdict
    settings: dict[str, Any]
    position_helps: bool | None = None
    position_evidence: float | None = None
    methods: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    leads: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    comparison: Comparison | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": asdict(self.verdict),
            "position_helps": self.position_helps,
            "position_evidence": self.position_evidence,
            "methods": _as_json(self.methods),
            "leads": _as_json(self.leads),
            "settings": self.settings,
        }

    def table(self) -> Table:
        rows = {
            name: tuple("{:.2f} ± {:.2f}".format(*each[name]) for each in self.methods.values())
            for name in FIGURES
            if name in self.methods.get(DEFAULT_METHOD, ())
        }
        caption = (
            f"Means over held-out users, with 95% intervals. {DEFAULT_METHOD} is the default. "
            "Lower is better for scores, losses and copies."
        )
        return Table(tuple(self.methods), rows, caption)

    def save_report(self, path: PathLike, command: str | None = None) -> None:
        """Write the verdict, pictures and figures as one HTML file. `command` is shown in it."""
        check_report_path(path, [self.settings["measured"]])
        pictures = []
        if self.comparison is not None:
            panels = {
                label: {method: figures[name] for method, figures in self.methods.items()}
                for name, label in _PLOTTED.items()
            }
            caption = (
                "Held-out users, with 95% intervals. The verdict rests on differences taken user "
                "by user, which are surer than these bars. Below, each generated channel is from "
                "a fit of the default that left its user out."
            )
            pictures = [
                Picture("The default against the baselines", caption, plots.error_bars(panels)),
                *comparison_pictures(self.comparison, None),
            ]
        write_report(
            path,
            title=f"chanforge: hold-out check of {self.settings['measured']}",
            verdict=self.verdict,
            pictures=pictures,
            table=self.table(),
            settings=self.settings,
            command=command,
        )


def check(
    measured: ChannelSet, *, seed: int = 0, device: str | None = None, **settings: Any
) -> Check:
    """Cross-validate the default generator against the quick baselines.

    `settings` are those of `fit` for the default, such as `bs_side` and `snr`. Unless `steps` is
    among them, each of the three fits is a shortened one.
    """
    seed, measured = checked_seed(seed), measured_rows(measured)
    settings = {"steps": SHORT_STEPS} | {k: v for k, v in settings.items() if v is not None}
    find_method(DEFAULT_METHOD).settings(DEFAULT_METHOD, settings)
    view = View.of(measured, settings.get("bs_side"))
    has_path = view.has_path(measured)
    folds = make_folds(measured.require_positions(), has_path, seed)
    record = {
        "measured": measured.source,
        "users_with_path": int(has_path.sum()),
        "folds": "spatial blocks" if folds.spatial_blocks else "random",
        "seed": seed,
        "device": device,
    } | {name: v if isinstance(v, int | float) else str(v) for name, v in settings.items()}

    learned = has_path.sum() - np.bincount(folds.fold, has_path, FOLDS)
    if has_path.sum() < FEWEST_TO_CHECK or learned.min() < FEWEST_USERS:
        places = len(np.unique(measured.require_positions()[has_path], axis=0))
        reason = (
            f"{has_path.sum()} users have a path, at {places} positions. The check needs "
            f"{FEWEST_TO_CHECK}, spread over the site, and about 100 for a clear answer."
        )
        return Check(too_few(reason), record)

    trials, notes = {}, []
    for method in (DEFAULT_METHOD, *BASELINES):
        logger.info(f"Cross-validating {method}.")
        try:
            own = _settings_for(method, settings)
            trials[method] = cross_validate(measured, folds, view, method, own, seed, device)
        except InputError:
            if method == DEFAULT_METHOD:
                raise
            notes.append(f"The baseline {method} can't take these channels, and was left out.")
    if folds.spatial_blocks:
        notes.append(
            "The measurements lie along a track or in clumps, so whole stretches were held out: "
            "random folds would leave each user a twin, and flatter every method."
        )

    default = trials[DEFAULT_METHOD]
    groups = folds.group[default.rows]
    methods = {method: _estimates(trial, groups) for method, trial in trials.items()}
    leads = {
        method: {
            name: estimate(trial.values(name) - default.values(name), groups)
            for name in ("beam_score", "gain_score_db")
        }
        for method, trial in trials.items()
        if method != DEFAULT_METHOD
    }
    evidence = max(position_evidence(trial.folds) for trial in trials.values())
    helps = evidence > POSITION_EVIDENCE
    # One antenna has no beams to get right.
    score = "beam_score" if max(view.bs_shape) > 1 else "gain_score_db"
    verdict = judge(methods[DEFAULT_METHOD], score, leads, helps, notes)
    comparison = None
    # With sparse coverage, too few of the drawn users may have a path to make pictures of.
    with suppress(InputError):
        comparison = Comparison(default.generated, measured[default.rows], settings.get("bs_side"))
    return Check(verdict, record, helps, evidence, methods, leads, comparison)


def _as_json(estimates: dict[str, dict[str, Estimate]]) -> dict[str, Any]:
    return {
        method: {name: figure._asdict() for name, figure in figures.items()}
        for method, figures in estimates.items()
    }


def _settings_for(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    """What the user said about the site goes to each method that can use it."""
    known = {setting.name for setting in fields(find_method(method).load().Settings)}
    return {name: value for name, value in settings.items() if name in known}


def _estimates(trial: Trial, groups: np.ndarray) -> dict[str, Estimate]:
    figures = {name: estimate(trial.values(name), groups) for name in trial.folds[0].values}
    kept, error = figures.pop("power_kept")
    # To first order, a relative error of e is 10·e / ln 10 in dB.
    figures["beam_loss_db"] = Estimate(loss_db(kept), float(10 * error / (kept * np.log(10))))
    return figures
