"""The expected channel at a position, up to the phase that each snapshot has of its own."""

import numpy as np
from jaxtyping import Complex, Float

from chanforge.sampling.deployment import Deployment, Pieces, block_rows

MEAN_DRAWS = 32


def expected_channels(
    deployment: Deployment, positions: Float[np.ndarray, "users 3"], key: tuple[int, ...]
) -> Pieces:
    """The method's own mean if it has one, and else the principal component of draws."""
    start, other, step = 0, deployment.other_rig, block_rows(deployment.layout)
    # Gains at another carrier are scaled as in free space.
    scale = deployment.path_generator("A rig").rig.carrier_hz / other.carrier_hz if other else 1
    while start < len(positions):
        if (own := deployment.generator.mean(positions[start : start + step], other)) is None:
            break
        yield slice(start, start + len(own)), np.complex64(scale) * own
        start += len(own)
    for draws in deployment.repeated(positions[start:], MEAN_DRAWS, key):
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
