"""What to expect at given positions, without a dataset."""

import csv
from dataclasses import dataclass
from typing import Any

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
    in_degrees: bool
    """Whether those are latitude, longitude and height."""
    coverage: np.ndarray
    """(users,): the chance that there is a path."""
    gain_db: np.ndarray
    """(users,): the expected value of the channel's squared Frobenius norm in dB."""
    beams: np.ndarray
    """(users, top): transmit DFT beams, likeliest first, numbered as by `to_beamspace`."""
    beam_probabilities: np.ndarray
    """(users, top): the chance that each of those holds the largest beamspace entry."""

    def as_dict(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "in_degrees"}

    def write_csv(self, file: Any) -> None:
        """Write one row a position to an open text file. `sample(at=)` reads its positions."""
        names = ("latitude", "longitude", "height") if self.in_degrees else ("x", "y", "z")
        columns = dict(zip(names, self.positions.T, strict=True))
        columns["coverage"] = self.coverage.astype(float).round(4)
        columns["gain_db"] = self.gain_db.astype(float).round(2)
        for rank, beams in enumerate(self.beams.T):
            columns[f"beam_{rank + 1}"] = beams
            columns[f"probability_{rank + 1}"] = (
                self.beam_probabilities[:, rank].astype(float).round(4)
            )
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def forecast_from_draws(
    draws: ChannelSet, each: int
) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users tx"]]:
    """Mean gain in dB, and each beam's share of the peaks, over runs of `each` draws."""
    beams = to_beamspace(draws.channels, draws.rx_shape, draws.tx_shape)
    beam_count = beams.shape[2]
    peaks = (np.abs(beams) ** 2).reshape(*beams.shape[:3], -1).sum(3).max(1).argmax(1)
    shares = (peaks.reshape(-1, each, 1) == np.arange(beam_count)).mean(1)
    return 10 * np.log10(draws.power).reshape(-1, each).mean(1), shares
