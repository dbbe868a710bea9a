"""Confidence intervals, for users who err together in groups."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer
from scipy.stats import t as student

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """A figure and the half-width of its 95% confidence interval."""

    mean: float
    error: float

    def above(self, margin: float) -> bool:
        """Whether the figure is surely positive, and large enough to matter."""
        return self.mean > max(self.error, margin)

    def negated(self) -> "Interval":
        return Interval(-self.mean, self.error)


def mean_interval(
    values: Float[np.ndarray, " users"], groups: Integer[np.ndarray, " users"]
) -> Interval:
    """The mean of the values that aren't NaN, taking groups, not users, as independent."""
    known = ~np.isnan(values)
    values, groups = values[known], np.unique(groups[known], return_inverse=True)[1]
    count = groups.max(initial=-1) + 1
    if count < 2:
        return Interval(float(values.mean()) if count else np.nan, np.inf)
    sums = np.bincount(groups, values - values.mean())
    deviation = np.sqrt((sums**2).sum() * count / (count - 1)) / len(values)
    return _interval(values.mean(), deviation, count)


def jackknife_interval(figures: Float[np.ndarray, " whole_and_parts"]) -> Interval:
    """From a figure for all users, followed by the same with each group left out in turn."""
    parts = figures[1:][~np.isnan(figures[1:])]
    if len(parts) < 2:
        return Interval(float(figures[0]), np.inf)
    return _interval(figures[0], np.sqrt(len(parts) - 1) * parts.std(), len(parts))


def _interval(mean: float, deviation: float, groups: int | np.integer) -> Interval:
    return Interval(float(mean), float(student.isf((1 - CONFIDENCE) / 2, groups - 1) * deviation))
