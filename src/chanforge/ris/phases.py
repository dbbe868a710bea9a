"""Choosing both surfaces' phases from a channel, and scoring estimates by what they achieve."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from chanforge.checks import checked_seed
from chanforge.errors import InputError
from chanforge.ris.cases import Cases
from chanforge.ris.files import write_arrays
from chanforge.ris.system import end_to_end
from chanforge.storage.atomic import PathLike

_STARTS, _ROUNDS = 8, 30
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


def optimise_phases(channels: np.ndarray, *, seed: int = 0) -> Phases:
    """The phases that maximise the received power on `channels` (cases, M1, N, M2).

    The combiner and each surface in turn take their best values given the rest, which never
    lowers the power. The best of several random starts is kept.
    """
    channels, random = Cases(channels).truth(), np.random.default_rng(checked_seed(seed))
    starts = range(0, len(channels), _BLOCK_CASES)
    blocks = [_alternate(channels[start : start + _BLOCK_CASES], random) for start in starts]
    return Phases(*map(np.concatenate, zip(*blocks, strict=True)))


def evaluate(
    estimate: np.ndarray, truth: np.ndarray, *, link_snr: int | float = 0.0, seed: int = 0
) -> Score:
    """Score `estimate`, and the phases chosen from it, on `truth`.

    `link_snr` is the mean SNR in dB at one antenna under random phases. With the phases set, the
    base station is taken to know its N effective channels, which costs a single pilot.
    """
    estimate, truth = _paired(estimate, truth)
    if not -200 <= link_snr <= 200:
        raise InputError(f"The link's SNR is {link_snr}. Give a level in dB, such as 0.")
    cases, first, antennas, second = truth.shape
    noise = _energies(truth).mean() / antennas * 10 ** (-link_snr / 10)

    def efficiency(phases_1: np.ndarray, phases_2: np.ndarray) -> float:
        received = end_to_end(truth, phases_1[:, None], phases_2[:, None])
        return float(np.log2(1 + _energies(received) / noise).mean())

    chosen, perfect = (optimise_phases(known, seed=seed)[:2] for known in (estimate, truth))
    random = np.random.default_rng(seed)
    blind = (random.uniform(0, 2 * np.pi, (cases, size)) for size in (first, second))
    return Score(
        nmse_db(estimate, truth), efficiency(*chosen), efficiency(*perfect), efficiency(*blind)
    )


def _alternate(channels: np.ndarray, random: np.random.Generator) -> Phases:
    cases, first, antennas, second = channels.shape
    peaks = np.abs(channels).max((1, 2, 3), keepdims=True)
    channels = (channels / np.where(peaks > 0, peaks, 1)).astype(np.complex64)
    by_first, by_second = channels.reshape(cases, first, -1), channels.reshape(cases, -1, second).mT
    on_first, on_second = (
        _cancelling(np.exp(2j * np.pi * random.random((cases, _STARTS, size), np.float32)))
        for size in (first, second)
    )
    for _ in range(_ROUNDS):
        open_second = (on_first @ by_first).reshape(cases, _STARTS, antennas, second)
        received = open_second @ on_second[..., None]
        on_second = _cancelling((received.conj().mT @ open_second)[:, :, 0])
        open_first = (on_second @ by_second).reshape(cases, _STARTS, first, antennas)
        received = on_first[:, :, None] @ open_first
        on_first = _cancelling((open_first @ received.conj().mT)[..., 0])
    received = (on_first[:, :, None] @ open_first)[:, :, 0]
    norms = np.linalg.norm(received, axis=2, keepdims=True)
    best = np.arange(cases), norms[..., 0].argmax(1)
    angles = (
        np.angle(surface[best]).astype(float) % (2 * np.pi) for surface in (on_first, on_second)
    )
    return Phases(next(angles), next(angles), received[best] / np.maximum(norms[best], 1e-30))


def _cancelling(gains: np.ndarray) -> np.ndarray:
    """The reflection coefficients under which `gains` add up in phase."""
    return np.exp(-1j * np.angle(gains))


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
