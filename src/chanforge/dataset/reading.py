"""What a user can say about a file that doesn't say it itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.checks import check_choice
from chanforge.dataset.domains import DOMAINS
from chanforge.dataset.validation import as_vector
from chanforge.dataset.values import PARTS
from chanforge.errors import InputError
from chanforge.formats.limits import MAX_SUBCARRIERS

POSITION_UNITS = ("metres", "latlon", "lonlat", "mm", "cm", "km", "in", "ft")
SCENARIO_OPTIONS = ("bs", "tx_rotation", "rx_rotation")
_CHOICES = {
    "domain": DOMAINS,
    "parts": PARTS,
    "position_units": POSITION_UNITS,
    "position_order": ("listed", "numbered"),
    "panel_order": ("rows", "columns"),
    "subcarrier_order": ("centred", "fft", "from-carrier"),
}


@dataclass(frozen=True, eq=False)
class ReadingOptions:
    """The keywords of `chanforge.load`. Text is accepted as on the command line.

    The page on files in the manual says what each means.
    """

    positions: Any = None
    axes: Any = None
    channels_name: str | None = None
    positions_name: str | None = None
    position_units: str | None = None
    domain: str | None = None
    tx: Any = None
    rx: Any = None
    bs_position: Any = None
    carrier_hz: int | float | None = None
    subcarrier_spacing_hz: int | float | None = None
    drop_invalid: bool = False
    bs: int | None = None
    subcarriers: int | str | None = None
    tx_rotation: Any = None
    rx_rotation: Any = None
    parts: str | None = None
    position_order: str | None = None
    panel_order: str | None = None
    subcarrier_order: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                check_choice(f"--{name.replace('_', '-')}", getattr(self, name), choices)
        for name, least, example in (
            ("carrier", 1e6, "28e9"),
            ("subcarrier_spacing", 1e3, "120e3"),
        ):
            option = f"--{name.replace('_', '-')}-hz"
            hertz = as_vector(getattr(self, f"{name}_hz"), option, 1)
            if hertz is not None and hertz[0] < least:
                raise InputError(f"{option} is {hertz[0]:g}. Give hertz, such as {example}.")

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

    def path_offsets_hz(self) -> Float[np.ndarray, " subcarriers"] | None:
        """Where to sum paths: about the carrier, or over a range from it. None for at it."""
        if (subcarriers := self.subcarriers) is None:
            self.refuse(("subcarrier_spacing_hz",), "needs --subcarriers N for a file of paths")
            return None
        try:
            bounds = [int(bound) for bound in str(subcarriers).split(":")]
            centred = (-(bounds[0] // 2), math.ceil(bounds[0] / 2))
            indices = range(*(bounds if len(bounds) > 1 else centred))
            valid = 1 <= len(indices) <= MAX_SUBCARRIERS
        except (ValueError, TypeError, OverflowError):
            valid = False
        if not valid:
            raise InputError(
                f"--subcarriers is {subcarriers!r}. Give a number from 1 to {MAX_SUBCARRIERS:,}, "
                "or a range such as 0:64:4."
            )
        if self.subcarrier_spacing_hz is None and any(indices):
            raise InputError("--subcarriers needs --subcarrier-spacing-hz, such as 120e3.")
        return np.array(indices) * float(self.subcarrier_spacing_hz or 0) if any(indices) else None
