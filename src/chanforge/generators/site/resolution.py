"""The measured channels as clean paths."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.noise_floor import noise_shares
from chanforge.generators.site.paths import Link, Paths
from chanforge.generators.site.pursuit import extract_paths, rest_power

_RESOLVED_PATHS = 12
_DIFFUSE_PATHS = 12
_DETECTION = 1.0


@dataclass(frozen=True, eq=False)
class Resolution:
    """`resolved` distinct paths for each user, then fainter ones that carry the diffuse power."""

    paths: Paths
    resolved: int
    # The share of each user's measured power that was noise.
    noise: Float[np.ndarray, " users"]

    @classmethod
    def of(
        cls,
        link: Link,
        channels: Complex[Tensor, "users user station band"],
        power: Float[np.ndarray, " users"],
        snr_db: float | None,
    ) -> Self:
        resolved = min(_RESOLVED_PATHS, link.path_budget)
        faint = min(_DIFFUSE_PATHS, link.path_budget - resolved)
        paths = extract_paths(link, channels, resolved, faint)
        noise = noise_shares(link, channels, paths, resolved, power, snr_db)
        shares = torch.from_numpy(noise).float()
        if noise.any():
            # About the strongest path that noise alone would give.
            floors = shares / link.entries * (math.log(link.entries) + _DETECTION)
            paths = extract_paths(link, channels, resolved, faint, floors)
        main, diffuse = paths[:, :resolved], paths[:, resolved:]
        missing = (rest_power(link, channels, main) - shares).clamp(min=0)
        diffuse = diffuse.scaled((missing / (diffuse.powers.sum(1) + 1e-12)).sqrt()[:, None])
        return cls(Paths.join([main, diffuse], 1), resolved, noise)

    def describe(self, power: Float[np.ndarray, " users"]) -> list[str]:
        if not self.noise.any():
            return []
        snr = 10 * math.log10((power * (1 - self.noise)).sum() / (power * self.noise).sum())
        return [
            f"The measurements hold noise, at an SNR of {snr:.1f} dB. Generated channels won't."
        ]
