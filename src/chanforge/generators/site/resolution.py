"""The measured channels as clean paths."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.noise_floor import noise_shares
from chanforge.generators.site.paths import Link, Paths, wrap
from chanforge.generators.site.pursuit import extract_paths, rest_power

_RESOLVED_PATHS = 12
_DIFFUSE_PATHS = 12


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
    ) -> "Resolution":
        resolved = min(_RESOLVED_PATHS, link.path_budget)
        faint = min(_DIFFUSE_PATHS, link.entries)
        paths = extract_paths(link, channels, resolved, faint)
        noise = noise_shares(link, channels, paths, resolved, power, snr_db)
        shares = torch.from_numpy(noise).float()
        if noise.any():
            return cls(_above_noise(link, paths, shares), resolved, noise)
        main, diffuse = paths[:, :resolved], paths[:, resolved:]
        missing = rest_power(link, channels, main)
        diffuse = diffuse.scaled((missing / (diffuse.powers.sum(1) + 1e-12)).sqrt()[:, None])
        return cls(Paths.join([main, diffuse], 1), resolved, noise)

    def describe(self, power: Float[np.ndarray, " users"]) -> list[str]:
        if not self.noise.any():
            return []
        snr = 10 * math.log10((power * (1 - self.noise)).sum() / (power * self.noise).sum())
        return [
            f"The measurements hold noise, at an SNR of {snr:.1f} dB. Generated channels won't."
        ]


def _above_noise(link: Link, paths: Paths, noise: Float[Tensor, " users"]) -> Paths:
    """`paths` without those that noise alone would give.

    Noise has fewer chances to fake a path close to the strongest one, so the bar is lower there.
    """
    station = link.spans[1]
    gaps = wrap(paths.frequencies - paths.frequencies[:, :1])[..., station].abs()
    searched = (2 * gaps + torch.tensor(link.station.beam_widths)).clamp(max=1).prod(2).float()
    # Of n looks at noise, the strongest has about ln n times the power of one.
    bars = (searched * link.entries).log() + 1
    # The strongest path decides whether the user has any, so noise must almost never pass for it.
    bars[:, 0] = math.log(link.entries) + 5
    ratios = paths.powers / (noise[:, None] / link.entries)
    clear = (ratios > bars) & (ratios > bars)[:, :1]
    return paths.scaled(clear * (1 - 1 / ratios.clamp(min=1)).sqrt())
