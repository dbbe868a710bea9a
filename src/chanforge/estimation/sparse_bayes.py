"""The Gaussian posterior of a channel whose waves have given powers, from some noisy entries."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.priors.beam_grid import BeamGrid

_ITERATIONS = 3
# A variance of SNRs from which on other users say nothing of one's own.
UNKNOWN_SPREAD = 1e6
# Weaker noise, against the observed power, is worked with as if it were this strong.
_LEAST_NOISE = 3e-4


@dataclass(frozen=True)
class WaveBelief:
    """What is held of each cell's wave.

    Attributes:
        powers: the prior variances.
        seen: those as the mask smears them over the grid.
        waves: the posterior mean amplitudes.
        unexplained: the amplitudes that the rest of the observation shows.
    """

    powers: Float[Tensor, "users cells"]
    seen: Float[Tensor, "users cells"]
    waves: Complex[Tensor, "users cells"]
    unexplained: Complex[Tensor, "users cells"]


def signal_power(
    noise: Float[Tensor, "users 1"],
    count: Float[Tensor, "users 1"],
    usual_snr: Float[Tensor, "#users 2"],
) -> tuple[Float[Tensor, "users 1"], Float[Tensor, "users 1"]]:
    """The channel's share of the power in `count` entries, and how far that rests on other users.

    In strong noise one observation hardly shows it. `usual_snr` holds the mean and the variance of
    the SNR among users like each one.
    """
    usual, spread = usual_snr[:, :1] * noise, usual_snr[:, 1:] * noise**2
    scatter = noise * (2 - noise) / count
    borrowed = scatter / (scatter + spread + 1e-30) * (usual_snr[:, 1:] < UNKNOWN_SPREAD)
    uncertainty = (scatter * (1 - borrowed)).sqrt()
    return torch.lerp(1 - noise, usual, borrowed).maximum(uncertainty).clamp(1e-4, 1), borrowed


class GridObservation:
    """Observations on the grid, each scaled to unit power.

    Args:
        response: the factor by which the hardware multiplies each entry of a sum of waves.
    """

    def __init__(
        self,
        grid: BeamGrid,
        response: Complex[Tensor, " entries"],
        observed: Complex[Tensor, "users entries"],
        mask: Bool[Tensor, "users entries"],
        noise: Float[Tensor, " users"],
        usual_snr: Float[Tensor, "#users 2"],
    ) -> None:
        self.grid, self._response, self.mask = grid, response, mask.float()
        self.count = self.mask.sum(1, keepdim=True).clamp(min=1)
        observed = observed * self.mask
        total = (power(observed).sum(1, keepdim=True) / self.count).maximum(noise[:, None])
        self.scale = total.clamp(min=1e-30).sqrt()
        self.observed, self.noise = observed / self.scale, noise[:, None] / self.scale**2

        weights = self.mask * power(response)
        effective = weights.sum(1, keepdim=True).clamp(min=1)
        weights = weights / effective
        self._weights = grid.pad(weights.to(torch.complex64))
        self.leakage = grid.leakage(weights)
        self.amplitudes = grid.analyse(self.observed * response.conj() / effective)
        self.cell_noise = self.noise.clamp(min=_LEAST_NOISE) / effective

        self.signal, self.borrowed = signal_power(self.noise, self.count, usual_snr)

    def first_belief(self, powers: Float[Tensor, "users cells"]) -> WaveBelief:
        """A Wiener gain on each cell, which takes the other cells' leakage for noise."""
        seen = self.grid.spread(powers, self.leakage)
        waves = self.amplitudes * (powers / (seen + self.cell_noise))
        return WaveBelief(powers, seen, waves, self.amplitudes - self._shown(waves))

    def belief(
        self, powers: Float[Tensor, "users cells"], start: Complex[Tensor, "users cells"]
    ) -> WaveBelief:
        """The posterior mean by conjugate gradients, with the Wiener gains as preconditioner."""
        seen = self.grid.spread(powers, self.leakage)
        # As pairs of reals: torch would first make each real factor complex.
        gains, penalties = (
            _twice(powers / (seen + self.cell_noise)),
            _twice(self.cell_noise / powers),
        )

        def normal_product(pairs: Tensor) -> Tensor:
            return _pairs(self._shown(_complex(pairs))).addcmul(penalties, pairs)

        waves = _pairs(start)
        residual = _pairs(self.amplitudes) - normal_product(waves)
        direction = gains * residual
        size = _inner(residual, direction)
        for iteration in range(_ITERATIONS):
            if iteration:
                descent, earlier = gains * residual, size
                size = _inner(residual, descent)
                direction = descent.addcmul(direction, size / earlier)
            change = normal_product(direction)
            step = size / _inner(direction, change)
            waves, residual = waves.addcmul(direction, step), residual.addcmul(change, -step)
        unexplained = residual.addcmul(penalties, waves).detach()
        return WaveBelief(powers, seen, _complex(waves), _complex(unexplained))

    def channels(
        self, belief: WaveBelief
    ) -> tuple[Complex[Tensor, "users entries"], Float[Tensor, "users 1"]]:
        """The estimate, and the power of what the waves leave of each observed entry.

        Waves that use a share of the data's degrees of freedom should leave only the rest
        of the noise. Any more is channel, and as much of it is put back as minimises Stein's
        estimate of the risk. So paths that the prior rules out are not lost.
        """
        channels = self.grid.synthesise(belief.waves) * self._response
        rest = (self.observed - channels) * self.mask
        left = power(rest).sum(1, keepdim=True) / self.count + 1e-15
        used = self._freedom_used(belief)
        # The sum of Wiener gains is a lower bound, and falls shorter the more waves overlap.
        unused = (1 - used) * (1 - used**2)
        return channels + rest * (1 - unused * self.noise / left).clamp(min=0), left.detach()

    def guarded(
        self, channels: Complex[Tensor, "users entries"], belief: WaveBelief, misfit: Tensor
    ) -> Complex[Tensor, "users entries"]:
        """`channels`, drawn towards the shrunken observation as far as the prior may be wrong.

        That is never worse than least squares. A channel that a few waves explain needs no guard.
        """
        distrust = (2 * misfit).clamp(max=1) * (2 * self._freedom_used(belief)).clamp(max=1)
        return channels + distrust * (self.observed * self.signal - channels)

    def _freedom_used(self, belief: WaveBelief) -> Tensor:
        gains = belief.powers / (belief.seen + self.cell_noise)
        return (gains.sum(1, keepdim=True) / self.count).clamp(max=1)

    def _shown(self, waves: Tensor) -> Tensor:
        return self.grid.reanalyse(waves, self._weights)


def _pairs(values: Tensor) -> Tensor:
    return torch.view_as_real(values).flatten(1)


def _complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.unflatten(1, (-1, 2)))


def _twice(values: Tensor) -> Tensor:
    return _pairs(torch.complex(values, values))


def _inner(first: Tensor, second: Tensor) -> Tensor:
    """Each row's inner product, kept off zero for rows that have converged."""
    return (first * second).sum(1, keepdim=True) + 1e-12
