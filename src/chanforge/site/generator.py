"""What every method of generating channels provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.learning.devices import to_host
from chanforge.learning.pace import Pace
from chanforge.learning.randomness import RowNoise
from chanforge.radio.paths import Paths
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site.drops import Drops, OwnDrops
from chanforge.site.interface import Forecast, Support
from chanforge.storage.model_file import State


@dataclass(frozen=True)
class NoSettings:
    """For a method with nothing to set."""


class Generator(ABC):
    """A fitted method. `Model` adds what all share: regions, seeds, blocks of rows and files."""

    # A frozen dataclass, whose fields are the keywords of `chanforge.fit` for this method.
    Settings: ClassVar[type] = NoSettings

    @classmethod
    @abstractmethod
    def fit(
        cls, measured: ChannelSet, settings: Any, seed: int, device: torch.device
    ) -> "Generator":
        """Learn from `measured`, which has positions and may hold users with no path."""

    @abstractmethod
    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        """One channel with a path at each position: antenna domain, in the measured units."""

    @abstractmethod
    def state(self) -> State:
        """All that `restore` needs."""

    @classmethod
    @abstractmethod
    def restore(cls, state: State, device: torch.device) -> "Generator":
        """The generator that gave `state`."""

    def draw_coverage(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Bool[np.ndarray, " users"]:
        """Whether each position has a path. Methods without a model of this say yes."""
        return np.ones(len(positions), bool)

    def coverage_chance(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, " users"]:
        """The probability that `draw_coverage` says yes."""
        return np.ones(len(positions))

    def forecast(
        self, positions: Float[np.ndarray, "users 3"], shape: tuple[int, ...]
    ) -> Forecast | None:
        """For the beams of a base station's array of this `shape`.

        Without a better way (None), `Model` counts over a fixed number of seeded draws.
        """
        return None

    def mean(
        self, positions: Float[np.ndarray, "users 3"], rig: Rig | None = None
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"] | None:
        """The expected channel, up to phase and timing, for the measuring rig or another.

        Without a better way (None), `Model` takes the principal component of seeded draws.
        """
        return None

    def pace(self) -> Pace:
        """How much `draw` may be given at once. More than one thread needs it to be thread-safe."""
        return Pace()

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        """Where the method found the base station, if it looked."""
        return None

    def other_station(self) -> Float[np.ndarray, "3"] | None:
        """A second base station that many of the measured users hear, if one was found."""
        return None

    def findings(self) -> list[str]:
        """What the method learned about the site, as sentences for the user."""
        return []


class PathGenerator(Generator):
    """A method that draws paths, and so can serve other rigs and users who move."""

    # The measuring rig, as it was found.
    rig: Rig
    support: Support

    @abstractmethod
    def paths(
        self, positions: Float[np.ndarray, "users 3"], drops: Drops, portable: bool = False
    ) -> Paths:
        """As `Site.paths`. `portable` ones need `support.directions`."""

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        return to_host(render(self.paths(positions, OwnDrops(noise)), self.rig))

    def sources(self) -> Float[np.ndarray, "sources 4"]:
        """Mirror images of the base station and scatterers: x, y, z, and a share of the power."""
        return np.zeros((0, 4))
