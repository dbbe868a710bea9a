"""The commands that fit models and use them: augment, fit, sample and predict."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chanforge.cli import options
from chanforge.cli.options import Device, Json, Normalise, OutDomain, Reading, Seed
from chanforge.generators.registry import DEFAULT_METHOD, METHODS
from chanforge.storage.atomic import atomic_path, check_output

if TYPE_CHECKING:
    from chanforge.dataset.channel_set import ChannelSet

logger = logging.getLogger(__name__)


def _setting(text: str, metavar: str, panel: str = "Fitting") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


_UNET = "Fitting the published U-Net (cddim, its ablations, flow)"

Measured = Annotated[Path, typer.Argument(help="Measured channels, with their positions.")]
ModelFile = Annotated[Path, typer.Argument(help="A model that `chanforge fit` wrote.")]
ChannelsOut = Annotated[Path, typer.Option(metavar="FILE", help="A .npz, .mat or .h5 to write.")]
Ring = Annotated[
    str | None,
    typer.Option(
        metavar="INNER,OUTER",
        help="Place users between these distances from the base station, in metres.",
    ),
]
MethodName = Annotated[str, _setting(f"One of: {', '.join(METHODS)}.", "NAME")]
Steps = Annotated[int | None, _setting("Training steps. Default: the method's own.", "N")]
BsSide = Annotated[
    str | None, _setting("The base station's side. Default: the one with more antennas.", "tx|rx")
]
BsPorts = Annotated[
    Path | None, _setting("A table of the base station's port coordinates.", "FILE")
]
Snr = Annotated[
    float | None, _setting("The SNR of the measured channels. Default: estimated.", "DB")
]
Size = Annotated[
    str | None, _setting("62k parameters, or the 15.6M of the authors.", "small|released", _UNET)
]
Sampler = Annotated[str | None, _setting("Default: ddim.", "ddim|ddpm", _UNET)]
SamplingSteps = Annotated[int | None, _setting("Default: 256, or 10 for flow.", "N", _UNET)]
PositionUnits = Annotated[
    str | None,
    typer.Option(metavar="UNITS", help="For unnamed columns of --at: metres, latlon or lonlat."),
]
PositionsName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The variable of --at, or its columns as X,Y,Z.")
]
_AT_HELP = "A table of positions, or any file that holds some."


@options.reads_channels
def augment(
    measured: Measured,
    count: Annotated[int, typer.Option(help="Users to write, the measured ones included.")],
    out: ChannelsOut,
    reading: Reading,
    ring: Ring = None,
    method: MethodName = DEFAULT_METHOD,
    steps: Steps = None,
    bs_side: BsSide = None,
    bs_ports: BsPorts = None,
    snr: Snr = None,
    size: Size = None,
    sampler: Sampler = None,
    sampling_steps: SamplingSteps = None,
    out_domain: OutDomain = "antenna",
    normalise: Normalise = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Learn the site, and write the measured channels followed by generated ones."""
    from chanforge.dataset.files import load
    from chanforge.dataset.saving import check_destination

    check_destination(out, [measured, reading.get("positions"), bs_ports], out_domain)
    radii = _radii(ring)
    channel_set = load(measured, **reading)

    from chanforge.workflows.augment import augment as run

    augmented = run(
        channel_set,
        count,
        method,
        ring=radii,
        seed=seed,
        device=device,
        steps=steps,
        bs_side=bs_side,
        bs_ports=bs_ports,
        snr=snr,
        size=size,
        sampler=sampler,
        sampling_steps=sampling_steps,
    )
    _write(augmented, out, out_domain, normalise)


@options.reads_channels
def fit(
    measured: Measured,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .safetensors file to write.")],
    reading: Reading,
    method: MethodName = DEFAULT_METHOD,
    steps: Steps = None,
    bs_side: BsSide = None,
    bs_ports: BsPorts = None,
    snr: Snr = None,
    size: Size = None,
    sampler: Sampler = None,
    sampling_steps: SamplingSteps = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Learn the site, and write a model for `sample` and `predict`."""
    from chanforge.dataset.files import load
    from chanforge.dataset.saving import check_extension

    check_output(out, [measured, reading.get("positions"), bs_ports])
    check_extension(out, "a model", ".safetensors")
    channel_set = load(measured, **reading)

    from chanforge.generators.model import fit as run

    model = run(
        channel_set,
        method,
        seed=seed,
        device=device,
        steps=steps,
        bs_side=bs_side,
        bs_ports=bs_ports,
        snr=snr,
        size=size,
        sampler=sampler,
        sampling_steps=sampling_steps,
    )
    model.save(out)
    logger.info(f"Wrote the model to {out}.")


def sample(
    model: ModelFile,
    out: ChannelsOut,
    count: Annotated[
        int | None, typer.Option(help="Users with a path, spread over the measured region.")
    ] = None,
    ring: Ring = None,
    at: Annotated[Path | None, typer.Option(metavar="POSITIONS", help=_AT_HELP)] = None,
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
    out_domain: OutDomain = "antenna",
    normalise: Normalise = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Generate channels: --count of them, or one --at each given position."""
    from chanforge.dataset.files import load_positions
    from chanforge.dataset.saving import check_destination

    check_destination(out, [model, at], out_domain)
    radii = _radii(ring)

    from chanforge.generators.model import load_model

    fitted = load_model(model, device=device)
    positions = (
        None
        if at is None
        else load_positions(at, fitted.description, position_units, positions_name)
    )
    generated = fitted.sample(count, at=positions, ring=radii, seed=seed)
    _write(generated, out, out_domain, normalise)


def predict(
    model: ModelFile,
    at: Annotated[Path, typer.Option(metavar="POSITIONS", help=_AT_HELP)],
    positions_name: PositionsName = None,
    position_units: PositionUnits = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CSV to write. Default: print it.")
    ] = None,
    top: Annotated[int, typer.Option(help="Beams to list for each position.")] = 3,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Give the chance of coverage, the expected gain and the likeliest beams at each position."""
    from chanforge.dataset.files import load_positions
    from chanforge.dataset.saving import check_extension

    if out is not None:
        check_output(out, [model, at])
        check_extension(out, "a CSV table", ".csv", ".txt")

    from chanforge.generators.model import load_model

    fitted = load_model(model, device=device)
    positions = load_positions(at, fitted.description, position_units, positions_name)
    prediction = fitted.predict(positions, top=top)
    if out is not None:
        with atomic_path(out) as partial, partial.open("w", newline="") as file:
            prediction.write_csv(file)
        logger.info(f"Wrote {len(prediction.positions):,} predictions to {out}.")
    if as_json:
        options.print_json(prediction.as_dict())
    elif out is None:
        prediction.write_csv(sys.stdout)


def _radii(ring: str | None) -> tuple[float, ...] | None:
    return None if ring is None else options.parse_numbers(ring, "--ring", "100,200")


def _write(channel_set: "ChannelSet", out: Path, domain: str, normalise: bool) -> None:
    channel_set.save(out, domain=domain, normalise=normalise)
    generated = channel_set.synthetic
    parts = {
        "measured": (~generated).sum(),
        "generated": generated.sum(),
        "with no path": (~channel_set.has_path).sum(),
    }
    counts = ", ".join(f"{count:,} {kind}" for kind, count in parts.items() if count)
    logger.info(f"Wrote {len(channel_set):,} users to {out}: {counts}.")
