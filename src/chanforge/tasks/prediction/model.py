"""CSI prediction as 3GPP studies it (TR 38.843): a later channel from the last few, in noise."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor, nn

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.validation import numeric
from chanforge.errors import InputError
from chanforge.learning.loop import TrainingSettings
from chanforge.learning.magnitudes import power
from chanforge.metrics.users import Users
from chanforge.progress import track
from chanforge.tasks.exporting import OnnxGraph
from chanforge.tasks.model import Figures, TaskModel, decibels, draw_rows
from chanforge.tasks.prediction.network import FilterNetwork, covariance
from chanforge.tasks.settings import ChannelPredictionSettings
from chanforge.tasks.windows import find_windows, report_unused, usual_interval

MOST_SCORED_WINDOWS = 1_000
HIGHEST_ORDER = 8
# A step of training reads this many entries of each snapshot, and learns from this many cells.
_BATCH_ENTRIES, _BATCH_CELLS = 2**15, 1024
# Cells that are predicted at once.
_CACHED_CELLS = 4096


class ChannelPredictor(TaskModel):
    """Predicts the channel `settings.ahead` snapshots after the last of `settings.history`."""

    task = "prediction"
    Settings = ChannelPredictionSettings

    @torch.no_grad()
    def predict(self, history: Any) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        """The later channels, from (users, history, rx, tx) or (..., subcarriers), oldest first.

        The snapshots are taken as they are, in any unit: no noise is added.
        """
        known = numeric(history, "history")
        shape = (self.settings.history, *self.layout.channels.shape[1:])
        if known.shape[1:] != shape or not len(known) or not np.isfinite(known).all():
            raise InputError(
                f"The history has shape {known.shape}. Give finite channels of shape "
                f"(users, {', '.join(map(str, shape))}), with the oldest snapshot first."
            )
        predicted = np.empty((len(known), *shape[1:]), np.complex64)
        for rows in self._batches(len(known)):
            parts = torch.view_as_real(self._tensor(known[rows].astype(np.complex64)))
            later = self._predicted(parts, _CACHED_CELLS // len(parts)).contiguous()
            predicted[rows] = torch.view_as_complex(later).cpu().numpy()
        return predicted

    @classmethod
    def _suited_to(cls, train: ChannelSet, settings: Any) -> Any:
        return replace(settings, interval=settings.interval or usual_interval(train))

    def _completed(self, settings: Any) -> Any:
        return settings

    def _users(self, channel_set: ChannelSet, fewest: int) -> Users:
        users = super()._users(channel_set, fewest)
        # So that a test set with no window is refused before training.
        find_windows(users, self.settings)
        return users

    def _build(self) -> nn.Module:
        grid = (*self.view.bs_shape, len(self.view.tones))
        return FilterNetwork(grid, self.settings.history, self.settings.ahead)

    def _train(self, users: Users, seed: int) -> None:
        windows = find_windows(users, self.settings)
        report_unused(users, windows)
        batch = int(np.clip(_BATCH_ENTRIES // self.layout.channels.size, 4, 256))

        def batch_loss(random: torch.Generator) -> Tensor:
            drawn = windows[draw_rows(len(windows), batch, random).cpu().numpy()]
            known, later = self._observed(users, drawn, random)
            past, scales = self._cells(torch.view_as_real(known))
            target = self.network.to_cells(self._turned(torch.view_as_real(later)[:, None]))[
                :, :, 0
            ]
            target = target / scales
            # Most cells are nearly empty, so strong ones are drawn more often and weighed less.
            powers = target.square().sum(3).mean(2)
            chances = nn.functional.normalize((powers + 0.01) ** 0.7, 1)
            chosen = torch.multinomial(chances, _BATCH_CELLS // batch, True, generator=random)
            missed = self.network(past, covariance(past), chosen) - target.take_along_dim(
                chosen[..., None, None], 1
            )
            errors = (missed.square().sum(3).mean(2) / chances.gather(1, chosen)).mean(1)
            return (errors / (powers + 1).sum(1)).mean()

        schedule = TrainingSettings(
            self.settings.steps, learning_rate=6e-3, weight_decay=0.01, betas=(0.9, 0.99)
        )
        self._descend(batch_loss, schedule, seed)

    def _score(self, users: Users, random: torch.Generator) -> Figures:
        windows = find_windows(users, self.settings)
        report_unused(users, windows)
        count = min(len(windows), MOST_SCORED_WINDOWS)
        windows, scores = windows[np.arange(count) * len(windows) // count], []
        for rows in track(self._batches(count), "Predicting"):
            known, later = self._observed(users, windows[rows], random)
            guesses = [
                self._tensor(self.predict(known.cpu().numpy())),
                known[:, -1],
                *autoregressions(known, self.settings.ahead),
            ]
            scores.append(self._compared(torch.stack(guesses), later, users.view.tones))
        trained, last, *filters = (
            {"sgcs": float(sgcs), "nmse_db": float(decibels(nmse))}
            for sgcs, nmse in torch.cat(scores, 2).double().mean(2).tolist()
        )
        # One antenna has one eigenvector, and then the error alone tells the filters apart.
        best = max(filters, key=lambda scored: (round(scored["sgcs"], 5), -scored["nmse_db"]))
        return trained | {
            "references": {"last_sample": last, "autoregressive": best},
            "autoregressive_order": filters.index(best) + 1,
            "test_windows": count,
        }

    def _graphs(self) -> list[OnnxGraph]:
        shape = (self.settings.history, *self.layout.channels.shape[1:], 2)
        cells = math.prod(self.network.grid)
        return [
            OnnxGraph(
                lambda known: self._predicted(known, cells), {"history": shape}, ("channels",)
            )
        ]

    def _predicted(self, known: Tensor, cells_at_once: int) -> Tensor:
        """From channels to channels, both as parts and in the layout of the files."""
        past, scales = self._cells(known)
        overall, cells = covariance(past), torch.arange(past.shape[1], device=past.device)
        later = [self.network(past, overall, run[None]) for run in cells.split(cells_at_once)]
        channels = self.network.to_channels(torch.cat(later, 1) * scales)
        channels = channels[:, :, :, np.argsort(self.view.tones).tolist()]
        channels = channels.transpose(1, 2) if self.view.uplink else channels
        # Dead ports and subcarriers stay dead.
        alive = known.abs().amax((1, -1))[..., None] > 0
        return channels.reshape(-1, *known.shape[2:]) * alive

    def _cells(self, known: Tensor) -> tuple[Tensor, Tensor]:
        """The cells at unit power, and each user's scale."""
        channels, axes = self._turned(known), (1, 2, 3, 4, 5)
        # In two steps, since squares of raw gains can underflow.
        peaks = channels.abs().amax(axes, keepdim=True).clamp(min=1e-37)
        channels = channels / peaks
        levels = (2 * channels.square().mean(axes, keepdim=True)).sqrt().clamp(min=1e-9)
        return self.network.to_cells(channels / levels), (peaks * levels)[..., 0, 0]

    def _turned(self, parts: Tensor) -> Float[Tensor, "users times user bs tones 2"]:
        """With the base station last, and the subcarriers in order of frequency."""
        parts = parts if self.layout.channels.ndim == 4 else parts.unsqueeze(4)
        parts = parts.transpose(2, 3) if self.view.uplink else parts
        in_order = (np.diff(self.view.tones) > 0).all()
        return parts if in_order else parts[:, :, :, :, self.view.tones.tolist()]

    def _observed(
        self, users: Users, windows: Int[np.ndarray, "windows snapshots"], random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Each window's history with its noise, and its later channel, on a scale near one."""
        parts = torch.view_as_real(self._tensor(users.channel_set.channels[users.rows[windows]]))
        axes = tuple(range(1, parts.ndim))
        parts /= parts[:, :-1].abs().amax(axes, keepdim=True)
        clean = parts[:, :-1]
        alive = clean.any(1, keepdim=True).any(-1, keepdim=True)
        level = clean.square().mean(axes, keepdim=True) / alive.float().mean(axes, keepdim=True)
        noise = torch.randn(clean.shape, generator=random, device=self.device)
        noise *= alive * level.sqrt() * 10 ** (-self.settings.snr / 20)
        return torch.view_as_complex(clean + noise), torch.view_as_complex(parts[:, -1])

    def _compared(
        self, guesses: Tensor, later: Tensor, live: np.ndarray
    ) -> Float[Tensor, "methods 2 windows"]:
        """The SGCS and the NMSE of each method's guess at each of the `later` channels."""
        both = torch.cat([later[None], guesses]).to(torch.complex128)
        errors = power(both[1:] - both[0]).flatten(2).sum(2) / power(both[0]).flatten(1).sum(1)
        both = both.reshape(*both.shape[:4], -1)[..., live]
        both = both.transpose(2, 3) if self.view.uplink else both
        vectors = _first_eigenvectors(both, self.settings.subband)
        return torch.stack([power(torch.linalg.vecdot(vectors[1:], vectors[0])).mean(2), errors], 1)

    def _batches(self, count: int) -> list[slice]:
        step = max(1, min(_CACHED_CELLS, _BATCH_ENTRIES // self.layout.channels.size))
        return [slice(start, start + step) for start in range(0, count, step)]


def _first_eigenvectors(
    channels: Complex[Tensor, "methods windows user bs tones"], subband: int
) -> Complex[Tensor, "methods windows subbands bs"]:
    """Of the sum of HᴴH over each subband, conjugated. The last subband may be narrower."""
    subband = min(subband, channels.shape[-1])
    padded = nn.functional.pad(channels, (0, -channels.shape[-1] % subband))
    stacked = padded.unflatten(-1, (-1, subband)).permute(0, 1, 4, 2, 5, 3).flatten(3, 4)
    return torch.linalg.svd(stacked, full_matrices=False).Vh[..., 0, :]


def autoregressions(known: Complex[Tensor, "users history *entries"], ahead: int) -> list[Tensor]:
    """Each user's channel `ahead` snapshots later, by a filter of each order from one upwards.

    A user's filter is fitted by least squares to all entries of their own history, forwards and
    backwards in time, and then applied step by step.
    """
    past = known.reshape(*known.shape[:2], -1).to(torch.complex128)
    history, gram = past.shape[1], past.conj() @ past.mT
    gram = gram + gram.flip(1, 2).conj()
    guesses = []
    for order in range(1, min(history, HIGHEST_ORDER + 1)):
        spans = [slice(start, start + order + 1) for start in range(history - order)]
        normal = torch.stack([gram[:, span, span] for span in spans]).sum(0)
        taps = (torch.linalg.pinv(normal[:, :-1, :-1], hermitian=True) @ normal[:, :-1, -1:]).mT
        shift = torch.eye(order, device=past.device)[1:].expand(len(past), -1, -1)
        weights = torch.linalg.matrix_power(torch.cat([shift, taps], 1), ahead)[:, -1:]
        guesses.append((weights @ past[:, -order:]).reshape(known[:, 0].shape))
    return guesses
