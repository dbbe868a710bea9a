"""CSI compression: the user sends a short code word, and the base station rebuilds the channel."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.learning.loop import TrainingSettings
from chanforge.metrics.users import Users, View
from chanforge.tasks.compression.crnet import CRNet
from chanforge.tasks.compression.imaging import (
    NEGLIGIBLE,
    Imaging,
    best_first_tap,
    enough_taps,
    window,
)
from chanforge.tasks.compression.real_imaging import RealImaging
from chanforge.tasks.exporting import OnnxGraph
from chanforge.tasks.feedback.scoring import FeedbackStudy
from chanforge.tasks.model import Figures, TaskModel, decibels, draw_rows
from chanforge.tasks.settings import CompressionSettings

logger = logging.getLogger(__name__)

NARROWBAND_STEPS, WIDEBAND_STEPS = 8_000, 4_000
PUBLISHED_BATCH, SMALLEST_BATCH = 200, 16
# The published peak rate suits the paper's 500 epochs. Shorter runs learn far more at higher ones.
PUBLISHED_RATE, PUBLISHED_STEPS, HIGHEST_RATE = 2e-3, 225_000, 3e-2
MOST_WEIGHTS = 2**28
VALIDATION_SHARE = 0.1
# Entries of all the channels in one batch, and in the sample that settles the normalisations.
_BATCH_ENTRIES, _SETTLING_ENTRIES = 25_600, 2**20


class Compressor(TaskModel):
    """CRNet on beamspace channels, each divided by its largest magnitude.

    Wideband channels are taken to the delay domain too, and cut to the taps that hold their power.
    """

    task = "compression"
    Settings = CompressionSettings
    onnx_parts = ("encoder", "decoder")

    @property
    def imaging(self) -> Imaging:
        return self._imaging(self.settings)

    @property
    def code_length(self) -> int:
        return int(2 * self.layout.channels.size / self.settings.ratio)

    def encode(self, channels: Any) -> np.ndarray:
        """The code words (users, code_length) of a `ChannelSet` or an array of channels.

        They are float32 or, with `bits`, whole numbers below 2 ** bits. The gain isn't in them.
        """
        images = self._tensor(self.imaging.images(self._all_users(channels)))
        codes = self._in_batches(self.network.encode, _planes(images))
        return codes if self.settings.bits is None else codes.astype(np.uint16)

    def decode(self, codes: Any) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        """Antenna-domain channels, at the scale where the strongest beam had magnitude one."""
        codes = self._tensor(self._as_rows(codes, "code words", self.code_length))
        planes = 2 * self._in_batches(self.network.decode, codes) - 1
        return self.imaging.channels(planes[:, 0] + 1j * planes[:, 1])

    @classmethod
    def _suited_to(cls, train: ChannelSet, settings: CompressionSettings) -> CompressionSettings:
        if (tones := math.prod(train.channels.shape[3:])) == 1:
            return settings
        users = Users.with_path(train, View.of(train, settings.bs_side))
        if not len(users):
            return settings
        profile = Imaging(users.view, train.channels.shape[1:]).delay_profile(users)
        # An image smaller than twice its code word would waste the payload.
        taps = settings.taps or enough_taps(profile, math.ceil(2 * tones / settings.ratio))
        if taps >= tones:
            return settings
        first = best_first_tap(profile, taps) if settings.first_tap is None else settings.first_tap
        cut = np.delete(profile, window(tones, taps, first)).sum()
        logger.log(
            logging.WARNING if cut > NEGLIGIBLE else logging.INFO,
            f"Keeping {taps:,} of {tones:,} delay taps, from tap {first}. The rest count as error, "
            f"and alone make an NMSE of {decibels(cut):.1f} dB.",
        )
        return replace(settings, taps=taps, first_tap=first)

    def _completed(self, settings: CompressionSettings) -> CompressionSettings:
        numbers, entries = 2 * self.layout.channels.size, math.prod(self._imaging(settings).shape)
        if settings.ratio > numbers:
            raise InputError(
                f"A ratio of {settings.ratio:g} leaves no code word: a channel has only "
                f"{numbers:,} real numbers. Give a ratio of at most {numbers:,}."
            )
        if (weights := 4 * entries * numbers / settings.ratio) > MOST_WEIGHTS:
            raise InputError(
                f"Channels of {numbers // 2:,} entries at a ratio of {settings.ratio:g} need "
                f"{weights:,.0f} weights, and the limit is {MOST_WEIGHTS:,}. Raise the ratio, or "
                "keep fewer subcarriers or delay taps (--taps)."
            )
        steps = settings.steps or (WIDEBAND_STEPS if self.view.wideband else NARROWBAND_STEPS)
        rate = min(HIGHEST_RATE, PUBLISHED_RATE * math.sqrt(max(1, PUBLISHED_STEPS / steps)))
        batch = min(PUBLISHED_BATCH, max(SMALLEST_BATCH, _BATCH_ENTRIES // entries))
        return replace(
            settings,
            steps=steps,
            batch=settings.batch or batch,
            learning_rate=settings.learning_rate or rate,
        )

    def _build(self) -> CRNet:
        return CRNet(*self.imaging.shape, self.code_length, self.settings.bits)

    def _train(self, users: Users, seed: int) -> None:
        users = users[np.random.default_rng(seed).permutation(len(users))]
        runs = self.settings.runs
        held = math.ceil(VALIDATION_SHARE * len(users)) if runs > 1 else 0
        images = self._tensor(self.imaging.images(users[held:]))
        networks, errors = [], []
        for run in range(runs):
            run_seed = int(np.random.default_rng([seed, run]).integers(2**32))
            if not self._fine_tuning:
                self._start_afresh(run_seed)
            self._train_once(images, run_seed)
            networks.append(self.network)
            if held:
                errors.append(decibels(self._errors(users[:held]).mean()))
                logger.info(f"Run {run + 1} of {runs}: NMSE {errors[-1]:.2f} dB in validation.")
        self.network = networks[np.argmin(errors) if held else 0]

    def _train_once(self, images: Complex[Tensor, "users rows columns"], seed: int) -> None:
        def draw(count: int, random: torch.Generator) -> Tensor:
            batch = images[draw_rows(len(images), count, random)]
            if self.settings.random_phase:
                turns = torch.rand(count, 1, 1, generator=random, device=self.device)
                batch = batch * torch.exp(2j * torch.pi * turns)
            return _planes(batch)

        def batch_loss(random: torch.Generator) -> Tensor:
            planes = draw(self.settings.batch, random)
            return torch.nn.functional.mse_loss(self.network(planes), planes)

        schedule = TrainingSettings(
            self.settings.steps, self.settings.learning_rate, final_rate=5e-5
        )
        self._descend(batch_loss, schedule, seed)
        count = min(_SETTLING_ENTRIES // images[0].numel() + 1, 4 * len(images))
        self.network.settle(draw(count, self._random(seed)))

    def _fine_tuning_defaults(self) -> dict[str, Any]:
        return super()._fine_tuning_defaults() | {"runs": 1}

    def _graphs(self) -> list[OnnxGraph]:
        images = RealImaging(self.imaging)
        code_type = torch.float32 if self.settings.bits is None else torch.int32

        def encode(channels: Tensor) -> Tensor:
            return self.network.encode(images.planes(channels) / 2 + 0.5).to(code_type)

        def decode(codes: Tensor) -> Tensor:
            return images.channels(2 * self.network.decode(codes.float()) - 1)

        return [
            OnnxGraph(
                encode, {"channels": (*self.imaging.channel_shape, 2)}, ("codes",), by_tracing=True
            ),
            OnnxGraph(
                decode, {"codes": (self.code_length,)}, ("rebuilt",), code_type, by_tracing=True
            ),
        ]

    def _score(self, users: Users, random: torch.Generator) -> Figures:
        study = FeedbackStudy(1, self.settings.subband)
        payload = self.code_length * (self.settings.bits or 32)

        def precode(some: Users) -> np.ndarray:
            rebuilt = self.decode(self.encode(some.channel_set.channels[some.rows]))
            return study.eigenvectors(self.imaging.oriented(rebuilt)[..., users.view.tones])

        return (
            {"nmse_db": float(decibels(self._errors(users).mean()))}
            | study.figures(users, precode, payload)
            | {
                "ratio": 2 * self.layout.channels.size / self.code_length,
                "code_length": self.code_length,
                "payload_bits": payload,
            }
        )

    def _errors(self, users: Users) -> Float[np.ndarray, " users"]:
        """Each user's squared error over its channel's power."""
        parts = []
        for channels in self.imaging.blocks(users):
            truth = self.imaging.scaled(channels)
            rebuilt = self.decode(self.encode(channels))
            error, power = (
                (np.abs(x) ** 2).reshape(len(x), -1).sum(1) for x in (rebuilt - truth, truth)
            )
            parts.append(error / power)
        return np.concatenate(parts)

    def _imaging(self, settings: CompressionSettings) -> Imaging:
        shape = self.layout.channels.shape[1:]
        return Imaging(self.view, shape, settings.taps, settings.first_tap or 0)

    @torch.no_grad()
    def _in_batches(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> np.ndarray:
        return torch.cat([function(part) for part in rows.split(self.settings.batch)]).cpu().numpy()


def _planes(images: Complex[Tensor, "users rows columns"]) -> Float[Tensor, "users 2 rows columns"]:
    return torch.stack([images.real, images.imag], 1) / 2 + 0.5
