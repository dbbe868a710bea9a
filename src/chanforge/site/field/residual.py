"""The residual: what no path explains, led by the neighbours where they are close enough."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.pursuit import Channels
from chanforge.radio.arrays import phasors
from chanforge.site.covariance import Covariance, blend
from chanforge.site.field.kriging import Kriging
from chanforge.site.field.neighbours import Kernel, Nearby, Neighbours

_BORROWING_SHARPNESS = 3.0


@dataclass(frozen=True, eq=False)
class ResidualField:
    """The measured residuals, how they are interpolated, and the law of what that leaves open.

    Attributes:
        port_powers: each user's power at each port, shrunk towards the usual as far as its
            neighbours fail to predict it.
    """

    residuals: Channels
    kriging: Kriging
    covariance: Covariance
    kernel: Kernel
    port_powers: Float[Tensor, "users station"]

    @classmethod
    def fit(
        cls,
        neighbours: Neighbours,
        residuals: Channels,
        kriging: Kriging,
        factors: Tensor,
    ) -> "ResidualField":
        """The covariance is that of the residuals times `factors`."""
        powers = power(residuals).sum((1, 3))
        usual = powers.mean(0)
        ratios = (powers / usual.clamp(min=1e-20)).numpy() - 1
        rows, nearby = neighbours.left_out
        rows, users = rows[:300], nearby.users[:300]

        def fit(weights: np.ndarray) -> tuple[float, float]:
            local = np.einsum("un,unp->up", weights[:300], ratios[users])
            factor = float(
                np.clip((local * ratios[rows]).sum() / (np.square(local).sum() + 1e-30), 0, 1)
            )
            return float(np.square(ratios[rows] - factor * local).sum()), factor

        kernel = Kernel.tuned(neighbours, lambda weights: fit(weights)[0])
        local = torch.from_numpy(1 + fit(kernel.weights(nearby))[1] * ratios)
        covariance = Covariance.fit(residuals * factors)
        return cls(residuals, kriging, covariance, kernel, local * usual.sum())

    def expected(
        self, neighbours: Neighbours, nearby: Nearby
    ) -> tuple[Channels, Float[Tensor, "users 1 station 1"]]:
        """The interpolated residual, and the scale of the draws that are added to it."""
        return self._led(nearby, *self.kriging.weights(neighbours, nearby))

    def borrowed(
        self,
        neighbours: Neighbours,
        nearby: Nearby,
        share: float,
        cycles: Float[np.ndarray, "users nearest"],
    ) -> tuple[Channels, Float[Tensor, "users 1 station 1"]]:
        """Like `expected`, but neighbours under new phases give this `share` of the power."""
        powers = share * Kernel(_BORROWING_SHARPNESS, 1.0, neighbours.spacing / 4).weights(nearby)
        open_shares = np.full(len(powers), 1 - share, np.float32)
        return self._led(nearby, np.sqrt(powers) * phasors(cycles), open_shares)

    def _led(
        self, nearby: Nearby, weights: np.ndarray, open_shares: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        local = blend(self.port_powers + 0j, nearby.users, self.kernel.weights(nearby)).real
        scales = (local * torch.from_numpy(open_shares)[:, None]).clamp(min=0).sqrt()
        return blend(self.residuals, nearby.users, weights), scales[:, None, :, None]

    def port_shares(self) -> Float[Tensor, " station"]:
        """Of the power of a draw from the covariance."""
        return power(self.covariance.samples).sum((1, 3)).mean(0)
