"""Rays in a made-up map, by Sionna RT: python -m pretraining.tracing FOLDER FIRST_SEED COUNT"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import mitsuba
import numpy as np
from jaxtyping import Bool, Float
from sionna import rt

from pretraining.maps import KINDS, Map

_LIGHT = 299_792_458.0
_RAYS = 16
_USERS_AT_ONCE = 250
_MAST_TRIALS = 10


class Cell(NamedTuple):
    mast: Float[np.ndarray, "3"]
    bearing_deg: float
    users: Float[np.ndarray, "users 3"]


def traced_site(seed: int, users: int, dense: bool) -> dict[str, np.ndarray] | None:
    """The strongest rays of each user. None if the map has no room for a cell.

    If `dense`, the users crowd into one part of the cell, as in a campaign of thousands.
    """
    rng = np.random.default_rng(seed)
    kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
    made = kind(rng)
    # Half of the sites are in the band where most measurements are.
    carrier_hz = 1e9 * np.exp(rng.uniform(*np.log((2, 6) if rng.random() < 0.5 else (0.7, 60))))
    scene = _scene(made, carrier_hz, rng)
    indoors = made.half_sides is not None
    cell = (_indoor_cell if indoors else _outdoor_cell)(
        scene, made, users * (12 if dense else 1), rng
    )
    if cell is None:
        return None
    if dense:
        nearest = np.argsort(np.linalg.norm(cell.users - cell.users[0], axis=1))
        cell = cell._replace(users=cell.users[rng.permutation(nearest[:users])])
    scene.add(rt.Transmitter("station", cell.mast.tolist()))
    effects = {
        "max_depth": int(rng.choice([3, 4])) - indoors,
        "diffraction": bool(rng.random() < (0.4 if indoors else 0.85)),
        "refraction": kind.__name__ == "office",
        "samples_per_src": 5000 if indoors else 40_000,
    }
    effects["max_depth"] += 2 * effects["refraction"]
    runs = np.array_split(cell.users, -(-users // _USERS_AT_ONCE))
    jones, lengths, angles = map(
        np.concatenate, zip(*(_rays(scene, run, effects) for run in runs), strict=True)
    )
    return {
        "kind": np.array(kind.__name__),
        "jones": jones.astype(np.complex64),
        "lengths": lengths.astype(np.float32),
        "angles": angles.astype(np.float32),
        "positions": cell.users,
        "bs_position": cell.mast,
        "bs_azimuth_deg": np.array(cell.bearing_deg),
        "carrier_hz": np.array(carrier_hz),
    }


def _scene(made: Map, carrier_hz: float, rng: np.random.Generator) -> rt.Scene:
    scene = rt.load_scene()
    scene.frequency = carrier_hz
    scene.tx_array = scene.rx_array = rt.PlanarArray(
        num_rows=1, num_cols=1, pattern="iso", polarization="VH"
    )
    # From plasterboard to marble, in ITU-R P.2040's Table 3.
    material = rt.RadioMaterial(
        "walls",
        thickness=rng.uniform(0.08, 0.3),
        relative_permittivity=rng.uniform(2.7, 7.5),
        conductivity=rng.uniform(0.005, 0.05) * (carrier_hz / 1e9) ** 0.8,
    )
    # Triangles must share their corners, or the tracer finds no wedge between them.
    corners, faces = np.unique(np.concatenate(made.triangles).round(3), axis=0, return_inverse=True)
    with tempfile.NamedTemporaryFile("w", suffix=".obj") as mesh:
        np.savetxt(mesh, corners, "v %.3f %.3f %.3f")
        np.savetxt(mesh, 1 + faces.reshape(-1, 3), "f %d %d %d")
        mesh.flush()
        scene.edit(add=rt.SceneObject(fname=mesh.name, name="map", radio_material=material))
    return scene


def _outdoor_cell(scene: rt.Scene, _: Map, users: int, rng: np.random.Generator) -> Cell | None:
    """Masts are put where they see much, so this is one of the better of a few."""
    is_low, half_angle = rng.random() < 0.25, (65 if rng.random() < 0.82 else 180)
    reach = rng.uniform(60, 200) if is_low else rng.uniform(130, 320)
    heights = (1.5, 1.5) if rng.random() < 0.7 else (1.0, 2.0)
    cells = []
    for spot in rng.uniform(-150, 150, (_MAST_TRIALS, 3)):
        roof = 999 - _free_run(scene, np.array([[*spot[:2], 999]]), np.array([0, 0, -1]))[0]
        if roof > (1 if is_low else 60):
            continue
        spot[2] = (
            rng.uniform(3, 10) if is_low else max(roof + rng.uniform(2, 6), rng.uniform(10, 32))
        )
        bearing = rng.uniform(-180, 180)
        ranges = np.sqrt(rng.uniform((reach / 15) ** 2, reach**2, 12 * users))
        ground = ranges * np.exp(
            1j * np.radians(bearing + rng.uniform(-1, 1, len(ranges)) * half_angle)
        )
        places = np.column_stack(
            [spot[0] + ground.real, spot[1] + ground.imag, rng.uniform(*heights, len(ground))]
        )
        places = places[np.isinf(_free_run(scene, places, np.array([0, 0, 1])))][:users]
        if len(places) == users:
            cells.append(Cell(spot, bearing, places))
    cells.sort(key=lambda cell: -_in_sight(scene, cell).mean())
    return cells[rng.integers((len(cells) + 1) // 2)] if cells else None


def _indoor_cell(scene: rt.Scene, made: Map, users: int, rng: np.random.Generator) -> Cell | None:
    assert made.half_sides is not None
    ground = rng.uniform(-1, 1, (6 * users, 2)) * (made.half_sides - 0.3)
    places = np.column_stack([ground, rng.choice(made.floors, len(ground)) + rng.uniform(0.5, 1.6)])
    headroom = _free_run(scene, places, np.array([0, 0, 1]))
    places = places[headroom + places[:, 2] % made.ceiling > made.ceiling - 0.01]
    if len(places) <= users:
        return None
    mast = np.array(
        [*places[-1, :2], rng.choice(made.floors) + made.ceiling * rng.uniform(0.6, 0.95)]
    )
    return Cell(mast, float(np.degrees(np.arctan2(-mast[1], -mast[0]))), places[:users])


def _in_sight(scene: rt.Scene, cell: Cell) -> Bool[np.ndarray, " users"]:
    offsets = cell.mast - cell.users
    distances = np.linalg.norm(offsets, axis=1)
    return _free_run(scene, cell.users, offsets / distances[:, None]) > distances


def _free_run(scene: rt.Scene, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The distance to the first surface, which is infinite where there is none."""
    parts = (
        np.ascontiguousarray(p.T, np.float32) for p in np.broadcast_arrays(origins, directions)
    )
    ray = mitsuba.Ray3f(mitsuba.Point3f(next(parts)), mitsuba.Vector3f(next(parts)))
    return np.array(scene.mi_scene.ray_intersect(ray).t)


def _rays(scene: rt.Scene, users: np.ndarray, effects: dict) -> tuple[np.ndarray, ...]:
    """Polarisation matrices, lengths, and azimuth and zenith at the station and at the user."""
    for name in list(scene.receivers):
        scene.remove(name)
    scene.add([rt.Receiver(f"user-{n}", place.tolist()) for n, place in enumerate(users)])
    found = rt.PathSolver()(scene, **effects)
    lengths = _LIGHT * np.array(found.tau)[:, 0].clip(0)
    jones = np.moveaxis((np.array(found.a[0]) + 1j * np.array(found.a[1]))[:, :, 0], 3, 1)
    jones = np.nan_to_num(jones) * (lengths > 0)[..., None, None]
    angles = np.stack([found.phi_t, found.theta_t, found.phi_r, found.theta_r], -1)[:, 0]
    parts = [
        np.pad(part, [(0, 0), (0, _RAYS)] + [(0, 0)] * (part.ndim - 2))
        for part in (jones, lengths, angles)
    ]
    strongest = np.argsort(-(abs(parts[0]) ** 2).sum((2, 3)), axis=1)[:, :_RAYS]
    return tuple(part[np.arange(len(users))[:, None], strongest] for part in parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--users", type=int, default=500)
    parser.add_argument("--dense", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for seed in range(args.first_seed, args.first_seed + args.count):
        path = args.folder / f"site-{seed}.npz"
        if not path.exists() and (site := traced_site(seed, args.users, args.dense)) is not None:
            np.savez(path, allow_pickle=False, **site)
            covered = (site["lengths"][:, 0] > 0).mean()
            print(path, site["kind"], f"{covered:.0%} covered", flush=True)


if __name__ == "__main__":
    main()
