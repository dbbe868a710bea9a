"""What cross-validated figures mean, in plain words: whether to go ahead, and what would help."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chanforge.methods import DEFAULT_METHOD
from chanforge.metrics.intervals import Interval
from chanforge.reporting.content import Level, Verdict
from chanforge.workflows.learning_curve import CurvePoint


class Aspect(NamedTuple):
    """What a score or distance is about, and the least difference in it that matters."""

    subject: str
    margin: float


ASPECTS = {
    "beam_score": Aspect("the beams", 0.02),
    "eigenbeam_score": Aspect("the beamforming weights", 0.02),
    "gain_score_db": Aspect("the gain", 0.3),
    "coverage_score": Aspect("the coverage", 0.02),
    "coherence_distance": Aspect("the correlation across the band", 0.03),
    "fading_distance_db": Aspect("the depth of fading", 0.3),
}
# The figure that puts each deciding score into words.
PLAIN_FIGURES = {
    "beam_score": "peak_exact",
    "eigenbeam_score": "beam_efficiency",
    "gain_score_db": "gain_error_db",
}
# Two methods are level if the one behind can't be better by more than this share of the score.
EQUAL_WITHIN = 0.10
# Weights that get less of the best gain than this are no use at a given place.
USEFUL_EFFICIENCY = 0.4

_CLAIMS = {
    "peak_exact": ("finds the best beam {:.0%} of the time", "{:.0%}"),
    "beam_efficiency": ("gives {:.0%} of the best beamforming gain", "{:.0%}"),
    "gain_error_db": ("misses the gain by {:.1f} dB on average", "{:.1f} dB"),
}
_SHARES = {"peak_exact": "the share of best beams", "beam_efficiency": "the beamforming gain"}
_RIVALS = {
    "paths": "steering a nearby measurement's paths",
    "gmm": "a Gaussian mixture",
    "nearest": "copying the nearest measurement",
    "noise": "copying the nearest measurement and adding noise",
}
_MORE_USERS = "Measure more positions, spread over the site, and check again: 100 or more."


@dataclass(frozen=True)
class CheckEvidence:
    """All that the verdict rests on.

    Attributes:
        score: the one that decides, a key of `PLAIN_FIGURES`.
        leads: by how much the default leads each baseline in each aspect that applies.
        needs_ports: the array's geometry wasn't found, and no table of ports was given.
    """

    score: str
    methods: dict[str, dict[str, Interval]]
    leads: dict[str, dict[str, Interval]]
    position_helps: bool = True
    curve: Sequence[CurvePoint] = ()
    needs_ports: bool = False
    two_stations: bool = False


def judge(evidence: CheckEvidence, notes: Sequence[str] = ()) -> Verdict:
    default, score = evidence.methods[DEFAULT_METHOD], evidence.score
    reasons = (*(_standing(evidence, name) for name in _aspects(evidence)), *notes)
    if evidence.two_stations:
        return Verdict(
            "two-stations",
            "poor",
            "Don't go ahead yet: these measurements come from two base stations, and a model "
            "describes only one.",
            reasons,
            "Separating the two cells would help most: split the file by serving cell, and check "
            "each part.",
        )
    if not evidence.position_helps:
        return Verdict(
            "no-position",
            "poor",
            "Don't go ahead yet: position does not help here, so generated channels could match "
            "the site as a whole but not a given place.",
            reasons,
            "Checking that positions and channels are in the same order would help most; if they "
            f"are, {'give a table of ports (--bs-ports), or ' * evidence.needs_ports}measure more "
            "users, closer together.",
        )

    figure, rival = PLAIN_FIGURES[score], _strongest(evidence, score)
    claim, short = _CLAIMS[figure]
    result = f"on users that it never saw, the model {claim.format(default[figure].mean)}"
    if "nearest" in evidence.methods:
        copied = short.format(evidence.methods["nearest"][figure].mean)
        result += f" ({_RIVALS['nearest']}: {copied})"
    advice, lead = _advice(evidence), evidence.leads[rival][score]
    # The interval leaves out the chance in each fit, so a narrow win is no reason to switch.
    if -lead.mean - lead.error > ASPECTS[score].margin:
        headline = f"Don't go ahead with the default: {_RIVALS[rival]} does better here."
        if not evidence.needs_ports:
            advice = f"Using that method would help most: give --method {rival}."
        fact = f"{result[0].upper()}{result[1:]}."
        return Verdict("baseline-better", "poor", headline, (fact, *reasons), advice)
    weak = [ASPECTS[name].subject for name in _aspects(evidence) if _is_beaten(evidence, name)]
    if ASPECTS[score].subject not in weak and _trails_copying(evidence, figure):
        weak.insert(0, "a given place")
    if weak:
        caveat = f"a simple method is truer to {' and '.join(weak)}"
        return Verdict(
            "mixed", "fair", f"Go ahead with care: {result}, but {caveat}.", reasons, advice
        )

    tolerance = max(EQUAL_WITHIN * default[score].mean, ASPECTS[score].margin)
    if lead.above(0.0):
        code, standing = "better", "which beats every simple method"
    elif max(lead.error - abs(lead.mean), -lead.mean) <= tolerance:
        code, standing = "equal", "which is as good as the best simple method"
    else:
        headline = f"Too few measurements to tell whether to go ahead: {result}."
        return Verdict("too-few", "unknown", headline, reasons, _MORE_USERS)
    if score == "eigenbeam_score" and default[figure].mean < USEFUL_EFFICIENCY:
        headline = f"Go ahead for the site's statistics, but not for a given place: {result}."
        return Verdict(code, "fair", headline, reasons, advice)
    level: Level = "good" if code == "better" else "fair"
    return Verdict(code, level, f"Go ahead: {result}, {standing}.", reasons, advice)


def too_few(reason: str) -> Verdict:
    headline = f"Too few measurements to tell whether to go ahead: {reason}."
    return Verdict("too-few", "unknown", headline, (), _MORE_USERS)


def _aspects(evidence: CheckEvidence) -> list[str]:
    return list(next(iter(evidence.leads.values())))


def _strongest(evidence: CheckEvidence, name: str) -> str:
    """The baseline that beats the default most clearly, or else comes nearest to it."""
    leads = {method: lead[name] for method, lead in evidence.leads.items()}
    if winners := [m for m, lead in leads.items() if lead.negated().above(ASPECTS[name].margin)]:
        return min(winners, key=lambda method: leads[method].mean)
    return min(leads, key=lambda method: leads[method].mean - leads[method].error)


def _is_beaten(evidence: CheckEvidence, name: str) -> bool:
    return evidence.leads[_strongest(evidence, name)][name].negated().above(ASPECTS[name].margin)


def _trails_copying(evidence: CheckEvidence, figure: str) -> bool:
    """Draws that vary widely can score well, and yet each be further off than a copy."""
    if "nearest" not in evidence.methods:
        return False
    ours, copied = (evidence.methods[method][figure] for method in (DEFAULT_METHOD, "nearest"))
    loss = (copied.mean - ours.mean) * (1 if figure in _SHARES else -1)
    return Interval(loss, ours.error + copied.error).above(ASPECTS[evidence.score].margin)


def _standing(evidence: CheckEvidence, name: str) -> str:
    rival = _strongest(evidence, name)
    lead, subject = evidence.leads[rival][name], ASPECTS[name].subject
    if _is_beaten(evidence, name):
        standing = f"{_RIVALS[rival]} does better than the model"
    elif lead.above(0.0):
        standing = "the model beats every simple method"
    else:
        standing = f"the model is about level with {_RIVALS[rival]}"
    ours, theirs = (evidence.methods[method][name].mean for method in (DEFAULT_METHOD, rival))
    return f"On {subject}, {standing} ({name} {ours:.2f}, against {theirs:.2f} for {rival})."


def _advice(evidence: CheckEvidence) -> str:
    if evidence.needs_ports:
        return (
            "A table of the base station's ports (--bs-ports) would help most: their order and "
            "places could not be found from the channels."
        )
    if len(evidence.curve) < 2:
        return "More measurements would help most: there are too few to show by how much."
    before, last = evidence.curve[-2:]
    growth = f"going from {before.users:,} to {last.users:,} users"
    may_help = False
    for name in (PLAIN_FIGURES[evidence.score], "gain_error_db"):
        (earlier, error), later = before.figures[name], last.figures[name].mean
        is_error = name == "gain_error_db"
        step = Interval(earlier - later if is_error else later - earlier, error)
        margin = ASPECTS["gain_score_db" if is_error else evidence.score].margin
        may_help = may_help or step.mean + step.error > 2 * margin
        if step.above(margin):
            change = "cut the error in gain" if is_error else f"raised {_SHARES[name]}"
            old, new = map(_CLAIMS[name][1].format, (earlier, later))
            return (
                f"More measurements would help most (`chanforge plan` says where): {growth} "
                f"{change} from {old} to {new}."
            )
    if may_help:
        return f"More measurements are the likeliest help, though {growth} brought no clear gain."
    return f"More measurements would add little: {growth} changed almost nothing."
