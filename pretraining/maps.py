"""Made-up maps: streets of several kinds, open ground, halls and buildings of several floors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from jaxtyping import Complex, Float
from scipy.spatial import Voronoi

# A convex outline on the ground, anticlockwise, as x + jy.
Outline = Complex[np.ndarray, " corners"]

TOWN_RADIUS_M = 430.0


@dataclass
class Map:
    """Triangles, and where a station and its users may be.

    Attributes:
        floors: the height of each floor that users stand on. Outdoors there is only the ground.
        half_sides: of the inside of a building, about the origin. None outdoors.
        ceiling: the height of each of its storeys.
    """

    triangles: list[np.ndarray] = field(default_factory=list)
    floors: tuple[float, ...] = (0.0,)
    half_sides: Float[np.ndarray, "2"] | None = None
    ceiling: float = np.inf

    def add_face(self, corners: np.ndarray, heights: np.ndarray | list[float] | float) -> None:
        points = np.column_stack([corners.real, corners.imag, heights + 0 * corners.real])
        self.triangles += [points[[0, n, n + 1]] for n in range(1, len(points) - 1)]

    def add_wall(self, start: complex, end: complex, bottom: float, top: float) -> None:
        self.add_face(np.array([start, end, end, start]), [bottom, bottom, top, top])

    def add_house(self, outline: Outline, eaves: float, roof: float = 0.0) -> None:
        """With a `roof`, four corners get a ridge along their first side, and others a peak."""
        for start, end in _sides(outline):
            self.add_wall(start, end, 0, eaves)
        if not roof:
            self.add_face(outline, eaves)
        elif len(outline) == 4:
            a, b, c, d = outline
            left, right, ridge = (a + d) / 2, (b + c) / 2, eaves + roof
            for corners in ([a, b, right, left], [c, d, left, right]):
                self.add_face(np.array(corners), [eaves, eaves, ridge, ridge])
            for corners in ([b, c, right], [d, a, left]):
                self.add_face(np.array(corners), [eaves, eaves, ridge])
        else:
            for start, end in _sides(outline):
                self.add_face(np.array([start, end, outline.mean()]), [eaves, eaves, eaves + roof])


def old_town(rng: np.random.Generator) -> Map:
    """Crooked, narrow streets between terraces, with squares."""
    pitch = rng.uniform(50, 115)
    centres = _grid(pitch, rng.uniform(0.6, 1))
    centres = centres + pitch * rng.uniform(0.08, 0.35) * _normal(rng, len(centres))
    return _town(_cells(centres), rng.uniform(6, 18), rng.uniform(12, 25), rng)


def boulevards(rng: np.random.Generator) -> Map:
    """Avenues that meet in a round place, crossed by ring roads."""
    spokes, hub = rng.integers(6, 14), rng.uniform(0, 150) * _normal(rng, 1)[0]
    turns = np.exp(2j * np.pi * (np.arange(spokes + 1) + 0.2 * rng.random()) / spokes)
    radii = rng.uniform(30, 120) + np.cumsum([0, *rng.uniform(45, 110, 9)])
    blocks = []
    for inner, outer in pairwise(radii):
        for first, last in pairwise(turns):
            cuts = np.linspace(first, last, 2 + int(outer * abs(last - first) / 130))
            blocks += [
                hub + np.array([inner * a, outer * a, outer * b, inner * b])
                for a, b in pairwise(cuts)
            ]
    return _town(blocks, rng.uniform(10, 28), rng.uniform(14, 27), rng)


def grid_town(rng: np.random.Generator) -> Map:
    """Straight streets, between blocks from low terraces to towers."""
    centres = _grid(rng.uniform(55, 130), rng.uniform(0.5, 1))
    height, variety = (
        (rng.uniform(9, 26), 0.2) if rng.random() < 0.6 else (rng.uniform(20, 45), 0.7)
    )
    return _town(_cells(centres + 0.01 * _normal(rng, len(centres))), 18, height, rng, variety)


def suburb(rng: np.random.Generator) -> Map:
    """Houses or slabs that stand alone."""
    pitch = rng.uniform(28, 85)
    centres = _grid(pitch, 1)
    centres = centres[(abs(centres) < 330) & (rng.random(len(centres)) < rng.uniform(0.4, 0.9))]
    return _detached(centres + 0.08 * pitch * _normal(rng, len(centres)), pitch / 2, rng)


def open_ground(rng: np.random.Generator) -> Map:
    centres = rng.uniform(80, 200) * _normal(rng, int(rng.integers(2, 25)))
    return _detached(centres, rng.uniform(8, 50), rng)


def hall(rng: np.random.Generator) -> Map:
    """One large room, with machines or racks in it."""
    half, height = rng.uniform([8, 5], [60, 35]), rng.uniform(3.5, 14)
    made = _shell(half, height, 1)
    for _ in range(rng.integers(0, 25)):
        centre = complex(*rng.uniform(-half, half))
        made.add_house(centre + _box(*rng.uniform(0.8, half / 2.5)), height * rng.uniform(0.2, 0.9))
    return made


def office(rng: np.random.Generator) -> Map:
    """Rooms on both sides of a corridor, on several floors."""
    half, height = rng.uniform([14, 6], [40, 14]), rng.uniform(2.8, 4)
    made = _shell(half, height, int(rng.integers(1, 5)))
    for floor in made.floors:
        for side in (-1j, 1j):
            ends = np.linspace(-half[0], half[0], rng.integers(3, 9))
            for start, end in pairwise(ends):
                made.add_wall(start + 1.3 * side, end - 1.2 + 1.3 * side, floor, floor + height)
            for end in ends[1:-1]:
                made.add_wall(end + 1.3 * side, end + half[1] * side, floor, floor + height)
    return made


# Each kind of map, and its share of the sites.
KINDS: dict[Callable[[np.random.Generator], Map], float] = {
    old_town: 0.38,
    boulevards: 0.17,
    grid_town: 0.2,
    suburb: 0.1,
    open_ground: 0.05,
    hall: 0.06,
    office: 0.04,
}


def _town(
    blocks: list[Outline],
    street: float,
    height: float,
    rng: np.random.Generator,
    variety: float = 0.2,
) -> Map:
    made = _ground()
    squares, courtyards, pitched = rng.uniform([-0.03, 0, -0.5], [0.25, 1, 1.2])
    frontage, street = rng.uniform(22, 70), street * rng.uniform(0.7, 1.3)
    for block in blocks:
        if abs(block.mean()) > TOWN_RADIUS_M or rng.random() < squares:
            continue
        if (outline := _inset(block, street / 2 * rng.lognormal(0, 0.3))) is None:
            continue
        eaves, yard = height * rng.lognormal(0, variety), _inset(outline, rng.uniform(10, 16))
        if yard is None or len(yard) != len(outline) or rng.random() > courtyards:
            houses = _sliced(outline, 1.5 * frontage)
        else:
            houses = _terraces(outline, yard, frontage)
        for house in houses:
            roof = rng.uniform(2, 6) * (rng.random() < pitched)
            # Fronts are never quite in line, which gives a street its edges.
            shift = 0.4 * _normal(rng, 1)[0]
            made.add_house(house + shift, eaves * rng.lognormal(0, variety), roof)
    return made


def _detached(centres: np.ndarray, size: float, rng: np.random.Generator) -> Map:
    made, disorder = _ground(), rng.choice([0.02, 0.2, 3])
    for centre in centres:
        outline = _box(*size * rng.uniform([0.7, 0.35], [1.4, 0.8]))
        outline *= np.exp(1j * disorder * rng.normal()) * 1j ** rng.integers(2)
        eaves = (2 + size / 3) * rng.lognormal(0, 0.35)
        made.add_house(centre + outline, eaves, 3.0 * (size < 25))
    return made


def _ground() -> Map:
    made = Map()
    made.add_face(_box(2400, 2400), 0.0)
    return made


def _shell(half: np.ndarray, height: float, storeys: int) -> Map:
    made = Map(floors=tuple(height * np.arange(storeys)), half_sides=half, ceiling=height)
    for level in range(storeys + 1):
        made.add_face(_box(*2 * half), level * height)
    for start, end in _sides(_box(*2 * half)):
        made.add_wall(start, end, 0, storeys * height)
    return made


def _terraces(outline: Outline, yard: Outline, frontage: float) -> Iterator[Outline]:
    yard = np.roll(
        yard, -np.argmin([abs(outline - np.roll(yard, -n)).sum() for n in range(len(yard))])
    )
    for front, back in zip(_sides(outline), _sides(yard), strict=True):
        count = 2 + int(abs(front[1] - front[0]) / frontage)
        fronts, backs = np.linspace(*front, count), np.linspace(*back, count)
        yield from np.column_stack([fronts[:-1], fronts[1:], backs[1:], backs[:-1]])


def _sliced(outline: Outline, frontage: float) -> Iterator[Outline]:
    """Halved across its longest side until the houses are narrow enough."""
    start, end = max(_sides(outline), key=lambda side: abs(side[1] - side[0]))
    if abs(end - start) <= frontage:
        yield outline
        return
    for way in (end - start, start - end):
        if (half := _clipped(outline, (start + end) / 2, way)) is not None:
            yield from _sliced(half, frontage)


def _inset(outline: Outline, depth: float) -> Outline | None:
    left: Outline | None = outline
    for start, end in _sides(outline):
        inward = 1j * (end - start) / abs(end - start)
        left = None if left is None else _clipped(left, start + depth * inward, inward)
    return left


def _clipped(outline: Outline, point: complex, normal: complex) -> Outline | None:
    """The part on the side of `normal` of a line through `point`. None if no house fits there."""
    kept = []
    for start, end in _sides(outline):
        before, after = (((corner - point) / normal).real for corner in (start, end))
        kept += [start] * bool(before >= 0)
        if before * after < 0:
            kept.append(start + (end - start) * before / (before - after))
    corners = np.array(kept)
    corners = corners[abs(corners - np.roll(corners, 1)) > 1]
    return corners if len(corners) > 2 else None


def _cells(centres: np.ndarray) -> list[Outline]:
    cells = Voronoi(np.column_stack([centres.real, centres.imag]))
    corners = cells.vertices @ [1, 1j]
    outlines = (corners[region] for region in cells.regions if region and -1 not in region)
    ordered = (each[np.argsort(np.angle(each - each.mean()))] for each in outlines)
    cleaned = (each[abs(each - np.roll(each, 1)) > 1] for each in ordered)
    return [each for each in cleaned if len(each) > 2 and abs(each).max() < 2 * TOWN_RADIUS_M]


def _grid(pitch: float, aspect: float) -> Complex[np.ndarray, " points"]:
    x, y = (np.arange(-700, 700, step) for step in (pitch, pitch * aspect))
    return (x[:, None] + 1j * y).ravel()


def _box(length: float, width: float) -> Outline:
    return (length * np.array([-1, 1, 1, -1]) + 1j * width * np.array([-1, -1, 1, 1])) / 2


def _sides(outline: Outline) -> Iterator[tuple[complex, complex]]:
    return zip(outline, np.roll(outline, -1), strict=True)


def _normal(rng: np.random.Generator, count: int) -> Complex[np.ndarray, " count"]:
    return rng.standard_normal((count, 2)) @ np.array([1, 1j])
