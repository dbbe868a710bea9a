"""Channels as sums of paths, and the way back from paths to channels."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from chanforge.generators.site.aperture import Aperture
from chanforge.networks.magnitudes import power


@dataclass(frozen=True)
class Paths:
    """The same number of paths for each user; a spare one has amplitude zero."""

    frequencies: Float[Tensor, "*users paths dims"]
    amplitudes: Complex[Tensor, "*users paths"]
    # How each path divides between the polarisations of the base station.
    weights: Complex[Tensor, "*users paths polarisations"]

    def __getitem__(self, index: Any) -> "Paths":
        return type(self)(*(part[index] for part in self._parts()))

    @classmethod
    def join(cls, pieces: list["Paths"], dim: int) -> "Paths":
        return cls(*(torch.cat(p, dim) for p in zip(*(x._parts() for x in pieces), strict=True)))

    @property
    def powers(self) -> Float[Tensor, "*users paths"]:
        return power(self.amplitudes)

    @property
    def levels(self) -> Float[Tensor, "*users paths"]:
        """Powers in units of 10 dB."""
        return self.powers.clamp(min=1e-8).log10()

    @property
    def live(self) -> Bool[Tensor, "*users paths"]:
        return self.amplitudes != 0

    def __len__(self) -> int:
        return len(self.amplitudes)

    def shifted(self, shifts: Tensor) -> "Paths":
        return replace(self, frequencies=self.frequencies + shifts)

    def strongest_first(self) -> "Paths":
        order = self.powers.argsort(dim=1, descending=True, stable=True)
        return self[torch.arange(len(order))[:, None], order]

    def scaled(self, factors: Tensor) -> "Paths":
        return replace(self, amplitudes=self.amplitudes * factors)

    def _parts(self) -> list[Tensor]:
        return [getattr(self, part.name) for part in fields(self)]


@dataclass(frozen=True, eq=False)
class Link:
    """The three apertures of a channel. A path's frequencies are listed in this order."""

    user: Aperture
    station: Aperture
    band: Aperture

    @property
    def apertures(self) -> tuple[Aperture, Aperture, Aperture]:
        return self.user, self.station, self.band

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Which of a path's frequencies belong to each aperture."""
        ends = np.cumsum([0, *(aperture.dims for aperture in self.apertures)]).tolist()
        return tuple(map(slice, ends, ends[1:]))

    @property
    def beam_widths(self) -> Float[np.ndarray, " dims"]:
        return np.concatenate([aperture.beam_widths for aperture in self.apertures])

    @property
    def entries(self) -> int:
        """How many entries of a channel carry signal."""
        return self.user.live_ports * self.station.live_ports * self.band.live_ports

    @property
    def path_budget(self) -> int:
        """The most paths that one channel can pin down."""
        return max(1, self.entries // 3)

    def responses(self, paths: Paths) -> list[Complex[Tensor, "users paths _"]]:
        return [
            aperture.respond(paths.frequencies[..., span], paths.weights)
            for aperture, span in zip(self.apertures, self.spans, strict=True)
        ]

    def synthesise(self, paths: Paths) -> Complex[Tensor, "users user station band"]:
        user, station, band = self.responses(paths)
        user = user * paths.amplitudes[..., None]
        if self.band.ports == 1:
            return (user.mT @ station)[..., None]
        arrays = (user[..., None] * station[..., None, :]).flatten(2)
        return (arrays.mT @ band).unflatten(1, (self.user.ports, self.station.ports))


def wrap(frequencies: Any) -> Any:
    """`frequencies`, an array or a tensor, brought within half a cycle of zero."""
    return frequencies - frequencies.round()


def squared_norms(channels: Complex[Tensor, "users ..."]) -> Float[Tensor, " users"]:
    return torch.view_as_real(channels).flatten(1).square().sum(1)


def unit_norm(channels: Complex[Tensor, "users ..."]) -> Complex[Tensor, "users ..."]:
    scales = squared_norms(channels).clamp(min=1e-30).rsqrt()
    return channels * scales.reshape(-1, *[1] * (channels.ndim - 1))


def station_looks(
    channels: Complex[Tensor, "users user station band"],
) -> Complex[Tensor, "users looks station"]:
    """Each user's channel as snapshots of the base station's array."""
    return channels.transpose(2, 3).flatten(1, 2)
