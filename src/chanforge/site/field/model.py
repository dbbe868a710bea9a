"""A site as a field: waves whose phases follow from geometry, if any do, and a residual.

It suits rooms and distributed arrays, where the direct wave can be predicted down to its phase, and
any array whose ports' places are unknown, which is then learned port by port.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy.spatial.distance import cdist
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.learning.randomness import RowNoise
from chanforge.measurement.aperture import squared_norms
from chanforge.measurement.pursuit import Channels
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors, unit_vectors
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site.covariance import WAVES
from chanforge.site.drops import Drops, Purpose, SharedDrops
from chanforge.site.field.coverage import Coverage
from chanforge.site.field.gain import GainModel
from chanforge.site.field.mirror_images import Images
from chanforge.site.field.neighbours import Nearby, Neighbours
from chanforge.site.field.residual import ResidualField
from chanforge.site.interface import Site

_ELEVATION_SPREAD = 0.3
# The most wavelengths over which a field can keep its phase.
_SLOWEST = 2


@dataclass(frozen=True, eq=False)
class FieldModel(Site):
    """Its arithmetic is light beside `render`'s, and stays on the CPU.

    Attributes:
        delays_s: quantiles of the residual's delays.
        borrowed: the share of a draw that comes from the neighbours under new phases. With none,
            they are interpolated in phase.
        vote: on coverage, where some measured users had no path.
    """

    rig: Rig
    neighbours: Neighbours
    gain: GainModel
    diffuse: ResidualField
    images: Images | None
    delays_s: Float[np.ndarray, " quantiles"]
    borrowed: float = 0.0
    vote: Coverage | None = None

    def paths(
        self,
        positions: Float[np.ndarray, "users 3"],
        drops: Drops,
        portable: bool = False,
        skipped: int = 0,
    ) -> Paths:
        count, noise, offsets = len(positions), drops.noise(), positions - self.neighbours.area[0]
        shared = drops if isinstance(drops, SharedDrops) else None
        wavelength_m = (shared or self.rig).wavelength_m
        hidden = skipped and skipped * self.neighbours.burst
        nearby, cycles = self.neighbours.near(positions, noise.uniform(count), hidden), None
        if self.borrowed:
            cycles = drops.steady(Purpose.PHASES, nearby.users)
        if cycles is not None and shared:
            bearings = 2 * math.pi * shared.steady(Purpose.BEARINGS, nearby.users)
            arrivals = unit_vectors(bearings, 0 * bearings)
            cycles = cycles + self._cycles_along(positions, arrivals, wavelength_m)
        parts = self._expected(positions, nearby, noise.normal(count), cycles, skipped)
        if shared and not shared.reached and self.vote is not None:
            fades = torch.from_numpy(self.vote.fades(positions, noise.uniform(count))).float()
            for part in parts:
                part *= fades.reshape(-1, *[1] * (part.ndim - 1))
        if portable:
            return self._portable(positions, noise, wavelength_m, *parts)
        # No measurement shows the phase that a whole channel has.
        turns = phasors(torch.from_numpy(noise.uniform(count)))
        if shared and not self.borrowed and self.diffuse.kriging.length > _SLOWEST * wavelength_m:
            # No wave is so smooth: the snapshots' phases were lost, and one is given back.
            wave = torch.from_numpy(shared.plane_waves(Purpose.BEARINGS, offsets, 1))
            parts[1].mul_(wave[..., None, None])
        fresh = self.diffuse.covariance.draw_for(offsets, drops)
        return _turned(self._with_residual(positions, fresh, *parts), turns)

    def coverage(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        return np.ones(len(positions)) if self.vote is None else self.vote.chance(positions)

    def mean(
        self, positions: Float[np.ndarray, "users 3"], rig: Rig | None = None
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"] | None:
        if rig is not None:
            return None
        zeros = np.zeros(len(positions), np.float32)
        nearby = self.neighbours.near(positions, zeros)
        amplitudes, residual, scales = self._expected(positions, nearby, zeros, None)
        paths = self._with_residual(
            positions, torch.zeros_like(residual), amplitudes, residual, scales
        )
        return render(paths, self.rig).numpy()

    @property
    def station(self) -> Float[np.ndarray, "3"] | None:
        return self.neighbours.station if self.images is None else self.images.ports.mean(0)

    def sources(self) -> Float[np.ndarray, "sources 4"]:
        return np.zeros((0, 4)) if self.images is None else self.images.of_station()

    def with_patterns(self, station: Pattern | None, user: Pattern | None) -> "FieldModel":
        """Port by port, there is no direction to look a pattern up in."""
        return (
            self
            if self.images is None
            else replace(self, rig=self.rig.with_patterns(station, user))
        )

    def _expected(
        self,
        positions: np.ndarray,
        nearby: Nearby,
        normal: np.ndarray,
        cycles: np.ndarray | None,
        skipped: int = 0,
    ) -> tuple[Tensor, Channels, Tensor]:
        """The images' amplitudes, the interpolated residual and the scale of the open one."""
        if cycles is None:
            residual, scales = self.diffuse.expected(self.neighbours, nearby)
        else:
            residual, scales = self.diffuse.borrowed(self.neighbours, nearby, self.borrowed, cycles)
        amplitudes = residual.new_zeros(len(positions), 0, len(self.rig.station))
        if self.images is not None:
            amplitudes = self.images.amplitudes(positions, skipped)
        tones, live = residual.shape[3], int(self.diffuse.residuals[0].any(0).any(0).sum())
        total = squared_norms(residual) + scales.flatten(1).square() @ self.diffuse.port_shares()
        total += squared_norms(amplitudes) * live
        gains_db = self.gain.draw_db(nearby, nearby.users[:, 0], self.distances(positions), normal)
        sizes = torch.from_numpy(10 ** (gains_db / 20)).float() * (tones / total).sqrt()
        sizes = sizes[:, None, None, None]
        return amplitudes * sizes[..., 0], residual.mul_(sizes), scales * sizes

    def distances(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        return distances_for_gain(positions, self.neighbours.station, self.images)

    def _with_residual(
        self,
        positions: np.ndarray,
        fresh: Tensor,
        amplitudes: Tensor,
        residual: Tensor,
        scales: Tensor,
    ) -> Paths:
        paths = self._images_at(positions, self.rig.wavelength_m)
        # The amplitudes are as measured, so each port must see each wave in full.
        port_gains = amplitudes / (self._couplings + 1e-20) if amplitudes.shape[1] else None
        if self.images is not None:
            fresh *= self.images.flights(positions, self.rig.tones_hz)
        return replace(paths, port_gains=port_gains, diffuse=residual.addcmul_(fresh, scales))

    def _images_at(self, positions: np.ndarray, wavelength_m: float) -> Paths:
        """Of unit gain."""
        if self.images is None:
            nothing = torch.zeros(len(positions), 0, 3)
            return Paths(
                torch.zeros(len(positions), 0, 2, 2) + 0j, nothing[..., 0], nothing, nothing
            )
        outward = self.images.sources(positions) - self.images.ports.mean(0)
        lengths = np.linalg.norm(outward, axis=2).clip(1e-3)
        departures = outward / lengths[..., None]
        arrivals = -np.einsum("iba,uib->uia", self.images.maps[..., :3], departures)
        parts = (lengths / SPEED_OF_LIGHT, departures, arrivals, lengths, lengths)
        phases = phasors(torch.from_numpy(-lengths / wavelength_m))
        return Paths(
            phases[..., None, None] * self._polarisation,
            *(torch.from_numpy(p).float() for p in parts),
        )

    def _portable(
        self,
        positions: np.ndarray,
        noise: RowNoise,
        wavelength_m: float,
        amplitudes: Tensor,
        residual: Tensor,
        scales: Tensor,
    ) -> Paths:
        """Each wave at its mean strength, and the residual as plane waves from all round."""
        count, ports, tones = len(positions), *residual.shape[2:]
        images = self._images_at(positions, wavelength_m)
        coupled = self._couplings.square().mean()
        sizes = (power(amplitudes).mean(2) / coupled).sqrt() * amplitudes.sum(2).sgn()
        angles = (
            2 * math.pi * noise.uniform(count, 2, WAVES),
            _ELEVATION_SPREAD * noise.normal(count, 2, WAVES),
        )
        departures, arrivals = unit_vectors(*angles).swapaxes(0, 1)
        share = squared_norms(residual) + scales.flatten(1).square() @ self.diffuse.port_shares()
        gains = self._plane_waves(positions, arrivals, wavelength_m) * torch.from_numpy(
            noise.complex_normal(count, WAVES)
        )
        gains *= (share / (coupled * ports * tones * WAVES)).sqrt()[:, None]
        delays = np.interp(
            noise.uniform(count, WAVES), np.linspace(0, 1, len(self.delays_s)), self.delays_s
        )
        delays = torch.from_numpy(delays).float().maximum(images.delays_s[:, :1])
        far = torch.full_like(delays, 1e6)
        scattered = Paths(
            gains[..., None, None] * self._polarisation,
            delays,
            torch.from_numpy(departures),
            torch.from_numpy(arrivals),
            far,
            far,
        )
        images = replace(images, gains=images.gains * sizes[..., None, None])
        return Paths(
            **{
                name: torch.cat([part, getattr(scattered, name)], 1)
                for name, part in images.parts().items()
            }
        )

    def _plane_waves(
        self, positions: np.ndarray, arrivals: np.ndarray, wavelength_m: float
    ) -> Tensor:
        return phasors(torch.from_numpy(self._cycles_along(positions, arrivals, wavelength_m)))

    def _cycles_along(
        self, positions: np.ndarray, arrivals: np.ndarray, wavelength_m: float
    ) -> np.ndarray:
        return np.einsum("uwx,ux->uw", arrivals, positions - self.neighbours.area[0]) / wavelength_m

    @property
    def _couplings(self) -> Float[Tensor, " ports"]:
        """How much of a wave of `_polarisation` each of the base station's ports sees."""
        slants = self.rig.station.slants_deg
        return torch.from_numpy(np.cos(np.radians(slants - np.unique(slants).mean()))).float()

    @property
    def _polarisation(self) -> Complex[Tensor, "2 2"]:
        """Along the user's slant at one end, and midway between the base station's at the other."""
        slants = np.radians(
            [self.rig.user.slants_deg[0], np.unique(self.rig.station.slants_deg).mean()]
        )
        return torch.from_numpy(np.outer(*np.column_stack([np.cos(slants), np.sin(slants)]))).to(
            torch.cfloat
        )


def distances_for_gain(
    positions: Float[np.ndarray, "users 3"],
    station: Float[np.ndarray, "3"] | None,
    images: Images | None,
) -> Float[np.ndarray, " users"]:
    """What path loss goes by: the distance at which all ports together would be as strong."""
    ports = images.ports if images is not None else None if station is None else station[None]
    if ports is None:
        return np.ones(len(positions))
    return np.mean(cdist(positions, ports).clip(0.1) ** -2, 1) ** -0.5


def _turned(paths: Paths, turns: Tensor) -> Paths:
    assert paths.diffuse is not None
    turns = turns[:, None, None, None]
    return replace(paths, gains=paths.gains * turns, diffuse=paths.diffuse.mul_(turns))
