"""Which users of two sets stand at the same place."""

import numpy as np
from jaxtyping import Float, Integer
from scipy.spatial import KDTree

from chanforge.dataset.channel_set import ChannelSet

TOLERANCE_M = 0.01


def same_places(
    generated: ChannelSet, real: ChannelSet
) -> tuple[Integer[np.ndarray, " pairs"], Integer[np.ndarray, " pairs"]] | None:
    """Rows of each set that share a position, or None if the sets lie at different positions.

    Order doesn't matter, and either set may hold more positions than the other.
    """
    if generated.positions is None or real.positions is None:
        return None
    if len(generated) == len(real):
        apart = np.abs(generated.positions - real.positions)[:, :2].max()
        if apart <= TOLERANCE_M:
            return np.arange(len(real)), np.arange(len(real))
    if (found := _find(real.positions, generated.positions)) is not None:
        return found, np.arange(len(real))
    if (found := _find(generated.positions, real.positions)) is not None:
        return np.arange(len(generated)), found
    return None


def nearest_others(
    positions: Float[np.ndarray, "users 3"], groups: Integer[np.ndarray, " users"]
) -> tuple[Float[np.ndarray, " users"], Integer[np.ndarray, " users"]]:
    """The distance to each user's nearest user of another group, and that user's row."""
    users = np.arange(len(positions))
    if groups.max() + 1 == len(users):
        distances, rows = KDTree(positions).query(positions, k=2)
        # Where positions repeat, a user need not be its own first match.
        return distances[:, 1], np.where(rows[:, 0] == users, rows[:, 1], rows[:, 0])
    distances, rows = np.full(len(users), np.inf), users.copy()
    # Two groups differ in some bit of their numbers, so a search across each bit finds all pairs.
    for bit in range(int(groups.max()).bit_length()):
        odd = groups >> bit & 1 == 1
        for askers, others in ((users[odd], users[~odd]), (users[~odd], users[odd])):
            found, nearest = KDTree(positions[others]).query(positions[askers])
            nearer = found < distances[askers]
            distances[askers[nearer]], rows[askers[nearer]] = found[nearer], others[nearest[nearer]]
    return distances, rows


def _find(wanted: np.ndarray, among: np.ndarray) -> np.ndarray | None:
    distances, rows = KDTree(among).query(wanted, distance_upper_bound=TOLERANCE_M)
    return rows if np.isfinite(distances).all() else None
