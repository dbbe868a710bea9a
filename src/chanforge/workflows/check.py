"""`chanforge.check`: what the measurements alone say about the default generator."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from chanforge.checks import checked_seed
from chanforge.dataset.diagnosis import FEWEST_USERS, band_findings
from chanforge.dataset.splitting import measured_rows
from chanforge.errors import InputError
from chanforge.methods import DEFAULT_METHOD, find_method
from chanforge.metrics.beams import has_beams
from chanforge.metrics.catalogue import FIGURES
from chanforge.metrics.comparison import Comparison
from chanforge.metrics.folds import FOLDS, make_folds
from chanforge.metrics.holdout import position_evidence
from chanforge.metrics.intervals import Interval
from chanforge.metrics.real_noise import RealNoise
from chanforge.metrics.users import Users, View
from chanforge.model import Model
from chanforge.plotting.picture import Picture
from chanforge.reporting.content import FigureTable, Verdict
from chanforge.reporting.page import Judgement
from chanforge.site.generator import PathGenerator
from chanforge.workflows.check_verdict import ASPECTS, PLAIN_FIGURES, CheckEvidence, judge, too_few
from chanforge.workflows.cross_validation import CrossValidation
from chanforge.workflows.described_sets import described_set, plain_settings
from chanforge.workflows.learning_curve import CurvePoint, learning_curve

logger = logging.getLogger(__name__)

BASELINES = ("paths", "gmm", "nearest", "noise")
FEWEST_TO_CHECK = 30
# In standard deviations. The best of 20 tests passes it by chance under once in a hundred.
POSITION_EVIDENCE = 3.5

_BEAM_FIGURES = ("peak_exact", "peak_within_2", "beam_loss_db", "beam_score")


@dataclass(frozen=True, eq=False, repr=False)
class Check(Judgement):
    """Each method's figures on held-out users, and by how much the default leads each baseline.

    `model` is the default, fitted on all the measurements. With too few of them nothing is fitted:
    `methods` is empty, and `position_helps` and `model` are None.
    """

    verdict: Verdict
    settings: dict[str, Any]
    position_helps: bool | None = None
    position_evidence: float | None = None
    methods: dict[str, dict[str, Interval]] = field(default_factory=dict)
    leads: dict[str, dict[str, Interval]] = field(default_factory=dict)
    learning_curve: list[CurvePoint] = field(default_factory=list)
    model: Model | None = None
    comparison: Comparison | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": asdict(self.verdict),
            "position_helps": self.position_helps,
            "position_evidence": self.position_evidence,
            "methods": {method: _as_json(each) for method, each in self.methods.items()},
            "leads": {method: _as_json(each) for method, each in self.leads.items()},
            "learning_curve": [
                {"users": point.users, **_as_json(point.figures)} for point in self.learning_curve
            ],
            "settings": self.settings,
        }

    def table(self) -> FigureTable:
        rows = {
            name: tuple("{:.2f} ± {:.2f}".format(*each[name]) for each in self.methods.values())
            for name in FIGURES
            if name in self.methods.get(DEFAULT_METHOD, ())
            and (name not in _BEAM_FIGURES or self.settings["score"] == "beam_score")
        }
        caption = (
            f"Held-out users, with 95% intervals, after fits on two thirds of the measurements. "
            f"{DEFAULT_METHOD} is the default. Lower is better for scores, errors, losses, "
            "distances and copies."
        )
        return FigureTable(tuple(self.methods), rows, caption)

    def title(self) -> str:
        return f"hold-out check of {self.settings['measured']}"

    def pictures(self) -> list[Picture]:
        from chanforge.reporting import pictures

        if self.model is None:
            return []
        figure = PLAIN_FIGURES[self.settings["score"]]
        aspects = [figure, *next(iter(self.leads.values()))]
        found = [pictures.against_baselines(self.methods, aspects)]
        if len(self.learning_curve) > 1:
            curve = {point.users: point.figures for point in self.learning_curve}
            found.append(
                pictures.learning_curve(curve, [*dict.fromkeys([figure, "gain_error_db"])])
            )
        found.append(self.model.plot().picture())
        if self.comparison is not None:
            found += [pictures.side_by_side(self.comparison), pictures.spreads(self.comparison)]
        return found


def check(
    measured: Any,
    *,
    seed: Any = 0,
    device: str | None = None,
    bs_side: str | None = None,
    bs_ports: Any = None,
    ue_ports: Any = None,
    **settings: Any,
) -> Check:
    """Cross-validate the default generator against the quick baselines.

    The arguments are those of `fit` for the default, and every baseline is told the same of the
    arrays.
    """
    ends = {"bs_side": bs_side, "bs_ports": bs_ports, "ue_ports": ue_ports}
    seed, measured = checked_seed(seed), measured_rows(described_set(measured, **ends))
    settings = {k: v for k, v in settings.items() if v is not None}
    find_method(DEFAULT_METHOD).settings(DEFAULT_METHOD, settings)
    positions, view = measured.require_positions(), View.by_port_tables(measured)
    noise = RealNoise.find(measured, view, settings.get("snr"))
    truth = measured if noise is None else noise.silenced(measured)
    has_path = view.has_path(truth)
    folds = make_folds(positions, has_path, seed, measured.route)
    record = {
        "measured": measured.source,
        "users_with_path": int(has_path.sum()),
        "folds": "spatial blocks" if folds.spatial_blocks else "random",
        "seed": seed,
        "device": device,
    } | plain_settings(settings | ends)

    places = [
        len(np.unique(positions[has_path & (folds.fold != fold)], axis=0))
        for fold in range(-1, FOLDS)
    ]
    if has_path.sum() < FEWEST_TO_CHECK or min(places) < FEWEST_USERS:
        reason = (
            f"{has_path.sum()} users have a path, at {places[0]} positions, and the check needs "
            f"{FEWEST_TO_CHECK} spread over the site"
        )
        return Check(too_few(reason), record)
    return _checked(
        CrossValidation(measured, truth, view, noise, folds, settings, seed, device), record
    )


def _checked(validation: CrossValidation, record: dict[str, Any]) -> Check:
    logger.info("Learning the site from all the measurements.")
    model, notes, trials = validation.fit(DEFAULT_METHOD), _notes(validation), {}
    for method in (DEFAULT_METHOD, *BASELINES):
        logger.info(f"Cross-validating {method}.")
        try:
            trials[method] = validation.trial(method)
        except InputError:
            if method == DEFAULT_METHOD:
                raise
            notes.append(f"The baseline {method} can't take these channels, and was left out.")

    default, aspects = trials[DEFAULT_METHOD], _aspects(validation)
    methods = {method: trial.figures() for method, trial in trials.items()}
    leads = {
        method: {name: default.lead_over(trial, name) for name in aspects}
        for method, trial in trials.items()
        if method != DEFAULT_METHOD
    }
    strength = max(position_evidence(trial.folds) for trial in trials.values())
    helps, generator = strength > POSITION_EVIDENCE, model.generator
    two_stations = generator.other_station() is not None
    curve = []
    if helps and not two_stations:
        logger.info("Learning from fewer measurements, to see whether more would help.")
        curve = learning_curve(validation, default)

    needs_ports = (
        isinstance(generator, PathGenerator)
        and not generator.support.directions
        and validation.measured.bs_ports is None
        and max(validation.view.bs_shape) > 1
    )
    evidence = CheckEvidence(aspects[0], methods, leads, helps, curve, needs_ports, two_stations)
    verdict = judge(evidence, [*notes, *generator.findings()])
    comparison = None
    # With sparse coverage, too few of the drawn users may have a path to make pictures of.
    with suppress(InputError):
        real = validation.measured[default.rows]
        comparison = Comparison(default.generated, real, validation.settings.get("snr"))
    record |= {"score": aspects[0]}
    return Check(verdict, record, helps, strength, methods, leads, curve, model, comparison)


def _aspects(validation: CrossValidation) -> list[str]:
    """Those of `ASPECTS` that these channels have, the deciding one first."""
    view, truth = validation.view, validation.truth
    users = Users.with_path(truth, view)
    beams = has_beams(users)
    applies = {
        "beam_score": beams,
        "eigenbeam_score": not beams and max(view.bs_shape) > 1,
        "coverage_score": len(users) < len(validation.measured),
        "coherence_distance": view.wideband,
        "fading_distance_db": truth.channels[0].size > 1,
    }
    return [name for name in ASPECTS if applies.get(name, True)]


def _notes(validation: CrossValidation) -> list[str]:
    folds, notes = validation.folds, [each.message for each in band_findings(validation.measured)]
    if validation.noise is not None:
        notes.append("The measurements hold noise, so each method's draws were given as much.")
    if folds.whole_routes:
        notes.append("Whole routes were held out, since a route's snapshots are near twins.")
    elif folds.spatial_blocks:
        notes.append(
            "The measurements lie along a track or in clumps, so whole stretches were held out: "
            "random folds would leave each user a twin, and flatter every method."
        )
    return notes


def _as_json(figures: dict[str, Interval]) -> dict[str, Any]:
    return {name: figure._asdict() for name, figure in figures.items()}
