"""`chanforge.evaluate`: how well generated channels stand in for real ones."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.splitting import is_mixed, measured_rows
from chanforge.metrics.beams import peak_cdf
from chanforge.metrics.catalogue import FIGURES
from chanforge.metrics.comparison import Comparison, require_same_layout
from chanforge.reporting.content import Table, Verdict
from chanforge.storage.atomic import PathLike
from chanforge.workflows.evaluate_verdict import judge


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
    if is_mixed(generated):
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
    verdict = judge(figures, _share_measured(real, measured), notes)
    return Evaluation(verdict, figures.generated, figures.reference, settings, comparison, measured)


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
