"""`chanforge.evaluate`: how well generated channels stand in for real ones."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import as_channel_set
from chanforge.dataset.splitting import is_mixed, measured_rows
from chanforge.metrics.beams import peak_cdf
from chanforge.metrics.catalogue import FIGURES
from chanforge.metrics.comparison import ComparedFigures, Comparison, require_same_layout
from chanforge.plotting.picture import Picture
from chanforge.reporting.content import FigureTable, Verdict
from chanforge.reporting.page import Judgement
from chanforge.workflows.described_sets import ENDS, described_set, plain_settings
from chanforge.workflows.evaluate_verdict import judge


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Judgement):
    """`figures` are the generated set's, and `reference` what real data scores against itself."""

    verdict: Verdict
    figures: dict[str, float]
    reference: dict[str, float]
    settings: dict[str, Any]
    comparison: Comparison
    measured: ChannelSet | None
    # A site model, whose map then opens the report.
    model: Any = None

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

    def table(self) -> FigureTable:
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
        return FigureTable(("Generated", "Real against real"), rows, f"{caption}.")

    def title(self) -> str:
        return f"{self.settings['generated']} against {self.settings['real']}"

    def pictures(self) -> list[Picture]:
        from chanforge.reporting.pictures import comparison_pictures

        maps = [] if self.model is None else [self.model.plot().picture()]
        return [*maps, *comparison_pictures(self.comparison, self.measured)]


def evaluate(
    generated: Any,
    real: Any,
    measured: Any = None,
    *,
    bs_side: str | None = None,
    bs_ports: Any = None,
    ue_ports: Any = None,
    snr: Any = None,
) -> Evaluation:
    """Compare `generated` with `real` channels that the generator has not seen.

    Each set is a `ChannelSet`, a file or a list of them.

    Args:
        generated: at the real users' positions for every figure, or elsewhere for the
            distribution figures. Of an augmented set, only the generated rows are judged.
        real: held-out channels of the same site.
        measured: what the generator learned from, for the share of copies. By default, the
            measured rows of an augmented set.
        bs_side: "tx" or "rx". By default, the side with more antennas.
        bs_ports, ue_ports: each end's table of ports. Beams follow the line or panel that it forms.
        snr: of the real channels, in dB. By default it is estimated; `inf` says they are clean.
    """
    ends = {"bs_side": bs_side, "bs_ports": bs_ports, "ue_ports": ue_ports}
    generated = as_channel_set(generated, "The generated channels")
    real = described_set(real, "The real channels", **ends)
    measured = None if measured is None else as_channel_set(measured, "The measurements")
    notes = []
    if is_mixed(generated):
        notes.append(f"Only the generated rows of {generated.source} were judged.")
        measured = generated if measured is None else measured
        generated = generated[generated.synthetic]
    if real.synthetic.all():
        notes.append(
            f"{real.source} is itself generated, so this says nothing about the real site."
        )
    require_same_layout(generated, real)
    real = _with_arrays_of(generated, measured_rows(real))
    if measured is not None:
        require_same_layout(measured, real)
        measured = measured_rows(measured).in_frame_of(real)

    comparison = Comparison(generated.in_frame_of(real), real, snr)
    figures = comparison.figures(measured)
    notes += _limits(comparison, figures)
    if measured is None:
        notes.append("Copies were not looked for: that needs the measurements (--measured).")
    settings = {
        "generated": generated.source,
        "real": real.source,
        "measured": None if measured is None else measured.source,
        "generated_users": len(comparison.generated.users),
        "real_users": len(comparison.real.users),
        "bs_side": "rx" if comparison.view.uplink else "tx",
    }
    settings |= plain_settings(ends | {"snr": snr})
    verdict = judge(figures, comparison.has_beams, _share_measured(real, measured), notes)
    return Evaluation(verdict, figures.generated, figures.reference, settings, comparison, measured)


def _limits(comparison: Comparison, figures: ComparedFigures) -> list[str]:
    """What was judged differently, or not at all, and why."""
    notes = []
    if comparison.noise is not None:
        notes.append(
            f"The real channels hold noise (an SNR of {comparison.noise.snr_db:.0f} dB for the "
            "median user), so generated ones were judged with as much."
        )
    if not comparison.paired:
        judged = "were compared by their distributions"
        if "position_skill" in figures.generated:
            judged += " and, for position, by their nearest users"
        else:
            judged += ", and position was not judged"
        notes.append(
            f"The sets don't share their positions, so they {judged}. For every figure, generate "
            "at the real users' positions (sample --at)."
        )
    if max(comparison.view.bs_shape) > 1 and not comparison.has_beams:
        notes.append(
            "No DFT beam fits these channels well, so read similarity and beam_efficiency, not "
            "the peak figures."
        )
    real = comparison.motions[1]
    if "time_coherence_distance" in figures.generated:
        if not real.keeps_phase:
            notes.append(
                "The real snapshots keep no common phase from one to the next, so time was judged "
                "without it, and Doppler not at all."
            )
    elif len(real):
        notes.append(
            "Time was not judged: that needs several routes in both sets, at a like speed and "
            "interval (sample --routes)."
        )
    return notes


def _with_arrays_of(generated: ChannelSet, real: ChannelSet) -> ChannelSet:
    """A file that says nothing of its arrays reads as lines, so what the other set says counts."""
    known = {
        name: getattr(generated, name)
        for name in ("rx_shape", "tx_shape")
        if len(getattr(generated, name)) > len(getattr(real, name))
    }
    if all(getattr(real, name) is None for name in ENDS):
        known |= {name: end for name in ENDS if (end := getattr(generated, name)) is not None}
    return replace(real, **known) if known else real


def _share_measured(real: ChannelSet, measured: ChannelSet | None) -> float:
    """The share of the real users with a path who are, entry for entry, measured ones."""
    if measured is None:
        return 0.0
    sums = [each.channels.reshape(len(each), -1).sum(1)[each.has_path] for each in (real, measured)]
    return float(np.isin(*sums).mean())
