"""What cross-validated figures mean, in plain words."""

from chanforge.metrics.holdout import Estimate
from chanforge.reporting.content import Verdict

# A baseline does as well only if the default can't be better by more than this share of its score.
EQUAL_WITHIN = 0.10


def judge(
    default: dict[str, Estimate],
    score: str,
    leads: dict[str, dict[str, Estimate]],
    position_helps: bool,
    notes: list[str],
) -> Verdict:
    """The verdict, from the default's figures and its lead in `score` over each baseline."""
    by_score = {method: lead[score] for method, lead in leads.items()}
    beaten_by = [method for method, lead in by_score.items() if _sign(lead) < 0]
    if beaten_by:
        rival = min(beaten_by, key=lambda method: by_score[method].mean)
    else:
        rival = min(by_score, key=lambda method: by_score[method].mean - by_score[method].error)
    lead, gain_lead = by_score[rival], leads[rival]["gain_score_db"]

    def against_rival(name: str) -> str:
        mean, error = leads[rival][name]
        return (
            f"The default's {name} of {default[name].mean:.3f} is "
            f"{_comparative(mean)} by {abs(mean):.3f} ± {error:.3f}."
        )

    def headline(claim: str) -> str:
        if _sign(gain_lead) in (0, _sign(lead)):
            return f"{claim}."
        return f"{claim} on beams; the default is {_comparative(gain_lead.mean)} on gain."

    reasons = (
        " ".join([f"The strongest baseline is {rival}.", *map(against_rival, leads[rival])]),
        "At held-out positions the default's strongest beam is right {:.0%} ± {:.0%} of the "
        "time.".format(*default["peak_exact"]),
        *notes,
        "Each fit saw two thirds of the measurements.",
    )
    if not position_helps:
        advice = (
            "No method's draws fit their own user better than any other. Check that positions and "
            "channels are in the same order; if they are, the users are too far apart or too few. "
            "Generated channels can match the site as a whole, but not a given place."
        )
        return Verdict("no-position", "poor", "Position does not help here.", (advice, *reasons))
    if beaten_by:
        claim = headline("A simple baseline does better here")
        return Verdict("baseline-better", "poor", claim, (*reasons, f"Try --method {rival}."))
    if _sign(lead) > 0:
        claim = headline("The default beats every simple baseline here")
        return Verdict("better", "good", claim, reasons)
    if lead.mean + lead.error <= EQUAL_WITHIN * default[score].mean:
        return Verdict("equal", "fair", headline("A simple baseline does as well here"), reasons)
    return too_few(*reasons)


def too_few(*reasons: str) -> Verdict:
    return Verdict("too-few", "unknown", "Too few measurements to tell.", reasons)


def _comparative(lead: float) -> str:
    return "better" if lead > 0 else "worse"


def _sign(lead: Estimate) -> int:
    """1 or -1 if the whole interval lies on that side of zero, and otherwise 0."""
    return (lead.mean > lead.error) - (lead.mean < -lead.error)
