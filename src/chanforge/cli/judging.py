"""The commands that judge generated data: evaluate, check, demo and reproduce."""

import logging
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chanforge.cli.groups import Group, grouped
from chanforge.cli.options import (
    Bearing,
    BsPorts,
    BsSide,
    Device,
    Json,
    Measured,
    Reading,
    Seed,
    Snr,
    Spacing,
    Tilt,
    UePorts,
    option,
)
from chanforge.cli.printing import print_json, printable

if TYPE_CHECKING:
    from chanforge.reporting.page import Judgement

logger = logging.getLogger(__name__)


Report = Annotated[Path | None, option("An .html report to write.", "FILE")]
Folder = Annotated[Path, option("The folder to write into.", "DIR")]


@dataclass(frozen=True, kw_only=True)
class Measuring(Group):
    """What real channels can't say of how they were measured."""

    bs_side: BsSide = None
    bs_ports: BsPorts = None
    ue_ports: UePorts = None
    snr: Snr = None

    @property
    def files(self) -> list[Path | None]:
        return [self.bs_ports, self.ue_ports]


@grouped
def evaluate(
    generated: Annotated[Path, typer.Argument(help="Generated channels, or an augmented set.")],
    real: Annotated[Path, typer.Argument(help="Real channels that the generator has not seen.")],
    reading: Reading,
    measuring: Measuring,
    measured: Annotated[Path | None, option("What the generator learned from.", "FILE")] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Compare generated channels with real ones.

    The reading options describe the files that chanforge didn't write.
    """
    from chanforge.dataset.loading import load_all
    from chanforge.workflows.evaluate import evaluate as run

    _check_report(report, [generated, real, measured, reading.positions, *measuring.files])
    truth, drawn, learned = load_all([real, generated, measured], **reading.given())
    _show(run(drawn, truth, learned, **measuring.given()), report, as_json)


@grouped
def check(
    measured: Measured,
    reading: Reading,
    measuring: Measuring,
    report: Report = None,
    as_json: Json = False,
    bearing: Bearing = None,
    tilt: Tilt = None,
    spacing: Spacing = None,
    steps: Annotated[int | None, option("Steps of fine-tuning in each fit.", "N")] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Say, from the measurements alone, whether to go ahead, and what would help most."""
    from chanforge.dataset.loading import load

    _check_report(report, [measured, reading.positions, *measuring.files])
    channel_set = load(measured, **reading.given())

    from chanforge.workflows.check import check as run

    settings = measuring.given()
    settings.update(bearing=bearing, tilt=tilt, spacing=spacing)
    result = run(channel_set, seed=seed, device=device, steps=steps, **settings)
    _show(result, report, as_json)


def demo(
    out: Folder = Path("chanforge-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another site.")] = 0,
    steps: Annotated[int | None, option("Steps of fine-tuning on the site.", "N")] = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Simulate 100 measurements, augment them, and judge the result against the true site."""
    from chanforge.reporting.pictures import example_beams
    from chanforge.reporting.terminal import profiles_text
    from chanforge.workflows.demo import REPORT
    from chanforge.workflows.demo import demo as run

    evaluation = run(out, seed=seed, device=device, steps=steps)
    if not as_json:
        print("\nPower in each of the base station's beams, at positions that were never measured:")
        print(profiles_text(example_beams(evaluation.comparison)), end="\n\n")
    _show(evaluation, None, as_json)
    logger.info(f"\nWrote the channels and a report to {out}. Open {out / REPORT} in a browser.")


@grouped
def reproduce(
    experiment: Annotated[
        str, typer.Argument(help="figure-5, -6, -7, -9, -11, table-1, ris-figure-3 or -4.")
    ],
    out: Folder,
    reading: Reading,
    size: Annotated[
        str,
        option("A laptop's or the paper's; medium is for figures 9 and 11.", "quick|medium|paper"),
    ] = "quick",
    data: Annotated[
        Path | None, option("A site to use in place of the built-in one.", "FILE")
    ] = None,
    test: Annotated[
        Path | None, option("Users to test on. Default: the rest of --data.", "FILE")
    ] = None,
    test_outside: Annotated[
        Path | None,
        option("Users outside the measured area. Default: the far half of --data.", "FILE"),
    ] = None,
    measured_users: Annotated[int | None, option("Users to learn from.", "N")] = None,
    tested_users: Annotated[int | None, option("Users to test on.", "N")] = None,
    steps: Annotated[int | None, option("Training steps for every trained method.", "N")] = None,
    as_json: Json = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Run an experiment of the paper. Run it again to continue after an interruption."""
    from chanforge.dataset.loading import load_all
    from chanforge.reporting.terminal import numbers_text
    from chanforge.workflows.reproduce import reproduce as run

    pool, inside, outside = load_all([data, test, test_outside], **reading.given())
    result = run(
        experiment,
        out,
        size=size,
        data=pool,
        test=inside,
        test_outside=outside,
        measured_users=measured_users,
        tested_users=tested_users,
        steps=steps,
        seed=seed,
        device=device,
    )
    if as_json:
        print_json({"numbers": result.numbers, "settings": result.settings})
    elif text := numbers_text(result.numbers):
        print(text)
    logger.info(f"Wrote {', '.join(map(str, result.files))}.")


def _check_report(report: Path | None, inputs: list[Path | None]) -> None:
    from chanforge.reporting.page import check_report_path

    if report is not None:
        check_report_path(report, inputs)


def _show(result: "Judgement", report: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(result.to_json())
    else:
        print(printable(str(result)))
    if report is not None:
        result.save_report(report, shlex.join(["chanforge", *sys.argv[1:]]))
        logger.info(f"Wrote the report to {report}.")
