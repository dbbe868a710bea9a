"""What every method of generating channels provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.generators.pace import Pace
from chanforge.storage.model_file import State
from chanforge.training.randomness import RowNoise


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
        self, positions: Float[np.ndarray, "users 3"]
    ) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users tx"]] | None:
        """Expected gain in dB, and the chance that each transmit beam holds the peak.

        Without a better way (None), `Model` counts them over a fixed number of seeded draws.
        """
        return None

    def pace(self) -> Pace:
        """How much `draw` may be given at once. More than one thread needs it to be thread-safe."""
        return Pace()

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        """Where the method found the base station, if it looked."""
        return None

    def findings(self) -> list[str]:
        """What the method learned about the site, as sentences for the user."""
        return []
