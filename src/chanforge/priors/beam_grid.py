"""Channels as sums of plane waves, on an oversampled grid of angles and delays."""

import math
from functools import reduce

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.fft import next_fast_len
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.priors.lattice import Lattice

# The finest oversampling that keeps a grid within this many cells is the one used.
_ROOMY_CELLS = 2**14
_OVERSAMPLINGS = (2.0, 1.5, 1.25)


class BeamGrid:
    """One cell for each wave: a DFT along each axis of each array, and along the band.

    Channels are flat here, as (users, entries). The last axis is transformed by an FFT, and the
    others, which are short, by one matrix product.
    """

    def __init__(self, lattice: Lattice, device: torch.device) -> None:
        self.lattice, rx, tx = lattice, lattice.rx, lattice.tx
        entries = np.arange(rx.size * tx.size * len(lattice.tones)).reshape(rx.size, tx.size, -1)
        order = torch.tensor(entries[np.ix_(rx.ravel(), tx.ravel())].ravel(), device=device)
        self._orders = None if (order.diff() == 1).all() else (order, order.argsort())
        sizes = [size for size in (*rx.shape, *tx.shape) if size > 1]
        places = [np.arange(size) for size in sizes]
        if len(lattice.tones) > 1:
            places.append(lattice.tones)
        places = places or [np.arange(1)]
        for factor in _OVERSAMPLINGS:
            self.shape = tuple(_padded(int(axis.max()) + 1, factor) for axis in places)
            if math.prod(self.shape) <= _ROOMY_CELLS:
                break
        self.cells = math.prod(self.shape)
        self._axes = tuple(range(1, len(self.shape) + 1))
        self.last_places = torch.tensor(places[-1], device=device)
        factors = (
            np.exp(-2j * np.pi * np.outer(np.arange(size), axis) / size)
            for size, axis in zip(self.shape[:-1], places[:-1], strict=True)
        )
        forward = reduce(
            lambda left, right: np.kron(left, right), factors, np.ones((1, 1), complex)
        )
        self._forward = torch.tensor(forward, dtype=torch.complex64, device=device)
        self._backward = self._forward.mH.resolve_conj().contiguous()

    def pad(self, entries: Complex[Tensor, "users entries"]) -> Complex[Tensor, "users rows last"]:
        """`entries` at their places on the last axis, with zeros between and after them."""
        entries = entries if self._orders is None else entries[:, self._orders[0]]
        rows = entries.unflatten(1, (-1, len(self.last_places)))
        return rows.new_zeros(*rows.shape[:2], self.shape[-1]).index_copy_(
            2, self.last_places, rows
        )

    def analyse(self, entries: Complex[Tensor, "users entries"]) -> Complex[Tensor, "users cells"]:
        """Each wave's inner product with the channel."""
        return self._to_cells(self.pad(entries))

    def synthesise(self, waves: Complex[Tensor, "users cells"]) -> Complex[Tensor, "users entries"]:
        """The channel that is the sum of waves with these amplitudes."""
        entries = self._from_cells(waves).index_select(2, self.last_places).flatten(1)
        return entries if self._orders is None else entries[:, self._orders[1]]

    def reanalyse(
        self, waves: Complex[Tensor, "users cells"], weights: Complex[Tensor, "users rows last"]
    ) -> Complex[Tensor, "users cells"]:
        """`analyse` of the weighted channel of `waves`, for `weights` that `pad` has laid out."""
        return self._to_cells(self._from_cells(waves) * weights)

    def leakage(self, weights: Float[Tensor, "users entries"]) -> Float[Tensor, "users ..."]:
        """For `spread`: how power leaks between cells, if entries are seen with these weights."""
        pattern = power(self.analyse(weights.to(torch.complex64)))
        return torch.fft.rfftn(self.unflatten(pattern), dim=self._axes).real.contiguous()

    def spread(
        self,
        powers: Float[Tensor, "users cells"],
        leakage: Float[Tensor, "#users ..."],
        blurs: bool = False,
    ) -> Float[Tensor, "users cells"]:
        """The power seen in each cell, when independent waves have these powers."""
        lags = torch.fft.rfftn(self.unflatten(powers), dim=self._axes) * leakage
        seen = torch.fft.irfftn(lags, self.shape, self._axes).flatten(1)
        return seen.clamp_(min=0) if blurs else seen.maximum(powers)

    def deposit(
        self,
        frequencies: Float[Tensor, "users waves axes"],
        weights: Float[Tensor, "kinds users waves"],
    ) -> Float[Tensor, "kinds users cells"]:
        """Each wave's weight, shared among the cells around its frequency on each axis."""
        cells, shares = torch.zeros_like(weights[:1], dtype=torch.long), weights.new_ones(1, 1, 1)
        for size, cycles in zip(self.shape, frequencies.unbind(2), strict=False):
            place = (cycles - cycles.floor()) * size
            below = place.floor()
            steps = torch.stack([below, below + 1])
            steps = (steps - size * (steps >= size)).long()
            cells = (cells[:, None] * size + steps).flatten(0, 1)
            shares = (shares[:, None] * torch.stack([1 - place + below, place - below])).flatten(
                0, 1
            )
        cells += self.cells * torch.arange(cells.shape[1], device=cells.device)[:, None]
        totals = weights.new_zeros(len(weights), weights.shape[1] * self.cells)
        for total, kind in zip(totals, weights, strict=True):
            total.index_add_(0, cells.flatten(), (shares * kind).flatten())
        return totals.unflatten(1, (-1, self.cells))

    def blur(self, width: float) -> Float[Tensor, "1 ..."]:
        """For `spread`: a kernel about `width` cells wide along each axis, with long tails."""
        kernel = reduce(np.multiply.outer, (bump(size, width) for size in self.shape))
        lags = np.fft.rfftn(kernel).real[None]
        return torch.tensor(lags, dtype=torch.float32, device=self.last_places.device)

    def neighbours(self, reach: int) -> Int[Tensor, "cells neighbours"]:
        """The cells up to `reach` steps from each along one axis, which wraps round."""
        cells = torch.arange(self.cells, device=self.last_places.device).view(self.shape)
        steps = [step for step in range(-reach, reach + 1) if step]
        rolled = [
            cells.roll(step, axis)
            for axis, size in enumerate(self.shape)
            for step in sorted({step % size for step in steps})
        ]
        return torch.stack(rolled, -1).flatten(0, -2)

    def unflatten(self, values: Tensor) -> Tensor:
        return values.unflatten(1, self.shape)

    def _to_cells(self, padded: Tensor) -> Tensor:
        return self._forward.expand(len(padded), -1, -1).bmm(torch.fft.fft(padded)).flatten(1)

    def _from_cells(self, waves: Tensor) -> Tensor:
        rows = self._backward.expand(len(waves), -1, -1).bmm(
            waves.unflatten(1, (-1, self.shape[-1]))
        )
        return torch.fft.ifft(rows, norm="forward")


def bump(size: int, width: float) -> Float[np.ndarray, " size"]:
    """Weights that sum to one, and fall with the distance from the first of a ring of cells."""
    steps = np.minimum(np.arange(size), size - np.arange(size))
    weights = (1 + (steps / width) ** 2) ** -2.0
    return weights / weights.sum()


def _padded(size: int, factor: float) -> int:
    # Two antennas say too little of an angle to repay twice the work.
    return size if size <= 2 else next_fast_len(math.ceil(size * factor), real=True)
