"""The Type I single-panel codebook of TS 38.214 §5.2.2.2.1, and plain DFT beams in its image."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Complex

from chanforge.tasks.feedback.panel import OVERSAMPLING, PortGrid, index_bits

# Tables 5.2.2.2.1-3 and -4: the second beam's offsets, in orthogonal beams.
_RANK_2_OFFSETS = {
    "wide": [(0, 0), (1, 0), (0, 1), (2, 0)],
    "square": [(0, 0), (1, 0), (0, 1), (1, 1)],
    "line": [(0, 0), (1, 0), (2, 0), (3, 0)],
}
_RANK_3_OFFSETS = {
    "wide": [(1, 0), (0, 1), (1, 1), (2, 0)],
    "square": [(1, 0), (0, 1), (1, 1)],
    "line": [(1, 0), (2, 0), (3, 0), (4, 0)],
}


@dataclass(frozen=True, eq=False)
class TypeOne:
    """One beam for the band (i1), and a phase between the polarisations (i2).

    Attributes:
        mode: `codebookMode`. In mode 2, i2 also picks one of four neighbouring beams.
        reports: how often i2 is reported: once, or for each subband.
    """

    grid: PortGrid
    rank: int
    mode: int
    reports: int

    @classmethod
    def settings(cls, grid: PortGrid, rank: int, subbands: int) -> list["TypeOne"]:
        modes = (1, 2) if rank <= 2 and grid.shape[0] > 1 else (1,)
        return [cls(grid, rank, mode, n) for mode in modes for n in sorted({1, subbands})]

    @property
    def name(self) -> str:
        return f"mode {self.mode}, {'subband' if self.reports > 1 else 'wideband'}"

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.reports, self.mode

    @property
    def bits(self) -> int:
        *wideband, each = map(index_bits, self.precoders.shape[:4])
        return sum(wideband) + self.reports * each

    @cached_property
    def precoders(self) -> Complex[np.ndarray, "i11 i12 i13 i2 layers ports"]:
        """Tables 5.2.2.2.1-5 to -8, with layers of unit norm."""
        phases = 1j ** np.arange(4 if self.rank == 1 else 2)
        signs = np.array([1, -1] if self.rank == 2 else [1, 1, -1, -1])[: self.rank]
        beams = self._layer_beams()[:, :, :, None]
        if self.mode == 2:
            line = self.grid.shape[1] == 1
            shifts = [(k, 0) for k in range(4)] if line else [(0, 0), (1, 0), (0, 1), (1, 1)]
            near = [np.roll(beams, (-k1, -k2), (0, 1))[::2, ::2] for k1, k2 in shifts]
            beams = np.concatenate(near, 3)
        first = np.repeat(beams, len(phases), 3)
        second = first * np.outer(np.tile(phases, beams.shape[3]), signs)[..., None]
        return (np.concatenate([first, second], -1) / math.sqrt(2)).astype(np.complex64)

    def quantise(
        self, vectors: Complex[np.ndarray, "users layers subbands ports"]
    ) -> Complex[np.ndarray, "users layers subbands ports"]:
        """By full search, for the layers' SGCS plus the power within the eigenvectors' span."""
        table = self.precoders.reshape(-1, *self.precoders.shape[3:])
        ports, chosen = table.shape[-1], []
        columns = table.conj().reshape(-1, ports).T
        for user in vectors:
            powers = np.abs(user.reshape(-1, ports) @ columns) ** 2
            powers = powers.reshape(*user.shape[:2], *table.shape[:3])
            scores = np.einsum("ksijl->sij", powers) + np.einsum("lsijl->sij", powers)
            if self.reports == 1:
                scores = np.broadcast_to(scores.sum(0), scores.shape)
            i1 = scores.max(2).sum(0).argmax()
            chosen.append(table[i1, scores[:, i1].argmax(1)])
        return np.stack(chosen).swapaxes(1, 2)

    def _layer_beams(self) -> Complex[np.ndarray, "l m i13 layers places"]:
        beams, (n1, n2) = self.grid.beams(), self.grid.shape
        if self.rank > 2 and self.grid.ports.size >= 16 and n1 % 2 == 0:
            # Each half of the panel takes the same beam, and i13 is the phase between them.
            half = beams[::2, :, None, None, : n1 * n2 // 2]
            turns = np.outer(np.exp(1j * np.pi * np.arange(4) / 4), [1, -1, 1, -1][: self.rank])
            return np.concatenate(np.broadcast_arrays(half, half * turns[..., None]), -1)
        kind = "line" if n2 == 1 else "square" if n1 == n2 else "wide"
        offsets = {1: [(0, 0)], 2: _RANK_2_OFFSETS[kind]}.get(self.rank, _RANK_3_OFFSETS[kind])
        others = [
            np.roll(beams, (-OVERSAMPLING * k1, -OVERSAMPLING * k2), (0, 1))
            for k1, k2 in offsets
            if k1 < n1
        ]
        return np.stack([np.stack([beams, other] * 2, 2)[:, :, : self.rank] for other in others], 2)


@dataclass(frozen=True, eq=False)
class DftBeams:
    """For one polarisation: the best oversampled DFT beam for each layer, once or per subband."""

    grid: PortGrid
    rank: int
    reports: int

    @classmethod
    def settings(cls, grid: PortGrid, rank: int, subbands: int) -> list["DftBeams"]:
        return [cls(grid, rank, reports) for reports in sorted({1, subbands})]

    @property
    def name(self) -> str:
        return "subband" if self.reports > 1 else "wideband"

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.reports,)

    @property
    def bits(self) -> int:
        return self.rank * self.reports * index_bits(math.prod(self.grid.beam_grid))

    def quantise(
        self, vectors: Complex[np.ndarray, "users layers subbands ports"]
    ) -> Complex[np.ndarray, "users layers subbands ports"]:
        beams = self.grid.beams().reshape(-1, vectors.shape[-1])
        powers = np.abs(vectors @ beams.conj().T) ** 2
        if self.reports == 1:
            powers = powers.sum(2, keepdims=True)
        return np.broadcast_to(beams[powers.argmax(3)], vectors.shape)
