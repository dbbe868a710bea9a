"""The three links as tensors: G₂ (antennas × second), Dᵀ (first × second) and u (first × 1)."""

from typing import NamedTuple

from jaxtyping import Complex
from torch import Tensor

from chanforge.learning.diffusion.gaussian import MatrixNormal

STATION, BETWEEN, USER = range(3)


class Priors(NamedTuple):
    """Of G₂ (antennas × second), Dᵀ (first × second) and u (first × 1)."""

    station: MatrixNormal
    between: MatrixNormal
    user: MatrixNormal


def cascade(
    station: Complex[Tensor, "cases antennas second"],
    between: Complex[Tensor, "cases first second"],
    user: Complex[Tensor, "cases first 1"],
) -> Complex[Tensor, "cases first antennas second"]:
    return (between * user)[:, :, None] * station[:, None]


class Correlator:
    """Matched filters over observations, each on a copy in the order that suits it."""

    def __init__(self, observed: Complex[Tensor, "cases first antennas second"]) -> None:
        self._by_antenna = observed.permute(2, 0, 1, 3).contiguous()
        self._by_element = observed.permute(0, 3, 2, 1).contiguous().conj().resolve_conj()

    def with_onward(
        self, onward: Complex[Tensor, "cases first second"]
    ) -> Complex[Tensor, "cases antennas second"]:
        """What Dᵀ·u, summed over RIS₁, shows of G₂."""
        return (onward.mT.contiguous()[:, :, None] @ self._by_element.mT)[:, :, 0].mH

    def with_station(
        self, station: Complex[Tensor, "cases antennas second"]
    ) -> Complex[Tensor, "cases first second"]:
        """What G₂, summed over the antennas, shows of Dᵀ·u."""
        combiners = station.conj().resolve_conj().transpose(0, 1)[:, :, None]
        matched = self._by_antenna[0] * combiners[0]
        for observed, combiner in zip(self._by_antenna[1:], combiners[1:], strict=True):
            matched.addcmul_(observed, combiner)
        return matched
