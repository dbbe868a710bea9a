"""Channels as sums of plane waves, on an oversampled grid of angles and delays."""

import math
from functools import reduce

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.fft import next_fast_len
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics.port_order import grid_order
from chanforge.networks.magnitudes import power

# The finest oversampling that keeps a grid within this many cells is the one used.
_ROOMY_CELLS = 2**14
_OVERSAMPLINGS = (2.0, 1.5, 1.25)


class BeamGrid:
    """One cell for each wave: a DFT along each axis of each array, and along the band.

    Channels are flat here, as (users, entries). The last axis is transformed by an FFT, and the
    others, which are short, by one matrix product.
    """

    def __init__(self, layout: ChannelSet, device: torch.device) -> None:
        rx, tx = _port_grids(layout)
        entries = np.arange(math.prod(layout.channels.shape[1:])).reshape(rx.size, tx.size, -1)
        order = torch.tensor(entries[np.ix_(rx.ravel(), tx.ravel())].ravel(), device=device)
        self._orders = None if (order.diff() == 1).all() else (order, order.argsort())
        sizes = [size for size in (*rx.shape, *tx.shape) if size > 1]
        places = [np.arange(size) for size in sizes]
        if math.prod(layout.channels.shape[3:]) > 1:
            places.append(_tone_places(layout))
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
        self, powers: Float[Tensor, "users cells"], leakage: Float[Tensor, "#users ..."]
    ) -> Float[Tensor, "users cells"]:
        """The power seen in each cell, when independent waves have these powers."""
        lags = torch.fft.rfftn(self.unflatten(powers), dim=self._axes) * leakage
        return torch.fft.irfftn(lags, self.shape, self._axes).flatten(1).maximum(powers)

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


def _port_grids(layout: ChannelSet) -> list[np.ndarray]:
    """The numbers of the rx and tx ports as they stand: by their tables, or else as stored."""
    tables = (layout.ue_ports, layout.bs_ports)[:: -1 if layout.is_uplink() else 1]
    grids = [None if table is None else grid_order(table) for table in tables]
    return [
        np.arange(math.prod(shape)).reshape(shape) if grid is None else grid
        for grid, shape in zip(grids, (layout.rx_shape, layout.tx_shape), strict=True)
    ]


def _padded(size: int, factor: float) -> int:
    # Two antennas say too little of an angle to repay twice the work.
    return size if size <= 2 else next_fast_len(math.ceil(size * factor), real=True)


def _tone_places(layout: ChannelSet) -> Int[np.ndarray, " subcarriers"]:
    """Each subcarrier's step on an even lattice, whatever their order and gaps."""
    offsets, count = layout.subcarrier_offsets_hz, layout.channels.shape[3]
    if offsets is None or len(np.unique(offsets)) < count:
        return np.arange(count)
    steps = np.rint((offsets - offsets.min()) / np.diff(np.sort(offsets)).min()).astype(int)
    # Bands that lie far apart would make a lattice that is nearly all gaps.
    return steps if steps.max() < 4 * count else np.argsort(np.argsort(offsets))
