"""Beam alignment: from the powers on a few probing pairs, straight to a beam for each side."""

import logging
import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.errors import InputError
from chanforge.learning.loop import TrainingSettings
from chanforge.learning.magnitudes import power
from chanforge.metrics.users import Users
from chanforge.tasks.alignment.engine import Engine, beam_gains, reference_gains, with_noise
from chanforge.tasks.exporting import OnnxGraph
from chanforge.tasks.model import Figures, TaskModel, decibels, draw_rows
from chanforge.tasks.settings import AlignmentSettings

logger = logging.getLogger(__name__)

# For each kind of features, the batch and the schedule. Those of "linear" are the published ones.
RECIPES: dict[str, tuple[int, dict[str, Any]]] = {
    "scale-free": (400, {"learning_rate": 3e-2}),
    "linear": (800, {"learning_rate": 1e-3, "decay": "none", "warmup": 0.0}),
}
# Beyond these median SNRs before any beamforming, the channels can't be plain amplitude gains.
_PLAUSIBLE_SNR_DB = (-50.0, 70.0)
# Channel entries scored at a time: the exhaustive search holds 16 beam pairs for each.
_SCORED_ENTRIES = 2**17


class Aligner(TaskModel):
    """The grid-free engine, on the centre subcarrier. A beam pair (w, f) delivers wᴴ·H·f.

    H is (user's antennas, base station's antennas), and powers are in units of the noise power.
    """

    task = "alignment"
    Settings = AlignmentSettings

    @torch.no_grad()
    def probing_beams(self) -> tuple[np.ndarray, ...]:
        """The user's beams and the base station's, each (probes, antennas)."""
        return tuple(beams.cpu().numpy() for beams in self.network.probing_beams())

    @torch.no_grad()
    def measure(self, channels: Any, *, seed: Any = 0) -> Float[np.ndarray, "users probes"]:
        """The noisy powers on the probing pairs, for a `ChannelSet` or an array of channels."""
        scaled = self._scaled(self._all_users(channels))
        return self._measured(self.network.probe(scaled), self._random(seed)).cpu().numpy()

    @torch.no_grad()
    def beams(self, powers: Any) -> tuple[np.ndarray, ...]:
        """The user's beam and the base station's, each (users, antennas), from measured powers."""
        powers = self._as_rows(powers, "powers", self.settings.probes)
        if (powers < 0).any():
            raise InputError("Some powers are negative. Give them as linear powers, not in dB.")
        return tuple(beams.cpu().numpy() for beams in self.network(self._tensor(powers)))

    def _completed(self, settings: AlignmentSettings) -> AlignmentSettings:
        return settings

    def _build(self) -> Engine:
        antennas = math.prod(self.view.user_shape), math.prod(self.view.bs_shape)
        return Engine(antennas, self.settings.probes, self.settings.features == "scale-free")

    def _train(self, users: Users, seed: int) -> None:
        self._check_units(users)
        channels = self._scaled(users)
        entries = power(channels).flatten(1)
        totals = entries.sum(1).clamp(min=1e-20)
        if not self._fine_tuning:
            self.network.unit.fill_(entries.max())
        share = self.settings.initial_access
        batch_size, rates = RECIPES[self.settings.features]

        def batch_loss(random: torch.Generator) -> Tensor:
            rows = draw_rows(len(channels), batch_size, random)
            batch = channels.index_select(0, rows)
            probed = self.network.probe(batch)
            beams = self.network(self._measured(probed, random))
            utility = (beam_gains(batch, *beams) / totals[rows]).mean()
            if share:
                best, missed = self._access(probed)
                access = (best / totals[rows] * missed).sum() / missed.sum().clamp(min=1)
                utility = (1 - share) * utility + share * access
            return -utility

        schedule = TrainingSettings(self.settings.steps, amsgrad=True, **rates)
        self._descend(batch_loss, schedule, seed)

    def _graphs(self) -> list[OnnxGraph]:
        inputs = {"powers": (self.settings.probes,)}
        return [
            OnnxGraph(self.network.beam_parts, inputs, ("user_beam", "bs_beam"), by_tracing=True)
        ]

    def _score(self, users: Users, random: torch.Generator) -> Figures:
        self._check_units(users)
        channels = self._scaled(users)
        probed = self.network.probe(channels)
        snrs = beam_gains(channels, *self.network(self._measured(probed, random)))
        parts = [
            reference_gains(part, self.view, 1 / self.settings.spreading_gain, random)
            for part in channels.split(_SCORED_ENTRIES // channels[0].numel() + 1)
        ]
        references = {name: _summary(torch.cat([p[name] for p in parts])) for name in parts[0]}
        return _summary(snrs) | {
            "missed_share": float(self._access(probed)[1].float().mean()),
            "probes": self.settings.probes,
            "references": references,
        }

    def _scaled(self, users: Users) -> Complex[Tensor, "users user bs"]:
        """Channels at the scale where a beam pair's gain is its SNR."""
        scale, centre = 10 ** (self.settings.link_db / 20), np.array([users.view.centre])
        return torch.cat([self._tensor(block[..., 0] * scale) for block in users.blocks(centre)])

    def _measured(self, probed: Tensor, random: torch.Generator) -> Tensor:
        return power(with_noise(probed, 1 / self.settings.spreading_gain, random))

    def _access(self, probed: Tensor) -> tuple[Tensor, Tensor]:
        """Each user's power on its best probe, and whether that is too weak to be found."""
        best = power(probed).amax(1)
        return best, best * self.settings.spreading_gain < 10 ** (self.settings.access_snr_db / 10)

    def _check_units(self, users: Users) -> None:
        entries = math.prod(self.layout.channels.shape[1:3])
        snr = np.median(users.gain_db()) - decibels(entries) + self.settings.link_db
        if not _PLAUSIBLE_SNR_DB[0] < snr < _PLAUSIBLE_SNR_DB[1]:
            logger.warning(
                f"{users.channel_set.source}: the median user's SNR is {snr:.0f} dB before "
                "any beamforming, so the channels can hardly be amplitude gains with path loss. "
                "Make up for their scale with --tx-power-dbm; for a median of 10 dB, give "
                f"{self.settings.tx_power_dbm + 10 - snr:.0f}."
            )


def _summary(snrs: Float[Tensor, " users"]) -> dict[str, float]:
    linear = snrs.cpu().numpy().astype(np.float64)
    return {
        "snr_db": float(decibels(linear.mean())),
        "mean_snr_db": float(decibels(linear).mean()),
        "p10_snr_db": float(np.percentile(decibels(linear), 10)),
    }
