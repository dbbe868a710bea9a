"""Where a channel's power goes among the base station's beams."""

from functools import partial

import numpy as np
import scipy.fft
from jaxtyping import Complex, Float, Integer

from chanforge.metrics.quantities import mode_powers
from chanforge.metrics.users import Users, View, flat_rows
from chanforge.radio.beamspace import to_beamspace

CODEBOOK_OVERSAMPLING = 2
LARGEST_PEAK_OFFSET = 10


def beam_pair_powers(
    channels: Complex[np.ndarray, "users user bs"], view: View
) -> Float[np.ndarray, "users user bs"]:
    """Power in each pair of DFT beams."""
    return np.abs(to_beamspace(channels, view.user_shape, view.bs_shape)) ** 2


def codebook_powers(
    channels: Complex[np.ndarray, "users user bs"],
    view: View,
    oversampling: int = CODEBOOK_OVERSAMPLING,
) -> Float[np.ndarray, "users beams"]:
    """Power that all the user's antennas gather from each beam of an oversampled DFT codebook."""
    grid = channels.reshape(*channels.shape[:2], *view.bs_shape)
    size = [oversampling * antennas for antennas in view.bs_shape]
    beams = scipy.fft.fftn(grid, size, axes=range(2, grid.ndim))
    return flat_rows((beams.real**2 + beams.imag**2).sum(1)) / channels.shape[2]


def band_beam_powers(users: Users) -> Float[np.ndarray, "users bs"]:
    """Power in each of the base station's DFT beams, over the user's antennas and the band."""
    view, found = users.view, []
    for block in users.blocks(view.tones):
        beams = to_beamspace(block, view.user_shape, view.bs_shape)
        found.append((beams.real**2 + beams.imag**2).sum(axis=(1, 3)))
    return np.concatenate(found)


def has_beams(users: Users) -> bool:
    """Whether the best codebook beam typically gathers half of what the best weights would.

    It doesn't on panels that stand apart, on ports in an unknown order, or in rich scattering.
    """

    def share(shapes: np.ndarray) -> np.ndarray:
        return codebook_powers(shapes, users.view).max(1) / mode_powers(shapes)[:, 0]

    return max(users.view.bs_shape) > 1 and bool(np.median(users.some(500).map_shapes(share)) > 0.5)


def peak_beams(users: Users) -> Integer[np.ndarray, " users"]:
    """The base station's beam in the strongest pair: equation (9) of the paper."""
    return users.map_shapes(lambda shapes: beam_pair_powers(shapes, users.view).max(1).argmax(1))


def codebook_choices(users: Users) -> Integer[np.ndarray, " users"]:
    return users.map_shapes(lambda shapes: codebook_powers(shapes, users.view).argmax(1))


def peak_offsets(
    first: Integer[np.ndarray, " users"], second: Integer[np.ndarray, " users"], view: View
) -> Integer[np.ndarray, " users"]:
    """Beams between two peaks, summed over the axes of the array."""
    indices = partial(np.unravel_index, shape=view.bs_shape)
    return np.abs(np.subtract(indices(first), indices(second))).sum(0)


def peak_cdf(offsets: Integer[np.ndarray, " users"]) -> list[float]:
    """The share of peaks within 0, 1, 2, ... beams of the true one."""
    return [float((offsets <= limit).mean()) for limit in range(LARGEST_PEAK_OFFSET + 1)]


def power_kept(
    users: Users, choices: Integer[np.ndarray, "users tries"]
) -> Float[np.ndarray, "users tries"]:
    """Power through each of the chosen codebook beams, as a share of the user's best beam's."""
    done = 0

    def share(shapes: np.ndarray) -> np.ndarray:
        nonlocal done
        powers = codebook_powers(shapes, users.view)
        chosen, done = choices[done : done + len(shapes)], done + len(shapes)
        return np.take_along_axis(powers, chosen, 1) / powers.max(1, keepdims=True)

    return users.map_shapes(share)


def loss_db(kept: float) -> float:
    return float(10 * np.log10(1 / max(kept, 1e-12)))


def fingerprint_distance(
    first: Integer[np.ndarray, " first"], second: Integer[np.ndarray, " second"]
) -> float:
    """Total variation between how often two sets choose each beam of the codebook."""
    beams = 1 + max(first.max(), second.max())
    shares = [np.bincount(choices, minlength=beams) / len(choices) for choices in (first, second)]
    return float(np.abs(shares[0] - shares[1]).sum() / 2)
