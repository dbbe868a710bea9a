"""From the channels of a compact array to its `Rig` and each user's `Paths`."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from chanforge.measurement.aperture import Link, unit_norm
from chanforge.measurement.calibration import band_ramps
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.hardware import UNKNOWN_SPACING_HZ, Hardware
from chanforge.measurement.mounting import unit
from chanforge.measurement.noise_shares import above_noise, noise_shares
from chanforge.measurement.pose.estimate import Pose
from chanforge.measurement.pursuit import (
    FAINTEST,
    Channels,
    Components,
    find_components,
    left_over,
    residual_powers,
)
from chanforge.measurement.timing import Timing
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors
from chanforge.radio.paths import Paths
from chanforge.radio.render import extra_lengths
from chanforge.radio.rig import Rig

DISTINCT_PATHS = 12
# Diffuse power is kept as further paths: enough of them that each carries about this share.
_DIFFUSE_SHARE, _FEWEST_DIFFUSE, _MOST_DIFFUSE = 0.003, 8, 64
_NEGLIGIBLE = 3e-4


@dataclass(frozen=True, eq=False)
class Extraction:
    """The paths of the users who were heard above the noise.

    Attributes:
        step_hz: the band's step, in whose cycles `timing` counts.
        paths: with gains that give channels of unit power, delays after the first path, and
            arrivals as if no user were turned. The first `distinct` were fitted jointly, and the
            rest stand for diffuse power.
        positions: corrected for their errors, so that a direct path points at its user.
        shares: of each user's power, by path.
        noise: the share of each measured user's power that was noise.
        channels, components: as calibrated, and what `link` found in them.
        starts: the delay from which each user's paths count, in cycles of the band's step.
    """

    rig: Rig
    geometry: Geometry
    timing: Timing
    step_hz: float
    paths: Paths
    positions: Float[np.ndarray, "users 3"]
    shares: Float[Tensor, "users paths"]
    distinct: int
    heard: Bool[np.ndarray, " measured"]
    noise: Float[np.ndarray, " measured"]
    findings: list[str]
    link: Link
    channels: Channels
    components: Components
    starts: Float[Tensor, " users"]

    @classmethod
    def of(cls, hardware: Hardware, pose: Pose, snr_db: float | None) -> "Extraction":
        geometry, findings = pose.geometry, [*hardware.layouts, *pose.findings]
        phases, channels = hardware.phases, hardware.channels
        link = hardware.link
        if phases is not None:
            phases = (
                phases * phasors(torch.tensor(link.station.coordinates @ pose.offsets))[:, None]
            )
            channels = channels * phases.conj()
            phases = phases * phasors(-torch.tensor(_mean_bend(hardware, geometry)))[:, None]
            findings.append(
                "The array is uncalibrated: its ports have phases or delays of their own. "
                "Generated channels will carry them."
            )

        components, distinct, noise = _resolved(link, channels, hardware, snr_db)
        heard = components.powers[:, 0].numpy() > 0
        findings += _noise_findings(hardware.powers, noise, heard)
        positions = pose.corrected(hardware, components[:, :distinct])
        distances = geometry.distances(positions)
        clear = hardware.sample[heard[hardware.sample]]
        per_metre = (hardware.spacing_hz or 0) / SPEED_OF_LIGHT
        timing = Timing.of(link, components[clear, :distinct], distances[clear], per_metre)
        if not timing.steady:
            findings.append(
                "First paths come at about the time of flight. Generated ones will do so exactly."
                if timing.flight
                else "First paths come at no common time: each snapshot has its own timing offset, "
                "or few are direct. Generated delays will count from the first path."
            )

        step_hz = hardware.spacing_hz or UNKNOWN_SPACING_HZ
        found = components[heard]
        components = found.scaled(found.powers.sum(1, keepdim=True).rsqrt())
        rig = _rig(hardware, pose, phases)
        paths = _as_paths(link, geometry, timing, step_hz, rig, components, positions[heard])
        starts = timing.starts(link, components, distances[heard])
        measurements = (link, channels[torch.from_numpy(heard)], found, starts)
        users = (paths, positions[heard], components.powers, distinct, heard, noise)
        return cls(rig, geometry, timing, step_hz, *users, findings, *measurements)

    def residuals(self, taken: Bool[Tensor, "first paths"]) -> Channels:
        """The first users' channels less the `taken` paths, with delays from their `starts`."""
        link, rows = self.link, slice(len(taken))
        residuals = left_over(link, self.channels[rows], self.components[rows].scaled(taken))
        sizes = np.einsum("i,j,k->ijk", *(aperture.sizes for aperture in link.apertures))
        ramps = band_ramps(link.band, self.starts[rows])[:, None, None]
        return unit_norm(residuals * ramps / torch.from_numpy(np.where(sizes, sizes, 1)).float())


def _mean_bend(hardware: Hardware, geometry: Geometry) -> Float[np.ndarray, " station"]:
    """The bend of the users' mean wavefront in cycles, which calibration takes for the ports'."""
    ports = hardware.link.station.coordinates @ geometry.at_station.steps
    away = geometry.from_station(hardware.positions[hardware.sample]).T.double().numpy()
    radii = np.linalg.norm(away, axis=1)
    curved, plane = (
        extra_lengths(ports, away / radii[:, None], r)
        for r in (radii / hardware.wavelength_m, None)
    )
    return np.median(plane - curved, 0)


def _resolved(
    link: Link, channels: Channels, hardware: Hardware, snr_db: float | None
) -> tuple[Components, int, np.ndarray]:
    """Each user's paths without noise, how many are distinct, and the share that was noise."""
    distinct, greedy = min(DISTINCT_PATHS, link.most_paths), min(_FEWEST_DIFFUSE, link.entries)
    found = find_components(link, channels, distinct, greedy)
    noise = noise_shares(link, channels, found, distinct, hardware.powers, snr_db)
    if noise.any():
        found = above_noise(link, found, torch.from_numpy(noise).float())
        return *_trimmed(found.strongest_first(), distinct, _NEGLIGIBLE), noise
    missing = residual_powers(link, channels, found[:, :distinct])
    wanted = min(int(missing.quantile(0.8) / _DIFFUSE_SHARE), _MOST_DIFFUSE, link.entries)
    if wanted > 2 * greedy:
        found = find_components(link, channels, distinct, wanted)
    diffuse = found[:, distinct:]
    diffuse = diffuse.scaled((missing / (diffuse.powers.sum(1) + 1e-12)).sqrt()[:, None])
    return *_trimmed(Components.join([found[:, :distinct], diffuse], 1), distinct, FAINTEST), noise


def _trimmed(found: Components, distinct: int, share: float) -> tuple[Components, int]:
    """Without the last slots, which hold under `share` of the power and would slow every draw."""
    carried = found.powers.mean(0).flip(0).cumsum(0).flip(0)
    kept = max(1, int((carried > share * carried[0]).sum()))
    return found[:, :kept], min(distinct, kept)


def _noise_findings(powers: np.ndarray, noise: np.ndarray, heard: np.ndarray) -> list[str]:
    if not noise.any():
        return []
    snr = 10 * math.log10((powers * (1 - noise)).sum() / (powers * noise).sum())
    findings = [
        f"The measurements hold noise, at an SNR of {snr:.1f} dB. Generated channels won't."
    ]
    if lost := int((~heard).sum()):
        findings.append(f"{lost:,} of the users hold only noise, and count as having no path.")
    return findings


def _rig(hardware: Hardware, pose: Pose, phases: Tensor | None) -> Rig:
    link, (user_slants, station_slants) = hardware.link, hardware.slants_deg
    geometry = pose.geometry
    # The side that users' arrays face is open, and is taken to be the station's.
    home = -unit(geometry.from_station(hardware.positions)).mean(1).double().numpy()
    ahead = (
        home * [1, 1, geometry.at_user.is_flat] + 1e-9 if geometry.at_user.found else np.eye(3)[0]
    )
    user = geometry.at_user.antennas(link.user, user_slants, hardware.wavelength_m, ahead)
    station = geometry.at_station.antennas(
        link.station, station_slants, hardware.wavelength_m, pose.boresight
    )
    responses = np.outer(link.station.sizes, link.band.sizes).astype(np.complex64)
    if phases is not None:
        responses *= phases.numpy()
    user, station = (
        replace(end, responses=None if (values == 1).all() else values)
        for end, values in ((user, link.user.sizes[:, None] + 0j), (station, responses))
    )
    return Rig(
        station, user, hardware.carrier_hz, hardware.offsets_hz, hardware.uplink, hardware.leakage
    )


def _as_paths(
    link: Link,
    geometry: Geometry,
    timing: Timing,
    step_hz: float,
    rig: Rig,
    components: Components,
    positions: np.ndarray,
) -> Paths:
    """Where an array leaves a direction open, it is as in one reflection from an upright wall."""
    excess = timing.excess_delays(link, components, geometry.distances(positions))
    at_user, at_station = (
        components.frequencies[..., span][..., : aperture.axes].movedim(2, 0)
        for aperture, span in zip(link.apertures[:2], link.spans, strict=False)
    )

    away = geometry.from_station(positions)[..., None]
    lengths = away.norm(dim=0) + excess.clamp(min=0) / (timing.per_metre or math.inf)
    rise = away[2:] / lengths
    hints = torch.cat([unit(away[:2]) * (1 - rise**2).clamp(min=0).sqrt(), rise])

    # A port sees cos(slant) of the vertical field and sin(slant) of the horizontal one.
    ends = []
    for antennas, aperture in ((rig.user, link.user), (rig.station, link.station)):
        slants = np.radians(
            antennas.slants_deg[np.unique(aperture.polarisations, return_index=True)[1]]
        )
        inverse = np.linalg.pinv(np.column_stack([np.cos(slants), np.sin(slants)]), 1e-6)
        ends.append(torch.tensor(inverse * math.sqrt(len(slants) / (aperture.sizes**2).sum())))
    filled = math.sqrt(link.band.ports / (link.band.sizes**2).sum())
    gains = ends[0].to(torch.cfloat) @ components.amplitudes @ ends[1].T.to(torch.cfloat) * filled
    return Paths(
        gains,
        excess / step_hz,
        geometry.at_station.level_directions(at_station, hints).movedim(0, 2),
        geometry.at_user.level_directions(at_user, -hints).movedim(0, 2),
    )
