"""The estimation noise in measured channels, where it can be told from diffuse scattering.

Scattering comes from some directions more than others, so further paths keep explaining it. Noise
is white: they explain no more of it than of noise that we draw ourselves.
"""

import math

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.paths import Link, Paths, unit_norm
from chanforge.generators.site.pursuit import extract_paths, rest_power
from chanforge.training.randomness import RowNoise

# A white rest under this share of the power harms nothing.
_NEGLIGIBLE = 2e-3
# One over this share that also follows each user's gain is Rician scattering.
_TOO_STRONG = 0.25
_WHITE = 0.93
# In a smaller channel the paths leave too little to judge.
_FEWEST_ENTRIES = 48


def noise_shares(
    link: Link,
    channels: Complex[Tensor, "users user station band"],
    paths: Paths,
    resolved: int,
    power: Float[np.ndarray, " users"],
    snr_db: float | None,
) -> Float[np.ndarray, " users"]:
    """The share of each channel's power that is noise: all zero if none is found or stated."""
    clean = np.zeros(len(power))
    faint = paths.amplitudes.shape[1] - resolved
    if snr_db == math.inf or (snr_db is None and link.entries < _FEWEST_ENTRIES):
        return clean
    white = _white_noise(link, 32 if link.entries < 4096 else 4)
    white_rest, white_end = _rests(
        link, white, extract_paths(link, white, resolved, faint), resolved
    )
    rest, end = _rests(link, channels, paths, resolved)
    shares = np.clip(rest / np.median(white_rest), 1e-9, 0.99)
    # A receiver's own noise is the same for all users; power control gives them all one SNR.
    is_fixed = _spread(shares * power) < _spread(shares)

    if snr_db is not None:
        share = 1 / (1 + 10 ** (min(snr_db, 300) / 10))
        floor = share * power.mean()
    else:
        share, floor = np.median(shares), np.median(shares * power)
        is_white = np.median(end / rest) > _WHITE * np.median(white_end / white_rest)
        if not is_white or share < _NEGLIGIBLE or (share > _TOO_STRONG and not is_fixed):
            return clean
    return np.minimum(floor / power, 0.99) if is_fixed else clean + share


def _white_noise(link: Link, count: int) -> Complex[Tensor, "count user station band"]:
    live = torch.einsum("i,j,k->ijk", *(torch.tensor(a.gains != 0).float() for a in link.apertures))
    return unit_norm(torch.from_numpy(RowNoise(0).complex_normal(count, *live.shape)) * live)


def _rests(link: Link, channels: Tensor, paths: Paths, resolved: int) -> tuple[np.ndarray, ...]:
    """The power left after the resolved paths, and after all."""
    parts = (paths[:, :resolved], paths)
    return tuple(rest_power(link, channels, part).numpy() + 1e-12 for part in parts)


def _spread(values: np.ndarray) -> float:
    return float(np.subtract(*np.quantile(np.log(values), [0.8, 0.2])))
