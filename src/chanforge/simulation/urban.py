"""An urban macro cell in line of sight: a direct path and clusters that drift with position."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy.special import ndtr

from chanforge.checks import checked_ring, positive_number
from chanforge.errors import InputError
from chanforge.radio.arrays import (
    AntennaArray,
    array_axes,
    phasors,
    steering_vectors,
    unit_vectors,
)
from chanforge.simulation.fields import RandomFields
from chanforge.simulation.site import Site

BS_POSITION = np.array([0.0, 0.0, 25.0])
DISC = (10.0, 100.0)
USER_HEIGHTS = (1.2, 2.0)
CLUSTERS = 15
RAYS = 3

SHADOWING_DB = 4.0
K_FACTOR_SPREAD_DB = 5.0
CLUSTER_SHADOWING_DB = 6.0
CROSS_POLARISATION_DB = 9.0
DELAY_SPREAD_S = 100e-9
# Clusters about the direct path, and rays about their cluster, as (azimuth, elevation) at the
# base station and then at the user. The clusters' spreads are medians, which vary over the site.
CLUSTER_SPREADS = np.radians([14.0, 5.0, 90.0, 12.0], dtype=np.float32)
RAY_SPREADS = np.radians([1.5, 1.0, 8.0, 4.0], dtype=np.float32)
USER_SLANT = np.radians(20.0, dtype=np.float32)

# Distances in metres over which each kind of property changes.
LARGE_SCALE_DISTANCE = 40.0
CLUSTER_DISTANCE = 15.0
FACING_DISTANCE = 0.1


class Draws(NamedTuple):
    """All that the seed decides. Path 0 is the direct one, and the clusters follow."""

    large_scale: RandomFields
    clusters: RandomFields
    facing: RandomFields
    ray_offsets: np.ndarray
    ray_waves: np.ndarray
    ray_phases: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class UrbanSite(Site):
    """A base station 25 m above the origin, and users who face random ways.

    `spacing` is in wavelengths and angles in degrees. `bs_ports`, if given, takes the place of `tx`
    and `spacing`.
    """

    user_height = 1.5

    carrier_hz: float = 28e9
    rx: tuple[int, ...] = (4,)
    tx: tuple[int, ...] = (32,)
    spacing: float = 0.5
    bearing: float = 0.0
    tilt: float = 0.0
    roll: float = 0.0
    bs_ports: AntennaArray | None = None
    k_factor_db: float = 2.7

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("spacing", self.spacing)
        if not np.isfinite([self.bearing, self.tilt, self.roll, self.k_factor_db]).all():
            raise InputError("bearing, tilt, roll and k_factor_db must be finite numbers.")

    def description(self) -> dict[str, Any]:
        tx = self.tx if self.bs_ports is None else (len(self.bs_ports),)
        return {"rx_shape": self.rx, "tx_shape": tx, "bs_position": BS_POSITION.copy()}

    def place_users(
        self, count: int, ring: Sequence[float] | None, rng: np.random.Generator
    ) -> Float[np.ndarray, "users 3"]:
        inner, outer = DISC if ring is None else checked_ring(ring)
        area, turn, height = rng.random((count, 3)).T
        ground = np.sqrt(inner**2 + area * (outer**2 - inner**2)) * np.exp(2j * np.pi * turn)
        return np.column_stack([ground.real, ground.imag, np.interp(height, (0, 1), USER_HEIGHTS)])

    def respond(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Complex[np.ndarray, "users rx tx subcarriers"]:
        shadowing, k_factor, delay_spread, *spreads = self._draws.large_scale(positions).T
        clusters = self._draws.clusters(positions)
        facing, slant = self._draws.facing(positions).T

        # Exponential excess delays, with power that decays along them (TR 38.901, section 7.5).
        lags = -np.log(ndtr(clusters[..., 4]))
        powers = np.exp(-0.6 * lags) * 10 ** (CLUSTER_SHADOWING_DB * clusters[..., 5] / 10)
        direct = 10 ** ((self.k_factor_db + K_FACTOR_SPREAD_DB * k_factor) / 10)
        powers = np.column_stack([direct, powers / powers.sum(1, keepdims=True)])
        powers *= (self._path_gain(positions, shadowing) / (1 + direct))[:, None]
        delays = _after_direct(2.5 * DELAY_SPREAD_S * 10 ** (0.25 * delay_spread[:, None]) * lags)

        scales = CLUSTER_SPREADS * 10 ** (0.2 * np.column_stack(spreads))
        offsets = _after_direct(scales[:, None] * clusters[..., :4])
        at_user, at_bs = self._steer(positions, offsets, 2 * np.pi * ndtr(facing))
        at_bs *= self._ray_gains(positions, USER_SLANT * slant)
        at_user *= np.sqrt(powers / RAYS, dtype=np.float32)[..., None, None]

        paths = (at_user.swapaxes(2, 3) @ at_bs).reshape(*powers.shape, -1)
        tones = phasors(-delays[..., None] * self.offsets_hz)
        return (paths.swapaxes(1, 2) @ tones).reshape(self.channel_shape(len(positions)))

    def _path_gain(self, positions: np.ndarray, shadowing: np.ndarray) -> np.ndarray:
        # TR 38.901, table 7.4.1-1: urban macro, line of sight, inside the breakpoint.
        distance = np.maximum(np.linalg.norm(positions - BS_POSITION, axis=1), 1.0)
        loss_db = 28 + 22 * np.log10(distance) + 20 * np.log10(self.carrier_hz / 1e9)
        return 10 ** ((SHADOWING_DB * shadowing - loss_db) / 10)

    def _steer(
        self, positions: np.ndarray, offsets: np.ndarray, facing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Both arrays' responses, (users, paths, rays, ports), to rays at `offsets` from direct."""
        x, y, z = (positions - BS_POSITION).T
        azimuth, elevation = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        direct = np.column_stack([azimuth, elevation, azimuth + np.pi - facing, -elevation])
        angles = (direct[:, None] + offsets).astype(np.float32)[:, :, None]
        angles = angles + self._draws.ray_offsets
        axes = array_axes(*np.radians([self.bearing, self.tilt, self.roll])).astype(np.float32)
        return (
            steering_vectors(
                AntennaArray.uniform(self.rx), unit_vectors(angles[..., 2], angles[..., 3])
            ),
            steering_vectors(self._bs_array, unit_vectors(angles[..., 0], angles[..., 1]) @ axes),
        )

    def _ray_gains(self, positions: np.ndarray, user_slant: np.ndarray) -> np.ndarray:
        """Each ray's phase and its coupling to each port's polarisation."""
        cycles = np.tensordot(positions / self.wavelength, self._draws.ray_waves, 1)
        cycles[:, 0] = np.linalg.norm(positions - BS_POSITION, axis=1)[:, None] / self.wavelength
        co, cross = phasors(self._draws.ray_phases[:, None] - cycles)[..., None]
        cross *= 10 ** (-CROSS_POLARISATION_DB / 20)
        # The direct path keeps its polarisation, and its rays are one wave, added in phase.
        co[:, 0] /= RAYS**0.5
        cross[:, 0] = 0

        # One polarisation is vertical, and two are slanted by ±45°.
        indices, of_port = np.unique(self._bs_array.polarisations, return_inverse=True)
        slants = np.pi * ((np.arange(len(indices)) + 0.5) / len(indices) - 0.5)
        mismatch = (slants - user_slant[:, None, None, None]).astype(np.float32)
        return (np.cos(mismatch) * co + np.sin(mismatch) * cross)[..., of_port]

    @cached_property
    def _bs_array(self) -> AntennaArray:
        return self.bs_ports or AntennaArray.uniform(self.tx, self.spacing)

    @cached_property
    def _draws(self) -> Draws:
        rng = np.random.default_rng(self.seed)
        rays = (1 + CLUSTERS, RAYS)
        offsets = RAY_SPREADS * rng.standard_normal((*rays, 4), np.float32)
        phases = rng.random((2, *rays))
        offsets[0], phases[:, 0] = 0, 0
        waves = unit_vectors(rng.uniform(0, 2 * np.pi, rays), rng.normal(0, 0.2, rays))
        return Draws(
            large_scale=RandomFields((7,), LARGE_SCALE_DISTANCE, rng),
            clusters=RandomFields((CLUSTERS, 6), CLUSTER_DISTANCE, rng),
            facing=RandomFields((2,), FACING_DISTANCE, rng),
            ray_offsets=offsets,
            ray_waves=np.moveaxis(waves, -1, 0),
            ray_phases=phases,
        )


def _after_direct(clusters: np.ndarray) -> np.ndarray:
    """Values for all paths, from the clusters' differences from the direct path."""
    return np.concatenate([np.zeros_like(clusters[:, :1]), clusters], axis=1)
