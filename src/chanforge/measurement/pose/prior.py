"""The unknowns of a pose, and what is believed of them before any measurement.

Each question, such as the spacing, has a few rival answers. An answer has a prior chance, and gives
each of its unknowns a normal law. A hypothesis is one answer to every question.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Float, Int

# Columns of a vector of unknowns. Angles are in radians, and spacings are logs of their ratio to
# the expected ones: one for the whole array, and one for each of up to three axes.
X, Y, Z, BEARING, TILT, ROLL, SCALE = range(7)
PLACE, ANGLES = slice(0, 3), slice(3, 6)
# The share of the positions' spread, across the site's long axis and in height, that is error.
DILUTION = slice(7, 9)
STRETCH, OFFSETS = slice(9, 12), slice(12, 15)
UNKNOWNS = 15
QUESTIONS = ("place", "bearing", "tilt", "spacing", "positions")

# The chance that something the user states is wrong.
MISSTATED = 1e-3
# How far a stated position may be from the array's phase centre, in metres.
SURVEY_M = 1.0
_EXACT = 1e-7
# Sector panels are tilted down by 0 to about 15° (3GPP TR 38.901, Table 7.8-1, has 12°).
USUAL_TILT = math.radians(6), math.radians(8)
# The log of a spacing over the expected one. Elements are about half a wavelength wide, and beyond
# one wavelength they have grating lobes: two deviations reach from 0.36 to 1 where 0.5 is usual.
_OTHER_SPACING = math.log(1.2), math.log(1 / 0.6) / 2
# Of a satellite fix, level and in height, in metres.
_GPS_M = np.array([3.0, 5.0])
# Of a station that isn't stated, from users who stand close together: level and in height.
_REACH_M = 50.0, 15.0


@dataclass(frozen=True, eq=False)
class Stated:
    """What the user says of the base station's array, beside its position and table of ports.

    Attributes:
        spacing: between rows and between columns, in wavelengths.
    """

    bearing_deg: float | None = None
    tilt_deg: float | None = None
    spacing: tuple[float, float] | None = None


@dataclass(frozen=True)
class Answer:
    """`laws` has each unknown's mean and deviation. A mean of NaN makes it uniform."""

    name: str
    chance: float
    laws: dict[int, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Prior:
    """For one array.

    Attributes:
        layout: the expected step along each of its axes, in wavelengths in its own frame.
        is_spacing_stated: whether their lengths were stated, or are only the usual ones.
        station: None for one that may be anywhere near the users.
        positions: the users', whose scale is that of the site.
        spreads: their deviation across the site's long axis and in height.
        uncalibrated: whether the ports may add a frequency of their own to every path.
    """

    layout: Float[np.ndarray, "axes 3"]
    is_spacing_stated: bool
    stated: Stated
    station: Float[np.ndarray, "3"] | None
    positions: Float[np.ndarray, "users 3"]
    spreads: Float[np.ndarray, "2"]
    uncalibrated: bool

    @cached_property
    def spacings(self) -> Float[np.ndarray, " axes"]:
        return np.linalg.norm(self.layout, axis=1)

    @cached_property
    def extent(self) -> float:
        return float(np.sqrt(self.positions.var(0).sum()))

    @cached_property
    def answers(self) -> tuple[list[Answer], ...]:
        """To each of `QUESTIONS`, the likeliest first."""
        return self._places(), self._bearings(), self._tilts(), self._spacings(), self._positions()

    def hypothesis(self, **names: str) -> Int[np.ndarray, " questions"]:
        """The likeliest answer to each question, but for those that are named."""
        return np.array(
            [
                [answer.name for answer in answers].index(names.get(question, answers[0].name))
                for question, answers in zip(QUESTIONS, self.answers, strict=True)
            ]
        )

    def names(self, hypothesis: Int[np.ndarray, " questions"]) -> dict[str, str]:
        chosen = zip(QUESTIONS, self.answers, hypothesis, strict=True)
        return {question: answers[index].name for question, answers, index in chosen}

    def laws(self, hypotheses: Int[np.ndarray, "fits questions"]) -> tuple[np.ndarray, ...]:
        """The unknowns' means and deviations, and the log of each hypothesis's chance."""
        return tuple(table[tuple(hypotheses.T)] for table in self._tables)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        shape = tuple(map(len, self.answers))
        means, deviations = np.zeros((*shape, UNKNOWNS)), np.full((*shape, UNKNOWNS), _EXACT)
        chances = np.zeros(shape)
        if self.uncalibrated:
            means[..., OFFSETS], deviations[..., OFFSETS] = _uniform(1.0)
        for hypothesis in product(*map(range, shape)):
            for answers, index in zip(self.answers, hypothesis, strict=True):
                chances[hypothesis] += math.log(answers[index].chance)
                for unknown, law in answers[index].laws.items():
                    means[hypothesis][unknown], deviations[hypothesis][unknown] = law
        return means, deviations, chances

    def _places(self) -> list[Answer]:
        def about(point: np.ndarray, level: float, height: float) -> dict[int, tuple[float, float]]:
            return {X: (point[X], level), Y: (point[Y], level), Z: (point[Z], height)}

        if self.station is None:
            level, height = np.hypot(_REACH_M, [self.extent, self.extent / 4])
            return [Answer("anywhere", 1.0, about(self.positions.mean(0), level, height))]
        return [
            Answer("stated", 0.5, about(self.station, _EXACT, _EXACT)),
            # A reflection from the ground that the rig can't resolve lowers every user, and so
            # does an error that their heights share.
            Answer("raised", 0.5, about(self.station, _EXACT, SURVEY_M)),
            Answer("near", 0.01, about(self.station, SURVEY_M, SURVEY_M)),
        ]

    def _bearings(self) -> list[Answer]:
        # Half a turn: a panel is taken to face its users.
        laws = {BEARING: _uniform(math.pi)}
        if self.stated.bearing_deg is None:
            return [Answer("any", 1.0, laws)]
        stated = {BEARING: (math.radians(self.stated.bearing_deg), _EXACT)}
        return [Answer("stated", 1.0, stated), Answer("any", MISSTATED, laws)]

    def _tilts(self) -> list[Answer]:
        rest = 1.0 if self.stated.tilt_deg is None else MISSTATED
        answers = [
            Answer("tilted", 0.5 * rest, {TILT: USUAL_TILT}),
            Answer("upright", 0.48 * rest, {}),
            Answer("any", 0.02 * rest, {TILT: _uniform(math.pi), ROLL: _uniform(math.pi / 2)}),
        ]
        if self.stated.tilt_deg is None:
            return answers
        stated = {TILT: (math.radians(self.stated.tilt_deg), _EXACT)}
        rolled = Answer("rolled", 0.02, stated | {ROLL: _uniform(math.pi / 2)})
        return [Answer("stated", 0.98, stated), rolled, *answers]

    def _spacings(self) -> list[Answer]:
        rest, law = MISSTATED if self.is_spacing_stated else 0.1, _OTHER_SPACING
        each = {STRETCH.start + axis: law for axis in range(len(self.layout))}
        answers = [Answer("expected", 1 - rest, {}), Answer("any", rest / len(each), each)]
        return answers + [Answer("scaled", rest / 2, {SCALE: law})] * (len(each) > 1)

    def _positions(self) -> list[Answer]:
        shares = (_GPS_M / self.spreads.clip(_EXACT)).clip(max=1) ** 2
        laws = {DILUTION.start + i: (0.0, share / 2) for i, share in enumerate(shares.tolist())}
        return [Answer("exact", 0.5, {}), Answer("logged", 0.5, laws)]


def _uniform(length: float) -> tuple[float, float]:
    """The normal law whose peak has the density of a uniform one."""
    return math.nan, length / math.sqrt(2 * math.pi)
