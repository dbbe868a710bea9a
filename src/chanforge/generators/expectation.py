"""The expected channel at a position, up to the phase that each snapshot has of its own."""

import numpy as np
from jaxtyping import Complex, Float

from chanforge.generators.deployment import Deployment, Pieces

MEAN_DRAWS = 32


def expected_channels(
    deployment: Deployment, positions: Float[np.ndarray, "users 3"], key: tuple[int, ...]
) -> Pieces:
    """The method's own mean for the measuring rig, and else the principal component of draws."""
    own = deployment.generator.mean(positions) if deployment.other_rig is None else None
    if own is not None:
        yield slice(0, len(own)), np.require(own, np.complex64, "W")
        return
    start = 0
    for draws in deployment.repeated(positions, MEAN_DRAWS, key):
        yield slice(start, start + len(draws)), principal_component(draws)
        start += len(draws)


def principal_component(
    draws: Complex[np.ndarray, "users draws rx tx *subcarriers"],
) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
    """The channel that each user's draws share most of, with the power that they have along it."""
    flat = draws.reshape(*draws.shape[:2], -1)
    # Scaled first: the square of a float32 below 1e-19 underflows.
    unit = flat / np.maximum(np.abs(flat[:, :1]).max(2, keepdims=True), 1e-36)
    weights = np.linalg.eigh(unit.conj() @ unit.mT)[1][:, None, :, -1]
    return (weights @ flat).reshape(len(draws), *draws.shape[2:]) / draws.shape[1] ** 0.5
