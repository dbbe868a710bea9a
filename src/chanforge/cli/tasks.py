"""`chanforge task`: train what channels are generated for, and score it on real ones."""

import logging
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from chanforge.cli.groups import grouped
from chanforge.cli.options import option, options_of
from chanforge.cli.printing import print_json
from chanforge.cli.task_runs import (
    TaskRun,
    given_settings,
    run_tasks,
    show_figures,
    task_command,
)
from chanforge.tasks.settings import (
    AlignmentSettings,
    BeamPredictionSettings,
    ChannelPredictionSettings,
    CompressionSettings,
    FeedbackSettings,
)

logger = logging.getLogger(__name__)

app = typer.Typer(no_args_is_help=True, help="Train for a task, and score it on real channels.")

FeedbackOptions: Any = options_of(FeedbackSettings)


@dataclass(frozen=True, kw_only=True)
class RunWithPorts(TaskRun):
    bs_ports: Annotated[
        Path | None, option("A table of the base station's ports, for the references.", "FILE")
    ] = None

    def scoring(self) -> dict[str, Any]:
        return super().scoring() | {"bs_ports": self.bs_ports}


@app.command()
@grouped
def feedback(
    run: RunWithPorts,
    options: FeedbackOptions,
    plot: Annotated[Path | None, option("A .png of SGCS against the payload.", "FILE")] = None,
    report: Annotated[Path | None, option("An .html report with that curve.", "FILE")] = None,
) -> None:
    """Learn a codebook for CSI feedback, and report its SGCS beside Type I and eType II."""
    from chanforge.reporting.page import check_report_path
    from chanforge.workflows.feedback_curve import FeedbackCurve, check_plot_path, checked_payloads

    settings = given_settings(FeedbackSettings, options)
    variants = {"": settings}
    if "payload" in settings:
        payloads = checked_payloads(settings["payload"])
        variants = {f"-{n}" * (len(payloads) > 1): settings | {"payload": n} for n in payloads}
    if plot is not None:
        check_plot_path(plot, [*run.inputs(settings), run.out])
    if report is not None:
        check_report_path(report, [*run.inputs(settings), run.out])

    results = run_tasks("feedback", run, variants)
    curve = FeedbackCurve.of(results, train=run.train, test=run.test, **run.scoring())
    if len(results) == 1:
        show_figures(results[0].figures, run.as_json)
    elif run.as_json:
        print_json(curve.to_json())
    else:
        print(curve)
    if plot is not None:
        curve.plot(plot)
        logger.info(f"Wrote the curve to {plot}.")
    if report is not None:
        curve.save_report(report, shlex.join(["chanforge", *sys.argv[1:]]))
        logger.info(f"Wrote the report to {report}.")
    elif plot is None and len(results) > 1:
        logger.info("For the curve as a picture, add --plot curve.png or --report curve.html.")


app.command("compression")(
    task_command(
        "compression",
        CompressionSettings,
        "Train CRNet to compress whole channels, and report its NMSE and SGCS.",
        RunWithPorts,
    )
)
app.command("alignment")(
    task_command(
        "alignment",
        AlignmentSettings,
        "Train the grid-free beam alignment engine, and report its SNR beside four references.",
    )
)
app.command("prediction")(
    task_command(
        "prediction",
        ChannelPredictionSettings,
        "Predict a moving user's channel from noisy snapshots, and report its SGCS and NMSE.",
    )
)
app.command("beam-prediction")(
    task_command(
        "beam-prediction",
        BeamPredictionSettings,
        "Learn the best beam of set A, now or --ahead, from the powers of set B.",
    )
)
