"""What the hardware adds to every channel: each port's phase and delay, leakage, quarter turns."""

import math

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from torch import Tensor

from chanforge.measurement.aperture import Aperture, Link, squared_norms, unit_norm
from chanforge.measurement.places import walk
from chanforge.measurement.pursuit import Channels, find_components, left_over
from chanforge.radio.arrays import phasors


def port_phases(
    link: Link, channels: Channels, rounds: tuple[int, ...]
) -> Complex[Tensor, "station band"]:
    """A phase and a delay for each of the base station's ports, up to a slope across the array.

    Between two neighbouring ports, every user sees the same error on top of a phase step of their
    own. That starts an alternation between errors and paths, with as many paths as `rounds` lists.
    """
    phases = _from_neighbours(link, channels)
    # A slope would shift every path, and beams would then squint by the wrong amount.
    slope = link.station.peak(phases[None, None, None, :, link.band.ports // 2])[0]
    phases = phases * phasors(-slope @ link.station.slopes)[:, None]
    for count in rounds:
        corrected = channels * phases.conj()
        fitted = corrected - left_over(
            link, corrected, find_components(link, corrected, count, rounds=1)
        )
        phases = phases * phase_and_delay(link.band, (corrected * fitted.conj()).sum((0, 1)))
    return phases


def phase_and_delay(
    band: Aperture, values: Complex[Tensor, "rows band"]
) -> Complex[Tensor, "rows band"]:
    """The linear phase across the band that is closest to each row."""
    ramps = band_ramps(band, band.exact_peak(values[:, None]))
    return ramps * torch.exp(1j * (values * ramps.conj()).sum(1, keepdim=True).angle())


def band_ramps(band: Aperture, frequencies: Float[Tensor, " rows"]) -> Complex[Tensor, "rows band"]:
    return phasors(frequencies[:, None] * band.slopes.sum(0))


def neighbouring_ports(array: Aperture) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each axis, the live ports that have another one step behind them, and those others."""
    live = np.flatnonzero(array.sizes)
    places = np.column_stack([array.coordinates, array.polarisations])[live]
    pairs = []
    for step in np.eye(array.axes, array.axes + 1):
        misses, ahead = KDTree(places).query(places + step, p=np.inf)
        if (near := misses < 0.1).any():
            pairs.append((live[ahead[near]], live[near]))
    return pairs


def leakage(channels: Channels) -> tuple[Complex[Tensor, "user station band"], bool]:
    """The likeliest fixed addend of `channels`, and whether it turns with each snapshot's phase."""
    flat = channels.flatten(1)
    # Weak users show it best, and a few strong ones must not pass for it.
    weights = 1 / squared_norms(flat)
    weights = (weights / weights.sum()).to(flat)
    steady, turning = weights @ flat, flat[weights.real.argmax()]
    for _ in range(4):
        turning = (weights * (flat @ turning.conj()).sgn().conj()) @ flat
    turns = bool(steady.norm() < turning.norm() / 2)
    return (turning if turns else steady).reshape(channels.shape[1:]), turns


def in_phase_with(channels: Channels, reference: Complex[Tensor, "user station band"]) -> Channels:
    overlaps = channels.flatten(1) @ reference.flatten().conj()
    return channels * overlaps.sgn().conj()[:, None, None, None]


def quarter_turns(
    array: Aperture, channels: Channels, positions: Float[np.ndarray, "users 3"]
) -> Complex[Tensor, "users station"] | None:
    """Each port's own quarter turns in each snapshot, as an Intel 5300 makes, or None.

    Between close users a port's phase changes much as its neighbour's does. With such turns the
    difference is still sharp, but at any of four angles: its fourth power shows it.
    """
    live = np.flatnonzero(array.sizes)
    if len(live) < 2:
        return None
    products = (channels[:, :, live[1:]] * channels[:, :, live[:-1]].conj()).sum((1, 3))
    steps = products.sgn().numpy()
    order, parents = walk(positions)
    changes = steps[order[1:]] * steps[parents[order[1:]]].conj()
    once, fourfold = ((changes**n).real.mean(1) for n in (1, 4))
    # Without turns, the fourth power is never the sharper of the two.
    if fourfold.mean() - abs(once.mean()) <= 4 * fourfold.std() / math.sqrt(len(changes)):
        return None
    turns, guides = np.zeros(steps.shape), products.numpy().copy()
    for user in order[1:]:
        guide = guides[parents[user]]
        turns[user] = np.rint(np.angle(steps[user] * guide.conj()) / (np.pi / 2))
        # With some memory, so that one faded snapshot doesn't mislead all that follow it.
        guides[user] = guides[user] * (-1j) ** turns[user] + guide / 4
    found = np.ones((len(channels), array.ports), np.complex64)
    found[:, live[1:]] = 1j ** turns.cumsum(1)
    return torch.from_numpy(found)


def _from_neighbours(link: Link, channels: Channels) -> Complex[Tensor, "station band"]:
    ports, shapes = link.station.ports, unit_norm(channels)
    links, delays = sparse.lil_array((ports, ports), dtype=complex), np.zeros(ports)
    joined = sparse.lil_array((ports, ports))
    for ahead, behind in neighbouring_ports(link.station):
        products = (shapes[:, :, ahead] * shapes[:, :, behind].conj()).sum(1).transpose(0, 1)
        lags = link.band.exact_peak(products)
        products = (products * band_ramps(link.band, -lags)[:, None]).sum(2)
        shared = torch.linalg.svd(products, full_matrices=False)[0][:, 0]
        links[ahead, behind], joined[ahead, behind] = shared.sgn().numpy(), 1
        np.add.at(delays, ahead, lags.numpy())
        np.subtract.at(delays, behind, lags.numpy())

    def agreeing(graph: sparse.lil_array, drive: np.ndarray) -> np.ndarray:
        graph = graph + graph.conj().T
        return spsolve((sparse.diags_array(abs(graph).sum(1) + 1e-6) - graph).tocsc(), drive)

    # The phases that best agree with all links span the null space of their Laplacian.
    phases = torch.tensor(np.exp(1j * np.angle(agreeing(links, np.ones(ports)))))
    ramps = band_ramps(link.band, torch.tensor(agreeing(joined, delays), dtype=torch.float32))
    return ramps * phases.to(ramps)[:, None]
