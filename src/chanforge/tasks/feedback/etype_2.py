"""Release 16's enhanced Type II codebook (TS 38.214 §5.2.2.2.5), with R = 1.

A layer is a sum over L orthogonal DFT beams in each polarisation and M delay taps, of which at
most K0 coefficients are reported. The standard leaves the search to the user's equipment.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Complex, Float

from chanforge.tasks.feedback.panel import PortGrid, index_bits

# Table 5.2.2.2.5-1: L, p for ranks 1 and 2, p for ranks 3 and 4, and β.
COMBINATIONS = {
    1: (2, 1 / 4, 1 / 8, 1 / 4),
    2: (2, 1 / 4, 1 / 8, 1 / 2),
    3: (4, 1 / 4, 1 / 8, 1 / 4),
    4: (4, 1 / 4, 1 / 8, 1 / 2),
    5: (4, 1 / 4, 1 / 4, 3 / 4),
    6: (4, 1 / 2, 1 / 4, 1 / 2),
    7: (6, 1 / 4, None, 1 / 2),
    8: (6, 1 / 4, None, 3 / 4),
}
# With more subbands, the taps must lie in a window of 2M.
_MOST_FREE_TAPS = 19
_REFERENCE_BITS, _AMPLITUDE_BITS, _PHASE_BITS = 4, 3, 4
_ROTATIONS_TRIED, _ALIGNMENTS = 4, 4

Coefficients = Complex[np.ndarray, "users layers subbands beams"]


@dataclass(frozen=True, eq=False)
class BeamCombination:
    """
    Attributes:
        beams, taps: L and M.
        layer_limit, total_limit: coefficients that are reported, in a layer and in all.
    """

    name: str
    grid: PortGrid
    rank: int
    subbands: int
    beams: int
    taps: int
    layer_limit: int
    total_limit: int

    @classmethod
    def settings(cls, grid: PortGrid, rank: int, subbands: int) -> list["BeamCombination"]:
        """The standard's combinations. One polarisation gets twice the beams in place of two."""
        places, found = math.prod(grid.shape), []
        if subbands == 1:
            sizes = {beams: grid.polarisations * beams for beams in range(1, places + 1)}
            return [
                cls(f"L = {beams}", grid, rank, 1, beams, 1, size, rank * size)
                for beams, size in sizes.items()
                if size >= max(2, rank)
            ]
        for number, (beams, low_rank, high_rank, share) in COMBINATIONS.items():
            fraction = low_rank if rank <= 2 else high_rank
            if grid.polarisations == 1:
                beams, name = min(2 * beams, places), f"as combination {number}"
            else:
                name = f"combination {number}"
            if fraction is None or beams > places or (number > 6 and grid.ports.size < 32):
                continue
            limit = math.ceil(share * grid.polarisations * beams * math.ceil(low_rank * subbands))
            taps, total = math.ceil(fraction * subbands), max(rank, min(rank, 2) * limit)
            found.append(cls(name, grid, rank, subbands, beams, taps, limit, total))
        return found

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.beams, self.taps, self.total_limit

    @property
    def bits(self) -> int:
        """The PMI at its largest, by TS 38.212 Tables 6.3.2.1.2-1A and -2B."""
        places, rows = math.prod(self.grid.shape), self.grid.polarisations * self.beams
        shared = index_bits(math.prod(self.grid.beam_grid) // places)
        shared += index_bits(math.comb(places, self.beams))
        choices = self.subbands
        if self.subbands > _MOST_FREE_TAPS:
            choices = 2 * self.taps
            shared += index_bits(choices)
        layer = index_bits(math.comb(choices - 1, self.taps - 1))
        layer += rows * self.taps if self.subbands > 1 else 0
        layer += index_bits(self.layer_limit if self.rank == 1 else rows)
        layer += _REFERENCE_BITS * (self.grid.polarisations - 1)
        reported = min(self.total_limit, self.rank * rows * self.taps) - self.rank
        return shared + self.rank * layer + reported * (_AMPLITUDE_BITS + _PHASE_BITS)

    def quantise(
        self, vectors: Complex[np.ndarray, "users layers subbands ports"]
    ) -> Complex[np.ndarray, "users layers subbands ports"]:
        """The best of several rotations of the beams, each from two starts for the phases."""
        (n1, n2), grid = self.grid.shape, self.grid.beams()
        groups = grid.reshape(n1, len(grid) // n1, n2, -1, n1 * n2).transpose(1, 3, 0, 2, 4)
        groups = groups.reshape(-1, n1 * n2, n1 * n2)
        halves = vectors.reshape(len(vectors), -1, n1 * n2)
        powers = np.stack([(np.abs(halves @ group.conj().T) ** 2).sum(1) for group in groups], 1)
        strongest = np.argsort(-powers, axis=2)[..., : self.beams]
        held = np.take_along_axis(powers, strongest, 2).sum(2)

        best, best_score = np.zeros_like(vectors), np.full(len(vectors), -1.0)
        for rotation in np.argsort(-held, axis=1)[:, :_ROTATIONS_TRIED].T:
            beams = groups[rotation[:, None], strongest[np.arange(len(vectors)), rotation]]
            exact = (halves @ beams.conj().mT).reshape(*vectors.shape[:3], -1)
            for model in _starts(exact):
                for _ in range(_ALIGNMENTS if self.subbands > 1 else 1):
                    # A precoder's phase in each subband is free, and decides how few taps do.
                    turns = np.exp(1j * np.angle(np.vecdot(exact, model)))[..., None]
                    model = np.fft.ifft(self.reported(np.fft.fft(exact * turns, axis=2)), axis=2)
                    model = model / np.maximum(np.linalg.norm(model, axis=3, keepdims=True), 1e-12)
                    score = (np.abs(np.vecdot(exact, model)) ** 2).sum((1, 2))
                    better = score > best_score
                    rebuilt = model[better].reshape(-1, halves.shape[1], self.beams) @ beams[better]
                    best[better] = rebuilt.reshape(-1, *vectors.shape[1:])
                    best_score[better] = score[better]
        return best

    def reported(self, taps: Coefficients) -> Coefficients:
        """What the base station learns of the coefficients. The strongest becomes 1, in tap 0."""
        flat = taps.reshape(*taps.shape[:2], -1)
        peak = np.abs(flat).argmax(2, keepdims=True)
        strongest = np.take_along_axis(flat, peak, 2)[..., None]
        order = (np.arange(self.subbands) + peak // taps.shape[3]) % self.subbands
        taps = np.take_along_axis(taps, order[..., None], 2)
        powers = np.abs(taps) ** 2
        taps = taps / np.where(strongest == 0, 1, strongest) * self._kept(powers)

        halves = taps.reshape(*taps.shape[:3], self.grid.polarisations, -1)
        # Tables 5.2.2.2.5-2 and -3: steps of 1.5 dB for a polarisation, and 3 dB within it.
        reference = _rounded(np.abs(halves).max((2, 4), keepdims=True), 4, 2**_REFERENCE_BITS - 1)
        relative = np.abs(halves) / reference
        amplitudes = _rounded(relative, 2, 2**_AMPLITUDE_BITS)
        step = 2 * np.pi / 2**_PHASE_BITS
        phases = np.exp(1j * step * np.rint(np.angle(halves) / step))
        return (reference * amplitudes * phases * (2 * relative > amplitudes)).reshape(taps.shape)

    def _kept(
        self, powers: Float[np.ndarray, "users layers taps beams"]
    ) -> Bool[np.ndarray, "users layers taps beams"]:
        worth = (powers * (_largest(powers, self.layer_limit, 2) + 1e-3)).sum(3)
        if self.subbands > _MOST_FREE_TAPS:
            starts = np.arange(2 * self.taps)[:, None]
            windows = (np.arange(self.subbands) + starts) % self.subbands < 2 * self.taps
            worth = np.where(windows[(worth.sum(1) @ windows.T).argmax(1), None], worth, -1)
        worth[..., 0] = np.inf
        powers = powers * _largest(worth, self.taps, 2)[..., None]
        powers = powers * _largest(powers, self.layer_limit, 2)
        powers[_largest(powers, 1, 2)] = np.inf
        return _largest(powers, self.total_limit, 1) & (powers > 0)


def _starts(exact: Coefficients) -> list[np.ndarray]:
    """What each subband's phase is first aligned to: the main direction, and the subband before."""
    main = np.linalg.eigh(exact.mT @ exact.conj())[1][..., None, :, -1]
    if exact.shape[2] == 1:
        return [main]
    drift = np.cumsum(np.angle(np.vecdot(exact, np.roll(exact, 1, 2))), 2)
    return [main, exact * np.exp(1j * drift)[..., None]]


def _largest(values: np.ndarray, count: int, first_axis: int) -> np.ndarray:
    """Marks the `count` largest over the axes from `first_axis` on."""
    flat = values.reshape(*values.shape[:first_axis], -1)
    marks = np.zeros(flat.shape, bool)
    np.put_along_axis(marks, np.argsort(-flat)[..., :count], True, -1)
    return marks.reshape(values.shape)


def _rounded(amplitudes: np.ndarray, steps_to_halve: int, levels: int) -> np.ndarray:
    steps = np.rint(-steps_to_halve * np.log2(np.maximum(amplitudes, 1e-12)))
    return 2 ** (-np.clip(steps, 0, levels - 1) / steps_to_halve)
