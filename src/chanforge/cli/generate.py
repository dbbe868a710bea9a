"""The commands that fit models and use them: augment, fit, sample and predict."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chanforge.cli.groups import Group, grouped
from chanforge.cli.options import (
    FITTING,
    Bearing,
    BsPorts,
    BsSide,
    ChannelsOut,
    Device,
    Json,
    Measured,
    ModelOut,
    Normalise,
    OutDomain,
    PositionsName,
    PositionUnits,
    Reading,
    Resuming,
    Ring,
    Seed,
    Snr,
    Spacing,
    Tilt,
    UePorts,
    check_extension,
    check_model_output,
    option,
    radii,
    switch,
)
from chanforge.cli.printing import print_json
from chanforge.cli.requests import AT_HELP, PATTERNS, RigOptions, UserOptions, pattern_files
from chanforge.methods import DEFAULT_METHOD, METHODS
from chanforge.storage.atomic import atomic_path, check_output

if TYPE_CHECKING:
    from chanforge.sampling.writing import Written

logger = logging.getLogger(__name__)

_UNET = "Fitting the published U-Net (cddim, its ablations, flow)"

ModelFile = Annotated[Path, typer.Argument(help="A model that `chanforge fit` wrote.")]
Alone = Annotated[bool, switch("--alone", "Under torchrun, share no work with other processes.")]


@dataclass(frozen=True, kw_only=True)
class Fitting(Group):
    """The keywords of `chanforge.fit`."""

    method: Annotated[str, option(f"One of: {', '.join(METHODS)}.", "NAME", FITTING)] = (
        DEFAULT_METHOD
    )
    steps: Annotated[
        int | None,
        option("Steps of fine-tuning on the site, or of another method's training.", "N", FITTING),
    ] = None
    bs_side: BsSide = None
    bs_ports: BsPorts = None
    ue_ports: UePorts = None
    bearing: Bearing = None
    tilt: Tilt = None
    spacing: Spacing = None
    bs_pattern: Annotated[
        str | None, option("The base station's elements, to take out.", PATTERNS, FITTING)
    ] = None
    ue_pattern: Annotated[
        str | None, option("The user's elements, to take out.", PATTERNS, FITTING)
    ] = None
    snr: Snr = None
    size: Annotated[
        str | None, option("62k parameters, or the 15.6M of the authors.", "small|released", _UNET)
    ] = None
    sampler: Annotated[str | None, option("Default: ddim.", "ddim|ddpm", _UNET)] = None
    sampling_steps: Annotated[int | None, option("Default: 256, or 10 for flow.", "N", _UNET)] = (
        None
    )
    seed: Seed = 0
    device: Device = None

    def inputs(self) -> list[Path | None]:
        return [self.bs_ports, self.ue_ports, *pattern_files(self.bs_pattern, self.ue_pattern)]


@grouped
def augment(
    *,
    measured: Measured,
    count: Annotated[int, option("Users to write, the measured ones included.")],
    out: ChannelsOut,
    ring: Ring = None,
    out_domain: OutDomain = "antenna",
    normalise: Normalise = False,
    fitting: Fitting,
    alone: Alone = False,
    resuming: Resuming,
    reading: Reading,
) -> None:
    """Learn the site, and write the measured channels followed by generated ones."""
    from chanforge.dataset.loading import load
    from chanforge.dataset.saving import check_destination

    inputs = [measured, reading.positions, *fitting.inputs()]
    check_destination(out, inputs)
    distances = radii(ring)
    with resuming.keeping(out, inputs):
        channel_set = load(measured, **reading.given())

        from chanforge.workflows.augment import augment_to

        written = augment_to(
            out,
            channel_set,
            count,
            ring=distances,
            domain=out_domain,
            normalise=normalise,
            distributed=not alone,
            **fitting.given(),
        )
    _say_written(written, out)


@grouped
def fit(
    *,
    measured: Measured,
    out: ModelOut,
    fitting: Fitting,
    alone: Alone = False,
    resuming: Resuming,
    reading: Reading,
) -> None:
    """Learn the site, and write a model for `sample` and `predict`."""
    from chanforge.dataset.loading import load

    inputs = [measured, reading.positions, *fitting.inputs()]
    check_model_output(out, inputs)
    with resuming.keeping(out, inputs):
        channel_set = load(measured, **reading.given())

        from chanforge.model import fit as run

        # Under torchrun each process saves: the same file, whole, or else one of its own.
        run(channel_set, **fitting.given(), distributed=not alone).save(out)
    logger.info(f"Wrote the model to {out}.")


@grouped
def sample(
    *,
    model: ModelFile,
    out: ChannelsOut,
    users: UserOptions,
    mean: Annotated[
        bool, switch("--mean", "Write the expected channel at each position, not a draw.")
    ] = False,
    hardware: RigOptions,
    out_domain: OutDomain = "antenna",
    normalise: Normalise = False,
    seed: Seed = 0,
    device: Device = None,
    alone: Alone = False,
) -> None:
    """Generate channels: --count of them, one --at each position, or along routes."""
    from chanforge.dataset.saving import check_destination

    check_destination(out, [model, *users.inputs(), *hardware.inputs()])

    from chanforge.model import load_model

    fitted = load_model(model, device=device)
    written = fitted.sample_to(
        out,
        mean=mean,
        seed=seed,
        domain=out_domain,
        normalise=normalise,
        distributed=not alone,
        **users.keywords(fitted.description),
        **hardware.given(),
    )
    along_routes = users.routes is not None or users.snapshots is not None
    _say_written(written, out, "snapshots" if along_routes else "users")


@grouped
def predict(
    *,
    model: ModelFile,
    at: Annotated[Path, option(AT_HELP, "POSITIONS")],
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
    out: Annotated[Path | None, option("The CSV to write. Default: print it.", "FILE")] = None,
    top: Annotated[int, option("Beams to list for each position.")] = 3,
    hardware: RigOptions,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Give the chance of coverage, the expected gain and the likeliest beams at each position."""
    from chanforge.dataset.loading import load_positions

    if out is not None:
        check_output(out, [model, at, *hardware.inputs()])
        check_extension(out, "a CSV table", ".csv", ".txt")

    from chanforge.model import load_model

    fitted = load_model(model, device=device)
    positions = load_positions(at, fitted.description, position_units, positions_name)
    prediction = fitted.predict(positions, top=top, **hardware.given())
    if out is not None:
        with atomic_path(out) as partial, partial.open("w", newline="") as file:
            prediction.write_csv(file)
        logger.info(f"Wrote {len(prediction.positions):,} predictions to {out}.")
    if as_json:
        print_json(prediction.as_dict())
    elif out is None:
        prediction.write_csv(sys.stdout)


def _say_written(written: "Written", out: Path, rows: str = "users") -> None:
    parts = {
        "measured": written.users - written.generated,
        "generated": written.generated,
        "with no path": written.without_path,
    }
    counts = ", ".join(f"{count:,} {kind}" for kind, count in parts.items() if count)
    logger.info(f"Wrote {written.users:,} {rows} to {out}: {counts}.")
    if written.shards:
        logger.info(
            f"It is the index of {len(written.shards)} shards beside it: keep them together."
        )
