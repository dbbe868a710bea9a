"""How the default's held-out figures change with the number of measurements."""

from dataclasses import dataclass

import numpy as np

from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.errors import InputError
from chanforge.methods import DEFAULT_METHOD
from chanforge.metrics.folds import FOLDS
from chanforge.metrics.intervals import Interval, mean_interval
from chanforge.workflows.cross_validation import CrossValidation, Trial

CURVE_FIGURES = ("peak_exact", "beam_efficiency", "gain_error_db")


@dataclass(frozen=True)
class CurvePoint:
    """A fit on `users` with a path. Each interval is that of the step to the last point."""

    users: int
    figures: dict[str, Interval]


def learning_curve(validation: CrossValidation, full: Trial) -> list[CurvePoint]:
    """From a sixth, a third and two thirds of the measurements, where those are enough to fit.

    A smaller fit is scored on only two folds. So that all points are on one scale, each is the
    last one's figure plus the change, taken user by user on those folds.
    """
    folds, has_path = validation.folds, validation.view.has_path(validation.truth)
    first = folds.fold == 0
    groups = np.random.default_rng(validation.seed).permutation(np.unique(folds.group[first]))
    figures = full.figures()
    points: list[CurvePoint] = []
    for learned in (np.isin(folds.group, groups[::2]), first):
        users = int(has_path[learned].sum())
        if users < FEWEST_USERS or users in [point.users for point in points]:
            continue
        try:
            smaller = validation.smaller_trial(DEFAULT_METHOD, learned)
        except InputError:
            continue
        shared, found = len(smaller.rows), {}
        for name in CURVE_FIGURES:
            step = mean_interval(smaller.values(name) - full.values(name)[-shared:], smaller.groups)
            found[name] = Interval(figures[name].mean + step.mean, step.error)
        points.append(CurvePoint(users, found))
    last = {name: Interval(figures[name].mean, 0.0) for name in CURVE_FIGURES}
    return [*points, CurvePoint(round(has_path.sum() * (FOLDS - 1) / FOLDS), last)]
