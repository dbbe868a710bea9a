"""A site as a field: waves whose phases follow from geometry, if any do, and a diffuse rest.

It suits rooms and distributed arrays, where the direct wave can be predicted down to its phase, and
any array whose ports' places are unknown, which is then learned port by port.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial.distance import cdist
from torch import Tensor

from chanforge.measurement.aperture import squared_norms
from chanforge.measurement.pursuit import Channels
from chanforge.networks.magnitudes import power
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors, unit_vectors
from chanforge.radio.paths import Paths
from chanforge.radio.rig import Rig
from chanforge.site.diffuse import DiffuseField
from chanforge.site.gain import GainModel
from chanforge.site.images import Images
from chanforge.site.keyed_noise import KeyedNoise
from chanforge.site.neighbours import Nearby, Neighbours, any_row
from chanforge.training.randomness import RowNoise

# Plane waves that stand for the diffuse rest on another rig, and that make it fade along a route.
_WAVES = 24
_ELEVATION_SPREAD = 0.3
# The most wavelengths over which a field can keep its phase.
_SLOWEST = 2


@dataclass(frozen=True, eq=False)
class FieldModel:
    """Its arithmetic is light beside `render`'s, and stays on the CPU.

    Attributes:
        delays_s: quantiles of the diffuse rest's delays.
        borrowed: the share of a draw that the neighbours lend under new phases. With none, they
            are interpolated in phase.
    """

    rig: Rig
    neighbours: Neighbours
    gain: GainModel
    diffuse: DiffuseField
    images: Images | None
    delays_s: Float[np.ndarray, " quantiles"]
    borrowed: float = 0.0

    def paths(
        self,
        positions: Float[np.ndarray, "users 3"],
        noise: RowNoise,
        skipped: int = 0,
        portable: bool = False,
    ) -> Paths:
        count = len(positions)
        nearby = self.neighbours.near(positions, noise.uniform(count), skipped)
        cycles = noise.uniform(*nearby.users.shape) if self.borrowed else None
        parts = self._expected(positions, nearby, noise.normal(count), cycles, skipped)
        if portable:
            return self._portable(positions, noise, self.rig.wavelength_m, *parts)
        # No measurement shows the phase that a whole channel has.
        turns = phasors(torch.from_numpy(noise.uniform(count)))
        return _turned(
            self._with_rest(positions, self.diffuse.covariance.draw(count, noise), *parts), turns
        )

    def paths_along(
        self,
        positions: Float[np.ndarray, "users 3"],
        routes: Int[np.ndarray, " users"],
        seed: int,
        wavelength_m: float,
        portable: bool = False,
    ) -> Paths:
        """The rest is a sum of plane waves from all round, which gives it Jakes' correlation."""
        count, noise = len(positions), KeyedNoise(seed, routes)
        nearby, cycles = self.neighbours.near(positions, noise.uniform(count)), None
        if self.borrowed:
            keys = (routes.repeat(nearby.users.shape[1]), nearby.users.ravel())
            luck = KeyedNoise(seed + 2, *keys).uniform(*nearby.users.shape, 2)
            arrivals = unit_vectors(2 * math.pi * luck[..., 0], 0 * luck[..., 0])
            cycles = luck[..., 1] + self._cycles_along(positions, arrivals, wavelength_m)
        parts = self._expected(positions, nearby, noise.normal(count), cycles)
        if portable:
            return self._portable(positions, noise, wavelength_m, *parts)
        bearings = 2 * math.pi * (np.arange(_WAVES) + noise.uniform(count, 1)) / _WAVES
        waves = self._plane_waves(positions, unit_vectors(bearings, 0 * bearings), wavelength_m)
        if not self.borrowed and self.diffuse.kriging.length > _SLOWEST * wavelength_m:
            # No wave is so smooth: the snapshots' phases were lost, and one is given back.
            picks = torch.from_numpy(any_row(_WAVES, noise.uniform(count, 1)))
            parts[1].mul_(waves.gather(1, picks)[..., None, None])
        fresh = torch.empty_like(parts[1])
        for route in np.unique(routes):
            own = KeyedNoise(seed + 1, np.full(_WAVES, route), np.arange(_WAVES))
            rows = routes == route
            fresh[rows] = torch.tensordot(waves[rows], self.diffuse.covariance.draw(_WAVES, own), 1)
        return self._with_rest(positions, fresh / _WAVES**0.5, *parts)

    def mean(self, positions: Float[np.ndarray, "users 3"]) -> Paths:
        zeros = np.zeros(len(positions), np.float32)
        nearby = self.neighbours.near(positions, zeros)
        amplitudes, rest, scales = self._expected(positions, nearby, zeros, None)
        return self._with_rest(positions, torch.zeros_like(rest), amplitudes, rest, scales)

    def _expected(
        self,
        positions: np.ndarray,
        nearby: Nearby,
        normal: np.ndarray,
        cycles: np.ndarray | None,
        skipped: int = 0,
    ) -> tuple[Tensor, Channels, Tensor]:
        """The images' amplitudes, the interpolated rest and the scale of the open one."""
        if cycles is None:
            rest, scales = self.diffuse.expected(self.neighbours, nearby)
        else:
            rest, scales = self.diffuse.borrowed(self.neighbours, nearby, self.borrowed, cycles)
        amplitudes = rest.new_zeros(len(positions), 0, len(self.rig.station))
        if self.images is not None:
            amplitudes = self.images.amplitudes(positions, skipped)
        tones, live = rest.shape[3], int(self.diffuse.rests[0].any(0).any(0).sum())
        total = squared_norms(rest) + scales.flatten(1).square() @ self.diffuse.port_shares()
        total += squared_norms(amplitudes) * live
        gains_db = self.gain.draw_db(nearby, nearby.users[:, 0], self.distances(positions), normal)
        sizes = torch.from_numpy(10 ** (gains_db / 20)).float() * (tones / total).sqrt()
        sizes = sizes[:, None, None, None]
        return amplitudes * sizes[..., 0], rest.mul_(sizes), scales * sizes

    def distances(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        return distances_for_gain(positions, self.neighbours.station, self.images)

    def _with_rest(
        self, positions: np.ndarray, fresh: Tensor, amplitudes: Tensor, rest: Tensor, scales: Tensor
    ) -> Paths:
        paths = self._images_at(positions, self.rig.wavelength_m)
        # The amplitudes are as measured, so each port must see each wave in full.
        port_gains = amplitudes / (self._couplings + 1e-20) if amplitudes.shape[1] else None
        if self.images is not None:
            fresh *= self.images.flights(positions, self.rig.tones_hz)
        return replace(paths, port_gains=port_gains, diffuse=rest.addcmul_(fresh, scales))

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
        rest: Tensor,
        scales: Tensor,
    ) -> Paths:
        """Each wave at its mean strength, and the rest as plane waves from all round."""
        count, ports, tones = len(positions), *rest.shape[2:]
        images = self._images_at(positions, wavelength_m)
        coupled = self._couplings.square().mean()
        sizes = (power(amplitudes).mean(2) / coupled).sqrt() * amplitudes.sum(2).sgn()
        angles = (
            2 * math.pi * noise.uniform(count, 2, _WAVES),
            _ELEVATION_SPREAD * noise.normal(count, 2, _WAVES),
        )
        departures, arrivals = unit_vectors(*angles).swapaxes(0, 1)
        share = squared_norms(rest) + scales.flatten(1).square() @ self.diffuse.port_shares()
        gains = self._plane_waves(positions, arrivals, wavelength_m) * torch.from_numpy(
            noise.complex_normal(count, _WAVES)
        )
        gains *= (share / (coupled * ports * tones * _WAVES)).sqrt()[:, None]
        delays = np.interp(
            noise.uniform(count, _WAVES), np.linspace(0, 1, len(self.delays_s)), self.delays_s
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
