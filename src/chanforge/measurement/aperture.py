"""The three axes of a channel, as a search for paths sees them before any geometry is known.

A path turns the phase linearly along each coordinate of an array or a band. The slope, in cycles
for each step between ports, is its *frequency* there: a spatial frequency, or minus a delay.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.fft import next_fast_len
from torch import Tensor

from chanforge.radio.arrays import phasors

_OVERSAMPLING = 3
_PORTS_PER_LOOK = 4
_MOST_BEAMS, _BATCH_BEAMS = 2**15, 2**21
# The phase error, in radians rms, that a search for paths leaves to squint: -30 dB.
_SQUINT_ERROR = 0.03


@dataclass(frozen=True, eq=False)
class Aperture:
    """Ports at `coordinates`, in steps, each with a polarisation and a size: zero if it is dead.

    A `curved` aperture has one more frequency, for the curvature of the wavefront.
    """

    coordinates: Float[np.ndarray, "ports axes"]
    polarisations: Int[np.ndarray, " ports"]
    sizes: Float[np.ndarray, " ports"]
    curved: bool = False

    @classmethod
    def at(
        cls,
        coordinates: Float[np.ndarray, "ports axes"],
        polarisations: Int[np.ndarray, " ports"] | None = None,
    ) -> "Aperture":
        ports = len(coordinates)
        polarisations = np.zeros(ports, int) if polarisations is None else polarisations
        return cls(coordinates - coordinates.mean(0), polarisations, np.ones(ports))

    @classmethod
    def grid(cls, shape: tuple[int, ...], polarised: int | None = None) -> "Aperture":
        """Ports that count fastest along the last axis. Axis `polarised` is of polarisations."""
        indices = np.indices(shape).reshape(len(shape), -1)
        axes = [axis for axis, size in enumerate(shape) if size > 1 and axis != polarised]
        return cls.at(indices[axes].T * 1.0, None if polarised is None else indices[polarised])

    @property
    def ports(self) -> int:
        return len(self.coordinates)

    @property
    def axes(self) -> int:
        return self.coordinates.shape[1]

    @property
    def polarisation_count(self) -> int:
        return int(self.polarisations.max()) + 1

    @cached_property
    def slopes(self) -> Float[Tensor, "dims ports"]:
        """The cycles at each port for one unit of each frequency."""
        squares = (self.coordinates**2).sum(1)
        bend = [(squares - squares.mean()) / math.sqrt(squares.max())] if self.curved else []
        return torch.tensor(np.vstack([self.coordinates.T, *bend]), dtype=torch.float32)

    @cached_property
    def beam_widths(self) -> Float[np.ndarray, " dims"]:
        """The difference in each frequency that the aperture just resolves."""
        return 1 / (np.ptp(self.slopes.double().numpy(), axis=1) + 1)

    @cached_property
    def weights(self) -> Float[Tensor, "polarisations ports"]:
        """Each polarisation's ports, scaled so that a path's response has about unit norm."""
        members = np.eye(self.polarisation_count)[self.polarisations].T * self.sizes
        scale = math.sqrt(self.polarisation_count / (self.sizes**2).sum())
        return torch.tensor(members * scale, dtype=torch.float32)

    @property
    def is_compact(self) -> bool:
        """Whether its beams are few enough to search, as those of panels far apart are not."""
        return math.prod(self._lattice[1]) <= max(_MOST_BEAMS, 16 * self.ports)

    def spectrum(
        self, looks: Complex[Tensor, "users looks ports"]
    ) -> Float[Tensor, "users *beams"]:
        """Power, over looks and polarisations, at frequencies that count as in an FFT."""
        cells, counts, _ = self._lattice
        weighted = looks * self.weights.sum(0)
        if self.ports <= _PORTS_PER_LOOK * min(looks.shape[1], 32):
            return self._spectrum_by_lags(weighted)
        extent = tuple(cells.max(0) + 1)
        index = torch.from_numpy(np.ravel_multi_index(tuple(cells.T), extent))
        if not torch.equal(index, torch.arange(math.prod(extent))):
            empty = looks.new_zeros(*looks.shape[:2], math.prod(extent))
            weighted = empty.index_add_(2, index, weighted)
        users = max(1, _BATCH_BEAMS // (looks.shape[1] * math.prod(counts)))
        beams = (
            torch.fft.fftn(some, counts) for some in weighted.unflatten(2, extent).split(users)
        )
        parts = torch.cat([torch.view_as_real(b.flatten(1, 2)).square().sum(1) for b in beams])
        return parts[..., 0] + parts[..., 1]

    def _spectrum_by_lags(self, looks: Tensor) -> Float[Tensor, "users *beams"]:
        """The transform of the ports' correlation: one for all looks, in place of one each."""
        cells, counts, _ = self._lattice
        lags = (cells[:, None] - cells).reshape(-1, cells.shape[1])
        alike = torch.from_numpy(lags[:, 0] == 0)
        index = torch.from_numpy(np.ravel_multi_index(tuple(lags[:, 1:].T), counts, "wrap"))
        products = (looks.mT @ looks.conj()).flatten(1) * alike
        sums = products.new_zeros(len(looks), math.prod(counts)).index_add_(1, index, products)
        return torch.fft.fftn(sums.unflatten(1, counts), counts).real

    def peak(
        self, looks: Complex[Tensor, "users parts looks ports"], scales: Any = (1.0,)
    ) -> Float[Tensor, "users dims"]:
        """The frequencies with the most power, where each part sees them times its scale."""
        frequencies = torch.zeros(len(looks), len(self.slopes))
        if not self.axes:
            return frequencies
        _, counts, fineness = self._lattice
        # Ports off the lattice tell more frequencies apart, but no real array needs more than ±1.
        bins = [np.fft.fftfreq(n, 1 / n) for n in counts]
        bins = [b[np.abs(b) * fine <= len(b)] for b, fine in zip(bins, fineness, strict=True)]
        total = torch.zeros(())
        for part, scale in zip(looks.unbind(1), scales, strict=True):
            power = self.spectrum(part)
            for axis, (wanted, count) in enumerate(zip(bins, counts, strict=True), 1):
                if scale != 1 or len(wanted) < count:
                    seen = np.rint(wanted * float(scale)).astype(int) % count
                    power = power.index_select(axis, torch.from_numpy(seen))
            total = total + power
        best = np.unravel_index(total.flatten(1).argmax(1).numpy(), total.shape[1:])
        for axis, index in enumerate(best):
            frequencies[:, axis] = torch.tensor(bins[axis][index] * fineness[axis] / counts[axis])
        return frequencies

    def exact_peak(self, looks: Complex[Tensor, "users looks ports"]) -> Float[Tensor, " users"]:
        """`peak` on an aperture of one axis, off the grid by Newton's method. Zero with no axis."""
        if not self.axes:
            return torch.zeros(len(looks))
        frequency, slope = self.peak(looks[:, None])[:, 0], 2 * math.pi * self.slopes[0]
        moments = (
            torch.stack([slope**0, -1j * slope, -(slope**2)], 1) * self.weights.sum(0)[:, None]
        )
        reach = float(self.beam_widths[0]) / _OVERSAMPLING
        for _ in range(2):
            turned = moments * phasors(-frequency[:, None] * self.slopes[0])[..., None]
            value, first, second = (looks @ turned).unbind(2)
            rise = (value.conj() * first).real.sum(1)
            bend = (value.conj() * second + first.conj() * first).real.sum(1)
            frequency = frequency + (rise / (-bend).clamp(min=1e-20)).clamp(-reach, reach)
        return frequency

    @cached_property
    def _lattice(self) -> tuple[np.ndarray, list[int], list[int]]:
        """Each port's cell (polarisation, *axes), and each axis's beams and cells to a step."""
        steps = self.coordinates - self.coordinates.min(0)
        fineness = [
            next((n for n in (1, 2) if np.abs(wrap(n * axis)).max() < n / 20), 4)
            for axis in steps.T
        ]
        cells = np.rint(steps * fineness).astype(int)
        extents = cells.max(0) + fineness
        counts = [next_fast_len(int(_OVERSAMPLING * extent)) for extent in extents]
        return np.column_stack([self.polarisations, cells]), counts, fineness


@dataclass(frozen=True, eq=False)
class Link:
    """The three apertures of a channel. A path's frequencies are listed in this order.

    Attributes:
        relative_step: the band's step over the carrier, by which beams squint. Zero if unknown.
        relative_centre: likewise, the offset of the band's centre.
    """

    user: Aperture
    station: Aperture
    band: Aperture
    relative_step: float = 0.0
    relative_centre: float = 0.0

    @property
    def apertures(self) -> tuple[Aperture, Aperture, Aperture]:
        return self.user, self.station, self.band

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Which of a path's frequencies belong to each aperture."""
        ends = np.cumsum([0, *(len(aperture.slopes) for aperture in self.apertures)]).tolist()
        return tuple(map(slice, ends, ends[1:]))

    @property
    def beam_widths(self) -> Float[np.ndarray, " dims"]:
        return np.concatenate([aperture.beam_widths for aperture in self.apertures])

    @property
    def entries(self) -> int:
        """How many entries of a channel carry signal."""
        return math.prod(int(np.count_nonzero(aperture.sizes)) for aperture in self.apertures)

    @property
    def unknowns(self) -> int:
        """The real numbers that describe one path."""
        pairs = self.user.polarisation_count * self.station.polarisation_count
        return len(self.beam_widths) + 2 * pairs

    @property
    def noise_peak(self) -> float:
        """The power, in entries of white noise, that a path found in such noise seldom exceeds."""
        return math.log(self.entries) + self.unknowns

    @property
    def most_paths(self) -> int:
        """As many as one channel can pin down."""
        return max(1, 4 * self.entries // (3 * self.unknowns))

    @cached_property
    def subbands(self) -> tuple[Int[Tensor, "parts tones"], Float[Tensor, "parts tones"], Tensor]:
        """Equal runs of tones over which squint is held: their tones, weights and scales."""
        relative = self.relative_centre + self.relative_step * self.band.coordinates.sum(1)
        # A spatial frequency is about a third, and its phase grows with a port's coordinate.
        spread = 2 * math.pi / 3 * math.sqrt(self.station.coordinates.var(0).sum()) * relative.std()
        length = math.ceil(len(relative) / max(1, math.ceil(spread / _SQUINT_ERROR)))
        order = np.argsort(relative, kind="stable") if length < len(relative) else np.arange(length)
        tones = np.pad(order, (0, -len(order) % length), "edge").reshape(-1, length)
        is_real = np.arange(tones.size).reshape(tones.shape) < len(order)
        scales = torch.tensor(1 + relative[tones].mean(1), dtype=torch.float32)
        return torch.tensor(tones), self.band.weights[0, tones] * torch.tensor(is_real), scales


def wrap(frequencies: Any) -> Any:
    """`frequencies`, an array or a tensor, brought within half a cycle of zero."""
    return frequencies - frequencies.round()


def squared_norms(channels: Complex[Tensor, "users ..."]) -> Float[Tensor, " users"]:
    return torch.view_as_real(channels.resolve_conj()).flatten(1).square().sum(1)


def modes(gram: Complex[Tensor, "*batch size size"]) -> tuple[Tensor, Tensor]:
    """Rising eigenvalues and their vectors. In single precision, rows of zeros can make it fail."""
    values, vectors = torch.linalg.eigh(gram.to(torch.cdouble))
    return values.float(), vectors.to(gram.dtype)


def unit_norm(channels: Complex[Tensor, "users ..."]) -> Complex[Tensor, "users ..."]:
    scales = squared_norms(channels).clamp(min=1e-30).rsqrt()
    return channels * scales.reshape(-1, *[1] * (channels.ndim - 1))
