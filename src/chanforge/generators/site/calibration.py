"""The fixed, unknown gain of each port of an uncalibrated base station.

Between two neighbouring ports, every user sees the same error on top of a phase step of their own.
That gives the gains up to a slope of phase across the array, which the sightline's offset absorbs.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.generators.site.aperture import Aperture, batches, port_powers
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
    powers = sum(port_powers(station_looks(channels[rows])).sum(0) for rows in batches(channels))
    gains = np.sqrt(np.asarray(powers)) * _phases_from_neighbours(link.station, channels)
    for count in rounds:
        link = replace(link, station=replace(link.station, gains=gains.astype(np.complex64)))
        paths = extract_paths(link, channels, count)
        overlaps = [
            _overlaps(channels[rows], link.synthesise(paths[rows])) for rows in batches(channels)
        ]
        gains = gains * np.exp(1j * np.angle(np.concatenate(overlaps).sum(0)))
    return replace(link, station=replace(link.station, gains=gains.astype(np.complex64)))


def _overlaps(first: Tensor, second: Tensor) -> Complex[np.ndarray, "users ports"]:
    return (first * second.conj()).sum((1, 3)).numpy()


def _phases_from_neighbours(station: Aperture, channels: Tensor) -> Complex[np.ndarray, " ports"]:
    places = np.column_stack([station.coordinates, station.polarisation])
    tree, links = KDTree(places), sparse.lil_array((station.ports, station.ports), dtype=complex)
    for step in np.eye(station.dims, station.dims + 1):
        misses, ahead = tree.query(places + step, p=np.inf)
        behind = np.flatnonzero(misses < 0.1)
        if len(ahead := ahead[behind]):
            parts = (channels[rows] for rows in batches(channels))
            products = np.concatenate(
                [_overlaps(part[:, :, ahead], part[:, :, behind]) for part in parts]
            )
            shared = np.linalg.svd(products, full_matrices=False)[2][0]
            links[ahead, behind] = np.exp(1j * np.angle(shared))
    links += links.conj().T
    # The phases that best agree with all links span the null space of this Laplacian.
    laplacian = sparse.diags_array(abs(links).sum(1) + 1e-6) - links
    return np.exp(1j * np.angle(spsolve(laplacian.tocsc(), np.ones(station.ports))))
