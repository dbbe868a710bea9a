"""Folds that hold measurements out fairly."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy.spatial import KDTree

FOLDS = 3
BLOCKS = 12
# Four times the neighbours lie twice as far on an area, and four times as far along a line.
_TRACK_GROWTH = 3.0
# The single nearest neighbour varies more by chance, and only a twin takes it past this.
_TWIN_GROWTH = 6.0
_PROBES = 200


@dataclass(frozen=True, eq=False)
class Folds:
    """Each user's fold, and its group: users who are held out together and err together."""

    fold: np.ndarray
    group: np.ndarray
    spatial_blocks: bool
    whole_routes: bool


def make_folds(
    positions: Float[np.ndarray, "users 3"],
    has_path: Bool[np.ndarray, " users"],
    seed: int,
    route: Integer[np.ndarray, " users"] | None = None,
) -> Folds:
    """Random folds that keep repeats of a position together, or blocks along a track.

    Routes stay whole, unless there are fewer of them than folds.
    """
    ground = positions[:, :2] - positions[:, :2].mean(0)
    whole_routes = route is not None and len(np.unique(route[has_path])) >= FOLDS
    if route is not None and whole_routes:
        number = np.unique(route, return_inverse=True)[1]
        centres = [np.bincount(number, axis) / np.bincount(number) for axis in ground.T]
        ground = np.column_stack(centres)[number]
    places, place_of = np.unique(ground, axis=0, return_inverse=True)
    rng = np.random.default_rng(seed)
    blocks = on_track(places, rng) or (route is not None and not whole_routes)
    group = (_blocks(places) if blocks else np.arange(len(places)))[place_of]

    # Dealt out like cards, largest first, so that each fold gets its share of users with a path.
    order = np.lexsort((rng.random(group.max() + 1), -np.bincount(group, has_path)))
    return Folds(np.argsort(order)[group] % FOLDS, group, blocks, whole_routes)


def on_track(places: Float[np.ndarray, "places 2"], rng: np.random.Generator) -> bool:
    """Whether, at any scale, the places lie along lines or in clumps instead of over an area."""
    if len(places) <= 16:
        return False
    near = np.array([1, 4, *(k for k in 2 ** np.arange(3, 10) if 8 * k <= len(places))])
    probes, tree = rng.permutation(places)[:_PROBES], KDTree(places)
    inner, outer = (tree.query(probes, k=ranks + 1)[0] for ranks in (near, 4 * near))
    growth = np.median(outer / inner, axis=0)
    return bool(growth[0] > _TWIN_GROWTH or growth[1:].max() > _TRACK_GROWTH)


def _blocks(places: Float[np.ndarray, "places 2"]) -> np.ndarray:
    """Compact blocks of like size, by cutting the fullest block across its longer side."""
    block = np.zeros(len(places), int)
    for new in range(1, min(BLOCKS, len(places))):
        members = np.flatnonzero(block == np.bincount(block).argmax())
        centred = places[members] - places[members].mean(0)
        along = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        # At the widest gap near the middle, so that no clump is cut in two.
        middle = np.sort(along)[len(along) // 3 : len(along) - len(along) // 3]
        block[members[along > middle[np.diff(middle, append=middle[-1]).argmax()]]] = new
    return block
