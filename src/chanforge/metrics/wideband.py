"""How channels vary across their subcarriers."""

import numpy as np
import scipy.fft
from jaxtyping import Complex, Float
from scipy.stats import wasserstein_distance

from chanforge.metrics.users import Users

# Bounds the work on wide bands; up to 2,000 subcarriers still get 1,000 users.
MOST_COHERENCES = 2**21


def wideband_figures(first: Users, second: Users) -> dict[str, float]:
    """Distances between two sets' frequency correlations and mean power delay profiles."""
    (coherence, profile), (other_coherence, other_profile) = _spectra(first), _spectra(second)
    distances = map(wasserstein_distance, coherence.T, other_coherence.T)
    return {
        "coherence_distance": float(max(distances)),
        "delay_profile_distance": float(np.abs(profile - other_profile).sum() / 2),
    }


def coherences(users: Users) -> Float[np.ndarray, "users lags"]:
    """Each user's frequency correlation at every subcarrier lag from 1."""
    return np.concatenate([_block_spectra(block)[0] for block in users.blocks(users.view.tones)])


def _spectra(
    users: Users,
) -> tuple[Float[np.ndarray, "users lags"], Float[np.ndarray, " taps"]]:
    """Each user's correlation at every subcarrier lag, and the mean power delay profile."""
    tones = users.view.tones
    users = users[:: -(-len(users) * len(tones) // MOST_COHERENCES)]
    correlations, profiles = zip(*map(_block_spectra, users.blocks(tones)), strict=True)
    return np.concatenate(correlations), np.concatenate(profiles).mean(0)


def _block_spectra(
    block: Complex[np.ndarray, "users user bs tones"],
) -> tuple[Float[np.ndarray, "users lags"], Float[np.ndarray, "users tones"]]:
    tones = block.shape[3]
    # Padded to twice the length, the delay spectrum gives every lag in one more transform.
    delays = _antenna_sum(scipy.fft.ifft(block, 2 * tones))
    overlaps = np.abs(scipy.fft.fft(delays))[:, 1:tones] * 2 * tones
    powers = _antenna_sum(block)
    low, high = (np.cumsum(side, axis=1)[:, -2::-1] for side in (powers, powers[:, ::-1]))
    correlations = overlaps / np.sqrt(np.where(low * high > 0, low * high, np.inf))
    return correlations, delays[:, ::2] / delays[:, ::2].sum(1, keepdims=True)


def _antenna_sum(values: np.ndarray) -> np.ndarray:
    return (values.real**2 + values.imag**2).sum(axis=(1, 2))
