"""What every double-RIS estimator provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal
from chanforge.ris.evidence import Evidence
from chanforge.storage.model_file import State


@dataclass(frozen=True)
class Belief:
    """An estimate, each element's expected squared error, and how many cases defied the model."""

    mean: Complex[Tensor, "cases first antennas second"]
    errors: Float[Tensor, "cases second"]
    unfamiliar: int = 0


class Estimator(ABC):
    """A fitted method, at unit scale. `RisModel` adds checks, scales, blocks of cases and files."""

    # The default length of training, for methods that iterate.
    steps: ClassVar[int] = 0
    draws_samples: ClassVar[bool] = True

    def __init__(self, moments: MatrixNormal) -> None:
        self.moments = moments

    @classmethod
    def fit(cls, training: Evidence, moments: MatrixNormal, steps: int, seed: int) -> "Estimator":
        """Learn from `training`, of which `moments` are the mean and covariance."""
        return cls(moments)

    def state(self) -> State:
        """All that `restore` needs but the moments."""
        return State()

    @classmethod
    def restore(cls, state: State, moments: MatrixNormal, shape: tuple[int, ...]) -> "Estimator":
        return cls(moments)

    def describe(self) -> str | None:
        """What the training cases showed, as a sentence."""
        return None

    def adapted(self, evidence: Evidence, seed: int) -> "Estimator":
        """The estimator for a request, of which `evidence` is a sample."""
        return self

    @abstractmethod
    def estimate(self, evidence: Evidence, random: torch.Generator) -> Belief | Tensor:
        """The posterior mean, with its errors if the method knows them."""

    def draw(
        self, evidence: Evidence, random: torch.Generator
    ) -> Complex[Tensor, "cases first antennas second"]:
        """One sample of each case's posterior, if `draws_samples`."""
        raise NotImplementedError
