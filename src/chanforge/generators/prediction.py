"""What to expect at given positions, without a dataset."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.radio.beamspace import to_beamspace

FORECAST_DRAWS = 64


@dataclass(frozen=True, eq=False)
class Prediction:
    """One row for each position. Gain and beams hold for a user who has a path there."""

    positions: np.ndarray
    """(users, 3), in the coordinates of the measurements."""
    coverage: np.ndarray
    """(users,): the chance that there is a path."""
    gain_db: np.ndarray
    """(users,): the expected value of the channel's squared Frobenius norm in dB."""
    beams: np.ndarray
    """(users, top): transmit DFT beams, likeliest first, numbered as by `to_beamspace`."""
    beam_probabilities: np.ndarray
    """(users, top): the chance that each of those holds the largest beamspace entry."""


def forecast_from_draws(
    draws: ChannelSet, each: int
) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users tx"]]:
    """Mean gain in dB, and each beam's share of the peaks, over runs of `each` draws."""
    beams = to_beamspace(draws.channels, draws.rx_shape, draws.tx_shape)
    beam_count = beams.shape[2]
    peaks = (np.abs(beams) ** 2).reshape(*beams.shape[:3], -1).sum(3).max(1).argmax(1)
    shares = (peaks.reshape(-1, each, 1) == np.arange(beam_count)).mean(1)
    return 10 * np.log10(draws.power).reshape(-1, each).mean(1), shares
