"""Trains the estimator on generated channels, seen through random masks and noise."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from chanforge.estimation.expected_spectra import Expectation, spectra_at
from chanforge.estimation.network import SiteEstimator
from chanforge.estimation.sparse_bayes import UNKNOWN_SPREAD
from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.magnitudes import power
from chanforge.priors.path_prior import PathPrior
from chanforge.priors.site_draws import channels_at, covered_positions, hardware_phases
from chanforge.sampling.fitted_site import FittedSite

_CHANNELS_PER_PLACE, _AT_THE_PLACE = 6, 4
_MOST_PLACES = 4096
_POOL_CELLS = 2**24
# Training costs about this many cells' worth of work, counting each user as a few hundred more.
_WORK = 6e7
_USER_CELLS = 1200
_BATCH_WORK = 2**16
_LEARNING_RATE = 5e-3
_SNR_DB = (-15.0, 35.0)
_POSITION_ERROR_M = 5.0
# Training users stand this part of the way from the nearest measurement to a random place.
_PULL = 0.3
_FOLDS = 4
_CASES_PER_SETTLING_STEP = 40
_FOREIGN_SHARE, _UNFORESEEN_SHARE, _UNPLACED_SHARE = 0.1, 0.15, 0.25


def train_estimator(
    model: FittedSite, estimator: SiteEstimator, path_prior: PathPrior | None, steps: int | None
) -> None:
    cost = estimator.grid.cells + _USER_CELLS
    batch = max(4, round(_BATCH_WORK / cost))
    schedule = TrainingSettings(
        steps or max(20, round(_WORK / (batch * cost))),
        _LEARNING_RATE,
        "linear",
        betas=(0.9, 0.98),
        soap=True,
    )
    pool = _Pool.of(model, estimator, path_prior, schedule.steps * batch)
    tones = len(estimator.grid.lattice.tones)

    latest: deque[tuple[Tensor, ...]] = deque(maxlen=1 + schedule.steps // 3)

    def batch_loss(random: torch.Generator) -> Tensor:
        channels, expected, foreign = pool.cases(estimator, batch, random)
        mask = _random_masks(model.channel_shape, batch, random)
        low, high = _SNR_DB
        noise = 10 ** (-(low + (high - low) * _uniform(random, batch) ** 1.5) / 10)
        observed = channels + noise.sqrt()[:, None] * _normal(random, *channels.shape)
        inference = estimator(observed, mask, noise, _usual_snr(1 / noise, random), expected)
        by_tone = torch.stack(
            [power(each - channels).view(batch, -1, tones).mean(1) for each in inference.channels]
        )
        errors, seen = by_tone.mean(2), mask.view(batch, -1, tones).any(1) + 1e-6
        # Each case counts against the error expected of it, or low SNRs would be all that count.
        accuracy = (errors / (inference.nmse[0] + 0.1 * errors).detach()).mean(1)
        real = torch.stack([errors[-1], (by_tone[-1] * seen).sum(1) / seen.sum(1)]).detach()
        latest.append((inference.verdict_inputs, real.T, foreign))
        verdict = _verdict_loss(inference.nmse, inference.misfit, real.T, foreign)
        return accuracy[-1] + 0.3 * accuracy[:-1].sum() + verdict

    train(estimator, batch_loss, schedule, 0, "Training the estimator")
    _settle_verdict(estimator, *map(torch.cat, zip(*latest, strict=True)))


def _verdict_loss(nmse: Tensor, misfit: Tensor, errors: Tensor, foreign: Tensor) -> Tensor:
    """Least where `nmse` is the mean of the `errors`, and `misfit` the log odds of `foreign`."""
    honesty = (errors.T / nmse + nmse.log()).mean()
    return honesty + binary_cross_entropy_with_logits(misfit, foreign.float())


def _settle_verdict(
    estimator: SiteEstimator, features: Tensor, errors: Tensor, foreign: Tensor
) -> None:
    """On many cases at once: rare errors weigh much in a mean, and small batches lose them."""
    if steps := min(len(features) // _CASES_PER_SETTLING_STEP, 300):
        train(
            estimator.verdict,
            lambda _: _verdict_loss(*estimator.judged(features), errors, foreign),
            TrainingSettings(steps, 2e-3, "none", 0.0),
            0,
            "Calibrating the stated errors",
        )


@dataclass(frozen=True)
class _Pool:
    """Places with what is expected at each, and channels of unit power drawn at or near them.

    The model has never seen a real user. So with a path prior, each channel has the paths of
    the nearest measurement, and what is expected of it is drawn without those.

    Attributes:
        local: `likely`, `possible` and `level`, as `Expectation` has them.
        site_spectra: the site's spectrum without the measurements of each of the `folds`.
    """

    shape: tuple[int, ...]
    local: tuple[Tensor, Tensor, Tensor]
    folds: Tensor
    site_spectra: Tensor
    channels: Complex[Tensor, "places each entries"]
    levels: Float[Tensor, "places each"]

    @classmethod
    def of(
        cls, model: FittedSite, estimator: SiteEstimator, path_prior: PathPrior | None, cases: int
    ) -> "_Pool":
        """Also tells `estimator` what holds for the whole site."""
        count = max(16, min(_MOST_PLACES, _POOL_CELLS // estimator.grid.cells, cases // 3))
        places, rng = covered_positions(model, count), np.random.default_rng(0)
        # Near a measurement, a draw is much like the real channel.
        nearest = KDTree(model.region.positions).query(places)[1]
        places += (1 - _PULL) * (model.region.positions[nearest] - places)
        extent = np.linalg.norm(places[:, :2].std(0))
        widest = max(_POSITION_ERROR_M, 0.03 * extent)
        errors = widest * rng.random((count, _CHANNELS_PER_PLACE, 1))
        errors[:, :_AT_THE_PLACE] = 0
        true = places[:, None] + errors * rng.normal(size=(*errors.shape[:2], 3)) * [1, 1, 0]
        true = true.reshape(-1, 3)
        channels, levels = (
            channels_at(model, true, 0) if path_prior is None else path_prior.measured_at(true, 1)
        )

        response = power(channels).mean(0).sqrt() * hardware_phases(model)
        estimator.response.copy_(torch.view_as_real(response))
        local = spectra_at(model, estimator.grid, path_prior, places, skipped=1)
        known = (
            local[0]
            if path_prior is None
            else spectra_at(model, estimator.grid, path_prior, places)[0]
        )
        folds = torch.tensor(nearest % _FOLDS, device=model.device)
        others = (folds != torch.arange(_FOLDS, device=model.device)[:, None]) + 1e-6
        sites = torch.nn.functional.normalize(others @ known, 1)
        estimator.site_spectrum.copy_(known.mean(0))
        estimator.site_level.copy_(levels.mean())
        shape = model.channel_shape
        return cls(
            shape, local, folds, sites, channels.unflatten(0, (count, -1)), levels.view(count, -1)
        )

    def cases(
        self, estimator: SiteEstimator, count: int, random: torch.Generator
    ) -> tuple[Tensor, Expectation, Tensor]:
        """Channels of unit power, what is expected of them, and which are of another site.

        The real site differs from the model, so some get paths or a gain that it doesn't foresee.
        """
        places, others = (self._pick(len(self.channels), count, random) for _ in range(2))
        each = self._pick(_CHANNELS_PER_PLACE, count, random)
        channels, strangers = self.channels[places, each], self.channels[others, each]
        unforeseen = 10 ** (-0.3 - _uniform(random, count, 1)) * _chance(
            random, _UNFORESEEN_SHARE, count, 1
        )
        foreign = _chance(random, _FOREIGN_SHARE, count)
        disguised = self._disguised(strangers, random)
        channels = torch.where(foreign[:, None], disguised, channels + unforeseen * strangers)
        channels = channels / power(channels).mean(1, keepdim=True).sqrt().clamp(min=1e-9)

        placed = ~_chance(random, _UNPLACED_SHARE, count)
        expected = Expectation.anywhere(self.site_spectra[self.folds[places]], estimator.site_level)
        expected = expected.placing(placed, *(part[places[placed]] for part in self.local))
        rescaled = foreign | _chance(random, 0.15, count)
        level = (
            expected.level - self.levels[places, each] + rescaled * 8 * _normal(random, count).real
        )
        return channels, expected._replace(level=level), foreign

    def _disguised(self, channels: Tensor, random: torch.Generator) -> Tensor:
        """As from another site: at other angles and delays, some with no structure to speak of."""
        count = len(channels)
        channels = channels.view(count, *self.shape)
        for axis, size in enumerate(self.shape, 1):
            steps = torch.arange(size, device=channels.device)
            cycles = _uniform(random, count, 1) * steps * _chance(random, 0.6, count, 1)
            cycles = cycles + _uniform(random, count, size) * _chance(random, 0.15, count, 1)
            turns = (2j * math.pi * cycles).exp()
            channels = channels * _along(turns, axis, len(self.shape))
        diffuse = 3 * _uniform(random, count, 1) * _chance(random, 0.2, count, 1)
        return channels.flatten(1) + diffuse * _normal(random, count, math.prod(self.shape))

    @staticmethod
    def _pick(among: int, count: int, random: torch.Generator) -> Tensor:
        return torch.randint(among, (count,), generator=random, device=random.device)


def _usual_snr(snr: Float[Tensor, " users"], random: torch.Generator) -> Float[Tensor, "users 2"]:
    """The mean and variance of SNRs that `snr` may have come from: close together, or far apart."""
    spread = 10 ** (-_uniform(random, len(snr)))
    untypical = 1 + 4 * _chance(random, 0.03, len(snr))
    mean = snr * (spread * untypical * _normal(random, len(snr)).real).exp()
    variance = (spread * mean) ** 2 + UNKNOWN_SPREAD * _chance(random, 0.4, len(snr))
    return torch.stack([mean, variance], 1)


def _random_masks(
    shape: tuple[int, ...], count: int, random: torch.Generator
) -> Bool[Tensor, "users entries"]:
    """Along each axis all, a comb, a run or a random part; and now and then, scattered entries."""
    mask = _uniform(random, count, math.prod(shape)) < 0.1 + _uniform(random, count, 1)
    mask = (mask | _chance(random, 0.92, count, 1)).view(count, *shape)
    for axis, size in enumerate(shape, 1):
        is_band = axis == 3
        sparsest = min(size, 12 if is_band else 5)
        step = (2 * (max(sparsest, 2) / 2) ** _uniform(random, count, 1)).round()
        places = (
            torch.arange(size, device=mask.device) + (size * _uniform(random, count, 1)).floor()
        )
        comb, run = places % step == 0, places % size < size / step.sqrt()
        scattered = _uniform(random, count, size).argsort(1) < size / step
        kind = _uniform(random, count, 1)
        part = torch.where(kind < (0.7 if is_band else 0.15), comb, scattered).where(
            kind < 0.9, run
        )
        whole = _chance(random, 0.55 if size > 4 else 0.9, count, 1) | (size == 1)
        mask = mask & _along(part | whole, axis, len(shape))
    return mask.flatten(1)


def _along(values: Tensor, axis: int, axes: int) -> Tensor:
    return values.view(len(values), *(-1 if each == axis else 1 for each in range(1, axes + 1)))


def _uniform(random: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=random, device=random.device)


def _chance(random: torch.Generator, probability: float, *shape: int) -> Tensor:
    return _uniform(random, *shape) < probability


def _normal(random: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=random, device=random.device, dtype=torch.complex64)
