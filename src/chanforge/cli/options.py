"""Options that several commands share, declared once."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same output.")]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. Default: CUDA where there is one.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
OutDomain = Annotated[
    str, typer.Option(metavar="NAME", help="Write channels as antenna, beamspace or paper.")
]
Normalise = Annotated[
    bool, typer.Option("--normalise", help="Divide each written channel by its largest magnitude.")
]

# The keywords of `chanforge.load` that the user gave.
Reading = dict[str, Any]

_FILES, _SCENARIOS = "Reading files", "Reading paths (DeepMIMO, quadriga-lib)"
_READING_OPTIONS: dict[str, tuple[type, str | None, str, str]] = {
    "positions": (Path, "FILE", _FILES, "A table or array with the users' positions."),
    "axes": (str, "NAMES", _FILES, "The order of the axes, such as rx,tx,users."),
    "channels_name": (str, "NAME", _FILES, "The variable with the channels, or REAL,IMAG."),
    "positions_name": (str, "NAME", _FILES, "The variable with the positions."),
    "position_units": (str, "UNITS", _FILES, "For unnamed coordinates: metres, latlon or lonlat."),
    "domain": (str, "NAME", _FILES, "The file's domain: antenna, beamspace or paper."),
    "tx": (str, "SHAPE", _FILES, "The transmit array, such as 32 or 4x4."),
    "rx": (str, "SHAPE", _FILES, "The receive array, such as 4 or 2x2."),
    "bs_position": (str, "X,Y,Z", _FILES, "The base station, in the positions' coordinates."),
    "carrier_hz": (float, "HZ", _FILES, "The carrier frequency."),
    "subcarrier_spacing_hz": (float, "HZ", _FILES, "The step between subcarriers."),
    "drop_invalid": (bool, None, _FILES, "Leave out rows with NaN or infinite values."),
    "bs": (int, "N", _SCENARIOS, "The base station, counting from 1. Default: the first."),
    "subcarriers": (
        str,
        "N",
        _SCENARIOS,
        "How many about the carrier, or START:STOP:STEP from it.",
    ),
    "tx_rotation": (str, "X,Y,Z", _SCENARIOS, "Degrees about x, y and z for the transmit array."),
    "rx_rotation": (str, "X,Y,Z", _SCENARIOS, "Degrees about x, y and z for the receive array."),
}


def reads_channels(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the reading options, which arrive in its parameter `reading: Reading`.

    Use them as `load(path, **reading)`. `reading.get("positions")` is one of the command's inputs.
    """
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    shared = [_parameter(name, *spec) for name, spec in _READING_OPTIONS.items()]

    @functools.wraps(command)
    def with_reading(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _READING_OPTIONS}
        reading = {name: v for name, v in given.items() if v is not None and v is not False}
        command(**arguments, reading=reading)

    with_reading.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    with_reading.__annotations__ = {p.name: p.annotation for p in own + shared}
    return with_reading


def parse_numbers(text: str, option: str, example: str) -> tuple[float, ...]:
    """As many comma-separated numbers as `example` has."""
    from chanforge.dataset.validation import parse_numbers as parse

    return parse(text, option, example)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file can't drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_json(result: dict[str, Any]) -> None:
    """Print one strict JSON object: NaN and infinity, which JSON lacks, become null."""
    text = json.dumps(result, default=lambda array: array.tolist())
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def _parameter(
    name: str, kind: Any, metavar: str | None, panel: str, text: str
) -> inspect.Parameter:
    flag = "--" + name.replace("_", "-")
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel)
    kind, default = (bool, False) if kind is bool else (kind | None, None)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )
