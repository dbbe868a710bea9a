"""`chanforge.evaluate`: how well generated channels stand in for real ones."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics import detector
from chanforge.metrics.beams import peak_cdf
from chanforge.metrics.catalogue import FIGURES
from chanforge.metrics.comparison import Comparison, Figures, require_same_layout
from chanforge.reporting.content import Table, Verdict
from chanforge.storage.atomic import PathLike

HARD_TO_TELL_AUC = 0.70
EASY_TO_TELL_AUC = 0.85
# Each is allowed on top of what real data scores against real data.
COPIES_MARGIN = 0.05
GAIN_MARGIN_DB = 3.0
COVERAGE_MARGIN = 0.10
WIDEBAND_MARGIN = 0.08
# The least share of real neighbours' peak match that generated channels must reach.
PEAK_SHARE = 0.75
# The largest share of the real users that the generator may have learned from.
MOST_MEASURED = 0.2


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`figures` are the generated set's, and `reference` what real data scores against itself."""

    verdict: Verdict
    figures: dict[str, float]
    reference: dict[str, float]
    settings: dict[str, Any]
    comparison: Comparison = field(repr=False)
    measured: ChannelSet | None = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        figures: dict[str, Any] = dict(self.figures)
        reference: dict[str, Any] = dict(self.reference)
        if "copies" in reference:
            figures["copies_in_real"] = reference["copies"]
        if self.comparison.paired:
            figures["peak_cdf"] = peak_cdf(self.comparison.peak_offsets())
            reference["peak_cdf"] = peak_cdf(self.comparison.reference_peak_offsets())
        return figures | {
            "paired": self.comparison.paired,
            "reference": reference,
            "verdict": asdict(self.verdict),
            "settings": self.settings,
        }

    def table(self) -> Table:
        rows = {
            name: tuple(
                f"{values[name]:.3f}" if name in values else "-"
                for values in (self.figures, self.reference)
            )
            for name in FIGURES
            if name in self.figures
        }
        caption = "Real against real is one half of the real users against the other"
        if self.comparison.paired:
            distance = np.median(self.comparison.neighbours[0])
            caption += (
                "; for figures at one position, it is each real user against the nearest other, "
                f"typically {distance:.3g} m away"
            )
        return Table(("Generated", "Real against real"), rows, f"{caption}.")

    def save_report(self, path: PathLike, command: str | None = None) -> None:
        """Write the verdict, pictures and figures as one HTML file. `command` is shown in it."""
        # Imported here, so that the figures alone never wait for matplotlib.
        from chanforge.reporting.page import check_report_path, write_report
        from chanforge.reporting.pictures import comparison_pictures

        check_report_path(path, map(self.settings.get, ("generated", "real", "measured")))
        write_report(
            path,
            title=f"chanforge: {self.settings['generated']} against {self.settings['real']}",
            verdict=self.verdict,
            pictures=comparison_pictures(self.comparison, self.measured),
            table=self.table(),
            settings=self.settings,
            command=command,
        )


def evaluate(
    generated: ChannelSet,
    real: ChannelSet,
    measured: ChannelSet | None = None,
    *,
    bs_side: str | None = None,
) -> Evaluation:
    """Compare `generated` with `real` channels that the generator has not seen.

    Args:
        generated: at the real users' positions for every figure, or elsewhere for the
            distribution figures. Of an augmented set, only the generated rows are judged.
        real: held-out channels of the same site.
        measured: what the generator learned from, for the share of copies. By default, the
            measured rows of an augmented set.
        bs_side: "tx" or "rx". By default, the side with more antennas.
    """
    notes = []
    if _is_mixed(generated):
        notes.append(f"Only the generated rows of {generated.source} were judged.")
        measured = generated if measured is None else measured
        generated = generated[generated.synthetic]
    if real.synthetic.all():
        notes.append(
            f"{real.source} is itself generated, so this says nothing about the real site."
        )
    require_same_layout(generated, real)
    real = _with_panels_of(generated, measured_rows(real))
    if measured is not None:
        require_same_layout(measured, real)
        measured = measured_rows(measured).in_frame_of(real)

    comparison = Comparison(generated.in_frame_of(real), real, bs_side)
    if not comparison.paired:
        notes.append(
            "The sets don't share their positions, so only distributions were compared. For every "
            "figure, generate at the real users' positions (sample --at)."
        )
    if measured is None:
        notes.append("Copies were not looked for: that needs the measurements (--measured).")
    figures = comparison.figures(measured)
    settings = {
        "generated": generated.source,
        "real": real.source,
        "measured": None if measured is None else measured.source,
        "generated_users": len(comparison.generated.users),
        "real_users": len(comparison.real.users),
        "bs_side": "rx" if comparison.view.uplink else "tx",
    }
    verdict = _judge(figures, _share_measured(real, measured), notes)
    return Evaluation(verdict, figures.generated, figures.reference, settings, comparison, measured)


def measured_rows(channel_set: ChannelSet) -> ChannelSet:
    """An augmented set without its generated rows, and any other set as it is."""
    return channel_set[~channel_set.synthetic] if _is_mixed(channel_set) else channel_set


def _is_mixed(channel_set: ChannelSet) -> bool:
    return bool(channel_set.synthetic.any() and not channel_set.synthetic.all())


def _with_panels_of(generated: ChannelSet, real: ChannelSet) -> ChannelSet:
    """A file that says nothing of its arrays reads as a line, so a panel in either set wins."""
    panels = {
        name: getattr(generated, name)
        for name in ("rx_shape", "tx_shape")
        if len(getattr(generated, name)) > len(getattr(real, name))
    }
    return replace(real, **panels) if panels else real


def _share_measured(real: ChannelSet, measured: ChannelSet | None) -> float:
    """The share of the real users with a path who are, entry for entry, measured ones."""
    if measured is None:
        return 0.0
    sums = [each.channels.reshape(len(each), -1).sum(1)[each.has_path] for each in (real, measured)]
    return float(np.isin(*sums).mean())


def _judge(figures: Figures, share_measured: float, notes: list[str]) -> Verdict:
    ours, real = figures.generated, figures.reference
    faults, facts = _findings(ours, real)
    auc = max(ours.get("detector_auc", 0.0), ours.get("detector_auc_with_gain", 0.0))
    if "detector_auc" in ours:
        sentence = (
            f"A classifier tells generated from real with an AUC of {auc:.2f}, where 0.5 is not at "
            "all and 1 is always."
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
        return Verdict("differs", "poor", "The generated channels differ from real ones.", reasons)
    if auc > HARD_TO_TELL_AUC:
        headline = "The generated channels are close to real ones, but can be told apart."
        return Verdict("close", "fair", headline, reasons)
    return Verdict(
        "faithful", "good", "The generated channels are hard to tell from real.", reasons
    )


def _findings(ours: dict[str, float], real: dict[str, float]) -> tuple[list[str], list[str]]:
    """Sentences about the figures: those that count against the generated set, and the rest."""
    rules = {
        "peak_within_2": (
            lambda value, scale: value < PEAK_SHARE * scale,
            "The strongest beam is within two of the true one for {:.0%} of users; the nearest "
            "real user's is for {:.0%}.",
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
            lambda value, scale: value > scale + WIDEBAND_MARGIN,
            "The frequency correlations lie {:.2f} apart; in halves of the real set, {:.2f}.",
        ),
    }
    if ours.get("coverage_agreement", 1) < 1:
        rules["coverage_agreement"] = (
            lambda value, scale: value < scale - COVERAGE_MARGIN,
            "Coverage is right at {:.0%} of positions; the nearest real user's is at {:.0%}.",
        )
    faults: list[str] = []
    facts: list[str] = []
    for name, (is_fault, sentence) in rules.items():
        if name in ours:
            values = ours[name], real[name]
            (faults if is_fault(*values) else facts).append(sentence.format(*values))
    return faults, facts
