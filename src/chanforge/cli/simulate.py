"""The `simulate` command."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from chanforge.cli.generate import ChannelsOut, PositionsName, PositionUnits, Ring
from chanforge.cli.options import parse_numbers

logger = logging.getLogger(__name__)


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


_BAND, _URBAN, _CEILING = "The band", "The urban site", "The ceiling site"


def simulate(
    out: ChannelsOut,
    count: Annotated[int | None, typer.Option(help="Users to place on the site.")] = None,
    ring: Ring = None,
    at: Annotated[
        Path | None, typer.Option(metavar="POSITIONS", help="Positions, in place of --count.")
    ] = None,
    site: Annotated[str, typer.Option(metavar="urban|ceiling", help="The kind of site.")] = "urban",
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another site.")] = 0,
    users_seed: Annotated[int, typer.Option(min=0, help="Other users on the same site.")] = 0,
    carrier_hz: Annotated[float | None, _option(_BAND, "HZ", "Default: 28e9, or 2.6e9.")] = None,
    subcarriers: Annotated[int | None, _option(_BAND, "N", "Default: 1.")] = None,
    subcarrier_spacing_hz: Annotated[float | None, _option(_BAND, "HZ", "Default: 2.5e6.")] = None,
    tx: Annotated[
        str | None, _option(_URBAN, "ROWSxCOLUMNS", "The base station's array. Default: 32.")
    ] = None,
    rx: Annotated[
        str | None, _option(_URBAN, "ROWSxCOLUMNS", "The user's array. Default: 4.")
    ] = None,
    spacing: Annotated[
        float | None, _option(_URBAN, "WAVELENGTHS", "At the base station. Default: 0.5.")
    ] = None,
    bearing: Annotated[
        float | None, _option(_URBAN, "DEGREES", "The array's azimuth, from x towards y.")
    ] = None,
    tilt: Annotated[float | None, _option(_URBAN, "DEGREES", "Its tilt downwards.")] = None,
    roll: Annotated[float | None, _option(_URBAN, "DEGREES", "Its turn about boresight.")] = None,
    bs_ports: Annotated[
        Path | None, _option(_URBAN, "FILE", "Any array, as port coordinates in wavelengths.")
    ] = None,
    k_factor_db: Annotated[
        float | None, _option(_URBAN, "DB", "The median K-factor. Default: 2.7.")
    ] = None,
    antennas: Annotated[int | None, _option(_CEILING, "N", "Default: 40.")] = None,
    step: Annotated[
        float | None, _option(_CEILING, "WAVELENGTHS", "Between measurements. Default: 0.2.")
    ] = None,
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
) -> None:
    """Write the true channels of a built-in site."""
    from chanforge.dataset.files import load_positions
    from chanforge.dataset.saving import check_destination
    from chanforge.simulation.simulator import simulate as run

    check_destination(out, [at, bs_ports])
    channel_set = run(
        count,
        at=None if at is None else load_positions(at, None, position_units, positions_name),
        ring=None if ring is None else parse_numbers(ring, "--ring", "100,200"),
        site=site,
        seed=seed,
        users_seed=users_seed,
        carrier_hz=carrier_hz,
        subcarriers=subcarriers,
        subcarrier_spacing_hz=subcarrier_spacing_hz,
        tx=tx,
        rx=rx,
        spacing=spacing,
        bearing=bearing,
        tilt=tilt,
        roll=roll,
        bs_ports=bs_ports,
        k_factor_db=k_factor_db,
        antennas=antennas,
        step=step,
    )
    channel_set.save(out)
    logger.info(f"Wrote {len(channel_set):,} users to {out}.")
