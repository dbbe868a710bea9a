"""A mixture of zero-mean circular Gaussians, whose weights depend on the position."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.cluster.vq import vq
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax
from sklearn.cluster import kmeans_plusplus

from chanforge.baselines.baseline import Baseline, MeasuredUsers, narrowband_with_path
from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.learning.randomness import RowNoise
from chanforge.progress import track
from chanforge.radio.beamspace import to_beamspace
from chanforge.storage.model_file import State

MOST_ENTRIES = 1024
_MOST_COVARIANCE_VALUES = 2**23
_COMPONENT_COUNTS = (1, 4, 8, 16, 32, 64)
_SHRINKAGES = (0.01, 0.1, 0.5, 0.9)
_MOST_USERS_FOR_CHOOSING = 1000
_EM_ROUNDS = 5
# These place the components. Only the last round, and the covariances, take in everyone.
_MOST_USERS_FOR_EM = 20_000
_FLOOR = 1e-4


@dataclass(frozen=True)
class MixtureSettings:
    """Without `components`, their number is chosen by the likelihood of held-out users."""

    components: int | None = None

    def __post_init__(self) -> None:
        if self.components is not None:
            whole_number("components", self.components, most=max(_COMPONENT_COUNTS) * 4)


@dataclass(frozen=True, eq=False)
class MixtureGenerator(Baseline):
    """Draws one of the closest measured user's components, and then a channel from it."""

    Settings = MixtureSettings

    users: MeasuredUsers
    factors: np.ndarray
    memberships: np.ndarray
    image: tuple[int, ...]

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: MixtureSettings, seed: int, device: torch.device
    ) -> "MixtureGenerator":
        reached = narrowband_with_path(measured)
        entries = reached.channels[0].size
        if entries > MOST_ENTRIES:
            raise InputError(
                f"{measured.source}: the channels have {entries:,} antenna pairs, and a Gaussian "
                f"mixture handles {MOST_ENTRIES:,}. Use the default method."
            )
        most = min(len(reached) // 3, _MOST_COVARIANCE_VALUES // entries**2)
        counts = [count for count in _COMPONENT_COUNTS if count <= most]
        shuffled = reached[np.random.default_rng(seed).permutation(len(reached))]
        trials = _held_out_trials(
            shuffled[:_MOST_USERS_FOR_CHOOSING],
            [settings.components] if settings.components else counts,
            seed,
        )
        _, count, shrinkage = max(trials)
        memberships = _memberships(reached, count, seed)
        factors = _factors(reached, memberships, shrinkage)
        image = reached.channels.shape[1:]
        return cls(MeasuredUsers.of(measured), factors, memberships, image)

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx"]:
        weights = self.memberships[self.users.closest_reached(positions)]
        chosen = (noise.uniform(len(positions), 1) >= weights.cumsum(1)[:, :-1]).sum(1)
        vectors = noise.complex_normal(len(positions), math.prod(self.image))
        for component in np.unique(chosen):
            vectors[chosen == component] @= self.factors[component].T
        return self.users.with_closest_gain(vectors.reshape(-1, *self.image), positions)

    def findings(self) -> list[str]:
        return [f"Components in the Gaussian mixture: {len(self.factors)}."]

    def state(self) -> State:
        arrays = {"factors": self.factors, "memberships": self.memberships}
        own = State({"image": self.image}, arrays)
        return own.with_parts(users=self.users.state())

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "MixtureGenerator":
        users, arrays = MeasuredUsers.restore(state.part("users")), state.arrays
        return cls(users, arrays["factors"], arrays["memberships"], tuple(state.settings["image"]))


def _held_out_trials(
    users: ChannelSet, counts: list[int], seed: int
) -> Iterator[tuple[float, int, float]]:
    """The log likelihood of a quarter of `users`, with the count and shrinkage tried."""
    held, kept = users[: len(users) // 4], users[len(users) // 4 :]
    for count in track(counts, "Choosing the mixture"):
        memberships = _memberships(kept, count, seed)
        for shrinkage in _SHRINKAGES:
            densities = _log_densities(held, _factors(kept, memberships, shrinkage))
            likelihood = logsumexp(densities, axis=1, b=memberships.mean(0)).sum()
            yield float(likelihood), count, shrinkage


def _memberships(users: ChannelSet, count: int, seed: int) -> Float[np.ndarray, "users components"]:
    """Expectation maximisation, started from groups of users with like beams."""
    few = users[:: 1 + len(users) // _MOST_USERS_FOR_EM]
    beams = np.abs(to_beamspace(few.channels, few.rx_shape, few.tx_shape)).astype(float) ** 2
    # Only the larger array's beams: the users' own turn with them, and say little about the site.
    profiles = beams.sum(1 if beams.shape[2] >= beams.shape[1] else 2)
    profiles = np.sqrt(profiles / profiles.sum(1, keepdims=True))
    centres, _ = kmeans_plusplus(profiles, min(count, len(few)), random_state=seed)
    memberships = np.eye(len(centres))[vq(profiles, centres)[0]]
    for assigned in (*[few] * (_EM_ROUNDS - 1), users):
        memberships = memberships[:, memberships.sum(0) > 0.5]
        # Fully shrunk, or each user would stay in the component that they helped to estimate.
        densities = _log_densities(assigned, _factors(few, memberships, shrinkage=1.0))
        memberships = softmax(densities + np.log(memberships.mean(0)), axis=1)
    return memberships[:, memberships.sum(0) > 0.5]


def _factors(
    users: ChannelSet, memberships: Float[np.ndarray, "users components"], shrinkage: float
) -> Complex[np.ndarray, "components entries entries"]:
    """Cholesky factors of the covariances, each shrunk towards its Toeplitz form.

    A few users can't fix a full covariance, but they do fix an angular power spectrum.
    """
    vectors, lags = _unit_power(users), _lags((*users.rx_shape, *users.tx_shape))
    entries, factors = vectors.shape[1], []
    for weights in memberships.T:
        members = weights > 1e-6
        sample = (vectors[members].T * weights[members]) @ vectors[members].conj() / weights.sum()
        sums = np.bincount(lags, sample.real.ravel()) + 1j * np.bincount(lags, sample.imag.ravel())
        # Dividing every lag by the full count keeps the matrix positive.
        toeplitz = sums[lags].reshape(sample.shape) / entries
        covariance = sample + shrinkage * (toeplitz - sample) + _FLOOR * np.eye(entries)
        factors.append(np.linalg.cholesky(covariance).astype(np.complex64))
    return np.stack(factors)


def _lags(shape: tuple[int, ...]) -> Int[np.ndarray, " pairs"]:
    """For each pair of elements on a grid, a number that names the step from one to the other."""
    index = np.indices(shape).reshape(len(shape), -1)
    place = np.ravel(np.ravel_multi_index(tuple(index), [2 * size - 1 for size in shape]))
    return (place[:, None] - place + place.max()).ravel()


def _log_densities(
    users: ChannelSet, factors: Complex[np.ndarray, "components entries entries"]
) -> Float[np.ndarray, "users components"]:
    vectors = _unit_power(users).T
    distances = [(np.abs(solve_triangular(f, vectors, lower=True)) ** 2).sum(0) for f in factors]
    log_determinants = 2 * np.log(np.diagonal(factors, 0, 1, 2).real).sum(1, dtype=float)
    return -np.stack(distances, 1) - log_determinants


def _unit_power(users: ChannelSet) -> Complex[np.ndarray, "users entries"]:
    vectors = users.channels.reshape(len(users), -1)
    return (vectors * np.sqrt(vectors.shape[1] / users.power)[:, None]).astype(np.complex64)
