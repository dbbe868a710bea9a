"""What a user can say about a file that doesn't say it itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.checks import check_choice
from chanforge.dataset.domains import DOMAINS
from chanforge.dataset.validation import as_vector
from chanforge.errors import InputError
from chanforge.formats.limits import MAX_SUBCARRIERS
from chanforge.formats.positions import Positions

POSITION_UNITS = ("metres", "latlon", "lonlat")


@dataclass(frozen=True, eq=False)
class Reading:
    """The keywords of `chanforge.load`. Text is accepted as on the command line.

    Attributes:
        positions: a table, a file of arrays or an array, instead of the file's own positions.
        axes: the file's axes in order, from "users", "rx", "tx", "subcarriers", "complex" (real
            and imaginary parts) and "_" (an axis of length 1).
        channels_name: the variable with the channels, or "REAL,IMAG".
        positions_name: the variable with the positions, or variables or columns as "X,Y,Z".
        position_units: "metres", "latlon" or "lonlat", for coordinates that aren't named.
        domain: "antenna", "beamspace" or "paper".
        tx, rx: antennas, or (rows, columns) with columns counting fastest.
        bs_position: in the coordinates of the positions.
        carrier_hz: the carrier frequency.
        subcarrier_spacing_hz: the step between subcarriers, with the carrier at index n // 2.
        drop_invalid: leave out rows with NaN or infinite values instead of refusing them.
        bs: for a scenario, the base station's number, from 1.
        subcarriers: for a scenario, how many about the carrier, or "START:STOP[:STEP]" from it.
        tx_rotation, rx_rotation: for DeepMIMO, degrees about x, y and z, as its generator has them.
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
    carrier_hz: float | None = None
    subcarrier_spacing_hz: float | None = None
    drop_invalid: bool = False
    bs: int | None = None
    subcarriers: int | str | None = None
    tx_rotation: Any = None
    rx_rotation: Any = None

    def __post_init__(self) -> None:
        if self.domain is not None:
            check_choice("--domain", self.domain, DOMAINS)
        if self.position_units is not None:
            check_choice("--position-units", self.position_units, POSITION_UNITS)
        spacing = as_vector(self.subcarrier_spacing_hz, "--subcarrier-spacing-hz", 1)
        if spacing is not None and spacing[0] <= 0:
            raise InputError("--subcarrier-spacing-hz must be above zero, such as 120e3.")

    @classmethod
    def from_keywords(cls, options: Mapping[str, Any]) -> "Reading":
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

    def offsets_hz(self, subcarriers: int | str) -> Float[np.ndarray, " subcarriers"]:
        """Offsets from the carrier of a number of subcarriers about it, or of a range from it."""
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
        return np.array(indices) * float(self.subcarrier_spacing_hz or 0)


@dataclass(eq=False)
class Contents:
    """What a file holds, in the standard order of axes but not yet checked."""

    channels: np.ndarray
    positions: Positions | None
    # Other keywords of ChannelSet, as the file has them.
    fields: dict[str, Any] = field(default_factory=dict)
    # How the file was read, as sentences for the user.
    notes: list[str] = field(default_factory=list)
    # Whether the file has our own names and axes, so that nothing was inferred.
    is_standard: bool = False
