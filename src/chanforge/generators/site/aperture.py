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

_OVERSAMPLING = 3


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
        power = snapshots.abs().square().sum((1, 2))
        return float((self.power_spectrum(snapshots).amax(1) / power).mean())

    def power_spectrum(
        self, snapshots: Complex[Tensor, "users looks ports"]
    ) -> Float[Tensor, "users beams"]:
        """Power at each frequency of `search_grid`, summed over looks and polarisations."""
        users, looks, ports = snapshots.shape
        if looks > 2 * ports:
            # A square root of the covariance has the same spectrum with fewer rows.
            values, vectors = torch.linalg.eigh(snapshots.mH @ snapshots)
            snapshots = values.clamp(min=0).sqrt()[..., None] * vectors.mH
        beams = (snapshots @ self._codebook).reshape(users, -1, len(self.search_grid))
        return (beams.real**2 + beams.imag**2).sum(1)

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
        counts = np.ceil(_OVERSAMPLING * self.periods / self.beam_widths).astype(int)
        indices = np.array(list(np.ndindex(*counts)), float)
        return torch.tensor((indices - counts // 2) / counts * self.periods, dtype=torch.float32)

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
