"""Choosing both surfaces' phases from a channel, and scoring estimates by what they achieve."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from chanforge.checks import checked_seed, whole_number
from chanforge.errors import InputError
from chanforge.radio.arrays import phasors
from chanforge.ris.cases import Cases
from chanforge.ris.files import write_arrays
from chanforge.ris.system import end_to_end
from chanforge.storage.atomic import PathLike

MOST_BITS = 8
_STARTS, _ROUNDS = 8, 30
# A search among few phases stops after a few rounds, so it gets more starts.
_TURNED_STARTS, _DISCRETE_ROUNDS = 4, 6
_BLOCK_CASES = 64


class Phases(NamedTuple):
    """Radians for each element of each surface, and the base station's unit-norm combiner."""

    phases_1: Float[np.ndarray, "cases first"]
    phases_2: Float[np.ndarray, "cases second"]
    combiner: Complex[np.ndarray, "cases antennas"]

    def save(self, path: PathLike) -> None:
        write_arrays(path, self._asdict())


@dataclass(frozen=True)
class Score:
    """NMSE in dB, and the mean bit/s/Hz on the true channel under three choices of phases."""

    nmse_db: float
    spectral_efficiency: float
    spectral_efficiency_perfect: float
    spectral_efficiency_random: float


def nmse_db(estimate: np.ndarray, truth: np.ndarray) -> float:
    """The mean over cases of the squared error over the power, each of the whole tensor."""
    estimate, truth = _paired(estimate, truth)
    ratio = float(np.mean(_energies(estimate - truth) / _energies(truth)))
    return 10 * math.log10(ratio) if ratio else -math.inf


def optimise_phases(channels: np.ndarray, *, bits: int | None = None, seed: int = 0) -> Phases:
    """The phases that maximise the received power on `channels` (cases, M1, N, M2).

    The combiner and each surface in turn take their best values given the rest, which never
    lowers the power. The best of several random starts is kept.

    Args:
        bits: limits each element to the multiples of 2π / 2**bits. The search goes on from the
            rounded phases, so it is never worse than they are.
    """
    channels, random = Cases(channels).truth(), np.random.default_rng(checked_seed(seed))
    step = None if bits is None else math.tau / 2 ** whole_number("The bits", bits, 1, MOST_BITS)
    starts = range(0, len(channels), _BLOCK_CASES)
    blocks = [_search(channels[start : start + _BLOCK_CASES], step, random) for start in starts]
    return Phases(*map(np.concatenate, zip(*blocks, strict=True)))


def evaluate(
    estimate: np.ndarray,
    truth: np.ndarray,
    *,
    link_snr: int | float = 0.0,
    bits: int | None = None,
    seed: int = 0,
) -> Score:
    """Score `estimate`, and the phases chosen from it, on `truth`.

    `link_snr` is the mean SNR in dB at one antenna under random phases. With the phases set, the
    base station is taken to know its N effective channels, which costs a single pilot.
    `bits` is as for `optimise_phases`.
    """
    estimate, truth = _paired(estimate, truth)
    if not -200 <= link_snr <= 200:
        raise InputError(f"The link's SNR is {link_snr}. Give a level in dB, such as 0.")
    cases, first, antennas, second = truth.shape
    noise = _energies(truth).mean() / antennas * 10 ** (-link_snr / 10)

    def efficiency(phases_1: np.ndarray, phases_2: np.ndarray) -> float:
        received = end_to_end(truth, phases_1[:, None], phases_2[:, None])
        return float(np.log2(1 + _energies(received) / noise).mean())

    chosen, perfect = (
        optimise_phases(known, bits=bits, seed=seed)[:2] for known in (estimate, truth)
    )
    random = np.random.default_rng(seed)
    blind = (random.uniform(0, 2 * np.pi, (cases, size)) for size in (first, second))
    return Score(
        nmse_db(estimate, truth), efficiency(*chosen), efficiency(*perfect), efficiency(*blind)
    )


def _search(channels: np.ndarray, step: float | None, random: np.random.Generator) -> Phases:
    cases, first, _, second = channels.shape
    peaks = np.abs(channels).max((1, 2, 3), keepdims=True)
    channels = (channels / np.where(peaks > 0, peaks, 1)).astype(np.complex64)
    angles = [-math.tau * random.random((cases, _STARTS, n), np.float32) for n in (first, second)]
    angles, received = _alternate(channels, angles, _cancelling, _ROUNDS)
    if step is not None:
        # Turning a whole surface changes no power, but it changes how its phases round.
        turns = random.random((2, cases, _TURNED_STARTS * _STARTS, 1), np.float32)
        turns[:, :, :_STARTS] = 0
        angles = [
            step * np.rint(np.tile(surface, (1, _TURNED_STARTS, 1)) / step + turn)
            for surface, turn in zip(angles, turns, strict=True)
        ]
        choose = partial(_best_multiples, step=step)
        angles, received = _alternate(channels, angles, choose, _DISCRETE_ROUNDS)
    norms = np.linalg.norm(received, axis=2, keepdims=True)
    best = np.arange(cases), norms[..., 0].argmax(1)
    chosen = (surface[best].astype(float) for surface in angles)
    on_first, on_second = ((step * np.rint(a / step) if step else a) % math.tau for a in chosen)
    return Phases(on_first, on_second, received[best] / np.maximum(norms[best], 1e-30))


def _alternate(
    channels: np.ndarray,
    angles: list[np.ndarray],
    choose: Callable[[np.ndarray], np.ndarray],
    rounds: int,
) -> tuple[list[np.ndarray], Complex[np.ndarray, "cases starts antennas"]]:
    """Both surfaces' `angles` (cases, starts, elements) after `rounds`, and what is received."""
    cases, first, antennas, second = channels.shape
    by_first, by_second = channels.reshape(cases, first, -1), channels.reshape(cases, -1, second).mT
    on_first, on_second = (phasors(surface / math.tau) for surface in angles)
    for _ in range(rounds):
        open_second = (on_first @ by_first).reshape(cases, -1, antennas, second)
        received = open_second @ on_second[..., None]
        second_angles = choose((received.conj().mT @ open_second)[:, :, 0])
        on_second = phasors(second_angles / math.tau)
        open_first = (on_second @ by_second).reshape(cases, -1, first, antennas)
        received = on_first[:, :, None] @ open_first
        first_angles = choose((open_first @ received.conj().mT)[..., 0])
        on_first = phasors(first_angles / math.tau)
    return [first_angles, second_angles], (on_first[:, :, None] @ open_first)[:, :, 0]


def _cancelling(gains: np.ndarray) -> np.ndarray:
    """The angles under which `gains` add up in phase."""
    return -np.angle(gains)


def _best_multiples(gains: np.ndarray, step: float) -> np.ndarray:
    """The multiples of `step` under which `gains` have the largest sum, along the last axis.

    At the best choice all terms lie within one step of each other. So they are first turned into
    one sector, and then carried across it one at a time, the most lagging first.
    """
    steps = -np.floor(np.angle(gains) / step)
    lags = np.angle(gains) + steps * step
    order = lags.argsort(-1)
    terms = np.take_along_axis(np.abs(gains) * phasors(lags / math.tau), order, -1).cumsum(-1)
    last = np.abs(terms[..., -1:] + (np.exp(1j * step) - 1) * terms).argmax(-1, keepdims=True)
    carried = np.empty_like(steps)
    np.put_along_axis(carried, order, np.arange(gains.shape[-1]) <= last, -1)
    return (steps + carried) * step


def _paired(estimate: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    estimate = Cases(estimate, source="The estimate").truth()
    truth = Cases(truth, source="The truth").truth()
    if estimate.shape != truth.shape:
        raise InputError(
            f"The estimate has shape {estimate.shape} and the truth {truth.shape}. "
            "Give the same cases in the same order."
        )
    if not (alive := truth.any((1, 2, 3))).all():
        raise InputError(
            f"The true channel of case {alive.argmin()} (counting from 0) is all zero, so it has "
            "no NMSE. Leave it out."
        )
    return estimate, truth


def _energies(values: np.ndarray) -> np.ndarray:
    return np.square(np.abs(values), dtype=float).reshape(len(values), -1).sum(1)
