"""The command that hands a model's paths to other tools."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from chanforge.cli.generate import ModelFile
from chanforge.cli.groups import grouped
from chanforge.cli.options import Device, Seed, option
from chanforge.cli.requests import RigOptions, UserOptions

logger = logging.getLogger(__name__)

_KINDS = "A .npz, .mat or .h5 file of paths, or a DeepMIMO 4 scenario folder."


@grouped
def export(
    *,
    model: ModelFile,
    out: Annotated[Path, option("The file or folder to write.", "PLACE")],
    to: Annotated[str, typer.Option("--as", help=_KINDS, metavar="paths|deepmimo")] = "paths",
    users: UserOptions,
    hardware: RigOptions,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Write the paths behind `sample`'s channels, for MATLAB, DeepMIMO or your own code."""
    from chanforge.exchange.export import check_export
    from chanforge.model import load_model

    check_export(out, to, [model, *users.inputs(), *hardware.inputs()])
    fitted = load_model(model, device=device)
    request = users.keywords(fitted.description) | hardware.given()
    rows = fitted.export(out, to=to, seed=seed, **request)
    kind = "users" if users.routes is None and users.snapshots is None else "snapshots"
    logger.info(f"Wrote the paths of {rows:,} {kind} to {out}.")
