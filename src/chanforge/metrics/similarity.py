"""How alike two channels are, on any array: these figures need no beams, and ignore timing."""

import numpy as np
from jaxtyping import Complex, Float

from chanforge.metrics.users import Users


def similarity(first: Users, second: Users) -> Float[np.ndarray, " users"]:
    """The squared cosine between two channels on each subcarrier, weighted by their powers."""
    found, tones = [], first.view.tones
    for blocks in zip(first.blocks(tones), second.blocks(tones), strict=True):
        one, other = (block.reshape(len(block), -1, len(tones)).mT for block in blocks)
        overlaps = np.abs(np.vecdot(one, other)) ** 2
        powers = np.vecdot(one, one).real * np.vecdot(other, other).real
        found.append(overlaps.sum(1) / powers.sum(1))
    return np.concatenate(found)


def eigenbeams(users: Users) -> Complex[np.ndarray, "users bs"]:
    """The base station's unit weights that gather most power, over the user's antennas and band."""
    found = []
    for block in users.blocks(users.view.tones):
        looks = _looks(block)
        adjoint = looks.conj().swapaxes(1, 2)
        # The smaller of the two Gram matrices gives the same vector sooner.
        if looks.shape[1] <= looks.shape[2]:
            found.append(np.linalg.eigh(looks @ adjoint).eigenvectors[..., -1])
        else:
            found.append((looks @ np.linalg.eigh(adjoint @ looks).eigenvectors[..., -1:])[..., 0])
    beams = np.concatenate(found)
    return beams / np.linalg.norm(beams, axis=1, keepdims=True)


def beam_efficiency(
    users: Users,
    best: Complex[np.ndarray, "users bs"],
    tried: Complex[np.ndarray, "users tries bs"],
) -> Float[np.ndarray, "users tries"]:
    """The power that each of the `tried` weights gathers, over that of the users' `eigenbeams`."""
    weights, found = np.concatenate([best[:, None], tried], axis=1).conj(), []
    for block in users.blocks(users.view.tones):
        gathered, weights = weights[: len(block)] @ _looks(block), weights[len(block) :]
        found.append(np.vecdot(gathered, gathered).real)
    powers = np.concatenate(found)
    return powers[:, 1:] / powers[:, :1]


def _looks(
    block: Complex[np.ndarray, "users user bs tones"],
) -> Complex[np.ndarray, "users bs looks"]:
    users, user, station, tones = block.shape
    return block.swapaxes(1, 2).reshape(users, station, user * tones)
