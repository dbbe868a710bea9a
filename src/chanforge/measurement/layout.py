"""The apertures of a rig: the layout of its arrays, the order of its band, and dead ports."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import Aperture, Link
from chanforge.measurement.hypothesis_test import RigHypothesis
from chanforge.measurement.pursuit import Channels
from chanforge.radio.band import tone_spacing
from chanforge.radio.ports import PortTable

# The axis of a set of channels that each aperture lies along.
AXES = {"user": 1, "station": 2, "band": 3}


def table_aperture(table: PortTable) -> tuple[Aperture, Float[np.ndarray, "axes 3"]]:
    """The ports in steps along the array's own axes, and each step in the table's coordinates."""
    points = table.coordinates - table.coordinates.mean(0)
    unlike = table.polarisations[:, None] != table.polarisations
    columns, steps, blur = [], [], 0.0
    for _ in range(3):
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
        axis *= np.sign(axis[np.abs(axis).argmax()])
        columns.append(points @ axis / step)
        steps.append(axis * step)
        points = points - np.outer(points @ axis, axis)
    coordinates = np.array(columns).reshape(len(columns), len(points)).T
    return Aperture.at(coordinates, table.polarisations), np.array(steps).reshape(-1, 3)


def band_aperture(tones: int, offsets_hz: Float[np.ndarray, " band"] | None) -> Aperture:
    if tones > 1 and offsets_hz is not None and (spacing := tone_spacing(offsets_hz)):
        return Aperture.at(offsets_hz[:, None] / spacing)
    return Aperture.grid((tones,))


def with_sizes(link: Link, channels: Channels) -> Link:
    """`link` with each port's mean amplitude: zero on dead antennas and on empty tones."""
    powers = power(channels)
    apertures = {}
    for name, axis in AXES.items():
        by_port = powers.sum([other for other in AXES.values() if other != axis]).double().numpy()
        aperture = getattr(link, name)
        apertures[name] = replace(aperture, sizes=_sizes(by_port, aperture.polarisations))
    return replace(link, **apertures)


def better_order(hypothesis: RigHypothesis) -> RigHypothesis | None:
    """The band in FFT order, if that is how it is: a jump in mid-band smears every path."""
    band = hypothesis.link.band
    wrapped = Aperture.at(np.fft.fftfreq(band.ports, 1 / band.ports)[:, None])
    rival = _with(hypothesis, "band", wrapped)
    return rival if band.ports > 3 and rival.beats(hypothesis) else None


def better_wavefront(hypothesis: RigHypothesis) -> RigHypothesis | None:
    """Curved wavefronts at the base station, if its array is large enough to see them."""
    station = hypothesis.link.station
    rival = _with(hypothesis, "station", replace(station, curved=True))
    is_open = station.ports > 4 and station.axes and not station.curved
    # Every wavefront is curved, so this needs no proof. Left out, it looks like faulty ports.
    return rival if is_open and rival.misfits.mean() < hypothesis.misfits.mean() else None


def better_array(
    hypothesis: RigHypothesis, end: str, shape: tuple[int, ...]
) -> tuple[RigHypothesis, str] | None:
    """The array at `end` as a panel, or with two polarisations, and how to say so."""
    best, said = hypothesis, ""
    if len(shape) == 1:
        panels = panel_shapes(shape[0])
        looks = hypothesis.channels.movedim(AXES[end], 3).flatten(1, 2)
        looks = looks[:, :: 1 + looks.shape[1] // 16]

        def focus(panel: tuple[int, int]) -> float:
            return float(Aperture.grid(panel).spectrum(looks).flatten(1).amax(1).sum())

        if panels:
            panel = max(panels, key=focus)
            if (rival := _with(hypothesis, end, Aperture.grid(panel))).beats(best):
                best, shape, said = rival, panel, f"a {panel[0]}×{panel[1]} panel"
    for aperture, how in _polarised(shape):
        if (rival := _with(hypothesis, end, aperture)).beats(best):
            best, said = rival, how
    return (best, said) if said else None


def panel_shapes(ports: int) -> list[tuple[int, int]]:
    return [(rows, ports // rows) for rows in range(2, ports) if ports % rows == 0]


def _polarised(shape: tuple[int, ...]) -> Iterator[tuple[Aperture, str]]:
    if shape[0] % 2 == 0:
        halves = (2, shape[0] // 2, *shape[1:])
        yield Aperture.grid(halves, 0), "two polarisations, one after the other"
    if shape[-1] % 2 == 0 and np.prod(shape) > 2:
        pairs = (*shape[:-1], shape[-1] // 2, 2)
        yield Aperture.grid(pairs, len(pairs) - 1), "two polarisations in turn"


def _with(hypothesis: RigHypothesis, name: str, aperture: Aperture) -> RigHypothesis:
    sized = replace(aperture, sizes=getattr(hypothesis.link, name).sizes)
    changes: dict[str, Any] = {name: sized}
    return RigHypothesis(replace(hypothesis.link, **changes), hypothesis.channels)


def _sizes(powers: Float[np.ndarray, "users ports"], polarisations: np.ndarray) -> np.ndarray:
    """Each live port's amplitude, held equal unless they differ by more than fading explains."""
    sizes = np.zeros(powers.shape[1])
    for polarisation in np.unique(polarisations):
        live = (polarisations == polarisation) & powers.any(0)
        if live.any():
            relative = powers[:, live] / powers[:, live].mean()
            excess = relative.mean(0) - 1
            by_chance = relative.var(0).mean() / len(powers)
            sizes[live] = np.sqrt(1 + excess) if np.mean(excess**2) > 6 * by_chance + 1e-6 else 1
    return sizes
