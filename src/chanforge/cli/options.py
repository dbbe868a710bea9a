"""Options that several commands share, declared once."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from chanforge.cli.groups import Group
from chanforge.errors import InputError
from chanforge.storage.atomic import check_distinct, check_output

_OTHER_SUFFIXES = ".npy .safetensors .pt .pth .pkl .csv .tsv .txt .xlsx .json .html .png .svg .pdf"


def option(text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


def switch(flag: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=panel)


FITTING = "Fitting"
_FILES, _PATHS = "Reading files", "Reading paths (DeepMIMO, QuaDRiGa, Sionna's cir)"
_RESUMING = "Resuming after an interruption"

Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same output.")]
Device = Annotated[str | None, option("cpu, cuda or cuda:N. Default: CUDA where there is one.")]
Json = Annotated[bool, switch("--json", "Print the result as one JSON object.")]
Measured = Annotated[Path, typer.Argument(help="Measured channels, with their positions.")]
ModelOut = Annotated[Path, option("The .safetensors file to write.", "MODEL")]
ChannelsOut = Annotated[Path, option("A .npz, .mat or .h5 to write.", "FILE")]
OutDomain = Annotated[str, option("Write channels as antenna, beamspace or paper.", "NAME")]
Normalise = Annotated[
    bool, switch("--normalise", "Divide each written channel by its largest magnitude.")
]
Ring = Annotated[
    str | None,
    option("Place users between these distances from the base station, in metres.", "INNER,OUTER"),
]
PositionUnits = Annotated[
    str | None, option("For unnamed columns of --at: metres, mm, cm, latlon or lonlat.", "UNITS")
]
PositionsName = Annotated[
    str | None, option("The variable of --at, or its columns as X,Y,Z.", "NAME")
]
BsSide = Annotated[
    str | None,
    option("The base station's side. Default: the one with more antennas.", "tx|rx", FITTING),
]
BsPorts = Annotated[
    Path | None, option("A table of the base station's port coordinates.", "FILE", FITTING)
]
UePorts = Annotated[Path | None, option("A table of the user's port coordinates.", "FILE", FITTING)]
Snr = Annotated[
    float | None, option("The SNR of the measured channels. Default: estimated.", "DB", FITTING)
]


@dataclass(frozen=True, kw_only=True)
class Reading(Group):
    """The keywords of `chanforge.load`. `positions` is one of the command's inputs."""

    positions: Annotated[
        Path | None, option("A table or array with the users' positions.", "FILE", _FILES)
    ] = None
    axes: Annotated[
        str | None, option("The order of the axes, such as rx,tx,users.", "NAMES", _FILES)
    ] = None
    channels_name: Annotated[
        str | None,
        option("The variable with the channels, or its two parts as A,B.", "NAME", _FILES),
    ] = None
    parts: Annotated[
        str | None,
        option("What two real parts are: real,imag or linear|db,radians|degrees.", "A,B", _FILES),
    ] = None
    positions_name: Annotated[
        str | None, option("The variable with the positions.", "NAME", _FILES)
    ] = None
    position_units: Annotated[
        str | None,
        option("For unnamed coordinates: metres, mm, cm, latlon or lonlat.", "UNITS", _FILES),
    ] = None
    position_order: Annotated[
        str | None,
        option("Where a table's rows are numbered out of order.", "listed|numbered", _FILES),
    ] = None
    domain: Annotated[
        str | None, option("The file's domain: antenna, beamspace or paper.", "NAME", _FILES)
    ] = None
    tx: Annotated[str | None, option("The transmit array, such as 32 or 4x4.", "SHAPE", _FILES)] = (
        None
    )
    rx: Annotated[str | None, option("The receive array, such as 4 or 2x2.", "SHAPE", _FILES)] = (
        None
    )
    panel_order: Annotated[
        str | None,
        option(
            "Whether the file counts a panel along rows or down columns.", "rows|columns", _FILES
        ),
    ] = None
    bs_position: Annotated[
        str | None, option("The base station, in the positions' coordinates.", "X,Y,Z", _FILES)
    ] = None
    carrier_hz: Annotated[float | None, option("The carrier frequency.", "HZ", _FILES)] = None
    subcarrier_spacing_hz: Annotated[
        float | None, option("The step between subcarriers.", "HZ", _FILES)
    ] = None
    subcarrier_order: Annotated[
        str | None, option("Where the carrier is: centred, fft or from-carrier.", "ORDER", _FILES)
    ] = None
    drop_invalid: Annotated[
        bool, switch("--drop-invalid", "Leave out rows with NaN or infinite values.", _FILES)
    ] = False
    bs: Annotated[
        int | None, option("The base station, counting from 1. Default: the first.", "N", _PATHS)
    ] = None
    subcarriers: Annotated[
        str | None, option("How many about the carrier, or START:STOP:STEP from it.", "N", _PATHS)
    ] = None
    tx_rotation: Annotated[
        str | None, option("Degrees about x, y and z for the transmit array.", "X,Y,Z", _PATHS)
    ] = None
    rx_rotation: Annotated[
        str | None, option("Degrees about x, y and z for the receive array.", "X,Y,Z", _PATHS)
    ] = None


@dataclass(frozen=True, kw_only=True)
class Resuming(Group):
    checkpoint: Annotated[
        Path | None,
        option("Where training keeps its progress. Default: OUT.checkpoint.", "FILE", _RESUMING),
    ] = None
    checkpoint_every: Annotated[
        float | None, option("Between two checkpoints. Default: 30.", "SECONDS", _RESUMING)
    ] = None

    def keeping(
        self, out: Path | None, inputs: Iterable[Path | None]
    ) -> AbstractContextManager[None]:
        """A block whose training resumes when the same command is run again."""
        from chanforge.training.checkpoints import checkpoints

        path = self.checkpoint or (out and Path(f"{out}.checkpoint"))
        if path is None:
            if self.checkpoint_every is not None:
                raise InputError("--checkpoint-every needs a file. Add --out or --checkpoint.")
            return nullcontext()
        # A scenario's folder may hold the checkpoint, which replaces no other kind of file.
        check_output(path, [source for source in inputs if source and not source.is_dir()])
        if out is not None:
            check_distinct(path, out, "the checkpoint and the output")
        every = self.checkpoint_every
        return checkpoints(path) if every is None else checkpoints(path, every)


def check_model_output(out: Path, inputs: Iterable[Path | None]) -> None:
    check_output(out, inputs)
    check_extension(out, "a model", ".safetensors")


def check_extension(path: Path, content: str, *fitting: str) -> None:
    """Refuse to write `content` under the name of another kind of file, which may well exist."""
    from chanforge.formats.containers import WRITTEN_SUFFIXES

    suffix = path.suffix.lower()
    if suffix in (*WRITTEN_SUFFIXES, *_OTHER_SUFFIXES.split()) and suffix not in fitting:
        raise InputError(
            f"{path}: the output is {content}, not a {suffix} file. End its name with {fitting[0]}."
        )


def radii(ring: str | None) -> tuple[float, ...] | None:
    from chanforge.dataset.validation import parse_numbers

    return None if ring is None else parse_numbers(ring, "--ring", "100,200")
