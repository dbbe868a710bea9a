"""Options that several commands share, declared once."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import Field, dataclass, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from chanforge.cli.groups import Group
from chanforge.dataset.reading import ReadingOptions
from chanforge.errors import InputError
from chanforge.storage.atomic import check_distinct, check_output

_OTHER_SUFFIXES = ".npy .safetensors .pt .pth .pkl .csv .tsv .txt .xlsx .json .html .png .svg .pdf"


def option(text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


def switch(flag: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=panel)


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def options_of(declared: type) -> Any:
    """A group with an option for each field, described by its metadata. Untyped ones stay None."""
    options = [(each.name, *_option_of(each)) for each in fields(declared)]
    return make_dataclass(declared.__name__, options, bases=(Group,), frozen=True, kw_only=True)


def _option_of(declared: Field[Any]) -> tuple[Any, Any]:
    """The annotation and the default."""
    text, metavar = declared.metadata["text"], declared.metadata["metavar"]
    bounds, panel = declared.metadata.get("bounds"), declared.metadata.get("panel")
    if declared.default is False:
        return Annotated[bool, switch(flag_of(declared.name), text, panel)], False
    if (default := declared.default) is not None:
        text += f" Default: {default:g}." if bounds else f" Default: {default}."
    kind = declared.metadata.get("kind", type(bounds[0]) if bounds else str)
    return Annotated[kind | None, option(text, metavar, panel)], None


FITTING = "Fitting"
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
Bearing = Annotated[
    float | None, option("Where the measuring array points, from x towards y.", "DEG", FITTING)
]
Tilt = Annotated[float | None, option("Its tilt below the horizon.", "DEG", FITTING)]
Spacing = Annotated[
    str | None, option("Its step: one number, or ROWS,COLUMNS.", "WAVELENGTHS", FITTING)
]
Snr = Annotated[
    float | None, option("The SNR of the measured channels. Default: estimated.", "DB", FITTING)
]


Reading: Any = options_of(ReadingOptions)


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
        from chanforge.learning.checkpoints import checkpoints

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
