"""Where the base station stands and how both arrays are mounted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.mounting import Mounting

# With nothing to show where it is, the base station is so far off that no path turns.
_FAR_AWAY = np.array([-1e6, 0.0, 0.0])


@dataclass(frozen=True, eq=False)
class Geometry:
    """Any part may be an assumption: paths then keep the angles at which they were measured.

    Attributes:
        station: the point that direct paths leave from, which may be a mirror image of the true
            one. None where it was neither given nor found.
        other_station: a second one that many users hear in its place.
        users_turn: whether their direct paths rule out one mounting for all the users.
    """

    station: Float[np.ndarray, "3"] | None
    at_station: Mounting
    at_user: Mounting
    other_station: Float[np.ndarray, "3"] | None = None
    users_turn: bool = False

    def from_station(self, positions: Float[np.ndarray, "users 3"]) -> Float[Tensor, "3 users"]:
        # Subtract before casting: float32 holds a UTM northing only to half a metre.
        offsets = -_FAR_AWAY + 0 * positions if self.station is None else positions - self.station
        return torch.tensor((offsets + 1e-6 * np.eye(3)[0]).T, dtype=torch.float32)

    def distances(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        """Metres from the base station; all ones where it is unknown."""
        if self.station is None:
            return np.ones(len(positions))
        return np.maximum(np.linalg.norm(positions - self.station, axis=1), 1e-3)


def spoken(
    point: Float[np.ndarray, "3"], as_coordinates: Callable[[np.ndarray], np.ndarray]
) -> str:
    x, y, z = coordinates = as_coordinates(point[None])[0]
    digits = 1 if np.array_equal(coordinates, point) else 6
    return f"({x:.{digits}f}, {y:.{digits}f}, {z:.1f})"
