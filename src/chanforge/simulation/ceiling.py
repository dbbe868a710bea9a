"""An indoor testbed: antennas spread over a ceiling, and a positioner that moves one user."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from chanforge.checks import positive_number
from chanforge.errors import InputError
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors
from chanforge.simulation.site import Site

ROOM = np.array([8.0, 6.0, 3.0])
WIDEST_SCAN = 5.0
# The floor and the four walls, each as the axis that it stands across and its place on that axis.
REFLECTORS = ((2, 0.0), (0, 0.0), (0, ROOM[0]), (1, 0.0), (1, ROOM[1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class CeilingSite(Site):
    """A room of 8 × 6 × 3 m with a corner at the origin. `step` is in wavelengths."""

    user_height = 1.0

    carrier_hz: float = 2.6e9
    antennas: int = 40
    step: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("step", self.step)

    def description(self) -> dict[str, Any]:
        return {"rx_shape": (1,), "tx_shape": (self.antennas,)}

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

    def respond(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Complex[np.ndarray, "users rx tx subcarriers"]:
        sources, strengths = self._sources
        distances = np.linalg.norm(positions[:, None, None] - sources, axis=-1)
        distances = np.maximum(distances, self.wavelength)
        amplitudes = strengths * self.wavelength / (4 * np.pi * distances)
        waves = phasors(
            distances[..., None] * -(self.carrier_hz + self.offsets_hz) / SPEED_OF_LIGHT
        )
        return np.einsum("uas,uasf->uaf", amplitudes, waves)[:, None]

    @cached_property
    def _sources(self) -> tuple[np.ndarray, np.ndarray]:
        """Each antenna and its mirror images, (antennas, sources, 3), and their strengths."""
        rng = np.random.default_rng(self.seed)
        antennas = ROOM * np.column_stack(
            [rng.uniform(0.05, 0.95, (self.antennas, 2)), np.ones(self.antennas)]
        )
        sources = np.repeat(antennas[:, None], 1 + len(REFLECTORS), axis=1)
        for index, (axis, place) in enumerate(REFLECTORS, 1):
            sources[:, index, axis] = 2 * place - antennas[:, axis]
        return sources, np.append(1.0, -rng.uniform(0.3, 0.6, len(REFLECTORS)))
