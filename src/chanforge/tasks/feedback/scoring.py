"""The figures of a feedback scheme, and of the standard's codebooks at the same payload."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float

from chanforge.metrics.users import Users
from chanforge.tasks.feedback.eigenvectors import stacked_subbands
from chanforge.tasks.feedback.etype_2 import BeamCombination
from chanforge.tasks.feedback.panel import PortGrid
from chanforge.tasks.feedback.type_1 import DftBeams, TypeOne

logger = logging.getLogger(__name__)

Channels = Complex[np.ndarray, "users user bs tones"]
Precoders = Complex[np.ndarray, "users layers subbands ports"]
_BLOCK_ENTRIES = 2**19


@dataclass(frozen=True)
class FeedbackStudy:
    """How precoders are judged. `subband` counts subcarriers."""

    rank: int
    subband: int
    snr_db: float = 10.0

    def figures(
        self,
        users: Users,
        precode: Callable[[Users], np.ndarray],
        payload: int,
    ) -> dict[str, Any]:
        """Of `precode`, and under "references" of each codebook's largest setting that fits."""
        ports = users.channel_set.bs_ports
        grid = PortGrid.of(ports, users.view.bs_shape)
        if ports is None:
            logger.info(
                "Without a table of ports (--bs-ports) the array counts as single-polarised, so "
                "the references are DFT codebooks."
            )
        offered = self.references(grid, len(users.view.tones))
        fitting = {name: _largest(settings, payload) for name, settings in offered.items()}
        rows = defaultdict(list)
        for some in user_blocks(users):
            channels = np.concatenate(list(some.blocks(users.view.tones)))
            truth = self.eigenvectors(channels)
            given = {
                setting: _on_grid(grid, setting.quantise, truth)
                for setting in chain(*fitting.values())
            }
            for name, precoders in (given | {"own": precode(some), "ideal": truth}).items():
                rows[name].append(self._each_user(channels, truth, precoders))
        means = {name: _summary(np.concatenate(parts).mean(0)) for name, parts in rows.items()}
        references = {}
        for name, settings in fitting.items():
            if settings:
                best = max(settings, key=lambda setting: sum(means[setting]["layer_sgcs"]))
                references[name] = means[best] | {"payload_bits": best.bits, "setting": best.name}
            else:
                least = min((setting.bits for setting in offered[name]), default=None)
                references[name] = {"sgcs": None, "least_bits": least}
        ideal = means["ideal"]["spectral_efficiency"]
        return means["own"] | {"ideal_spectral_efficiency": ideal, "references": references}

    def references(self, grid: PortGrid, tones: int) -> dict[str, list[Any]]:
        """Every setting of the two references that suit the array and the band."""
        subbands, dual = -(-tones // self.subband), grid.polarisations == 2
        simple, combined = ("type_1", "etype_2") if dual else ("dft_beam", "dft_combination")
        return {
            simple: (TypeOne if dual else DftBeams).settings(grid, self.rank, subbands),
            combined if subbands > 1 else "dft_combination": BeamCombination.settings(
                grid, self.rank, subbands
            ),
        }

    def eigenvectors(self, channels: Channels) -> Precoders:
        """Of the sum of HᴴH over each subband, strongest first."""
        parts = torch.view_as_real(torch.from_numpy(channels.astype(np.complex128)))
        matrices = torch.view_as_complex(stacked_subbands(parts, self.subband).contiguous())
        vectors = np.linalg.svd(matrices.numpy(), full_matrices=False).Vh[:, :, : self.rank]
        return vectors.conj().swapaxes(1, 2).astype(np.complex64)

    def _each_user(
        self, channels: Channels, truth: Precoders, precoders: Precoders
    ) -> Float[np.ndarray, "users figures"]:
        """Each layer's SGCS, and the bit/s/Hz with equal power on the layers."""
        similarity = (np.abs(np.vecdot(truth, precoders)) ** 2).mean(2)
        scale = 10 ** (self.snr_db / 10) / self.rank / (np.abs(channels) ** 2).mean((1, 2, 3))
        by_tone = precoders[:, :, np.arange(channels.shape[3]) // self.subband]
        links = channels.transpose(0, 3, 1, 2) @ by_tone.transpose(0, 2, 3, 1)
        gram = np.eye(self.rank) + scale[:, None, None, None] * (links.conj().mT @ links)
        return np.column_stack([similarity, np.linalg.slogdet(gram)[1].mean(1) / np.log(2)])


def user_blocks(users: Users) -> Iterator[Users]:
    step = 1 + _BLOCK_ENTRIES // users.channel_set.channels[0].size
    return (users[start : start + step] for start in range(0, len(users), step))


def _largest(settings: list[Any], payload: int) -> list[Any]:
    """Those that fit, and that no other one that fits exceeds in every size.

    More beams and more taps can't be ranked in advance, so there may be two.
    """
    within = [setting for setting in settings if setting.bits <= payload]
    sizes = np.array([setting.sizes for setting in within])
    return [
        setting
        for setting, own in zip(within, sizes, strict=True)
        if not ((sizes >= own).all(1) & (sizes > own).any(1)).any()
    ]


def _on_grid(grid: PortGrid, quantise: Callable[[Any], Any], vectors: Precoders) -> Precoders:
    order = grid.ports.ravel()
    return quantise(np.ascontiguousarray(vectors[..., order]))[..., np.argsort(order)]


def _summary(means: np.ndarray) -> dict[str, Any]:
    return {
        "sgcs": float(means[0]),
        "layer_sgcs": means[:-1].tolist(),
        "spectral_efficiency": float(means[-1]),
    }
