"""What every model of a site provides: the multipath model, the room and the port-by-port field."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Complex, Float

from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.rig import Rig
from chanforge.site.drops import Drops

# The points of the gain's law that a forecast gives.
QUANTILES = (0.1, 0.5, 0.9)


class Forecast(NamedTuple):
    """For users who have a path: `QUANTILES` of the gain, and the chance of each beam."""

    gains_db: Float[np.ndarray, "users 3"]
    beams: Float[np.ndarray, "users beams"]


@dataclass(frozen=True)
class Support:
    """What the measurements could show, which limits the rigs that a model can draw for.

    Attributes:
        carrier, band: whether the rig's carrier and subcarrier offsets are real, not stand-ins.
        delays: whether there were several subcarriers.
        station_axes, user_axes: the number of axes, 0 to 2, along which that array resolved
            directions. The rest of each direction is drawn from a prior.
        station_polarisations, user_polarisations: how many that array had.
        orientation: whether the base station's true pose is known: not assumed, not that of a
            mirror image, and not one of several.
        directions: whether paths have directions at all, or the site was learned port by port.
        surrounding: whether the base station's ports stand so far apart that a path reaches the
            user from a different direction for each, and not only along its `arrivals`.
    """

    carrier: bool
    band: bool
    delays: bool
    station_axes: int
    user_axes: int
    station_polarisations: int
    user_polarisations: int
    orientation: bool
    directions: bool
    surrounding: bool = False


class Site(ABC):
    """Gives paths at any position. `rig` is the measuring one, as it was found."""

    rig: Rig
    device = torch.device("cpu")

    @abstractmethod
    def paths(
        self,
        positions: Float[np.ndarray, "users 3"],
        drops: Drops,
        portable: bool = False,
        skipped: int = 0,
    ) -> Paths:
        """As tensors. A user who is a drop of their own has a path: `coverage` decides that.

        In a shared drop the paths are continuous in the position, and each one's phase follows its
        length. So a velocity v gives the Doppler shift `arrivals @ v / wavelength`.

        Args:
            portable: whether they must suit any rig, and so have no `port_gains` and no `diffuse`.
            skipped: how many of the nearest measured places to leave out, to test a prediction.
        """

    @abstractmethod
    def coverage(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        """The chance of having a path."""

    @abstractmethod
    def mean(
        self, positions: Float[np.ndarray, "users 3"], rig: Rig | None = None
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"] | None:
        """The best guess up to phase and timing. None if only draws give it for that `rig`."""

    def forecast(
        self, positions: Float[np.ndarray, "users 3"], shape: tuple[int, ...]
    ) -> Forecast | None:
        """For the beams of a station's array of this `shape`. None if only draws give it."""
        return None

    @property
    @abstractmethod
    def station(self) -> Float[np.ndarray, "3"] | None:
        """Where the base station is, as far as the model knows."""

    @abstractmethod
    def sources(self) -> Float[np.ndarray, "sources 4"]:
        """Mirror images of the base station and scatterers: x, y, z, and a share of the power."""

    @abstractmethod
    def with_patterns(self, station: Pattern | None, user: Pattern | None) -> "Site":
        """This site, given that it was measured with these elements."""

    def adapted(self, steps: int, seed: int) -> tuple["Site", list[str]]:
        """After up to `steps` of training on its own measurements, and what to tell of that."""
        return self, []

    def to(self, device: torch.device) -> "Site":
        """This site, with whatever gains from a GPU on `device`."""
        return self
