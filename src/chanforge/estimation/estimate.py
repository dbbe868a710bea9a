"""Whole channels from noisy or partial observations of them."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.checks import check_choice, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.saving import Form, Output
from chanforge.estimation.cache import estimator_of
from chanforge.estimation.covariances import covariances
from chanforge.estimation.lmmse import kronecker_prior, lmmse
from chanforge.estimation.observations import Observations, as_observations
from chanforge.estimation.site_method import SiteMethod
from chanforge.estimation.sparse_bayes import UNKNOWN_SPREAD, signal_power
from chanforge.learning.pace import Pace
from chanforge.priors.site_draws import row_runs
from chanforge.progress import track
from chanforge.sampling.fitted_site import FittedSite
from chanforge.storage.atomic import PathLike

logger = logging.getLogger(__name__)

METHODS = ("site", "lmmse", "ls")
# Of the grid, for the users who are worked on together.
_CELLS_AT_ONCE = {"cpu": 2**20, "cuda": 2**23}
_USER_CELLS = 2**11
_FEWEST_TO_POOL = 10
_WARNING_SHARE = 0.15


@dataclass(frozen=True, eq=False, repr=False)
class EstimatedChannels:
    """One row for each observation.

    Attributes:
        channel_set: the estimates, with their positions and the model's description.
        expected_nmse: the expected squared error over the channel's power, as a ratio.
        misfit: the probability that the channel is not of this site and position. Only the
            method "site" judges that.
    """

    channel_set: ChannelSet
    expected_nmse: Float[np.ndarray, " users"]
    misfit: Float[np.ndarray, " users"] | None = None

    @property
    def channels(self) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        return self.channel_set.channels

    @property
    def positions(self) -> Float[np.ndarray, "users 3"] | None:
        return self.channel_set.positions

    @property
    def expected_nmse_db(self) -> float:
        """Of the mean over users."""
        return 10 * math.log10(max(float(self.expected_nmse.mean()), 1e-30))

    @property
    def misfit_share(self) -> float | None:
        """The share of users who are more likely than not to be of another site or position."""
        return None if self.misfit is None else float((self.misfit > 0.5).mean())

    def __len__(self) -> int:
        return len(self.channel_set)

    def __getitem__(self, rows: Any) -> "EstimatedChannels":
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        misfit = None if self.misfit is None else self.misfit[rows]
        return EstimatedChannels(self.channel_set[rows], self.expected_nmse[rows], misfit)

    def __repr__(self) -> str:
        return f"<EstimatedChannels: {len(self):,}, expected NMSE {self.expected_nmse_db:.1f} dB>"

    def rows(self) -> dict[str, np.ndarray]:
        """The arrays that have a row for each user."""
        judged = {} if self.misfit is None else {"misfit": self.misfit}
        return self.channel_set.rows() | {"expected_nmse": self.expected_nmse} | judged

    def description(self) -> dict[str, Any]:
        return self.channel_set.description()

    def as_coordinates(self, metres: np.ndarray) -> np.ndarray:
        return self.channel_set.as_coordinates(metres)

    def save(self, path: PathLike) -> None:
        """Write an ordinary .npz, .mat or .h5 file of channels, with the figures beside them."""
        Output(Path(path), self, len(self), Form()).write([self])


def estimate(
    model: FittedSite,
    observed: Any,
    mask: Any = None,
    noise_variance: Any = None,
    positions: Any = None,
    *,
    method: str = "site",
    steps: Any = None,
) -> EstimatedChannels:
    """See `Model.estimate`."""
    check_choice("estimation method", method, METHODS)
    steps = None if steps is None else whole_number("The number of steps", steps)
    scaled = _Scaled(as_observations(model, observed, mask, noise_variance, positions), model)
    if method == "ls":
        return scaled.least_squares()
    if method == "lmmse":
        prior = kronecker_prior(covariances(model), model.device)
        size = 8 * max(prior.mean.shape) ** 2

        def linear(rows: slice) -> tuple[Tensor, ...]:
            return lmmse(prior, *scaled.entries(rows), scaled.snr[rows])

        return scaled.gathered(linear, list(row_runs(len(scaled.snr), size)), Pace())

    estimator = estimator_of(model, steps)
    runs = list(
        row_runs(
            len(scaled.snr), estimator.grid.cells + _USER_CELLS, _CELLS_AT_ONCE[model.device.type]
        )
    )
    pace = Pace(1, model.generator.pace().within(len(runs)).threads)
    result = scaled.gathered(lambda rows: scaled.inferred(estimator, rows), runs, pace)
    if (share := result.misfit_share or 0) > _WARNING_SHARE:
        logger.warning(
            f"{result.channel_set.source}: {share:.0%} of these channels don't fit the model. They "
            "seem to be of another site, array or coordinate frame. Their estimates rest on the "
            "observations alone, and `expected_nmse` may be wrong."
        )
    return result


class _Scaled:
    """Observations in units of their own root mean power, which single precision can square."""

    def __init__(self, observations: Observations, model: FittedSite) -> None:
        self._given, self._model, users = observations, model, observations.users
        counts = observations.mask.sum(tuple(range(1, observations.mask.ndim)))
        self._share = counts / math.prod(model.channel_shape)
        counts = np.maximum(counts, 1)
        heard = users.power * math.prod(model.channel_shape[2:]) / counts
        total = np.maximum(np.maximum(heard, observations.noise_variance), 1e-72)
        self._scale = np.sqrt(total)
        self._noise = np.maximum(observations.noise_variance / total, 1e-12)
        excess = heard / total / self._noise - 1
        self._usual_snr = self.tensor(
            [_population(excess[self._share > 0], counts[self._share > 0])]
        )
        noise = self.tensor(self._noise[:, None])
        signal, _ = signal_power(noise, self.tensor(counts[:, None]), self._usual_snr)
        self.snr = (signal / noise)[:, 0]

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._model.device)

    def entries(self, rows: slice) -> tuple[Tensor, Tensor]:
        """The flat observations of these users, and their masks."""
        observed, mask = (
            torch.tensor(part[rows], device=self._model.device).flatten(1)
            for part in (self._given.users.channels, self._given.mask)
        )
        return observed * self.tensor(1 / self._scale[rows, None]), mask

    def least_squares(self) -> EstimatedChannels:
        errors = self._share / self.snr.numpy(force=True) + 1 - self._share
        return EstimatedChannels(self._given.users, errors.astype(np.float32))

    def inferred(self, estimator: SiteMethod, rows: slice) -> tuple[Tensor, ...]:
        placed, stated = self._given.placed[rows], self._given.users.positions
        positions = np.full((len(placed), 3), np.nan)
        if stated is not None:
            positions[placed] = stated[rows][placed]
        units = self.tensor(2 * np.log(self._scale[rows]))
        expected = estimator.expectation(self._model, positions, units, rows.start)
        noise, usual = self.tensor(self._noise[rows]), self._usual_snr.expand(len(placed), -1)
        return estimator.estimate(*self.entries(rows), noise, usual, expected, positions)

    def gathered(
        self, method: Callable[[slice], tuple[Tensor, ...]], runs: list[slice], pace: Pace
    ) -> EstimatedChannels:
        """What `method` gives for each run of rows: channels, their NMSE and maybe misfit."""
        users = self._given.users
        channels = np.empty_like(users.channels)

        @torch.no_grad()
        def work(batch: range) -> list[np.ndarray]:
            rows = runs[batch.start]
            found, *figures = method(rows)
            found = found * self.tensor(self._scale[rows, None])
            channels[rows] = found.view(-1, *channels.shape[1:]).numpy(force=True)
            return [figure.numpy(force=True) for figure in figures]

        parts = track(pace.map(work, range(len(runs))), "Estimating", len(runs))
        nmse, *misfit = (np.concatenate(column) for column in zip(*parts, strict=True))
        # Where nothing but zeros was seen, the estimate is zero, and so is all of its error.
        nmse = np.where(users.has_path, nmse, np.float32(1))
        result = ChannelSet(channels, users.positions, source=users.source, **users.description())
        return EstimatedChannels(result, nmse, *misfit)


def _population(snr: Float[np.ndarray, " users"], counts: np.ndarray) -> tuple[float, float]:
    """The mean and variance of the users' true SNRs, from noisy readings on `counts` entries.

    Under power control the variance is small, and each user's power is then known from the rest.
    """
    if len(snr) < _FEWEST_TO_POOL:
        return 1.0, UNKNOWN_SPREAD
    scatter = np.mean((1 + 2 * np.maximum(snr.mean(), 0)) / counts)
    spread = max(snr.var() - scatter, 0) + max(snr.var(), scatter) * math.sqrt(2 / len(snr))
    return (
        (max(float(snr.mean()), 0.0), float(spread))
        if spread < UNKNOWN_SPREAD
        else (1.0, UNKNOWN_SPREAD)
    )
