"""An urban macro cell in line of sight: a direct path and clusters that drift with position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy.special import ndtr

from chanforge.checks import checked_ring, positive_number
from chanforge.errors import InputError
from chanforge.radio.arrays import array_axes, phasors, unit_vectors
from chanforge.radio.paths import Paths
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas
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

# Gauss-Legendre points on [-1, 1] and their weights, for what changes between two snapshots.
QUADRATURE = np.polynomial.legendre.leggauss(3)


class Scatterers(NamedTuple):
    """All that the seed decides."""

    large_scale: RandomFields
    clusters: RandomFields
    facing: RandomFields
    ray_offsets: Float[np.ndarray, "clusters rays 4"]
    ray_waves: Float[np.ndarray, "3 scattered"]
    ray_jones: Complex[np.ndarray, "scattered 2 2"]


@dataclass(frozen=True, eq=False, kw_only=True)
class UrbanSite(Site):
    """A base station 25 m above the origin, and users who face random ways.

    `spacing` is in wavelengths and angles in degrees. `bs_ports`, if given, takes the place of `tx`
    and `spacing`, and `ue_ports` that of `rx`.
    """

    user_height = 1.5

    carrier_hz: float = 28e9
    rx: tuple[int, ...] = (4,)
    tx: tuple[int, ...] = (32,)
    spacing: float = 0.5
    bearing: float = 0.0
    tilt: float = 0.0
    roll: float = 0.0
    bs_ports: PortTable | None = None
    ue_ports: PortTable | None = None
    k_factor_db: float = 2.7

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("spacing", self.spacing)
        if not np.isfinite([self.bearing, self.tilt, self.roll, self.k_factor_db]).all():
            raise InputError("bearing, tilt, roll and k_factor_db must be finite numbers.")

    def arrays(self) -> tuple[Antennas, Antennas]:
        station = self._array(self.bs_ports or PortTable.uniform(self.tx, self.spacing))
        axes = array_axes(*np.radians([self.bearing, self.tilt, self.roll]))
        return replace(station, axes=axes), self._array(self.ue_ports or PortTable.uniform(self.rx))

    def description(self) -> dict[str, Any]:
        return {
            "rx_shape": self.rx if self.ue_ports is None else (len(self.ue_ports),),
            "tx_shape": self.tx if self.bs_ports is None else (len(self.bs_ports),),
            "bs_position": BS_POSITION.copy(),
            "bs_ports": self.bs_ports,
            "ue_ports": self.ue_ports,
        }

    def place_users(
        self, count: int, ring: Sequence[float] | None, rng: np.random.Generator
    ) -> Float[np.ndarray, "users 3"]:
        inner, outer = DISC if ring is None else checked_ring(ring)
        area, turn, height = rng.random((count, 3)).T
        ground = np.sqrt(inner**2 + area * (outer**2 - inner**2)) * np.exp(2j * np.pi * turn)
        return np.column_stack([ground.real, ground.imag, np.interp(height, (0, 1), USER_HEIGHTS)])

    def trace(
        self,
        positions: Float[np.ndarray, "users 3"],
        starts: Int[np.ndarray, " users"],
        blocks: Sequence[slice],
    ) -> Iterator[Paths]:
        gained = np.zeros((1, CLUSTERS * RAYS))
        for rows in blocks:
            here, first = positions[rows], starts[rows]
            before = positions[np.maximum(rows.start + np.arange(len(here)) - 1, first)]
            # The block's first route may have begun in an earlier one.
            totals = gained[-1] + self._cycles_gained(before, here).cumsum(0)
            begun = first >= rows.start
            gained = totals.copy()
            gained[begun] -= totals[first[begun] - rows.start]
            yield self._paths(here, positions[first], gained)

    def _paths(self, positions: np.ndarray, origins: np.ndarray, gained: np.ndarray) -> Paths:
        """The direct path, then the rays, for users who have moved here from `origins`."""
        large_scale, clusters = self._draws.large_scale(positions), self._draws.clusters(positions)
        shadowing, k_factor, delay_spread = large_scale.T[:3]
        facing, slant = self._draws.facing(origins).T

        # Exponential excess delays, with power that decays along them (TR 38.901, section 7.5).
        lags = -np.log(ndtr(clusters[..., 4]))
        shares = np.exp(-0.6 * lags) * 10 ** (CLUSTER_SHADOWING_DB * clusters[..., 5] / 10)
        shares = (shares / (RAYS * shares.sum(1, keepdims=True))).repeat(RAYS, 1)
        direct = 10 ** ((self.k_factor_db + K_FACTOR_SPREAD_DB * k_factor) / 10)
        powers = np.column_stack([direct, shares])
        powers *= (self._path_gain(positions, shadowing) / (1 + direct))[:, None]
        delays = 2.5 * DELAY_SPREAD_S * 10 ** (0.25 * delay_spread[:, None]) * lags

        length = np.linalg.norm(positions - BS_POSITION, axis=1)
        scattered = gained - origins @ self._draws.ray_waves / self.wavelength
        amplitudes = powers**0.5 * phasors(np.column_stack([-length / self.wavelength, scattered]))
        angles = self._angles(positions, large_scale, clusters)
        return Paths(
            gains=amplitudes[..., None, None] * self._jones(USER_SLANT * slant),
            delays_s=_after_direct(delays.repeat(RAYS, 1)),
            departures=unit_vectors(angles[..., 0], angles[..., 1]),
            arrivals=unit_vectors(angles[..., 2], angles[..., 3]),
            facings_rad=2 * np.pi * ndtr(facing),
        )

    def _cycles_gained(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How many wavelengths shorter each ray gets over a straight step.

        A cluster has no place, so its rays have no length: each gains the part of the step that
        leads towards where it arrives from.
        """
        cycles = np.zeros((len(after), CLUSTERS * RAYS))
        if len(moved := np.flatnonzero((before != after).any(1))):
            middles, halves = (after + before)[moved] / 2, (after - before)[moved] / 2
            for node, weight in zip(*QUADRATURE, strict=True):
                at = middles + node * halves
                angles = self._angles(at, self._draws.large_scale(at), self._draws.clusters(at))
                arrivals = unit_vectors(angles[:, 1:, 2], angles[:, 1:, 3])
                cycles[moved] += weight / self.wavelength * np.vecdot(arrivals, halves[:, None])
        return cycles

    def _path_gain(self, positions: np.ndarray, shadowing: np.ndarray) -> np.ndarray:
        # TR 38.901, table 7.4.1-1: urban macro, line of sight, inside the breakpoint.
        distance = np.maximum(np.linalg.norm(positions - BS_POSITION, axis=1), 1.0)
        loss_db = 28 + 22 * np.log10(distance) + 20 * np.log10(self.carrier_hz / 1e9)
        return 10 ** ((SHADOWING_DB * shadowing - loss_db) / 10)

    def _angles(
        self, positions: np.ndarray, large_scale: np.ndarray, clusters: np.ndarray
    ) -> Float[np.ndarray, "users paths 4"]:
        """Azimuth and elevation at the base station and then at the user."""
        x, y, z = (positions - BS_POSITION).T
        azimuth, elevation = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        direct = np.column_stack([azimuth, elevation, azimuth + np.pi, -elevation])
        scales = CLUSTER_SPREADS * 10 ** (0.2 * large_scale[:, None, 3:])
        offsets = (scales * clusters[..., :4])[:, :, None] + self._draws.ray_offsets
        return direct[:, None].astype(np.float32) + _after_direct(offsets.reshape(len(x), -1, 4))

    def _jones(self, slants: np.ndarray) -> Complex[np.ndarray, "users paths 2 2"]:
        """Each path's polarisation matrix, as seen by users who lean by `slants`."""
        # The horizontal fields of two ends that face each other point opposite ways.
        direct = np.diag([1, -1]).astype(np.complex64)
        upright = np.concatenate([direct[None], self._draws.ray_jones])
        cos, sin = np.cos(slants), np.sin(slants)
        leaning = np.array([[cos, sin], [-sin, cos]])
        return np.tensordot(leaning, upright, (1, 1)).transpose(1, 2, 0, 3)

    def _array(self, ports: PortTable) -> Antennas:
        """The array with its phases counted from the table's origin."""
        scale = 1.0 if ports.unit == "metres" else self.wavelength
        return Antennas(scale * ports.coordinates, ports.slants)

    @cached_property
    def _draws(self) -> Scatterers:
        rng = np.random.default_rng(self.seed)
        # A seed names a site for good, so the draws keep their order and sizes. Row 0 is spare.
        rays = (1 + CLUSTERS, RAYS)
        offsets = RAY_SPREADS * rng.standard_normal((*rays, 4), np.float32)
        from_vertical = rng.random((2, *rays))
        waves = unit_vectors(rng.uniform(0, 2 * np.pi, rays), rng.normal(0, 0.2, rays))
        large_scale = RandomFields((7,), LARGE_SCALE_DISTANCE, rng)
        clusters = RandomFields((CLUSTERS, 6), CLUSTER_DISTANCE, rng)
        facing = RandomFields((2,), FACING_DISTANCE, rng)
        phases = np.stack([from_vertical, rng.random((2, *rays))], -1)[:, 1:].reshape(2, -1, 2)
        cross = 10 ** (-CROSS_POLARISATION_DB / 20)
        jones = phasors(phases).swapaxes(0, 1) * np.array([[1, cross], [-cross, 1]], np.float32)
        return Scatterers(
            large_scale, clusters, facing, offsets[1:], waves[1:].reshape(-1, 3).T, jones
        )


def _after_direct(rays: np.ndarray) -> np.ndarray:
    """Values for all paths, from the rays' differences from the direct path."""
    return np.concatenate([np.zeros_like(rays[:, :1]), rays], axis=1)
