"""The apertures of a measurement system: its arrays, its band, and the ports that carry nothing."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial.distance import cdist
from torch import Tensor

from chanforge.errors import InputError
from chanforge.formats.ports import read_ports
from chanforge.generators.site.aperture import Aperture
from chanforge.generators.site.paths import Link
from chanforge.radio.arrays import AntennaArray
from chanforge.radio.band import tone_spacing


def array_shape(
    stated: tuple[int, ...], looks: Complex[Tensor, "users looks ports"]
) -> tuple[int, ...]:
    """`stated`, unless it is a line only because the file didn't say, and a panel fits better."""
    if len(stated) > 1:
        return stated
    ports = stated[0]
    panels = [(rows, ports // rows) for rows in range(2, ports) if ports % rows == 0]
    shares = {panel: Aperture.grid(panel).peak_share(looks) for panel in panels}
    # A panel has more beams to choose from, so it may fit a line a little better too.
    needed = max(0.55, 1.09 * Aperture.grid(stated).peak_share(looks))
    return max((p for p in panels if shares[p] > needed), key=shares.__getitem__, default=stated)


def described_aperture(ports: Any, antennas: int, source: str) -> Aperture:
    """The array that a table or an array of `ports` describes."""
    points, polarisation = _read(ports)
    if len(points) != antennas:
        name = ports if isinstance(ports, str | PathLike) else "bs_ports"
        raise InputError(
            f"{name}: {len(points)} ports, but the base station of {source} has {antennas} "
            "antennas. Give one row for each, or name the other side with --bs-side."
        )
    return Aperture.at(_in_steps(points, polarisation), polarisation)


def band_aperture(
    channels: Complex[Tensor, "users user station band"],
    offsets_hz: Float[np.ndarray, " band"] | None,
) -> tuple[Aperture, str | None]:
    """The band, and a finding if its subcarriers turn out to be in FFT order."""
    tones = channels.shape[3]
    if tones == 1:
        return Aperture.grid((1,)), None
    if offsets_hz is not None and (spacing := tone_spacing(offsets_hz)):
        return Aperture.at(offsets_hz[:, None] / spacing), None
    rising, wrapped = (
        Aperture.grid((tones,)),
        Aperture.at(np.fft.fftfreq(tones, 1 / tones)[:, None]),
    )
    # In the wrong order every path has a jump of phase in mid-band, which smears it over delays.
    pairs = channels[:64].flatten(1, 2)
    looks = pairs[:, :: 1 + pairs.shape[1] // 8] + 1e-12
    if wrapped.peak_share(looks) > 1.005 * rising.peak_share(looks):
        return wrapped, "The subcarriers are in FFT order, and generated ones will be too."
    return rising, None


def with_port_gains(
    link: Link, channels: Complex[Tensor, "users user station band"], loud: Int[np.ndarray, " loud"]
) -> Link:
    """`link` with each port's mean size: zero on dead antennas and on guard tones."""
    powers = torch.addcmul(channels.real.square(), channels.imag, channels.imag)
    user, station, band = (powers.sum(others).numpy() for others in ((2, 3), (1, 3), (1, 2)))
    if link.band.ports > 2:
        band = band * ~_noise_only_tones(channels[loud], band[loud].sum(0))
    apertures = zip(link.apertures, (user, station, band), strict=True)
    return Link(*(replace(aperture, gains=_sizes(power)) for aperture, power in apertures))


def _sizes(power: Float[np.ndarray, "users ports"]) -> Complex[np.ndarray, " ports"]:
    """Each live port's amplitude, held equal unless they differ by more than fading explains."""
    live = power.sum(0) > 0
    relative = power[:, live] / power[:, live].mean()
    excess = relative.mean(0) - 1
    by_chance = relative.var(0).mean() / len(power)
    sizes = np.zeros(len(live), np.complex64)
    sizes[live] = np.sqrt(1 + excess) if np.mean(excess**2) > 6 * by_chance + 1e-6 else 1
    return sizes


def _noise_only_tones(channels: Tensor, power: np.ndarray) -> np.ndarray:
    """Tones far weaker than the band that also have nothing in common with either neighbour."""
    overlap = (channels * channels.roll(1, 3).conj()).sum((1, 2)).abs().sum(0).numpy()
    likeness = overlap / np.sqrt(power * np.roll(power, 1) + 1e-30)
    likeness = np.maximum(likeness, np.roll(likeness, -1))
    usual = np.quantile(power, 0.75)
    chance = 1.3 / np.sqrt(channels[0, ..., 0].numel())
    return (power < usual / 100) | ((power < usual / 2) & (likeness < chance))


def _read(ports: Any) -> tuple[Float[np.ndarray, "ports axes"], Int[np.ndarray, " ports"]]:
    if isinstance(ports, str | PathLike):
        return read_ports(ports)
    if isinstance(ports, AntennaArray):
        return ports.coordinates, np.unique(ports.polarisations, return_inverse=True)[1]
    try:
        points = np.array(ports, float)
    except (TypeError, ValueError):
        points = np.zeros(0)
    if points.ndim != 2 or points.shape[1] > 3 or not np.isfinite(points).all():
        raise InputError("bs_ports must be a file, an AntennaArray, or a row of x, y, z a port.")
    return points, np.tril(cdist(points, points) == 0, -1).sum(1)


def _in_steps(points: np.ndarray, polarisation: np.ndarray) -> Float[np.ndarray, "ports dims"]:
    """`points` along the array's own axes, each in units of the step between ports on that axis."""
    unlike = polarisation[:, None] != polarisation
    columns: list[np.ndarray] = []
    blur = 0.0
    for _ in range(points.shape[1]):
        # A port's nearest neighbour lies along a row or a column of the array.
        hops = cdist(points, points)
        hops[unlike | (hops <= blur)] = np.inf
        port = np.argsort(hops.min(1), kind="stable")[(len(points) - 1) // 2]
        step = hops[port].min()
        if np.isinf(step):
            break
        axis = (points[hops[port].argmin()] - points[port]) / step
        # Coordinates are typed to a few digits, so the whole row gives a better axis than one hop.
        blur = blur or step / 3
        offsets = points - points[port]
        row = offsets[np.linalg.norm(offsets - np.outer(offsets @ axis, axis), axis=1) < blur]
        axis = np.linalg.svd(row - row.mean(0))[2][0]
        columns.append(points @ axis / step)
        points = points - np.outer(points @ axis, axis)
    return np.array(columns).reshape(len(columns), len(points)).T
