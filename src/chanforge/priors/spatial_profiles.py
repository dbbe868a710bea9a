"""How alike two channels look to the base station, whatever their phase, timing and gain."""

import math
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.priors.beam_grid import BeamGrid
from chanforge.priors.lattice import Lattice
from chanforge.priors.site_draws import hardware_phases
from chanforge.sampling.fitted_site import FittedSite

_LOOKS = 16
_PEAK_OVERSAMPLING = 16
# Cells of a profile further under its strongest than this are taken for noise.
_PROFILE_DEPTH = 10**-2.5


class SpatialProfiler:
    """Turns a model's flat channels into the two forms in which they are compared."""

    def __init__(self, model: FittedSite) -> None:
        self._uplink = model.layout.is_uplink()
        self._shape = (*model.channel_shape, 1)[:3]
        self._undo_hardware = hardware_phases(model).conj()
        lattice = Lattice.of(model)
        station = lattice.rx if self._uplink else lattice.tx
        self.grid = BeamGrid(replace(lattice, rx=np.arange(1), tx=station), model.device)
        tones = min(self._shape[2], max(2, _LOOKS // self._shape[self._uplink]))
        self._tones = ((np.arange(tones) + 0.5) * self._shape[2] / tones).astype(int)

    def looks(
        self, channels: Complex[Tensor, "users entries"]
    ) -> Complex[Tensor, "users tones user station"]:
        """The base station's ports at a few subcarriers, scaled for `spatial_similarity`."""
        looks = self._user_first(channels)[..., self._tones].permute(0, 3, 1, 2)
        own = power(looks @ looks.mH).sum((1, 2, 3), keepdim=True)
        return (looks / own.clamp(min=1e-30) ** 0.25).contiguous()

    def profiles(
        self, channels: Complex[Tensor, "users entries"], origins: int
    ) -> Float[Tensor, "users origins cells"]:
        """Amplitude over angle and delay, of unit norm, with delays counted from a strong arrival.

        Fading reorders arrivals, so there is a profile for each of the `origins` strongest.
        """
        channels = self._user_first(channels * self._undo_hardware)[:, None]
        if self._shape[2] > 1:
            channels = channels * self._delays_undone(channels[:, 0], origins)[:, :, None, None]
        cells = power(self.grid.analyse(channels.flatten(0, 2).flatten(1)))
        cells = cells.view(*channels.shape[:3], -1).sum(2).expand(-1, origins, -1)
        cells = cells / cells.amax(2, keepdim=True).clamp(min=1e-30)
        return torch.nn.functional.normalize(
            (cells.sqrt() - _PROFILE_DEPTH**0.5).clamp(min=0), dim=2
        )

    def doubt(
        self, channels: Complex[Tensor, "users entries"], draws: int
    ) -> Float[np.ndarray, " places"]:
        """For each run of `draws` at one place, one minus the mean similarity of two of them."""
        looks = self.looks(channels).unflatten(0, (-1, draws))
        between = (spatial_similarity(looks, looks).sum((1, 2)) - draws) / (draws * (draws - 1))
        return (1 - between).clamp(0, 1).numpy(force=True)

    def _user_first(self, channels: Tensor) -> Tensor:
        return channels.unflatten(1, self._shape).transpose(1, 1 + self._uplink)

    def _delays_undone(self, channels: Tensor, origins: int) -> Tensor:
        """Phase slopes across the band that bring each of the strongest arrivals to delay zero."""
        length = self.grid.shape[-1]
        spectra = power(torch.fft.fft(self.grid.pad(channels.flatten(1)), 2 * length)).sum(1)
        # The spectrum is band-limited, so padding its transform interpolates it.
        spectra = torch.fft.irfft(torch.fft.rfft(spectra), _PEAK_OVERSAMPLING * length)
        is_peak = (spectra >= spectra.roll(1, 1)) & (spectra >= spectra.roll(-1, 1))
        cycles = (spectra * is_peak).topk(origins).indices / spectra.shape[1]
        return (-2j * math.pi * cycles[..., None] * self.grid.last_places).exp()


def spatial_similarity(
    first: Complex[Tensor, "#groups some tones user station"],
    second: Complex[Tensor, "#groups others tones user station"],
) -> Float[Tensor, "groups some others"]:
    """The cosine between the covariances of the base station's ports, subcarrier by subcarrier."""
    total: Tensor | int = 0
    for mine, theirs in zip(first.unbind(2), second.unbind(2), strict=True):
        total = total + power(mine.flatten(1, 2) @ theirs.flatten(1, 2).mH)
    assert isinstance(total, Tensor)
    antennas = first.shape[3]
    return total.unflatten(1, (-1, antennas)).sum(2).unflatten(2, (-1, antennas)).sum(3)
