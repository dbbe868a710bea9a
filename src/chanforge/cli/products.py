"""The commands that put a site model to work: estimate, locate, map and plan."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chanforge.cli.generate import ModelFile
from chanforge.cli.groups import grouped
from chanforge.cli.options import (
    ChannelsOut,
    Device,
    Json,
    PositionsName,
    PositionUnits,
    Reading,
    check_extension,
    option,
    switch,
)
from chanforge.cli.printing import print_json
from chanforge.storage.atomic import check_distinct, check_output

if TYPE_CHECKING:
    from chanforge.localisation.locate import Locations
    from chanforge.mapping.planning import Plan
    from chanforge.model import Model

logger = logging.getLogger(__name__)

TableOut = Annotated[Path | None, option("The CSV to write. Default: print it.", "FILE")]


def estimate(
    model: ModelFile,
    observed: Annotated[
        Path,
        typer.Argument(help="A file with observed, mask, noise_variance and, if known, positions."),
    ],
    out: ChannelsOut,
    method: Annotated[
        str, option("lmmse and ls are baselines, blind to position.", "site|lmmse|ls")
    ] = "site",
    noise_variance: Annotated[
        float | None, option("The noise power of one entry, instead of the file's.", "POWER")
    ] = None,
    positions: Annotated[
        Path | None, option("The users' rough positions, instead of the file's.", "FILE")
    ] = None,
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
    steps: Annotated[
        int | None, option("To train the estimator for. Default: a minute or two.", "N")
    ] = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Estimate whole channels from noisy observations of some ports and subcarriers."""
    from chanforge.dataset.saving import check_destination

    check_destination(out, [model, observed, positions])
    fitted = _loaded(model, device)
    described = positions or (observed if positions_name or position_units else None)
    places = _positions(described, fitted, position_units, positions_name)
    result = fitted.estimate(
        observed, noise_variance=noise_variance, positions=places, method=method, steps=steps
    )
    result.save(out)
    logger.info(
        f"Wrote {len(result):,} channels to {out}. Their expected NMSE is "
        f"{result.expected_nmse_db:.1f} dB."
    )
    if as_json:
        figures = {"expected_nmse_db": result.expected_nmse_db, "misfit_share": result.misfit_share}
        print_json({"users": len(result), "method": method} | figures)


@grouped
def locate(
    *,
    model: ModelFile,
    channels: Annotated[Path, typer.Argument(help="The channels of the users to be found.")],
    out: TableOut = None,
    ignore_gain: Annotated[
        bool, switch("--ignore-gain", "For channels that were normalised, or taken with AGC.")
    ] = False,
    as_json: Json = False,
    device: Device = None,
    reading: Reading,
) -> None:
    """Find each channel's position, and a radius that holds the truth nine times in ten."""
    from chanforge.dataset.loading import load

    _check_table(out, [model, channels, reading.positions])
    users = load(channels, **reading.given())
    found = _loaded(model, device).locate(users, ignore_gain=ignore_gain)
    figures = found.summary()
    logger.info(
        f"Located {figures['located']:,} of {len(found):,} users, with a median radius of "
        f"{figures['median_radius_m']:.3g} m."
    )
    if found.errors_m is not None:
        logger.info(
            f"Against the positions that came with them, the median error is "
            f"{figures['median_error_m']:.3g} m, and {figures['within_radius']:.0%} lie within "
            "their radius."
        )
    _give_table(found, out, figures if as_json else None)


def draw_map(
    model: ModelFile,
    out: Annotated[Path, option("A .png, .svg or .pdf to write.", "FILE")],
    grid: Annotated[
        Path | None, option("Also write the figures, as .csv, .npz, .mat or .h5.", "FILE")
    ] = None,
    step: Annotated[
        float | None, option("The side of a cell. Default: about 4,000 cells.", "METRES")
    ] = None,
    height: Annotated[
        float | None, option("The users' height. Default: as measured nearby.", "METRES")
    ] = None,
    device: Device = None,
) -> None:
    """Draw the site: coverage, gain and its uncertainty, best beam, delay spread and sources."""
    from chanforge.mapping.site_grid import check_grid_suffix

    if grid is not None:
        check_output(grid, [model])
        check_grid_suffix(grid)
    drawn = _loaded(model, device).plot(out, step=step, height=height)
    logger.info(f"Wrote the map to {out}.")
    if grid is not None:
        drawn.grid.save(grid)
        logger.info(f"Wrote its figures, for cells of {drawn.grid.step_m:.3g} m, to {grid}.")


def plan(
    model: ModelFile,
    count: Annotated[int, option("How many positions to measure next.")],
    among: Annotated[
        Path | None, option("Choose among these. Default: the measured region.", "POSITIONS")
    ] = None,
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
    out: TableOut = None,
    picture: Annotated[
        Path | None,
        typer.Option(
            "--map", help="Also draw them on the map: .png, .svg or .pdf.", metavar="FILE"
        ),
    ] = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Say where to measure next, the most useful position first."""
    _check_table(out, [model, among])
    if picture is not None and out is not None:
        check_distinct(picture, out, "the map and the table")
    if picture is not None:
        check_output(picture, [model, among])
    fitted = _loaded(model, device)
    planned = fitted.plan(count, among=_positions(among, fitted, position_units, positions_name))
    before, after = planned.mean_gap_m
    logger.info(
        f"These {len(planned):,} positions bring the mean distance to a measurement from "
        f"{before:.3g} m down to {after:.3g} m."
    )
    if picture is not None:
        fitted.plot(picture, plan=planned)
        logger.info(f"Wrote the map to {picture}.")
    figures = {"rows": planned.rows, "mean_gap_m": planned.mean_gap_m}
    _give_table(planned, out, figures if as_json else None)


def _loaded(path: Path, device: str | None) -> "Model":
    from chanforge.model import load_model

    return load_model(path, device=device)


def _positions(path: Path | None, model: "Model", units: str | None, name: str | None) -> Any:
    from chanforge.dataset.loading import load_positions

    return None if path is None else load_positions(path, model.description, units, name)


def _check_table(out: Path | None, inputs: list[Path | None]) -> None:
    if out is not None:
        check_output(out, inputs)
        check_extension(out, "a CSV table", ".csv", ".txt")


def _give_table(
    result: "Locations | Plan", out: Path | None, figures: dict[str, Any] | None
) -> None:
    """To the file, and to standard output as JSON if there are `figures`, or else as CSV."""
    from chanforge.priors.place_tables import write_columns

    if out is not None:
        result.save(out)
        logger.info(f"Wrote {len(result):,} rows to {out}.")
    if figures is not None:
        print_json(figures | result.columns())
    elif out is None:
        write_columns(sys.stdout, result.columns())
