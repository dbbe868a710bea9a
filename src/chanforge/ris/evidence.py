"""Observations as estimators see them: tensors, with each case brought to unit power."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.losses import noise_like
from chanforge.learning.magnitudes import power
from chanforge.ris.cases import Cases

# 40 dB. Single precision can't tell seen from hidden directions much further apart than this.
SHARPEST = 1e4


@dataclass(frozen=True)
class Pilots:
    received: Complex[Tensor, "cases pilots antennas"]
    first: Complex[Tensor, "cases pilots first"]
    second: Complex[Tensor, "cases pilots second"]
    noise: Float[Tensor, " cases"]


@dataclass(frozen=True)
class Evidence:
    """`precision` is one over the noise variance of each element of RIS₂, and zero where hidden."""

    observed: Complex[Tensor, "cases first antennas second"]
    precision: Float[Tensor, "cases second"]
    pilots: Pilots | None = None

    def __len__(self) -> int:
        return len(self.observed)

    def __getitem__(self, rows: slice | Tensor) -> "Evidence":
        pilots = self.pilots and Pilots(*(part[rows] for part in vars(self.pilots).values()))
        return Evidence(self.observed[rows], self.precision[rows], pilots)

    @property
    def seen(self) -> Bool[Tensor, "cases second"]:
        return self.precision > 0

    def capped(self, precision: float) -> "Evidence":
        """The same values, trusted no further than `precision`."""
        pilots = self.pilots
        if pilots is not None:
            # Their update is solved less stably than the rest, and so gets less trust.
            least = pilots.first.shape[-1] * pilots.second.shape[-1] / min(precision, 1e3)
            pilots = replace(pilots, noise=pilots.noise.clamp(min=least))
        return replace(self, precision=self.precision.clamp(max=precision), pilots=pilots)

    def degraded(
        self, precision: Float[Tensor, "#cases #second"], random: torch.Generator
    ) -> "Evidence":
        """Without pilots, and with noise added wherever that brings it down to `precision`."""
        precision = self.precision.minimum(precision)
        added = (1 / precision - 1 / self.precision).where(precision > 0, 0).sqrt()
        noisy = self.observed + per_element(added) * noise_like(self.observed, random)
        return type(self)(noisy * per_element(precision > 0), precision)


def unit_evidence(cases: Cases, device: torch.device) -> tuple[Evidence, Float[Tensor, " cases"]]:
    """The observations in `cases`, each divided by its amplitude, and those amplitudes."""
    observed, mask, noise = (torch.tensor(part, device=device) for part in cases.observations())
    amplitude = amplitudes(observed.to(torch.complex128), mask, noise)
    divisor = amplitude.where(amplitude > 0, 1)

    def scaled(values: np.ndarray) -> Tensor:
        by_case = divisor.reshape(-1, *[1] * (values.ndim - 1))
        return (torch.tensor(values, device=device) / by_case).to(torch.complex64)

    pilots = None
    if cases.pilots is not None:
        first, second, variance = (
            torch.tensor(part, device=device)
            for part in (cases.pilot_phases_1, cases.pilot_phases_2, cases.pilot_noise_variance)
        )
        pilots = Pilots(
            scaled(cases.pilots),
            (1j * first).exp().to(torch.complex64),
            (1j * second).exp().to(torch.complex64),
            (variance / divisor**2).float(),
        )
    precision = (divisor**2 / noise).float()[:, None].where(mask, 0)
    return Evidence(scaled(cases.observations()[0]), precision, pilots).capped(SHARPEST), amplitude


def amplitudes(
    observed: Complex[Tensor, "cases first antennas second"],
    mask: Bool[Tensor, "cases second"],
    noise: Float[Tensor, " cases"],
) -> Float[Tensor, " cases"]:
    """The root mean power of each case's channel, judged from what was seen of it."""
    entries = mask.sum(1) * observed[0, :, :, 0].numel()
    excess = power(observed).sum((1, 2, 3)) / entries - noise
    # A power below the standard error of this estimate can't be told from that error.
    return excess.maximum(noise / entries.sqrt()).sqrt()


def per_case(values: Tensor) -> Tensor:
    """One value for each case, shaped to multiply channels."""
    return values[:, None, None, None]


def per_element(values: Tensor) -> Tensor:
    """One value for each case and element of RIS₂, shaped to multiply channels."""
    return values[:, None, None, :]
