"""Random functions of position, which make a statistical site spatially consistent."""

import numpy as np
from jaxtyping import Float

WAVES = 16


class RandomFields:
    """Independent fields over the ground, close to standard normal, each a sum of sinusoids.

    Values `distance` metres apart have the correlation exp(-1), and it falls exponentially.
    """

    def __init__(self, shape: tuple[int, ...], distance: float, rng: np.random.Generator) -> None:
        # A bivariate Cauchy spectrum is the Fourier pair of an exponential correlation.
        spread = distance * np.abs(rng.standard_normal((*shape, WAVES)))
        self._wavenumbers = rng.standard_normal((2, *shape, WAVES)) / spread
        self._phases = rng.uniform(0, 2 * np.pi, (*shape, WAVES))

    def __call__(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, "users ..."]:
        angles = np.tensordot(positions[:, :2], self._wavenumbers, 1) + self._phases
        return np.cos(angles.astype(np.float32)) @ np.full(WAVES, (2 / WAVES) ** 0.5, np.float32)
