"""What the figures of an evaluation mean, in plain words."""

from chanforge.metrics import detector
from chanforge.metrics.comparison import ComparedFigures
from chanforge.reporting.content import Verdict

HARD_TO_TELL_AUC = 0.70
EASY_TO_TELL_AUC = 0.85
# Each is allowed on top of what real data scores against real data.
COPIES_MARGIN = 0.05
GAIN_MARGIN_DB = 3.0
COVERAGE_MARGIN = 0.10
COHERENCE_MARGIN = 0.08
FADING_MARGIN_DB = 0.5
# Half of what independent snapshots score.
MOST_DOPPLER_ERROR = 0.5
# Drift may be this many times that of real routes, or as many times less.
DRIFT_FACTOR = 2.0
LEAST_POSITION_SKILL = 0.3
# The least share of real neighbours' peak match that generated channels must reach.
PEAK_SHARE = 0.75
# The largest share of the real users that the generator may have learned from.
MOST_MEASURED = 0.2


def judge(
    figures: ComparedFigures, has_beams: bool, share_measured: float, notes: list[str]
) -> Verdict:
    """The verdict. `share_measured` of the real users were seen by the generator."""
    ours, real = figures.generated, figures.reference
    faults, facts = _findings(ours, real, has_beams)
    auc = max(ours.get("detector_auc", 0.0), ours.get("detector_auc_with_gain", 0.0))
    if "detector_auc" in ours:
        sentence = (
            f"A classifier tells generated from real with an AUC of {ours['detector_auc']:.2f}, or "
            f"{ours['detector_auc_with_gain']:.2f} when it also sees the gain; 0.5 is not at all "
            "and 1 is always."
        )
        (faults if auc > EASY_TO_TELL_AUC else facts).insert(0, sentence)
    reasons = (*faults, *facts, *notes)

    if share_measured > MOST_MEASURED:
        advice = (
            f"{share_measured:.0%} of the real channels are among those that the generator learned "
            "from, so repeating them would score best. Use other channels, or run `check`."
        )
        headline = "The real channels were not held out, so this can't tell."
        return Verdict("not-held-out", "unknown", headline, (advice, *reasons))
    if "detector_auc" not in ours:
        need = f"The classifier needs {detector.FEWEST_USERS} users with a path in each set."
        return Verdict("too-few", "unknown", "Too few channels to tell.", (need, *reasons))
    if faults:
        headline = "The generated channels differ from real ones."
        if ours.get("position_skill", 1) < LEAST_POSITION_SKILL:
            advice = "They don't fit their positions: check the order of the measured positions."
            return Verdict("differs", "poor", headline, reasons, advice)
        return Verdict("differs", "poor", headline, reasons)
    if auc > HARD_TO_TELL_AUC:
        headline = "The generated channels are close to real ones, but can be told apart."
        return Verdict("close", "fair", headline, reasons)
    return Verdict(
        "faithful", "good", "The generated channels are hard to tell from real.", reasons
    )


def _findings(
    ours: dict[str, float], real: dict[str, float], has_beams: bool
) -> tuple[list[str], list[str]]:
    """Sentences about the figures: those that count against the generated set, and the rest."""
    rules = {
        "position_skill": (
            lambda value, scale: value < LEAST_POSITION_SKILL,
            "The generated channels' fit to their own place is {:.2f}, where 0 is a channel from "
            "anywhere on the site and 1 is the nearest real user's.",
        ),
        "peak_within_2": (
            lambda value, scale: value < PEAK_SHARE * scale,
            "The strongest beam is within two of the true one for {:.0%} of users; the nearest "
            "real user's is for {:.0%}.",
        ),
        "beam_efficiency": (
            lambda value, scale: False,
            "Weights from a generated channel get {:.0%} of the best beamforming gain; those from "
            "the nearest real user get {:.0%}.",
        ),
        "gain_distance_db": (
            lambda value, scale: value > scale + GAIN_MARGIN_DB,
            "The distributions of gain lie {:.1f} dB apart; halves of the real set, {:.1f} dB.",
        ),
        "copies": (
            lambda value, scale: value > scale + COPIES_MARGIN,
            "{:.0%} of the generated channels repeat a measurement, as do {:.0%} of the real ones.",
        ),
        "coherence_distance": (
            lambda value, scale: value > scale + COHERENCE_MARGIN,
            "The frequency correlations lie {:.2f} apart; in halves of the real set, {:.2f}.",
        ),
        "fading_distance_db": (
            lambda value, scale: value > scale + FADING_MARGIN_DB,
            "The depths of fading lie {:.1f} dB apart; in halves of the real set, {:.1f} dB.",
        ),
        "time_coherence_distance": (
            lambda value, scale: value > scale + COHERENCE_MARGIN,
            "The time correlations lie {:.2f} apart; in halves of the real routes, {:.2f}.",
        ),
        "doppler_error": (
            lambda value, scale: value > MOST_DOPPLER_ERROR,
            "A route's Doppler shift is off by {:.0%} of the largest possible.",
        ),
        "beam_switches": (
            lambda value, scale: _drifts_apart(value, scale, slack=0.05),
            "The best beam changes at {:.0%} of steps along a route; on real routes, at {:.0%}.",
        ),
        "gain_step_db": (
            lambda value, scale: _drifts_apart(value, scale, slack=0.2),
            "The gain changes by {:.1f} dB in a typical step; on real routes, by {:.1f} dB.",
        ),
    }
    del rules["beam_efficiency" if has_beams else "peak_within_2"]
    if ours.get("coverage_agreement", 1) < 1:
        rules["coverage_agreement"] = (
            lambda value, scale: value < scale - COVERAGE_MARGIN,
            "Coverage is right at {:.0%} of positions; the nearest real user's is at {:.0%}.",
        )
    faults: list[str] = []
    facts: list[str] = []
    for name, (is_fault, sentence) in rules.items():
        if name in ours:
            values = ours[name], real.get(name, 0.0)
            (faults if is_fault(*values) else facts).append(sentence.format(*values))
    return faults, facts


def _drifts_apart(value: float, real: float, slack: float) -> bool:
    return max(value, real) > DRIFT_FACTOR * min(value, real) + slack
