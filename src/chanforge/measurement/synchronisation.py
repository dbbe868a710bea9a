"""Bringing snapshots into phase with the waves that geometry predicts.

A measurement is the field at each port, times that port's cable, times the snapshot's own phase and
timing, and was taken a little off its recorded position. Given a guess at the field, each of these
is a small least-squares problem, and they are solved in turn.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import Aperture, modes
from chanforge.measurement.calibration import band_ramps, phase_and_delay
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors

Field = Complex[Tensor, "users ports band"]


@dataclass(frozen=True, eq=False)
class Snapshots:
    """The field at ports whose places are known, as far as the hardware has been taken out.

    Attributes:
        cables: the phases that have been taken out, for each port across the band.
        positions: as corrected.
    """

    field: Field
    cables: Complex[Tensor, "ports band"]
    positions: Float[np.ndarray, "users 3"]
    recorded: Float[np.ndarray, "users 3"]
    ports: Float[np.ndarray, "ports 3"]
    band: Aperture
    frequencies_hz: Float[np.ndarray, " band"]

    @classmethod
    def of(
        cls,
        channels: Field,
        positions: Float[np.ndarray, "users 3"],
        ports: Float[np.ndarray, "ports 3"],
        band: Aperture,
        frequencies_hz: Float[np.ndarray, " band"],
    ) -> "Snapshots":
        """In phase with the direct wave."""
        snapshots = cls(
            channels,
            torch.ones_like(channels[0]),
            positions,
            positions,
            ports,
            band,
            frequencies_hz,
        )
        direct = snapshots.waves(snapshots.lengths(positions))
        # The cables are unknown, so the first timing goes by power, and the first phases by the
        # leading singular vector.
        seen = channels * direct.conj()
        ramps = band_ramps(band, band.exact_peak(seen))
        for _ in range(2):
            flat = (seen * ramps.conj()[:, None]).flatten(1)
            flat = flat[:: 1 + len(flat) // 256]
            cables = modes(flat @ flat.mH)[1][:, -1].conj() @ flat
            ramps = phase_and_delay(band, (seen * cables.reshape(seen.shape[1:]).conj()).sum(1))
        snapshots = replace(snapshots, field=channels * ramps.conj()[:, None])
        return snapshots.with_cables(direct).in_phase(direct).with_cables(direct)

    def lengths(self, sources: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, "users ports"]:
        return np.linalg.norm(sources[:, None] - self.ports, axis=2).clip(1e-3)

    def waves(self, lengths: Float[np.ndarray, "users ports"]) -> Field:
        """Of unit amplitude on the live subcarriers."""
        middle = self.frequencies_hz.mean()
        carrier = torch.from_numpy(lengths * middle / SPEED_OF_LIGHT % 1).float()[..., None]
        offsets = torch.from_numpy((self.frequencies_hz - middle) / SPEED_OF_LIGHT).float()
        cycles = carrier + torch.from_numpy(lengths).float()[..., None] * offsets
        return phasors(-cycles) * torch.from_numpy(self.band.sizes > 0)

    def direct_share(self) -> float:
        """Of the power, in a direct wave of one strength at each port."""
        seen = (self.field * self.waves(self.lengths(self.positions)).conj()).mean((0, 2))
        return float(power(seen).sum() / power(self.field).mean((0, 2)).sum())

    def in_phase(self, expected: Field) -> "Snapshots":
        ramps = phase_and_delay(self.band, (self.field * expected.conj()).sum(1))
        return replace(self, field=self.field * ramps.conj()[:, None])

    def with_cables(self, expected: Field) -> "Snapshots":
        """A phase and a delay for each port, and as much ripple as stands out from chance."""
        products = self.field * self.cables * expected.conj()
        mean, uncertainty = (
            products.mean(0),
            power(products - products.mean(0)).mean(0) / len(products),
        )
        lines = phase_and_delay(self.band, mean)
        level = (mean * lines.conj()).mean(1, keepdim=True)
        ripple = mean * lines.conj() - level
        # Fading makes ripple too, but less of it the more users there are.
        trust = (1 - 2 * uncertainty.sum() / power(ripple).sum().clamp(min=1e-30)).clamp(min=0)
        cables = lines * torch.exp(1j * (level + trust * ripple).angle())
        return replace(self, field=self.field * self.cables * cables.conj(), cables=cables)

    def relocated(self, expected: Field) -> "Snapshots":
        """Each user moved along the ground to fit `expected`, under a prior learned from all."""
        overlaps = (self.field * expected.conj()).sum(2).numpy().astype(complex)
        weights = power(expected).sum(2).double().numpy()
        towards = (self.positions[:, None] - self.ports) / self.lengths(self.positions)[..., None]
        slopes = -2 * math.pi * self.frequencies_hz.mean() / SPEED_OF_LIGHT * towards[..., :2]
        # A change common to all ports is the snapshot's own phase.
        slopes -= np.average(
            slopes, 1, np.broadcast_to(weights[..., None] + 1e-30, slopes.shape), keepdims=True
        )
        normal = (slopes * weights[..., None]).mT @ slopes
        pull = (slopes * overlaps.imag[..., None]).sum(1) + np.einsum(
            "uab,ub->ua", normal, (self.positions - self.recorded)[:, :2]
        )
        # Errors in amplitude say nothing of position, and are as large and as correlated across
        # ports as the errors in phase. They give the noise.
        excess = overlaps.real - weights * overlaps.real.sum(1, keepdims=True) / weights.sum(
            1, keepdims=True
        )
        by_chance = (slopes * excess[..., None]).sum(1)
        information = np.trace(normal, axis1=1, axis2=2).mean() + 1e-30
        noise = np.square(by_chance).sum(1).mean() / information
        prior = (np.square(pull).sum(1).mean() - noise * information) / (
            np.square(normal).sum((1, 2)).mean() + 1e-30
        )
        if prior <= 0 or noise <= 0:
            return self
        shifts = np.linalg.solve(normal + noise / prior * np.eye(2), pull[..., None])[..., 0]
        return replace(self, positions=self.recorded + np.pad(shifts, ((0, 0), (0, 1))))
