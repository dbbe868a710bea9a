"""What a user can say about a file that doesn't say it itself."""

# ruff: noqa: RUF009

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from chanforge.checks import check_choice
from chanforge.errors import InputError

DOMAINS = ("antenna", "beamspace", "paper")
SCENARIO_OPTIONS = ("bs", "tx_rotation", "rx_rotation")
_POLAR = [(size, angle) for size in ("linear", "db", "power") for angle in ("radians", "degrees")]
PARTS = tuple(",".join(pair[::way]) for way in (1, -1) for pair in [("real", "imag"), *_POLAR])
_UNITS = ("metres", "latlon", "lonlat", "mm", "cm", "km", "in", "ft")
_FILES, _PATHS = "Reading files", "Reading paths (DeepMIMO, QuaDRiGa, Sionna's cir)"


def _option(text: str, metavar: str, kind: type = str, panel: str = _FILES, **more: Any) -> Any:
    described = {"text": text, "metavar": metavar, "kind": kind, "panel": panel}
    return field(default=False if kind is bool else None, metadata=described | more)


def _choice(text: str, *choices: str) -> Any:
    return _option(f"{text}: {', '.join(choices)}.", "NAME", choices=choices)


@dataclass(frozen=True, eq=False)
class ReadingOptions:
    """The keywords of `chanforge.load`, and the options of the commands that read channels.

    Text is accepted as on the command line. This module imports no NumPy, so that --help is quick.
    """

    positions: Any = _option("A table or array with the users' positions.", "FILE", Path)
    axes: Any = _option("The order of the axes, such as rx,tx,users.", "NAMES")
    channels_name: Any = _option("The variable with the channels, or its two parts as A,B.", "NAME")
    parts: Any = _option("What two real parts are, such as db,degrees.", "A,B", choices=PARTS)
    positions_name: Any = _option("The variable with the positions.", "NAME")
    position_units: Any = _choice("For unnamed coordinates", *_UNITS)
    position_order: Any = _choice("For rows numbered out of order", "listed", "numbered")
    domain: Any = _choice("The file's domain", *DOMAINS)
    tx: Any = _option("The transmit array, such as 32 or 4x4.", "SHAPE")
    rx: Any = _option("The receive array, such as 4 or 2x2.", "SHAPE")
    panel_order: Any = _choice("The file counts a panel along its", "rows", "columns")
    bs_position: Any = _option("The base station, in the positions' coordinates.", "X,Y,Z")
    carrier_hz: Any = _option("The carrier frequency.", "HZ", float)
    subcarrier_spacing_hz: Any = _option("The step between subcarriers.", "HZ", float)
    subcarrier_order: Any = _choice("Where the carrier is", "centred", "fft", "from-carrier")
    drop_invalid: Any = _option("Leave out rows with NaN or infinite values.", "", bool)
    bs: Any = _option("The base station, counting from 1. Default: the first.", "N", int, _PATHS)
    subcarriers: Any = _option("How many about the carrier, or START:STOP:STEP.", "N", str, _PATHS)
    tx_rotation: Any = _option(
        "The tx array's turn in degrees about x, y, z.", "X,Y,Z", str, _PATHS
    )
    rx_rotation: Any = _option(
        "The rx array's turn in degrees about x, y, z.", "X,Y,Z", str, _PATHS
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            value, choices = getattr(self, option.name), option.metadata.get("choices")
            if choices and value is not None:
                check_choice(f"--{option.name.replace('_', '-')}", value, choices)

    @classmethod
    def from_keywords(cls, options: Mapping[str, Any]) -> "ReadingOptions":
        known = [option.name for option in fields(cls)]
        for name in options:
            if name not in known:
                meant = name.removesuffix("_shape")
                way_out = meant if meant in known else f"one of {', '.join(known)}"
                raise InputError(f"There is no reading option {name!r}. Use {way_out}.")
        return cls(**options)

    def refuse(self, names: tuple[str, ...], reason: str) -> None:
        """An option that would be ignored is a misunderstanding, so say so."""
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} {reason}. Leave it out.")
