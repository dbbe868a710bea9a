"""An array's bearing, tilt and roll, from the steps between its ports."""

import numpy as np
from jaxtyping import Float


def own_frames(
    steps: Float[np.ndarray, "fits axes 3"], ahead: Float[np.ndarray, "fits 3"]
) -> tuple[Float[np.ndarray, "fits 3"], Float[np.ndarray, "fits axes 3"]]:
    """The angles of the most upright frame along `steps` that faces `ahead`, and `counting`."""
    left, _, right = np.linalg.svd(_units(steps), full_matrices=False)
    along = axes = left @ right
    if steps.shape[1] == 1:
        # A line leaves open the turn about itself.
        line = along[:, 0]
        other = np.where(line[:, 2:] ** 2 < 0.5, [0, 0, 1], np.cross([0, 0, 1], ahead + 1e-9))
        other = _units(other - line * (line * other).sum(1, keepdims=True))
        axes = np.stack([line, other], 1)
    rows, upright = np.arange(len(steps)), np.abs(axes[..., 2]).argmax(1)
    facing = np.abs(axes @ ahead[..., None])[..., 0]
    facing[rows, upright] = np.inf
    side, up = axes[rows, facing.argmin(1)], axes[rows, upright]
    up = up * np.where(up[:, 2:] < 0, -1, 1)
    side = side * np.where((np.cross(side, up) * ahead).sum(1, keepdims=True) < 0, -1, 1)
    front = np.cross(side, up)
    # A panel that faces straight down has a roll only in the place of its bearing.
    is_flat = np.abs(front[:, 2]) > 1 - 1e-9
    bearings = np.where(is_flat, np.arctan2(-side[:, 0], side[:, 1]), np.arctan2(*front.T[1::-1]))
    rolls = np.where(is_flat, 0, np.arctan2(side[:, 2], up[:, 2]))
    angles = np.column_stack([bearings, -np.arcsin(front[:, 2].clip(-1, 1)), rolls])
    return angles, np.rint(along @ np.stack([front, side, up], 2))


def _units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
