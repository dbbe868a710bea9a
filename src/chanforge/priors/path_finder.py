"""The strongest paths of given channels, as frequencies on a model's lattice."""

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from chanforge.measurement.aperture import Aperture, Link, squared_norms, unit_norm
from chanforge.measurement.pursuit import find_components
from chanforge.priors.lattice import Lattice
from chanforge.radio.arrays import phasors


class PathFinder:
    """For channels without the hardware's response, on the subcarriers `tones` or on all."""

    def __init__(self, lattice: Lattice, tones: Int[np.ndarray, " seen"] | None = None) -> None:
        self._lattice = lattice
        self._tones = np.arange(len(lattice.tones)) if tones is None else tones
        steps, self.stride = lattice.tones[self._tones], lattice.stride(self._tones)
        band = Aperture.at((steps / self.stride)[:, None][:, : len(steps) > 1])
        self._link = Link(Aperture.grid(lattice.rx.shape), Aperture.grid(lattice.tx.shape), band)
        self.beam_widths = torch.tensor(self._link.beam_widths).float()
        self.beam_widths[-1:] /= self.stride
        self._centre = steps.mean()

    def find(
        self, channels: Complex[Tensor, "users entries"], count: int
    ) -> tuple[Complex[Tensor, "users paths"], Float[Tensor, "users paths axes"]]:
        """Up to `count` amplitudes in an entry, the strongest first, and their frequencies."""
        lattice = self._lattice
        seen = channels.cpu().view(len(channels), lattice.rx.size, lattice.tx.size, -1)
        seen = seen[..., self._tones][:, lattice.rx.ravel()][:, :, lattice.tx.ravel()]
        count = min(count, self._link.most_paths)
        found = find_components(self._link, unit_norm(seen), count, rounds=1).strongest_first()
        found.frequencies[..., -1:] /= self.stride
        sizes = (squared_norms(seen) / self._link.entries).sqrt()
        return found.amplitudes[..., 0, 0] * sizes[:, None], found.frequencies

    def summed(
        self,
        amplitudes: Complex[Tensor, "users paths"],
        frequencies: Float[Tensor, "users paths axes"],
        factors: Complex[Tensor, "users paths subcarriers"],
    ) -> Complex[Tensor, "users entries"]:
        """The channel of these paths on every subcarrier, with each path's part scaled there."""
        link, lattice = self._link, self._lattice
        rx, tx = (
            phasors(frequencies[..., span] @ end.slopes)[..., ports.ravel().argsort()]
            for span, end, ports in zip(
                link.spans, link.apertures, (lattice.rx, lattice.tx), strict=False
            )
        )
        band = phasors(frequencies[..., -1:] * torch.tensor(lattice.tones - self._centre).float())
        pairs = (rx[..., None] * tx[:, :, None]).flatten(2)
        return (pairs.mT @ (amplitudes[..., None] * band * factors)).flatten(1)
