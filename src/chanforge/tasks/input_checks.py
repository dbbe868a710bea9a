"""Checks of what users pass to the tasks, made before any long work."""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.metrics.comparison import require_same_layout
from chanforge.metrics.users import Users
from chanforge.radio.ports import PortTable

# Far above the rounding of a file conversion, far below what tells two users apart.
_SAME_CHANNEL = 1e-5


def require_same_arrays(first: ChannelSet, second: ChannelSet, in_shape: bool = True) -> None:
    """`in_shape`: whether they must also agree on the rows and columns of each array."""
    require_same_layout(first, second)
    if first.bs_ports and second.bs_ports and not _same_ports(first.bs_ports, second.bs_ports):
        raise InputError(
            f"{first.source} and {second.source} describe different base-station ports, or the "
            "same in another order. Use sets with the same ports in the same order."
        )
    for side in ("rx", "tx") if in_shape else ():
        shapes = [getattr(channel_set, f"{side}_shape") for channel_set in (first, second)]
        # A panel of one row is a line.
        if len({tuple(n for n in shape if n > 1) for shape in shapes}) > 1:
            ours, theirs = ("x".join(map(str, shape)) for shape in shapes)
            raise InputError(
                f"{first.source} has the {side} array {ours}, and {second.source} has {theirs}. "
                f"Use sets with the same arrays; if they are the same, name it with --{side}."
            )


def require_no_overlap(seen: Users, judged: Users) -> None:
    train, test = seen.channel_set, judged.channel_set
    # Repeated rows would unbalance the tree.
    tree = KDTree(np.unique(_fingerprints(seen), axis=0))
    distances, _ = tree.query(_fingerprints(judged), distance_upper_bound=_SAME_CHANNEL)
    if len(repeated := judged.rows[np.isfinite(distances)]):
        raise InputError(
            f"{test.source} overlaps {train.source}: {len(repeated):,} of its {len(judged):,} "
            f"channels with a path are in both, the first in row {repeated[0]} (from 0). Set the "
            "test users aside before augmenting or training."
        )


def _same_ports(first: PortTable, second: PortTable) -> bool:
    """In any frame and unit, and to within what a table's rounding explains."""
    if len(first) != len(second) or len(first) == 1:
        return len(first) == len(second)
    apart = (pdist(table.coordinates) for table in (first, second))
    ours, theirs = (distances / (distances.mean() or 1) for distances in apart)
    alike = (pdist(table.polarisations[:, None]) == 0 for table in (first, second))
    return np.array_equal(*alike) and np.allclose(ours, theirs, rtol=0.1, atol=0.05)


def _fingerprints(users: Users) -> Float[np.ndarray, "users 8"]:
    """A few numbers for each channel, which agree only if its gain, shape and phase do."""

    def project(shapes: np.ndarray) -> np.ndarray:
        parts = shapes.reshape(len(shapes), -1).view(np.float64)
        return parts @ np.random.default_rng(0).standard_normal((parts.shape[1], 7))

    return np.column_stack([users.map_shapes(project), users.gain_db() / 10])
