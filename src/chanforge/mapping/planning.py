"""Where to measure next."""

import heapq
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from chanforge.checks import checked_count, whole_number
from chanforge.errors import InputError
from chanforge.priors import rig_check
from chanforge.priors.place_tables import place_columns, save_columns
from chanforge.priors.site_draws import channels_at, row_runs
from chanforge.radio.regions import UNIFORMS_PER_POSITION
from chanforge.sampling.fitted_site import FittedSite
from chanforge.sampling.positions import checked_positions
from chanforge.storage.atomic import PathLike

MOST_PLANNED = 5000
# The area is stood for by at least this many spots, and by four for each planned position.
_SPOTS = 3000
_NEIGHBOURS = 96
_MOST_AROUND = 400
_PASSES = 2
# What a table's rounding leaves of a measured position is no new place.
_SAME_PLACE_M = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Positions to measure, the most useful first.

    Attributes:
        positions: in the coordinates of the measurements.
        metres: the same in the model's metres, which differ only if those were degrees.
        rows: each one's row among the given positions, if there were any.
        mean_gap_m: the mean distance to the nearest measurement, before and after.
    """

    positions: Float[np.ndarray, "count 3"]
    metres: Float[np.ndarray, "count 3"]
    in_degrees: bool
    rows: Int[np.ndarray, " count"] | None
    mean_gap_m: tuple[float, float]

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        before, after = self.mean_gap_m
        return f"<Plan: {len(self):,} positions, mean gap from {before:.3g} to {after:.3g} m>"

    def columns(self) -> dict[str, np.ndarray]:
        return place_columns(self.positions, self.in_degrees)

    def save(self, path: PathLike) -> None:
        """Write a CSV table, which `sample(at=)` reads."""
        save_columns(path, self.columns())


def plan(model: FittedSite, count: Any, *, among: Any = None) -> Plan:
    """See `Model.plan`."""
    count = whole_number("The count", checked_count(count), most=MOST_PLANNED)
    wanted = max(_SPOTS, 4 * count)
    if among is None:
        uniform = np.random.default_rng(0).random((4 * wanted, UNIFORMS_PER_POSITION))
        offered = model.region.draw(uniform)
    else:
        offered = checked_positions(among, model.layout, rig_check.usual_height(model))
        near, complaint = rig_check.on_site(offered, model)
        if not near.any():
            raise InputError(complaint)
    rows = _thinned(offered, wanted)
    spots, gaps = offered[rows], model.region.distances(offered[rows])
    fresh = np.flatnonzero(gaps > _SAME_PLACE_M)
    if len(fresh) < count:
        raise InputError(
            f"Only {len(fresh):,} distinct positions are left to measure, and the count is "
            f"{count:,}. Ask for fewer, or offer more (--among)."
        )
    weights = _worth(model, spots, gaps)
    chosen = _settled(spots, gaps, weights, _fill_gaps(spots, gaps, weights, fresh, count)[0])
    chosen, left = _fill_gaps(spots, gaps, weights, chosen, count)
    metres, layout = spots[chosen], model.layout
    return Plan(
        layout.as_coordinates(metres),
        metres,
        layout.projection_epsg is not None,
        None if among is None else rows[chosen],
        (float(gaps.mean()), float(left.mean())),
    )


def _worth(
    model: FittedSite, spots: Float[np.ndarray, "spots 3"], gaps: Float[np.ndarray, " spots"]
) -> Float[np.ndarray, " spots"]:
    """How much a gap matters at each spot.

    Any measurement tells of coverage, but only one with a path tells of beams and gain, and it
    tells more where the gain varies. Both are taken over about a gap, as the model knows no finer.
    """
    distances, near = KDTree(spots).query(spots, range(1, min(len(spots), _NEIGHBOURS) + 1))
    kernel = np.exp(-0.5 * (distances / (1.5 * np.median(gaps) + _SAME_PLACE_M)) ** 2)
    kernel /= kernel.sum(1, keepdims=True)
    runs = row_runs(len(spots), math.prod(model.channel_shape))
    drawn = [channels_at(model, spots[rows], 5, rows.start)[1].numpy(force=True) for rows in runs]
    levels = np.concatenate(drawn)[near]
    spread = np.sqrt(np.vecdot(kernel, (levels - np.vecdot(kernel, levels)[:, None]) ** 2))
    coverage = np.vecdot(kernel, model.generator.coverage_chance(spots)[near])
    return 1 + coverage * (1 + spread / (spread.mean() + 1e-6))


def _thinned(positions: Float[np.ndarray, "offered 3"], wanted: int) -> Int[np.ndarray, " kept"]:
    """One row for each occupied cube, of a size that leaves `wanted` to about twice as many.

    So a road that was logged every centimetre weighs no more than its area.
    """
    rows = np.sort(np.unique(positions, axis=0, return_index=True)[1])
    shifted = positions[rows] - positions.min(0)
    side = shifted.max() / np.sqrt(wanted)
    while len(rows) > wanted:
        kept = np.sort(np.unique(shifted // side, axis=0, return_index=True)[1])
        if len(kept) >= wanted:
            return rows[kept]
        side /= 1.4
    return rows


def _fill_gaps(
    spots: Float[np.ndarray, "spots 3"],
    gaps: Float[np.ndarray, " spots"],
    weights: Float[np.ndarray, " spots"],
    allowed: Int[np.ndarray, " allowed"],
    count: int,
) -> tuple[Int[np.ndarray, " count"], Float[np.ndarray, " spots"]]:
    """In turn, the spot that most lowers the weighted sum of the gaps; and the gaps then left."""
    coordinates = np.ascontiguousarray((spots - spots.mean(0)).T)

    def narrowed(spot: int) -> np.ndarray:
        offsets = coordinates - coordinates[:, spot, None]
        return np.minimum(gaps, np.sqrt(np.einsum("as,as->s", offsets, offsets)))

    def change(spot: int) -> float:
        return float(weights @ (narrowed(spot) - gaps))

    # A spot's worth only falls as others are taken, so most never need a second look.
    queue = sorted((change(spot), spot) for spot in allowed.tolist())
    chosen: list[int] = []
    while len(chosen) < count:
        spot = heapq.heappop(queue)[1]
        entry = change(spot), spot
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(spot)
            gaps = narrowed(spot)
    return np.array(chosen), gaps


def _settled(
    spots: Float[np.ndarray, "spots 3"],
    gaps: Float[np.ndarray, " spots"],
    weights: Float[np.ndarray, " spots"],
    chosen: Int[np.ndarray, " count"],
) -> Int[np.ndarray, " count"]:
    """`chosen` after each has moved to the best spot nearby, now that the others are known."""
    chosen, tree = chosen.copy(), KDTree(spots)
    around = range(1, min(len(spots), 6 * len(spots) // len(chosen), _MOST_AROUND) + 1)
    for turn in range(_PASSES * len(chosen)):
        index = turn % len(chosen)
        near, others = tree.query(spots[chosen[index]], around)[1], np.delete(chosen, index)
        without = np.minimum(gaps[near], cdist(spots[near], spots[others]).min(1, initial=np.inf))
        # The outer spots only count as served: what they would serve in turn is not in view.
        inner = near[: -(-len(near) // 3)]
        inner = inner[(gaps[inner] > _SAME_PLACE_M) & ~np.isin(inner, others)]
        sums = np.minimum(without, cdist(spots[inner], spots[near])) @ weights[near]
        chosen[index] = inner[sums.argmin()]
    return chosen
