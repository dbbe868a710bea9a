"""The `simulate` command."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from chanforge.cli.options import (
    ChannelsOut,
    PositionsName,
    PositionUnits,
    Ring,
    option,
    radii,
    switch,
)
from chanforge.cli.requests import Interval, Routes, Snapshots, Speed

logger = logging.getLogger(__name__)

_BAND, _URBAN, _CEILING = "The band", "The urban site", "The ceiling site"


def simulate(
    out: ChannelsOut,
    count: Annotated[int | None, option("Users to place on the site.")] = None,
    ring: Ring = None,
    at: Annotated[Path | None, option("Positions, in place of --count.", "POSITIONS")] = None,
    routes: Routes = None,
    speed: Speed = None,
    snapshots: Snapshots = None,
    interval: Interval = None,
    site: Annotated[str, option("The kind of site.", "urban|ceiling")] = "urban",
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another site.")] = 0,
    users_seed: Annotated[int, typer.Option(min=0, help="Other users on the same site.")] = 0,
    carrier_hz: Annotated[float | None, option("Default: 28e9, or 2.6e9.", "HZ", _BAND)] = None,
    subcarriers: Annotated[int | None, option("Default: 1.", "N", _BAND)] = None,
    subcarrier_spacing_hz: Annotated[float | None, option("Default: 2.5e6.", "HZ", _BAND)] = None,
    tx: Annotated[
        str | None, option("The base station's array. Default: 32.", "ROWSxCOLUMNS", _URBAN)
    ] = None,
    rx: Annotated[
        str | None, option("The user's array. Default: 4.", "ROWSxCOLUMNS", _URBAN)
    ] = None,
    spacing: Annotated[
        float | None, option("At the base station. Default: 0.5.", "WAVELENGTHS", _URBAN)
    ] = None,
    bearing: Annotated[
        float | None, option("The array's azimuth, from x towards y.", "DEGREES", _URBAN)
    ] = None,
    tilt: Annotated[float | None, option("Its tilt downwards.", "DEGREES", _URBAN)] = None,
    roll: Annotated[float | None, option("Its turn about boresight.", "DEGREES", _URBAN)] = None,
    bs_ports: Annotated[
        Path | None, option("Any array, as port coordinates in wavelengths.", "FILE", _URBAN)
    ] = None,
    ue_ports: Annotated[
        Path | None, option("The same for the user's array.", "FILE", _URBAN)
    ] = None,
    k_factor_db: Annotated[
        float | None, option("The median K-factor. Default: 2.7.", "DB", _URBAN)
    ] = None,
    antennas: Annotated[int | None, option("Default: 40.", "N", _CEILING)] = None,
    step: Annotated[
        float | None, option("Between measurements. Default: 0.2.", "WAVELENGTHS", _CEILING)
    ] = None,
    with_ports: Annotated[
        bool, switch("--with-ports", "Store the antennas' places with the channels.", _CEILING)
    ] = False,
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
) -> None:
    """Write the true channels of a built-in site."""
    from chanforge.dataset.loading import load_positions
    from chanforge.dataset.saving import check_destination
    from chanforge.simulation.simulator import simulate as run

    check_destination(out, [at, routes, bs_ports, ue_ports])
    channel_set = run(
        count,
        at=None if at is None else load_positions(at, None, position_units, positions_name),
        ring=radii(ring),
        routes=routes,
        speed=speed,
        snapshots=snapshots,
        interval=interval,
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
        ue_ports=ue_ports,
        k_factor_db=k_factor_db,
        antennas=antennas,
        step=step,
        with_ports=with_ports or None,
    )
    channel_set.save(out)
    moving = len(channel_set.route_rows())
    rows = f"snapshots of {moving:,} routes" if moving else "users"
    logger.info(f"Wrote {len(channel_set):,} {rows} to {out}.")
