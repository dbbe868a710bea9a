"""The fixed, unknown gain of each port of an uncalibrated base station.

Between two neighbouring ports, every user sees the same error on top of a phase step of their own.
That gives the gains up to a slope of phase across the array, which the sightline's offset absorbs.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex
from torch import Tensor

from chanforge.generators.site.aperture import Aperture
from chanforge.generators.site.paths import Link, station_looks
from chanforge.generators.site.pursuit import extract_paths

# How much more power the best beam must hold, on users left out of the fit, to believe the gains.
_WORTHWHILE = 1.03


def calibrate(link: Link, channels: Complex[Tensor, "users user station band"]) -> Link | None:
    """`link` with the base station's gains, or None if it does as well without."""
    if link.station.dims == 0:
        return None
    held_out = station_looks(channels[1::2])
    trial = _fit_gains(link, channels[::2], rounds=(1, 1))
    if trial.station.peak_share(held_out) < _WORTHWHILE * link.station.peak_share(held_out):
        return None
    return _fit_gains(link, channels, rounds=(1, 1, 1, 1, 3, 3, 3, 3, 3, 3))


def _fit_gains(link: Link, channels: Tensor, rounds: tuple[int, ...]) -> Link:
    """Alternate between gains and paths, with as many paths in each round as `rounds` lists."""
    looks = station_looks(channels)
    sizes = looks.abs().square().sum((0, 1)).sqrt().numpy()
    gains = sizes * _phases_from_neighbours(link.station, looks)
    for count in rounds:
        link = replace(link, station=replace(link.station, gains=gains.astype(np.complex64)))
        fitted = link.synthesise(extract_paths(link, channels, count))
        errors = (channels * fitted.conj()).sum((0, 1, 3)).angle().numpy()
        gains = gains * np.exp(1j * errors)
    return replace(link, station=replace(link.station, gains=gains.astype(np.complex64)))


def _phases_from_neighbours(station: Aperture, looks: Tensor) -> Complex[np.ndarray, " ports"]:
    hops = station.coordinates[:, None] - station.coordinates
    alike = station.polarisation[:, None] == station.polarisation
    links = np.zeros((station.ports, station.ports), complex)
    for step in np.eye(station.dims):
        ahead, behind = np.nonzero(alike & (np.abs(hops - step).max(2) < 0.1))
        if len(ahead):
            products = (looks[..., ahead] * looks[..., behind].conj()).sum(1).numpy()
            shared = np.linalg.svd(products, full_matrices=False)[2][0]
            links[ahead, behind] = np.exp(1j * np.angle(shared))
    links += links.conj().T
    # The phases that best agree with all links span the null space of this Laplacian.
    laplacian = np.diag(np.abs(links).sum(1) + 1e-6) - links
    return np.exp(1j * np.angle(np.linalg.solve(laplacian, np.ones(station.ports))))
