"""CSI feedback: the user sends a bit string, and the base station gets a precoder per subband."""

import logging
import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Integer
from torch import Tensor, nn

from chanforge.errors import InputError
from chanforge.metrics.users import Users
from chanforge.tasks.exporting import OnnxGraph
from chanforge.tasks.feedback.codebook import Codebook, in_slots
from chanforge.tasks.feedback.eigenvectors import leading_eigenvectors, stacked_subbands
from chanforge.tasks.feedback.learning import fine_tune, learn
from chanforge.tasks.feedback.scoring import FeedbackStudy, user_blocks
from chanforge.tasks.model import Figures, TaskModel
from chanforge.tasks.real_pairs import Complexes, OperationCounter, RealPair, parts_of
from chanforge.tasks.settings import FeedbackSettings

logger = logging.getLogger(__name__)

# The tables have at most 1,024 entries, for which more users than this add little. Large channels
# and long payloads get fewer, to keep training within minutes.
MOST_USERS, _FEWEST_KEPT, _MOST_WORK = 16_384, 1024, 2**30


class FeedbackCodec(TaskModel):
    """A codebook learned for one site, for the leading eigenvectors of each subband."""

    task = "feedback"
    Settings = FeedbackSettings
    needs_array_shapes = False
    onnx_parts = ("encoder", "decoder")

    @property
    def subbands(self) -> int:
        return math.ceil(len(self._tones) / self.settings.subband)

    def encode(self, channels: Any) -> Integer[np.ndarray, "users bits"]:
        """Each user's `payload` bits, as 0 and 1, from a `ChannelSet` or an array of channels."""
        blocks = user_blocks(self._all_users(channels))
        return torch.cat([self._bits(some) for some in blocks]).cpu().numpy().astype(np.uint8)

    def decode(self, bits: Any) -> Complex[np.ndarray, "users layers subbands ports"]:
        """Orthonormal precoders, from the lowest subband up. A channel H delivers H·precoder."""
        rows = self._as_rows(bits, "bit strings", self.settings.payload)
        if not np.isin(rows, (0, 1)).all():
            raise InputError(
                "The bit strings hold other values than 0 and 1. Give a bit in each column."
            )
        return self._precoders(self._tensor(rows).long())

    def eigenvectors(self, channels: Any) -> Complex[np.ndarray, "users layers subbands ports"]:
        """What `decode(encode(channels))` stands for, up to a phase for each vector."""
        blocks = self._all_users(channels).blocks(self._tones)
        return np.concatenate([self._study.eigenvectors(block) for block in blocks])

    @property
    def _tones(self) -> np.ndarray:
        return self.network["tones"].cpu().numpy()

    @property
    def _study(self) -> FeedbackStudy:
        return FeedbackStudy(self.settings.rank, self.settings.subband, self.settings.snr)

    @cached_property
    def _codebook(self) -> Codebook:
        def tables(prefix: str) -> tuple[Tensor, ...]:
            names = sorted(name for name in self.network if name.startswith(prefix))
            return tuple(torch.view_as_complex(self.network[name].data) for name in names)

        words = tuple(tables(f"words_{layer}_") for layer in range(self.settings.rank))
        span = int(self.network["span"])
        return Codebook(tables("cells")[0], tables("refinements_"), words, self.subbands, span)

    def _keep(self, codebook: Codebook) -> None:
        tables = {"cells": codebook.cells}
        tables |= {f"refinements_{n:03}": table for n, table in enumerate(codebook.refinements)}
        for layer, own in enumerate(codebook.words):
            tables |= {f"words_{layer}_{n:03}": table for n, table in enumerate(own)}
        arrays = {name: parts_of(table).cpu().numpy() for name, table in tables.items()}
        self._restore(arrays | {"span": np.array(codebook.span), "tones": self._tones})

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        tensors = {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}
        self.network = nn.ParameterDict({n: nn.Parameter(t, False) for n, t in tensors.items()})
        vars(self).pop("_codebook", None)

    def _completed(self, settings: FeedbackSettings) -> FeedbackSettings:
        user, bs = math.prod(self.view.user_shape), math.prod(self.view.bs_shape)
        if bs == 1:
            raise InputError("The base station has one antenna, so there is no precoder to report.")
        if settings.rank > min(user, bs):
            raise InputError(
                f"A link with {user} antennas at the user and {bs} at the base station has no "
                f"rank {settings.rank}. Give a rank of at most {min(user, bs)}."
            )
        return settings

    def _build(self) -> nn.Module:
        return nn.ParameterDict()

    def _train(self, users: Users, seed: int) -> None:
        if not self._fine_tuning:
            self._restore({"tones": users.view.tones})
        self._require_same_tones(users)
        entries = self.settings.rank * self.subbands * math.prod(self.view.bs_shape)
        generated = users.channel_set.synthetic[users.rows]
        affordable = max(_FEWEST_KEPT, _MOST_WORK // (entries * max(64, self.settings.payload)))
        if len(users) > (most := min(MOST_USERS, affordable)):
            logger.info(f"Using {most:,} of them, measured ones first.")
            chosen = np.lexsort([np.random.default_rng(seed).random(len(users)), generated])[:most]
            users, generated = users[chosen], generated[chosen]
        blocks = (
            self._eigenvectors(self._parts(some), torch.complex) for some in user_blocks(users)
        )
        given = torch.cat(list(blocks)), torch.tensor(~generated, device=self.device)
        rounds, random = self.settings.steps, self._random(seed)
        if self._fine_tuning:
            self._keep(fine_tune(self._codebook, *given, rounds, random))
        else:
            self._keep(learn(*given, self.settings.payload, rounds, random))

    def _fine_tuning_defaults(self) -> dict[str, Any]:
        return {}

    def _score(self, users: Users, random: torch.Generator) -> Figures:
        self._require_same_tones(users)
        figures = self._study.figures(
            users,
            lambda some: self._precoders(self._bits(some)),
            self.settings.payload,
        )
        sizes = {"payload_bits": self.settings.payload, "subbands": self.subbands}
        return figures | sizes | self._costs()

    def _costs(self) -> dict[str, int]:
        """Both ends hold the tables. Operations are real additions and multiplications a user."""
        encoder, decoder = self._graphs()
        with OperationCounter() as encoding:
            bits = encoder.function(torch.ones(1, *encoder.inputs["channels"], device=self.device))
        with OperationCounter() as decoding:
            decoder.function(bits)
        weights = sum(2 * table.numel() for table in self._codebook.tables)
        return {
            "encoder_weights": weights,
            "encoder_operations": encoding.total,
            "decoder_weights": weights,
            "decoder_operations": decoding.total,
        }

    def _graphs(self) -> list[OnnxGraph]:
        codebook = self._codebook.converted(lambda table: RealPair.of(table.to(self.device)))
        codebook, shape = codebook.prepared(), self.layout.channels.shape[1:]
        tones = torch.tensor(self._tones, device=self.device)

        def encode(channels: Tensor) -> Tensor:
            parts = channels.reshape(-1, *shape[:2], math.prod(shape[2:]), 2)[:, :, :, tones]
            parts = parts.transpose(1, 2) if self.view.uplink else parts
            vectors = self._eigenvectors(parts, RealPair)
            return codebook.encode(in_slots(vectors, codebook.span)).to(torch.uint8)

        def decode(bits: Tensor) -> Tensor:
            return parts_of(codebook.decode(bits.long()))

        return [
            OnnxGraph(encode, {"channels": (*shape, 2)}, ("bits",), by_tracing=True),
            OnnxGraph(
                decode,
                {"bits": (self.settings.payload,)},
                ("precoders",),
                torch.uint8,
                by_tracing=True,
            ),
        ]

    def _parts(self, users: Users) -> Tensor:
        channels = users.channel_set.channels[users.rows]
        channels = channels.reshape(*channels.shape[:3], -1).take(self._tones, 3)
        parts = torch.view_as_real(self._tensor(channels))
        return parts.transpose(1, 2) if self.view.uplink else parts

    def _eigenvectors(self, parts: Tensor, as_complex: Any) -> Complexes:
        matrices = as_complex(*stacked_subbands(parts, self.settings.subband).unbind(-1))
        return leading_eigenvectors(matrices, self.settings.rank)

    @torch.inference_mode()
    def _bits(self, users: Users) -> Tensor:
        vectors = self._eigenvectors(self._parts(users), torch.complex)
        return self._codebook.encode(in_slots(vectors, self._codebook.span))

    def _precoders(self, bits: Tensor) -> np.ndarray:
        return self._codebook.decode(bits).cpu().numpy()

    def _require_same_tones(self, users: Users) -> None:
        if not np.array_equal(users.view.tones, self._tones):
            raise InputError(
                f"{users.channel_set.source}: {len(users.view.tones):,} subcarriers are in use, "
                f"and they aren't the {len(self._tones):,} that the model was trained on, so the "
                "subbands differ. Use sets with the same empty subcarriers."
            )
