"""Score estimate, locate and plan on the reference sites.

    python benchmarks/uses.py REFERENCE PART [SITE ...] [--sites FOLDER] [--models FOLDER]

REFERENCE is the folder that holds pilots.py, score.py, rays.py, indoor.py and data/. PART is
estimate, speed, locate or plan. Sites are made in --sites unless they are there, and models and
their estimators are kept in --models.
"""

import argparse
import logging
import runpy
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import chanforge

MEASURED = {"berlin": 100, "sounder": 200, "hall": 100, "lab": 100}
SITES = {
    "estimate": ("berlin", "sounder"),
    "speed": ("berlin", "sounder"),
    "locate": ("sounder", "hall", "lab"),
    "plan": ("sounder",),
}
PILOTS = {
    "berlin": [{"snr": -10}, {"snr": 0}, {"snr": 10}, {"snr": 10, "ports": 0.5}],
    "sounder": [{"snr": 10, "tones": 8}, {"snr": -10, "ports": 0.25}],
}
SURVEYED = ("beam_efficiency", "gain_error_db", "coverage_agreement")


class Site:
    def __init__(self, name, args):
        self.name, self.args, self.folder = name, args, args.sites / name
        reference, python = args.reference, sys.executable
        if not self.folder.exists() and name == "berlin":
            self.folder = reference / "data" / name
        elif not self.folder.exists():
            rays = [python, reference / "rays.py", reference / "data" / "munich-rays"]
            maker = rays if name == "sounder" else [python, reference / "indoor.py"]
            subprocess.run([*maker, name, self.folder], check=True)
        self.pool, self.test = (chanforge.load(self.folder / f"{n}.npz") for n in ("pool", "test"))
        self.measured = self.pool[: MEASURED[name]]

    def model(self):
        path = self.args.models / f"{self.name}-{self.args.seed}.safetensors"
        if not path.exists():
            ports = (
                {"bs_ports": self.folder / "bs_ports.csv"} if self.name in ("hall", "lab") else {}
            )
            chanforge.fit(self.measured, seed=self.args.seed, **ports).save(path)
        return chanforge.load_model(path)


def estimate(site):
    pilots, model = import_module("pilots"), site.model()

    def scored(folder, observed, method="site"):
        result = model.estimate(observed, method=method)
        real = pilots.nmse_db(folder, result.channels)
        misfits = f", misfits {result.misfit_share:.0%}" if method == "site" else ""
        return f"{method} {real:.2f} (expects {result.expected_nmse_db:.2f}{misfits})"

    for case in PILOTS.get(site.name, [{"snr": 0}, {"snr": 10, "ports": 0.25}]):
        for error in (0, 3, np.inf):
            observed = pilots.observe(site.folder, **case, position_error=error)
            print(site.name, case, f"position error {error}:", scored(site.folder, observed))
        if site.args.baselines:
            print("   ", *(scored(site.folder, observed, method) for method in ("lmmse", "ls")))
    if site.name != "berlin":
        return
    other = site.args.reference / "data" / "munich"
    for case in [*PILOTS["berlin"], {"snr": 30}]:
        # Passed off as Berlin's, so that only the channels can give them away.
        foreign = pilots.observe(other, **case)
        observed = {name: foreign[name] for name in ("observed", "mask", "noise_variance")}
        placed = observed | {"positions": site.test.positions[: len(foreign["mask"])]}
        results = (scored(other, observed), scored(other, placed), scored(other, observed, "ls"))
        print("munich as berlin", case, "without and with positions:", *results)


def speed(site):
    model = site.model()
    observed = import_module("pilots").observe(site.folder, **PILOTS[site.name][0])
    repeats = 8 if site.name == "berlin" else 1
    names = ("observed", "mask", "noise_variance", "positions")
    arrays = [np.concatenate([observed[name]] * repeats) for name in names]
    for label, users in (("first call, 10 users", 10), ("all", len(arrays[0]))):
        wall, cpu = time.perf_counter(), time.process_time()
        model.estimate(*(array[:users] for array in arrays))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(
            f"{site.name}, {label}: {wall:.1f} s ({cpu:.1f} s of CPU), {users / wall:,.0f} a second"
        )


def locate(site):
    model, users = site.model(), site.test[site.test.has_path][:500]
    for ignore_gain in (False, True):
        start = time.process_time()
        found = model.locate(users, ignore_gain=ignore_gain)
        figures = found.summary() | {"error_90_m": np.quantile(found.errors_m, 0.9)}
        figures["cpu_s"] = time.process_time() - start
        print(site.name, f"{ignore_gain=}", *(f"{k}={v:.3g}" for k, v in figures.items()))
    if site.args.baselines:
        measured = site.measured[site.measured.has_path]
        for name, likeness in (("profile", profile_likeness), ("ports", port_likeness)):
            likest = measured.positions[likeness(users, measured).argmax(1)]
            errors = np.linalg.norm(likest - users.positions, axis=1)
            print(f"    likest measurement by {name}:", np.quantile(errors, (0.5, 0.9)).round(2))


def profile_likeness(*sets):
    """The cosine between amplitudes over angle and delay."""
    grids = (s.channels.reshape(len(s), -1, *s.tx_shape, s.channels.shape[3]) for s in sets)
    profiles = (np.linalg.norm(np.fft.fftn(g, axes=range(2, g.ndim)), axis=1) for g in grids)
    return 1 - cdist(*(profile.reshape(len(profile), -1) for profile in profiles), "cosine")


def port_likeness(*sets):
    """The cosine between the covariances of the base station's ports, which ignores timing."""
    looks = (
        s.channels.astype(complex).swapaxes(1, 2).reshape(len(s), s.channels.shape[2], -1)
        for s in sets
    )
    flat = ((h @ h.conj().mT).reshape(len(h), -1).view(float) for h in looks)
    return 1 - cdist(*flat, "cosine")


def plan(site):
    """100 random users, and 100 more chosen among the rest of the pool."""
    score, results = runpy.run_path(str(site.args.reference / "score.py"))["score"], {}
    for draw in range(site.args.seed, site.args.seed + 3):
        pool = site.pool[np.random.default_rng(draw).permutation(len(site.pool))]
        first = np.arange(100)
        planned = chanforge.fit(pool[first], seed=draw).plan(100, among=pool.positions)
        surveys = {"100 + 100 planned": np.r_[first, planned.rows]}
        if site.args.baselines:
            surveys["100 + 100 in gaps"] = np.r_[first, gap_filling(pool.positions, 100, 100)]
            surveys |= {f"{count} random": np.arange(count) for count in (300, 400)}
        for name, rows in surveys.items():
            generated = chanforge.fit(pool[rows], seed=draw).sample(at=site.test, seed=draw)
            figures = score(site.folder, generated.channels, "test", 100)
            results.setdefault(name, []).append([figures[each] for each in SURVEYED])
    for name, runs in results.items():
        print(name, dict(zip(SURVEYED, np.mean(runs, 0).round(3).tolist(), strict=True)), runs)


def gap_filling(positions, known, count):
    """In turn, the position that most lowers the mean distance of all to a measurement."""
    apart, chosen = cdist(positions, positions), []
    gaps = apart[:known].min(0)
    for _ in range(count):
        chosen.append(np.minimum(apart, gaps).sum(1).argmin())
        gaps = np.minimum(gaps, apart[chosen[-1]])
    return chosen


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("part", choices=list(SITES))
    parser.add_argument("names", nargs="*", metavar="site", help=", ".join(MEASURED))
    parser.add_argument("--sites", type=Path)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-baselines", dest="baselines", action="store_false")
    args = parser.parse_args()
    sys.path.insert(0, str(args.reference))
    logging.disable(logging.WARNING)
    part = {"estimate": estimate, "speed": speed, "locate": locate, "plan": plan}[args.part]
    with tempfile.TemporaryDirectory() as folder:
        args.sites, args.models = args.sites or Path(folder), args.models or Path(folder)
        for name in args.names or SITES[args.part]:
            part(Site(name, args))


if __name__ == "__main__":
    main()
