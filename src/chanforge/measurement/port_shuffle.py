"""The places of an array's ports, where a file lists them in some other order."""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from chanforge.measurement.aperture import Aperture, modes, unit_norm
from chanforge.measurement.layout import panel_shapes
from chanforge.measurement.places import walk
from chanforge.measurement.pursuit import Channels
from chanforge.radio.arrays import phasors

_ROUNDS = 8
# If the strongest plane wave holds this share of a user's beam, the order is right.
_IN_ORDER = 0.6


def reordered(
    array: Aperture, channels: Channels, positions: Float[np.ndarray, "users 3"]
) -> tuple[Aperture, Complex[Tensor, " ports"]] | None:
    """The line or panel of these ports on which users' beams are most like plane waves.

    Beams count from one user's, whose phases are returned too, so ports need no calibration.
    """
    if array.ports < 6 or len(channels) < 10:
        return None
    looks = channels.movedim(2, 3).flatten(1, 2)
    looks = looks[:, :: 1 + looks.shape[1] // 32]
    leading = modes(looks @ looks.mH)[1][..., -1:]
    beams = unit_norm((leading.mH @ looks)[:, 0])
    # A single plane wave is equally strong at all ports.
    reference = beams[beams.abs().sum(1).argmax()].sgn()
    beams = beams * reference.conj()
    if (given := _focus(array, beams)) > _IN_ORDER:
        return None
    ranks = _ranks_along(beams, positions)
    shapes = [(array.ports,), *(s for s in panel_shapes(array.ports) if s[0] <= s[1])]
    options = [_settled(Aperture.grid(shape), ranks, beams) for shape in shapes]
    # A panel can mimic a line, so it must do clearly better than one.
    best = max(options, key=lambda option: _focus(option, beams) * 0.97**option.axes)
    is_better = _focus(best, beams) > 1.5 * given
    return (replace(best, sizes=array.sizes), reference) if is_better else None


def _ranks_along(
    beams: Complex[Tensor, "users ports"], positions: np.ndarray
) -> Int[np.ndarray, " ports"]:
    """From one user to a close one, close ports change phase alike: Fiedler's vector sorts them."""
    order, parents = walk(positions)
    changes = (beams[order[1:]] * beams[parents[order[1:]]].conj()).sgn()
    # The sharper the similarity, the less do chance and far ports count.
    alike = (changes.mH @ changes).real.clamp(min=0).double().numpy() / len(changes)
    apart = 1 - alike + np.eye(len(alike))
    weights = np.exp(-apart / (np.median(np.sort(apart, 1)[:, len(apart) // 4]) + 1e-9) * 2)
    return np.linalg.eigh(np.diag(weights.sum(1)) - weights)[1][:, 1].argsort().argsort()


def _settled(grid: Aperture, ranks: np.ndarray, beams: Tensor) -> Aperture:
    """Each user's plane wave and each port's place, found in turn."""
    places = grid.coordinates[:, -1].argsort(kind="stable")[ranks]
    for _ in range(_ROUNDS):
        array = Aperture.at(grid.coordinates[places])
        frequencies = array.peak(beams[:, None, None])
        amplitudes = (beams * phasors(-frequencies @ array.slopes)).sum(1, keepdim=True)
        fits = (beams.mH @ (amplitudes * phasors(frequencies @ grid.slopes))).real
        places = linear_sum_assignment(fits.numpy(), maximize=True)[1]
    return Aperture.at(grid.coordinates[places])


def _focus(array: Aperture, beams: Tensor) -> float:
    return float(array.spectrum(beams[:, None]).flatten(1).amax(1).mean())
