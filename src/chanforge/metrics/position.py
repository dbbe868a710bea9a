"""Whether generated channels belong where they stand, even with no real user at that very place."""

import numpy as np
from scipy.spatial import KDTree

from chanforge.metrics.pairing import nearest_others
from chanforge.metrics.similarity import beam_efficiency, eigenbeams
from chanforge.metrics.users import Users

FEWEST_USERS = 30
MOST_USERS = 1000
# Standard errors by which a real neighbour must beat a stranger, for position to matter at all.
_EVIDENCE = 5.0


def position_skill(generated: Users, real: Users) -> float | None:
    """What the nearest generated channel tells of a real one, over what the nearest real one does.

    Each is counted above what a channel from anywhere on the site tells: so 0 means that position
    is ignored. Real users with no generated one as near as their real neighbour are passed over.
    None if too few are left, or if even real neighbours are no more alike than strangers.
    """
    reach, neighbours = nearest_others(real.positions, real.groups)
    distances, matches = KDTree(generated.positions).query(real.positions)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(distances <= reach))[:MOST_USERS]
    if len(rows) < FEWEST_USERS:
        return None
    users, guides = real[rows], (generated[matches[rows]], real[neighbours[rows]])
    # The rows are in random order, so the next one is a stranger.
    if max(real.view.bs_shape) > 1:
        tried = np.stack([eigenbeams(guide) for guide in guides], axis=1)
        tried = np.concatenate([tried, np.roll(tried, 1, axis=0)], axis=1)
        near, stranger = np.split(beam_efficiency(users, eigenbeams(users), tried), 2, axis=1)
    else:
        gains = np.column_stack([guide.gain_db() for guide in guides])
        near, stranger = (-np.abs(users.gain_db()[:, None] - np.roll(gains, n, 0)) for n in (0, 1))
    ours, theirs = (near - stranger).T
    if theirs.mean() <= max(_EVIDENCE * theirs.std() / len(rows) ** 0.5, 0.01):
        return None
    return float(ours.mean() / theirs.mean())
