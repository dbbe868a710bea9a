"""Interpolating a random field between the measurements near a position."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.site.field.neighbours import Nearby, Neighbours

_TUNING_USERS = 128
_NUGGETS = (0.002, 0.02, 0.1, 0.3, 0.6, 0.9)
_SPACINGS = (0.7, 1.0, 1.5, 2.2, 3.3, 5.0, 8.0, 13.0, 25.0, 60.0)


@dataclass(frozen=True)
class Kriging:
    """A Gaussian process whose correlation falls with distance.

    Attributes:
        wavelike: whether it falls as sinc(2d / `length`), as that of waves from all sides does, and
            not as exp(-d / `length`).
        nugget: the share of the variance that no neighbour, however close, shares.
    """

    wavelike: bool
    length: float
    nugget: float

    @classmethod
    def tuned(
        cls,
        neighbours: Neighbours,
        values: Complex[Tensor, "users entries"],
        wavelength_m: float | None = None,
    ) -> tuple["Kriging", float]:
        """The best at left-out users, and the share of their power that it misses.

        Only `values` that have a wavelength may be wavelike.
        """
        rows, nearby = neighbours.left_out
        some = np.arange(0, len(rows), 1 + len(rows) // _TUNING_USERS)
        rows, nearby = rows[some], nearby[some]
        # The error needs only products of pairs of users, whatever the size of a channel.
        used, index = np.unique(np.column_stack([rows, nearby.users]), return_inverse=True)
        index = index.reshape(len(rows), -1)
        gram = (
            (values[used] @ values[used].mH).real.double().numpy()[index[..., None], index[:, None]]
        )

        among = _distances(neighbours, nearby)

        @cache
        def error(kriging: Kriging) -> float:
            taps = np.column_stack([np.ones(len(rows)), -kriging._solved(among, nearby)[0]])
            return float(
                (taps[:, None] @ gram @ taps[..., None]).sum() / (gram[:, 0, 0].sum() + 1e-30)
            )

        shapes = [(False, n * neighbours.spacing) for n in _SPACINGS]
        if wavelength_m:
            shapes += [(True, length) for _, length in shapes] + [(True, wavelength_m)]
        best = min((cls(*shape, 0.1) for shape in shapes), key=error)
        best = min((replace(best, nugget=nugget) for nugget in _NUGGETS), key=error)
        best = min((cls(*shape, best.nugget) for shape in shapes), key=error)
        return best, error(best)

    def weights(
        self, neighbours: Neighbours, nearby: Nearby
    ) -> tuple[Float[np.ndarray, "positions nearest"], Float[np.ndarray, " positions"]]:
        """Each neighbour's weight, and the share of the variance that they leave open."""
        return self._solved(_distances(neighbours, nearby), nearby)

    def _solved(self, distances: Tensor, nearby: Nearby) -> tuple[np.ndarray, np.ndarray]:
        among = self._correlations(distances)
        # The furthest neighbours grow noisy, and so fade out.
        among.diagonal(0, 1, 2).add_(
            self.nugget + torch.from_numpy(np.expm1(-nearby.log_taper)) / 10
        )
        shared = self._correlations(torch.from_numpy(nearby.distances))
        weights = torch.linalg.solve(among, shared)
        return weights.numpy(), (1 - (weights * shared).sum(1)).clamp(self.nugget, 1).numpy()

    def _correlations(self, distances: Tensor) -> Tensor:
        ratios = distances / self.length
        return (1 - self.nugget) * (torch.sinc(2 * ratios) if self.wavelike else (-ratios).exp())


def _distances(
    neighbours: Neighbours, nearby: Nearby
) -> Float[Tensor, "positions nearest nearest"]:
    places = neighbours.positions[nearby.users] * [1, 1, neighbours.rise]
    places = torch.from_numpy(places - places[:, :1]).float()
    return torch.cdist(places, places, compute_mode="donot_use_mm_for_euclid_dist")
