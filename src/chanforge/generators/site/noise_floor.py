"""The estimation noise in measured channels, where it can be told from diffuse scattering.

Scattering comes from some directions more than others, so further paths keep explaining it. Noise
is white: they explain no more of it than of noise that we draw ourselves.
"""

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.generators.site.paths import Link, Paths, squared_norms, unit_norm
from chanforge.generators.site.pursuit import extract_paths
from chanforge.training.randomness import RowNoise

# A white rest weaker than this harms nothing.
_NEGLIGIBLE = 2e-3
# One that is stronger than this and follows each user's gain is Rician scattering.
_TOO_STRONG = 0.25


def noise_shares(
    link: Link,
    channels: Complex[Tensor, "users user station band"],
    paths: Paths,
    resolved: int,
    power: Float[np.ndarray, " users"],
    snr_db: float | None,
) -> Float[np.ndarray, " users"]:
    """The share of each channel's power that is noise: all zero if none is found or stated."""
    live = torch.einsum("i,j,k->ijk", *(torch.tensor(a.gains != 0).float() for a in link.apertures))
    white = unit_norm(
        torch.from_numpy(RowNoise(0).complex_normal(min(32, len(channels)), *live.shape)) * live
    )
    count = paths.powers.shape[1]
    white_rest, white_end = _rests(
        link, white, extract_paths(link, white, resolved, count - resolved), resolved
    )
    rest, end = _rests(link, channels, paths, resolved)
    shares = np.clip(rest / np.median(white_rest), 1e-9, 0.99)

    # A receiver's own noise is the same for all users; power control gives them all the same SNR.
    fixed_floor = _spread(shares * power) < _spread(shares)
    if snr_db is not None:
        ratio = 10 ** (-snr_db / 10)
        if fixed_floor:
            return np.minimum(ratio / (1 + ratio) * power.mean() / power, 0.99)
        return np.full(len(power), ratio / (1 + ratio))
    is_white = np.median(end / (rest + 1e-12)) > 0.93 * np.median(white_end / white_rest)
    if count == resolved or not is_white or np.median(shares) < _NEGLIGIBLE:
        return np.zeros(len(power))
    if fixed_floor:
        return np.minimum(np.median(shares * power) / power, 0.99)
    return np.full(len(power), np.median(shares) if np.median(shares) < _TOO_STRONG else 0.0)


def _rests(link: Link, channels: Tensor, paths: Paths, resolved: int) -> tuple[np.ndarray, ...]:
    """The power left after the resolved paths, and after all."""
    return tuple(rest_power(link, channels, some).numpy() for some in (paths[:, :resolved], paths))


def rest_power(link: Link, channels: Tensor, paths: Paths) -> Float[Tensor, " users"]:
    blocks = torch.arange(len(channels)).split(max(1, 2**20 // channels[0].numel()))
    return torch.cat(
        [squared_norms(channels[rows] - link.synthesise(paths[rows])) for rows in blocks]
    )


def _spread(values: np.ndarray) -> float:
    return float(np.subtract(*np.quantile(np.log(values), [0.8, 0.2])))
