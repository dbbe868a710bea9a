"""The double-RIS uplink of the paper's equations (1), (2), (9) and (20)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from chanforge.checks import check_choice, checked_seed, real_number, whole_number
from chanforge.dataset.validation import parse_array_shape
from chanforge.errors import InputError
from chanforge.ris.cases import Cases

PATTERNS = ("random", "regular", "block")
MOST_ENTRIES = 2**28
MOST_ELEMENTS = 1024
MOST_LINK_PATHS = 64

Surface = int | str | tuple[int, ...]
PathCounts = int | str | Sequence[int]


class Links(NamedTuple):
    """G₂, D and u: from RIS₂ to the base station, from RIS₁ to RIS₂, from the user to RIS₁."""

    station: Complex[np.ndarray, "cases antennas second"]
    between: Complex[np.ndarray, "cases second first"]
    user: Complex[np.ndarray, "cases first"]

    def cascade(self) -> Complex[np.ndarray, "cases first antennas second"]:
        return self.station[:, None] * (self.between.mT * self.user[..., None])[:, :, None]


def simulate(
    count: int,
    *,
    antennas: int = 4,
    m1: Surface = 16,
    m2: Surface = 16,
    spacing: int | float = 0.25,
    k_factor: int | float = 0.0,
    antenna_correlation: int | float = 0.0,
    paths: PathCounts | None = None,
    diffuse: int | float = 0.0,
    mask_ratio: int | float = 0.2,
    mask_pattern: str = "random",
    snr: int | float = 10.0,
    pilots: int = 0,
    seed: int = 0,
) -> Cases:
    """Channels and observations of them. The seed alone fixes the channels of a given system.

    Args:
        m1, m2: the elements of each surface: a number for a line, or "4x4" for a plane.
        spacing: between elements, in wavelengths.
        k_factor: the Rician factor of each link, as a ratio of powers.
        antenna_correlation: between neighbouring antennas; it falls exponentially with distance.
        paths: makes the links sparse, with this many plane waves each. Three numbers are for
            G₂, D and u. Without it, all of a link's fading is diffuse.
        diffuse: the share of each sparse link's fading power that stays diffuse.
        mask_ratio, mask_pattern, snr, pilots: as for `observe`.
    """
    count, antennas = whole_number("The count", count), whole_number("The antennas", antennas)
    surfaces = parse_array_shape(m1, "m1"), parse_array_shape(m2, "m2")
    real_number("The spacing", spacing, 0)
    real_number("The K-factor", k_factor, 0)
    real_number("The antenna correlation", antenna_correlation, 0, 1)
    real_number("The diffuse share", diffuse, 0, 1, ends="[]")
    if paths is None and diffuse:
        raise InputError("A diffuse share needs a number of paths: without one, all is diffuse.")
    counts = None if paths is None else _path_counts(paths)
    sizes = (antennas, *map(math.prod, surfaces))
    if max(sizes) > MOST_ELEMENTS or count * math.prod(sizes) > MOST_ENTRIES:
        raise InputError(
            f"That is {count * math.prod(sizes):,} entries, and the limits are {MOST_ENTRIES:,} in "
            f"all and {MOST_ELEMENTS:,} elements an array. Make several files, with other seeds."
        )
    random = np.random.default_rng([checked_seed(seed), 0])
    first, second = (element_positions(surface, spacing) for surface in surfaces)
    links = draw_links(
        count, antennas, first, second, random, k_factor, antenna_correlation, counts, diffuse
    )
    return observe(
        links.cascade(),
        mask_ratio=mask_ratio,
        mask_pattern=mask_pattern,
        snr=snr,
        pilots=pilots,
        seed=seed,
    )


def observe(
    channels: np.ndarray,
    *,
    mask_ratio: int | float = 0.2,
    mask_pattern: str = "random",
    snr: int | float = 10.0,
    pilots: int = 0,
    seed: int = 0,
) -> Cases:
    """`channels` (cases, M1, N, M2) with a partial, noisy observation of each.

    Args:
        mask_ratio: the share of RIS₂'s elements that is hidden.
        mask_pattern: "random", "regular" or "block", drawn for each case.
        snr: in dB, of observed entries and of pilots, each against its mean power over all cases.
        pilots: the number received in each case, under random phases.
    """
    channels = Cases(channels).truth()
    cases, first, _, second = channels.shape
    pilots = whole_number("The number of pilots", pilots, 0, MOST_ENTRIES // (cases * second))
    real_number("The SNR", snr, -100, math.inf, ends="[]")
    random = np.random.default_rng([checked_seed(seed), 1])
    mask = draw_masks(cases, second, mask_ratio, mask_pattern, random)

    def noisy(values: np.ndarray) -> tuple[np.ndarray, float]:
        variance = float(np.square(np.abs(values), dtype=float).mean()) * 10 ** (-snr / 10)
        return values + math.sqrt(variance) * _white(random, *values.shape), variance

    observed, variance = noisy(channels)
    if not pilots:
        return Cases(channels, observed, mask, variance)
    on_first, on_second = [
        random.uniform(0, 2 * np.pi, (cases, pilots, size)) for size in (first, second)
    ]
    received, pilot_variance = noisy(
        end_to_end(channels, on_first, on_second).astype(channels.dtype)
    )
    return Cases(channels, observed, mask, variance, received, on_first, on_second, pilot_variance)


def end_to_end(
    channels: Complex[np.ndarray, "cases first antennas second"],
    phases_1: Float[np.ndarray, "cases settings first"],
    phases_2: Float[np.ndarray, "cases settings second"],
) -> Complex[np.ndarray, "cases settings antennas"]:
    """h = Σ B_m θ₂ θ₁,m for each setting of the surfaces' phases, in radians."""
    summed = np.exp(1j * phases_1) @ channels.reshape(*channels.shape[:2], -1)
    summed = summed.reshape(*summed.shape[:2], *channels.shape[2:])
    return (summed @ np.exp(1j * phases_2)[..., None])[..., 0]


def element_positions(
    shape: tuple[int, ...], spacing: int | float
) -> Float[np.ndarray, "elements 2"]:
    """Height and width in wavelengths, for (elements,) or (rows, columns), columns fastest."""
    return spacing * np.indices((1, *shape)[-2:], float).reshape(2, -1).T


def correlation(
    positions: Float[np.ndarray, "elements 2"],
) -> Float[np.ndarray, "elements elements"]:
    """The paper's Ω: sin(k)/k, with k = 2π times the distance in wavelengths."""
    return np.sinc(2 * np.linalg.norm(positions[:, None] - positions, axis=-1))


def draw_links(
    count: int,
    antennas: int,
    first: Float[np.ndarray, "first 2"],
    second: Float[np.ndarray, "second 2"],
    random: np.random.Generator,
    k_factor: int | float = 0.0,
    antenna_correlation: int | float = 0.0,
    paths: Sequence[int] | None = None,
    diffuse: int | float = 0.0,
) -> Links:
    """Links of unit mean power between surfaces with elements at `first` and `second`."""
    index = np.arange(antennas)
    station = element_positions((antennas,), 0.5)
    at_station = _root(antenna_correlation ** np.abs(index[:, None] - index))
    at_first, at_second = _root(correlation(first)), _root(correlation(second))
    scattered: Sequence[np.ndarray] = (
        at_station @ _white(random, count, antennas, len(second)) @ at_second,
        at_second @ _white(random, count, len(second), len(first)) @ at_first,
        _white(random, count, len(first)) @ at_first,
    )
    if paths is not None:
        ends = ((station, second), (second, first), (first, np.zeros((1, 2))))
        scattered = [
            math.sqrt(diffuse) * rich
            + math.sqrt(1 - diffuse) * _sparse(random, count, number, *pair).reshape(rich.shape)
            for rich, number, pair in zip(scattered, paths, ends, strict=True)
        ]
    # The lines of sight belong to the site, so they are the same under every seed.
    direct = (
        np.outer(_steering(station, 10), _steering(second, 35)),
        np.outer(_steering(second, -20), _steering(first, 25)),
        _steering(first, -45),
    )
    return Links(
        *(
            (fading + math.sqrt(k_factor) * sight) / math.sqrt(1 + k_factor)
            for fading, sight in zip(scattered, direct, strict=True)
        )
    )


def draw_masks(
    count: int, elements: int, ratio: int | float, pattern: str, random: np.random.Generator
) -> Bool[np.ndarray, "cases elements"]:
    """True where seen, with round(ratio · elements) hidden in each case."""
    check_choice("mask pattern", pattern, PATTERNS)
    real_number("The mask ratio", ratio, 0, 1, ends="[]")
    hidden, index = round(ratio * elements), np.arange(elements)
    if hidden == elements:
        raise InputError(
            f"A mask ratio of {ratio:g} hides all {elements} elements and leaves the mask empty. "
            "Choose a smaller one."
        )
    if pattern == "random":
        return random.permuted(np.tile(index, (count, 1)), axis=1) >= hidden
    if pattern == "regular":
        return (index + random.integers(elements, size=(count, 1))) * hidden % elements >= hidden
    start = random.integers(elements - hidden + 1, size=(count, 1))
    return (index < start) | (index >= start + hidden)


def _path_counts(paths: PathCounts) -> list[int]:
    counts: list = list(paths) if np.ndim(paths) else [paths]  # type: ignore[arg-type]
    if isinstance(paths, str):
        counts = [int(part) if part.strip().isdecimal() else part for part in paths.split(",")]
    if len(counts) not in (1, 3):
        raise InputError(
            f"The paths are {paths!r}. Give one number for all links, or three, such as 2,3,1: "
            "from RIS₂ to the station, between the surfaces, and from the user."
        )
    return [whole_number("The number of paths", n, 1, MOST_LINK_PATHS) for n in counts * 3][:3]


def _sparse(
    random: np.random.Generator, count: int, paths: int, rows: np.ndarray, columns: np.ndarray
) -> Complex[np.ndarray, "cases rows columns"]:
    """Plane waves with Rayleigh gains, from directions spread evenly over the sphere.

    That is the scattering whose correlation is Ω, so only the number of paths sets the two apart.
    """

    def waves(positions: np.ndarray) -> np.ndarray:
        directions = random.standard_normal((count, paths, 3))
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
        return np.exp(2j * np.pi * directions[..., :2] @ positions.T).astype(np.complex64)

    return (waves(rows) * _white(random, count, paths, 1) / math.sqrt(paths)).mT @ waves(columns)


def _root(covariance: np.ndarray) -> np.ndarray:
    powers, directions = np.linalg.eigh(covariance)
    return ((directions * np.sqrt(powers.clip(0))) @ directions.T).astype(np.complex64)


def _steering(positions: np.ndarray, degrees: int) -> np.ndarray:
    return np.exp(2j * np.pi * positions[:, 1] * np.sin(np.radians(degrees))).astype(np.complex64)


def _white(random: np.random.Generator, *shape: int) -> np.ndarray:
    pairs = random.standard_normal((*shape, 2), np.float32) * np.float32(0.5**0.5)
    return pairs.view(np.complex64)[..., 0]
