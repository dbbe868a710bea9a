"""The estimation noise in measured channels, where it can be told from diffuse scattering.

Scattering comes from some directions more than others, so further paths keep explaining it. Noise
is white: they explain no more of it than of noise that we draw ourselves. Rich scattering is white
across an array too, so noise must also be white across a band, or have one level for all users.
"""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.learning.randomness import RowNoise
from chanforge.measurement.aperture import Link, unit_norm, wrap
from chanforge.measurement.pursuit import Channels, Components, find_components, residual_powers

# A white rest under this share of the power harms nothing.
_NEGLIGIBLE = 1e-3
_WHITE = 0.93
# In a smaller channel the paths leave too little to judge.
_FEWEST_ENTRIES = 48
_FEWEST_TONES = 8


def noise_shares(
    link: Link,
    channels: Channels,
    components: Components,
    joint: int,
    powers: Float[np.ndarray, " users"],
    snr_db: float | None,
) -> Float[np.ndarray, " users"]:
    """The share of each channel's power that is noise: all zero if none is shown or stated."""
    clean = np.zeros(len(powers))
    if snr_db == math.inf or (snr_db is None and link.entries < _FEWEST_ENTRIES):
        return clean
    white = unit_norm(white_noise(link, 32 if link.entries < 4096 else 4, RowNoise(0)))
    in_white = find_components(link, white, joint, components.powers.shape[1] - joint)
    white_rest, white_end = _residuals(link, white, in_white, joint)
    residual, end = _residuals(link, channels, components, joint)
    shares = np.clip(end / np.median(white_end), 1e-9, 0.99)
    # A receiver's own noise is the same for all users; power control gives them all one SNR.
    floors = shares * powers
    is_fixed = _spread(floors) < _spread(shares)

    if snr_db is not None:
        share = 1 / (1 + 10 ** (min(snr_db, 300) / 10))
        return np.minimum(share * powers.mean() / powers, 0.99) if is_fixed else clean + share
    is_white = np.median(end / residual) > _WHITE * np.median(white_end / white_rest)
    if not is_white or np.median(shares) < _NEGLIGIBLE:
        return clean
    # No user is quieter than a floor.
    if is_fixed and np.quantile(floors, 0.05) > np.median(floors) / 3:
        return np.minimum(np.median(floors) / powers, 0.99)
    return shares if np.count_nonzero(link.band.sizes) >= _FEWEST_TONES else clean


def above_noise(link: Link, components: Components, shares: Float[Tensor, " users"]) -> Components:
    """`components` without those that noise alone would give.

    Noise has fewer chances to fake a path close to the strongest one, so the bar is lower there.
    """
    frequencies = components.frequencies[..., link.spans[1]][..., : link.station.axes]
    widths = torch.tensor(link.station.beam_widths[: link.station.axes]).float()
    searched = (2 * wrap(frequencies - frequencies[:, :1]).abs() + widths).clamp(max=1).prod(2)
    # Of n looks at noise, the strongest has about ln n times the power of one.
    pairs = components.amplitudes[0, 0].numel()
    bars = (searched * link.entries).log() + (link.unknowns - 2) / 2 + pairs - 1
    # The strongest path decides whether the user has any, so noise must almost never pass for it.
    bars[:, 0] = link.noise_peak + 3
    ratios = components.powers / (shares[:, None] / link.entries)
    clear = (ratios > bars) & (ratios > bars)[:, :1]
    return components.scaled(clear * (1 - pairs / ratios.clamp(min=pairs)).sqrt())


def white_noise(link: Link, count: int, noise: RowNoise) -> Channels:
    """Of unit power in each live entry."""
    live = torch.einsum("i,j,k->ijk", *(torch.tensor(a.sizes != 0).float() for a in link.apertures))
    return torch.from_numpy(noise.complex_normal(count, *live.shape)) * live


def _residuals(
    link: Link, channels: Channels, components: Components, joint: int
) -> tuple[np.ndarray, ...]:
    """The power left after the jointly fitted paths, and after all."""
    parts = (components[:, :joint], components)
    return tuple(residual_powers(link, channels, part).numpy() + 1e-12 for part in parts)


def _spread(values: np.ndarray) -> float:
    return float(np.subtract(*np.quantile(np.log(values), [0.8, 0.2])))
