"""What the measurements say about the system that took them, before anything is learned."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.generators.site import hardware, timing
from chanforge.generators.site.aperture import Aperture, port_powers
from chanforge.generators.site.calibration import calibrate
from chanforge.generators.site.gaussian import Covariance
from chanforge.generators.site.geometry import Geometry
from chanforge.generators.site.neighbours import Neighbours
from chanforge.generators.site.paths import Link, station_looks, unit_norm
from chanforge.generators.site.pursuit import extract_paths
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.training.randomness import RowNoise

_SURVEY_USERS = 1000
_SURVEY_ENTRIES = 2**22
_SURVEY_TONES = 64
_LOWEST_CARRIER_HZ = 6e8
_NO_BEAMS = "No beam structure was found: learning the channels' covariance."
_DENSE = (
    "No beam structure is assumed: the measurements lie within a wavelength of each other, "
    "so channels are interpolated between them."
)


@dataclass(frozen=True, eq=False)
class Survey:
    """Unit-norm channels without guard noise or timing offsets, and what was found on the way."""

    link: Link
    channels: Complex[Tensor, "users user station band"]
    geometry: Geometry
    has_beams: bool
    findings: list[str]

    @classmethod
    def of(
        cls, reached: ChannelSet, uplink: bool, ports: Any, rng: np.random.Generator
    ) -> "Survey":
        channels = unit_channels(reached, uplink)
        affordable = np.clip(_SURVEY_ENTRIES // channels[0].numel(), 100, _SURVEY_USERS)
        few = rng.permutation(len(channels))[:affordable]
        # The strongest users show guard tones and timing most clearly against the noise.
        loud = np.argsort(-reached.power[few])[: max(10, len(few) // 3)]
        link, findings = _find_link(reached, channels[few], loud, uplink, ports)
        if link.band.live_ports < link.band.ports:
            channels = unit_norm(channels.mul_(torch.from_numpy(link.band.gains != 0)))
        positions, station = reached.require_positions()[few], reached.bs_position

        def without_beams(reason: str) -> "Survey":
            survey = cls(link, channels, Geometry(station, None, None), False, [*findings, reason])
            return survey._timed(timing.offsets_without_paths(link, channels))

        if _is_coherent(link, channels, reached):
            return without_beams(_DENSE)
        sample = channels[few]
        calibrated = calibrate(link, sample[:300])
        focused = calibrated or link
        paths = extract_paths(focused, sample, min(4, link.path_budget))
        geometry = Geometry.fit(focused, paths, positions, station, calibrated is not None, rng)
        if not _has_beams(focused, sample[:300], geometry):
            return without_beams(_NO_BEAMS)

        findings += geometry.describe(station is not None, reached.as_coordinates)
        if calibrated is not None:
            findings.append("The array is uncalibrated. Generated channels will carry its errors.")
        slope = timing.steady_slope(
            focused, paths[loud], geometry.distances(positions[loud]), reached.subcarrier_offsets_hz
        )
        survey = cls(focused, channels, replace(geometry, delay_slope=slope or 0.0), True, findings)
        if slope is not None:
            return survey
        paths = extract_paths(focused, channels, min(6, link.path_budget))
        return survey._timed(timing.first_arrivals(focused, paths))

    def _timed(self, offsets: Tensor | None) -> "Survey":
        if offsets is None:
            return self
        finding = "Each snapshot has its own timing offset. Generated ones will have none."
        channels = timing.without_timing_offsets(self.link, self.channels, offsets)
        return replace(self, channels=channels, findings=[*self.findings, finding])


def unit_channels(reached: ChannelSet, uplink: bool) -> Complex[Tensor, "users user station band"]:
    channels = reached.channels.reshape(*reached.channels.shape[:3], -1)
    scales = (reached.power * channels.shape[3]) ** -0.5
    scaled = np.multiply(channels, scales[:, None, None, None], out=np.empty_like(channels))
    return torch.from_numpy(scaled.swapaxes(1, 2) if uplink else scaled).contiguous()


def _find_link(
    reached: ChannelSet, channels: Tensor, loud: np.ndarray, uplink: bool, ports: Any
) -> tuple[Link, list[str]]:
    findings = ["The base station is the receiving side."] if uplink else []

    def uniform(side: str, channels: Tensor) -> Aperture:
        stated = reached.rx_shape if side == "rx" else reached.tx_shape
        shape = hardware.array_shape(stated, _some_looks(channels[:100]))
        if shape != stated:
            findings.append(f"The {side} array behaves as a {shape[0]}×{shape[1]} panel.")
        return Aperture.grid(shape)

    user = uniform("tx" if uplink else "rx", channels.transpose(1, 2))
    if ports is None:
        station = uniform("rx" if uplink else "tx", channels)
    else:
        station = hardware.described_aperture(ports, channels.shape[2], reached.source)
    band, order = hardware.band_aperture(channels[loud], reached.subcarrier_offsets_hz)
    link = hardware.with_port_gains(Link(user, station, band), channels, loud)
    if order:
        findings.append(order)
    if empty := link.band.ports - link.band.live_ports:
        findings.append(
            f"{empty} of the {link.band.ports} subcarriers are empty, and will stay so."
        )
    return link, findings


def _some_looks(channels: Tensor) -> Tensor:
    """Snapshots of the station's array on tones across the band: more would only repeat them."""
    if channels.shape[3] > _SURVEY_TONES:
        # Of the loud tones only: pilots on a comb leave most of them empty.
        powers = port_powers(channels[:10].flatten(1, 2)).sum(0)
        tones = (powers >= powers.mean() / 2).nonzero()[:, 0]
        channels = channels[..., tones[:: -(-len(tones) // _SURVEY_TONES)]]
    return station_looks(channels)


def _is_coherent(link: Link, channels: Tensor, reached: ChannelSet) -> bool:
    """Whether the measurements are so dense that paths keep their phases between them."""
    positions = reached.require_positions()
    neighbours = Neighbours(positions, None)
    wavelength = SPEED_OF_LIGHT / (reached.carrier_hz or _LOWEST_CARRIER_HZ)
    # Short bursts at places far apart are coherent too, but say nothing of the ground between.
    fills_area = 0 < np.sqrt(positions.var(0).sum()) < 200 * neighbours.spacing
    if neighbours.spacing > wavelength or not fills_area:
        return False
    rows, nearby = neighbours.left_out
    some = slice(0, None, 1 + len(rows) // 100)
    truths, nearest = channels[rows[some]].flatten(1), channels[nearby.users[some, 0]]
    paths = extract_paths(link, nearest, min(8, link.path_budget), 2)
    phases = torch.exp(2j * math.pi * torch.from_numpy(RowNoise(0).uniform(4, *paths.powers.shape)))
    kept, *redrawn = (
        torch.linalg.vecdot(truths, guess.flatten(1)).abs().square().mean()
        for guess in (nearest, *(unit_norm(link.synthesise(paths.scaled(each))) for each in phases))
    )
    return bool(torch.stack(redrawn).mean() < min(0.85 * kept, kept - 0.1))


def _has_beams(link: Link, channels: Tensor, geometry: Geometry) -> bool:
    """Whether paths describe the channels better than a Gaussian law does."""
    station, noise = link.station, RowNoise(0)
    looks = _some_looks(channels)
    share = station.peak_share(looks)
    phases = torch.from_numpy(noise.uniform(len(looks), 1, station.ports))
    scrambled = station.peak_share(looks * torch.exp(2j * math.pi * phases))
    # A very small array has a strong beam whatever the phases, so there only geometry tells.
    focused = share > 1.4 * scrambled or scrambled > 0.4
    if geometry.at_station is not None or geometry.at_user is not None:
        return focused
    gaussian = Covariance.fit(channels).draw(len(channels), noise)
    real, drawn = (
        float(extract_paths(link, unit_norm(some), 1).powers.mean())
        for some in (channels, gaussian)
    )
    return focused and real > 1.2 * drawn
