"""The options that ask a model for users, and for the hardware that sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from chanforge.cli.groups import Group
from chanforge.cli.options import PositionsName, PositionUnits, Ring, option, radii, switch

AT_HELP = "A table of positions, or any file that holds some."
PATTERNS = "isotropic|tr38901|FILE"
_MOVING, _RIG = "Users who move", "Other hardware (default: as measured)"

Routes = Annotated[Path | None, option("Columns route, time_s, x, y and z.", "TABLE", _MOVING)]
Speed = Annotated[float | None, option("Make --count routes at this speed.", "M_PER_S", _MOVING)]
Snapshots = Annotated[int | None, option("Rows for each of those routes.", "K", _MOVING)]
Interval = Annotated[float | None, option("Between their snapshots.", "SECONDS", _MOVING)]


@dataclass(frozen=True, kw_only=True)
class UserOptions(Group):
    """The users of `Model.sample`."""

    count: Annotated[
        int | None, option("Users with a path, or routes, spread over the measured region.", "N")
    ] = None
    ring: Ring = None
    at: Annotated[Path | None, option(AT_HELP, "POSITIONS")] = None
    positions_name: PositionsName = None
    position_units: PositionUnits = None
    routes: Routes = None
    speed: Speed = None
    snapshots: Snapshots = None
    interval: Interval = None
    face_route: Annotated[
        bool, switch("--face-route", "Turn each user's array the way it moves.", _MOVING)
    ] = False

    def inputs(self) -> list[Path | None]:
        return [self.at, self.routes]

    def keywords(self, description: Mapping[str, Any]) -> dict[str, Any]:
        """For `Model.sample`, with the files read in the frame of the model so described."""
        from chanforge.dataset.loading import load_positions
        from chanforge.dataset.routes import read_routes

        given: dict[str, Any] = self.given() | {"ring": radii(self.ring)}
        units, name = given.pop("position_units", None), given.pop("positions_name", None)
        if self.at is not None:
            given["at"] = load_positions(self.at, description, units, name)
        if self.routes is not None:
            given["routes"] = read_routes(self.routes, description, units)
        return given


@dataclass(frozen=True, kw_only=True)
class RigOptions(Group):
    """The keywords of `Model.rig`."""

    tx: Annotated[str | None, option("The transmit array, such as 64 or 8x16.", "SHAPE", _RIG)] = (
        None
    )
    rx: Annotated[str | None, option("The receive array, such as 2 or 2x2.", "SHAPE", _RIG)] = None
    spacing: Annotated[
        str | None, option("At the base station: one step, or ROWS,COLUMNS.", "WAVELENGTHS", _RIG)
    ] = None
    ue_spacing: Annotated[str | None, option("The same at the user.", "WAVELENGTHS", _RIG)] = None
    bs_ports: Annotated[
        Path | None, option("The base station's ports, in the array's frame.", "FILE", _RIG)
    ] = None
    ue_ports: Annotated[Path | None, option("The user's ports, likewise.", "FILE", _RIG)] = None
    bearing: Annotated[
        float | None, option("The base station's azimuth, from x towards y.", "DEGREES", _RIG)
    ] = None
    tilt: Annotated[float | None, option("Its tilt below the horizon.", "DEGREES", _RIG)] = None
    bs_pattern: Annotated[str | None, option("The base station's elements.", PATTERNS, _RIG)] = None
    ue_pattern: Annotated[str | None, option("The user's elements.", PATTERNS, _RIG)] = None
    subcarriers: Annotated[int | None, option("How many, about the carrier.", "N", _RIG)] = None
    subcarrier_spacing_hz: Annotated[float | None, option("The step between them.", "HZ", _RIG)] = (
        None
    )
    subcarrier_offsets_hz: Annotated[
        str | None, option("Instead, each one's distance from the carrier.", "HZ,HZ,...", _RIG)
    ] = None
    carrier_hz: Annotated[
        float | None, option("The same paths, with gains scaled as in free space.", "HZ", _RIG)
    ] = None

    portable: Annotated[
        bool, switch("--portable", "Treat even the measuring rig as another.", _RIG)
    ] = False

    def inputs(self) -> list[Path | None]:
        return [self.bs_ports, self.ue_ports, *pattern_files(self.bs_pattern, self.ue_pattern)]


def pattern_files(*patterns: str | None) -> list[Path]:
    from chanforge.formats.patterns import NAMES

    return [Path(pattern) for pattern in patterns if pattern and pattern.lower() not in NAMES]
