"""An indoor testbed: antennas spread over a ceiling, and a positioner that moves one user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from chanforge.checks import positive_number, whole_number
from chanforge.errors import InputError
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors
from chanforge.radio.paths import Paths
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas
from chanforge.simulation.site import MOST_ANTENNAS, Site

ROOM = np.array([8.0, 6.0, 3.0])
WIDEST_SCAN = 5.0
# The floor and the four walls, each as the axis that it stands across and its place on that axis.
REFLECTORS = ((2, 0.0), (0, 0.0), (0, ROOM[0]), (1, 0.0), (1, ROOM[1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class CeilingSite(Site):
    """A room of 8 × 6 × 3 m with a corner at the origin. `step` is in wavelengths.

    `with_ports` has the channels carry the antennas' places, which a testbed often doesn't record.
    """

    user_height = 1.0

    carrier_hz: float = 2.6e9
    antennas: int = 40
    step: float = 0.2
    with_ports: bool = False

    def __post_init__(self) -> None:
        whole_number("The number of antennas", self.antennas, most=MOST_ANTENNAS)
        super().__post_init__()
        positive_number("step", self.step)

    def arrays(self) -> tuple[Antennas, Antennas]:
        places, _ = self._draws
        return (
            Antennas(places - places.mean(0), np.zeros(self.antennas)),
            Antennas.of(PortTable.uniform((1,)), self.carrier_hz),
        )

    def description(self) -> dict[str, Any]:
        described: dict[str, Any] = {"rx_shape": (1,), "tx_shape": (self.antennas,)}
        if self.with_ports:
            described["bs_ports"] = PortTable(
                self._draws[0], np.zeros(self.antennas, int), "metres"
            )
        return described

    def place_users(
        self, count: int, ring: Sequence[float] | None, rng: np.random.Generator
    ) -> Float[np.ndarray, "users 3"]:
        """A square raster in the middle of the room, with finer steps if it would not fit."""
        if ring is not None:
            raise InputError("The ceiling site has no base station to draw a ring around.")
        side = int(np.ceil(np.sqrt(count)))
        rows, columns = np.divmod(np.arange(count), side)
        columns = np.where(rows % 2, side - 1 - columns, columns)
        step = min(self.step * self.wavelength, WIDEST_SCAN / side)
        # Under half a step, so that another draw falls between this one's points.
        raster = np.column_stack([columns, rows]) - (side - 1) / 2 + rng.uniform(-0.5, 0.5, 2)
        return np.column_stack([ROOM[:2] / 2 + step * raster, np.full(count, self.user_height)])

    def confine(self, points: Float[np.ndarray, "*points 3"]) -> Float[np.ndarray, "*points 3"]:
        """A user turns back at a wall, as a ray does."""
        return ROOM - np.abs(points % (2 * ROOM) - ROOM)

    def trace(
        self,
        positions: Float[np.ndarray, "users 3"],
        starts: Int[np.ndarray, " users"],
        blocks: Sequence[slice],
    ) -> Iterator[Paths]:
        # Every phase follows from a length, so a route needs no memory.
        return (self._paths(positions[rows]) for rows in blocks)

    def _paths(self, positions: Float[np.ndarray, "users 3"]) -> Paths:
        """Spherical waves between the ceiling and the user, or the user's mirror images."""
        places, strengths = self._draws
        mirrors, shifts = np.ones((len(strengths), 3)), np.zeros((len(strengths), 3))
        for index, (axis, place) in enumerate(REFLECTORS, 1):
            mirrors[index, axis], shifts[index, axis] = -1, 2 * place
        images = mirrors * positions[:, None] + shifts
        towards = images - places.mean(0)
        # The array's centre is only a point of reference, and a user may stand right on it.
        towards[~towards.any(2)] = (0, 0, -1e-9)
        radii = np.linalg.norm(towards, axis=2)
        departures = towards / radii[..., None]
        distances = np.maximum(np.linalg.norm(images[:, :, None] - places, axis=3), self.wavelength)
        gains = strengths * self.wavelength / (4 * np.pi) * phasors(-radii / self.wavelength)
        return Paths(
            gains=gains[..., None, None] * np.diag([1, 0]),
            delays_s=radii / SPEED_OF_LIGHT,
            departures=departures,
            arrivals=-mirrors * departures,
            departure_radii_m=radii,
            port_gains=(1 / distances).astype(np.complex64),
        )

    @cached_property
    def _draws(self) -> tuple[Float[np.ndarray, "antennas 3"], Float[np.ndarray, " paths"]]:
        """The antennas' places, and the strengths of the direct path and of each reflection."""
        rng = np.random.default_rng(self.seed)
        places = ROOM * np.column_stack(
            [rng.uniform(0.05, 0.95, (self.antennas, 2)), np.ones(self.antennas)]
        )
        return places, np.append(1.0, -rng.uniform(0.3, 0.6, len(REFLECTORS)))
