"""One axis of a channel (an antenna array or a band) as a path sees it.

A path turns the phase linearly along each coordinate of an aperture. The slope, in cycles for each
step between ports, is its *frequency* there: an angle on an array, a delay on a band. Working in
frequencies needs neither the carrier nor the element spacing.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from chanforge.formats.copying import slabs

_OVERSAMPLING = 3
# Up to this size a product with all beams is as quick as an FFT; on a covariance, to four times it.
_MOST_DENSE_PORTS = 32
_BATCH_USERS, _BATCH_ENTRIES = 256, 2**19


@dataclass(frozen=True, eq=False)
class Aperture:
    """Ports at `coordinates`, in steps, each with a polarisation and a fixed complex gain."""

    coordinates: Float[np.ndarray, "ports dims"]
    polarisation: Int[np.ndarray, " ports"]
    gains: Complex[np.ndarray, " ports"]

    @classmethod
    def grid(cls, shape: tuple[int, ...]) -> "Aperture":
        """A uniform array, columns counting fastest."""
        indices = np.indices(shape).reshape(len(shape), -1).T
        return cls.at(indices[:, np.array(shape) > 1].astype(float))

    @classmethod
    def at(
        cls,
        coordinates: Float[np.ndarray, "ports dims"],
        polarisation: Int[np.ndarray, " ports"] | None = None,
    ) -> "Aperture":
        ports = len(coordinates)
        polarisation = np.zeros(ports, int) if polarisation is None else polarisation
        return cls(coordinates - coordinates.mean(0), polarisation, np.ones(ports, np.complex64))

    @property
    def ports(self) -> int:
        return len(self.coordinates)

    @property
    def dims(self) -> int:
        return self.coordinates.shape[1]

    @property
    def polarisations(self) -> int:
        return int(self.polarisation.max()) + 1

    @property
    def live_ports(self) -> int:
        return int(np.count_nonzero(self.gains))

    @cached_property
    def beam_widths(self) -> Float[np.ndarray, " dims"]:
        """The difference in frequency that the aperture just resolves."""
        return 1 / (np.ptp(self.coordinates, axis=0) + 1)

    @cached_property
    def periods(self) -> Float[np.ndarray, " dims"]:
        """The range of frequencies to search: ports off a lattice tell more of them apart."""
        steps = self.coordinates - self.coordinates[0]
        return np.where(np.abs(steps - steps.round()).max(0) < 0.02, 1.0, 2.0)

    def respond(
        self,
        frequencies: Float[Tensor, "*paths dims"],
        weights: Complex[Tensor, "*paths polarisations"] | None = None,
    ) -> Complex[Tensor, "*paths ports"]:
        """Unit-norm responses to paths, which reach each polarisation with the given weight."""
        device = frequencies.device
        phases = frequencies @ self.phase_slopes.to(device).T
        # Far quicker than a complex exponential, which torch doesn't vectorise.
        response = torch.complex(phases.cos(), phases.sin()) * self._unit_gains.to(device)
        if weights is None or self.polarisations == 1:
            return response
        return response * weights[..., torch.as_tensor(self.polarisation, device=device)]

    def peak_share(self, snapshots: Complex[Tensor, "users looks ports"]) -> float:
        """The share of power in the best beam, as a mean over users."""
        shares = [
            self.power_spectrum(snapshots[rows]).amax(1) / port_powers(snapshots[rows]).sum(1)
            for rows in batches(snapshots)
        ]
        return float(torch.cat(shares).mean())

    def power_spectrum(
        self, snapshots: Complex[Tensor, "users looks ports"]
    ) -> Float[Tensor, "users beams"]:
        """Power at each frequency of `search_grid`, summed over looks and polarisations."""
        users, looks, ports = snapshots.shape
        by_covariance = looks > 2 * ports
        if ports > _MOST_DENSE_PORTS * (4 if by_covariance else 1) and self._lattice is not None:
            return self._lattice_spectrum(snapshots, *self._lattice)
        shape = (users, -1, len(self.search_grid))
        if by_covariance:
            powers = (snapshots.mH @ snapshots @ self._codebook) * self._codebook.conj()
            return powers.real.reshape(shape).sum(1)
        return port_powers((snapshots @ self._codebook).reshape(shape))

    def polarisation_weights(
        self,
        snapshots: Complex[Tensor, "users looks ports"],
        frequencies: Float[Tensor, "users dims"],
    ) -> Complex[Tensor, "users polarisations"]:
        """The unit-norm weights with which a path at `frequencies` best matches the snapshots."""
        if self.polarisations == 1:
            return snapshots.new_ones(len(snapshots), 1)
        seen = (snapshots * self.respond(frequencies).conj()[:, None]) @ self._membership
        return torch.linalg.eigh(seen.mT @ seen.conj()).eigenvectors[..., -1]

    @cached_property
    def phase_slopes(self) -> Float[Tensor, "ports dims"]:
        return torch.tensor(2 * math.pi * self.coordinates, dtype=torch.float32)

    @cached_property
    def search_grid(self) -> Float[Tensor, "beams dims"]:
        counts = self._beam_counts
        indices = np.indices(tuple(counts)).reshape(self.dims, counts.prod()).T
        return torch.tensor((indices - counts // 2) / counts * self.periods, dtype=torch.float32)

    def _lattice_spectrum(self, snapshots: Tensor, ports: Tensor, weights: Tensor) -> Tensor:
        users, looks, _ = snapshots.shape
        cells = snapshots.gather(2, ports.flatten().expand(users, looks, -1)) * weights.flatten()
        beams = torch.fft.fftn(cells.unflatten(2, ports.shape), self._beam_counts.tolist())
        return port_powers(beams.reshape(users, -1, len(self.search_grid)))

    @cached_property
    def _beam_counts(self) -> Int[np.ndarray, " dims"]:
        return np.ceil(_OVERSAMPLING * self.periods / self.beam_widths).astype(int)

    @cached_property
    def _lattice(self) -> tuple[Tensor, Tensor] | None:
        """The port in each cell (polarisation, *axes), and the weight that an FFT must give it.

        None unless each port has a cell of its own. An empty cell has weight zero.
        """
        steps = (self.coordinates - self.coordinates.min(0)).round().astype(int)
        cells = np.column_stack([self.polarisation, steps])
        if (self.periods > 1).any() or len(np.unique(cells, axis=0)) < self.ports:
            return None
        shape, filled = tuple(cells.max(0) + 1), tuple(torch.from_numpy(cells.T))
        ports, weights = torch.zeros(shape, dtype=torch.long), torch.zeros(shape) * 0j
        ports[filled] = torch.arange(self.ports)
        # Steered to the first frequency of the grid, the FFT runs through the grid in order.
        weights[filled] = self.respond(self.search_grid[0]).conj()
        return ports, weights

    @cached_property
    def _unit_gains(self) -> Complex[Tensor, " ports"]:
        power = np.bincount(self.polarisation, np.abs(self.gains) ** 2)[self.polarisation]
        return torch.tensor(self.gains / np.sqrt(np.maximum(power, 1e-30)), dtype=torch.complex64)

    @cached_property
    def _membership(self) -> Complex[Tensor, "ports polarisations"]:
        return torch.eye(self.polarisations, dtype=torch.complex64)[self.polarisation]

    @cached_property
    def _codebook(self) -> Complex[Tensor, "ports columns"]:
        beams = self.respond(self.search_grid).mH.resolve_conj()
        return (self._membership[:, :, None] * beams[:, None]).flatten(1)


def port_powers(snapshots: Complex[Tensor, "users looks ports"]) -> Float[Tensor, "users ports"]:
    """Power summed over looks. `abs` would be far slower: it takes a careful square root."""
    parts = torch.view_as_real(snapshots).square().sum(1)
    return parts[..., 0] + parts[..., 1]


def batches(values: Complex[Tensor, "users ..."]) -> list[slice]:
    """Runs of users whose working arrays stay near the processor's cache."""
    size = max(1, min(_BATCH_USERS, _BATCH_ENTRIES // values[0].numel()))
    return list(slabs(len(values), size))
