"""What to expect at given positions, without a dataset."""

import csv
import html
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.progress import track
from chanforge.radio.beamspace import to_beamspace
from chanforge.sampling.deployment import Deployment, station_shape
from chanforge.sampling.draws import Purpose
from chanforge.site.interface import QUANTILES, Forecast

FORECAST_DRAWS = 64
_SHOWN_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """One row for each position. Gain and beams hold for a user who has a path there."""

    positions: np.ndarray
    """(users, 3), in the coordinates of the measurements."""
    in_degrees: bool
    """Whether those are latitude, longitude and height."""
    coverage: np.ndarray
    """(users,): the chance that there is a path."""
    gain_db: np.ndarray
    """(users,): the median of the channel's squared Frobenius norm in dB."""
    gain_low_db: np.ndarray
    """(users,): the gain that nine users in ten at that position exceed."""
    gain_high_db: np.ndarray
    """(users,): the gain that one in ten exceeds."""
    beams: np.ndarray
    """(users, top): the base station's DFT beams, likeliest first, as `to_beamspace` counts."""
    beam_probabilities: np.ndarray
    """(users, top): the chance that each of those holds the largest beamspace entry."""

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return (
            f"<Prediction: {len(self):,} positions, {self.coverage.mean():.0%} covered, "
            f"top {self.beams.shape[1]} beams>"
        )

    def _repr_html_(self) -> str:
        columns = self._columns()
        shown = zip(*(values[:_SHOWN_ROWS].tolist() for values in columns.values()), strict=True)
        rows = [[f"{value:.10g}" for value in row] for row in shown]
        more = [["…"] * len(columns)] * (len(self) > _SHOWN_ROWS)
        return html_table(repr(self)[1:-1], [list(columns), *rows, *more])

    def as_dict(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "in_degrees"}

    def write_csv(self, file: Any) -> None:
        """Write one row a position to an open text file. `sample(at=)` reads its positions."""
        columns = self._columns()
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))

    def _columns(self) -> dict[str, np.ndarray]:
        names = ("latitude", "longitude", "height") if self.in_degrees else ("x", "y", "z")
        columns = dict(zip(names, self.positions.T, strict=True))
        columns["coverage"] = self.coverage.astype(float).round(4)
        for name in ("gain_db", "gain_low_db", "gain_high_db"):
            columns[name] = getattr(self, name).astype(float).round(2)
        for rank, beams in enumerate(self.beams.T):
            columns[f"beam_{rank + 1}"] = beams
            columns[f"probability_{rank + 1}"] = (
                self.beam_probabilities[:, rank].astype(float).round(4)
            )
        return columns


def predicted(
    deployment: Deployment, positions: Float[np.ndarray, "users 3"], top: int
) -> Prediction:
    generator, layout, size = deployment.generator, deployment.layout, deployment.noise_rows
    parts, starts = [], range(0, len(positions), size)
    for start in starts if len(starts) == 1 else track(starts, "Predicting"):
        block = positions[start : start + size]
        forecast = (
            generator.forecast(block, station_shape(layout))
            if deployment.other_rig is None
            else None
        )
        if forecast is None:
            draws = deployment.repeated(block, FORECAST_DRAWS, (Purpose.FORECAST, start))
            gains, shares = zip(*(_counted(few, layout) for few in draws), strict=True)
            forecast = Forecast(np.concatenate(gains), np.concatenate(shares))
        (low, median, high), chances = forecast.gains_db.T, forecast.beams
        beams = np.argsort(-chances, axis=1, kind="stable")[:, :top].copy()
        coverage = generator.coverage_chance(block)
        parts.append((coverage, median, low, high, beams, np.take_along_axis(chances, beams, 1)))
    columns = map(np.concatenate, zip(*parts, strict=True))
    in_degrees = layout.projection_epsg is not None
    return Prediction(layout.as_coordinates(positions), in_degrees, *columns)


def html_table(caption: str, rows: list[list[str]]) -> str:
    """For a notebook."""
    lines = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table><caption>{html.escape(caption)}</caption>{body}</table>"


def _counted(
    draws: Complex[np.ndarray, "users draws rx tx *subcarriers"], layout: ChannelSet
) -> Forecast:
    """The gain's quantiles, and each of the base station's beams' share of the peaks."""
    beams = to_beamspace(draws.reshape(-1, *draws.shape[2:]), layout.rx_shape, layout.tx_shape)
    powers = np.square(np.abs(beams), dtype=float).reshape(*draws.shape[:4], -1).mean(4)
    best = powers.max(3 if layout.is_uplink() else 2)
    shares = (best.argmax(2)[..., None] == np.arange(best.shape[2])).mean(1)
    return Forecast(np.quantile(10 * np.log10(powers.sum((2, 3))), QUANTILES, axis=1).T, shares)
