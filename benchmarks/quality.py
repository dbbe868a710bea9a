"""Score the default generator on the reference sites, clean and spoiled, as a mean over seeds.

    python benchmarks/quality.py REFERENCE [CASE ...] [--method NAME] [--seeds 3] [--held-out]

REFERENCE is the folder that holds score.py, indoor.py, rays.py and data/. With --held-out, figures
come from pool rows that the fit didn't see, and the test sets stay untouched: use that for tuning.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import chanforge
from chanforge import ChannelSet

# Spoils measurements, and says how to undo on generated channels what must be carried over.
Spoil = Callable[[ChannelSet, np.random.Generator], tuple[ChannelSet, np.ndarray | float]]


def as_measured(measured, rng):
    return measured, 1.0


def no_station(measured, rng):
    return replace(measured, bs_position=None), 1.0


def rough_positions(measured, rng):
    errors = rng.normal(0, 3, measured.positions.shape) * [1, 1, 0]
    return replace(measured, positions=measured.positions + errors), 1.0


def _with_noise(measured, power, rng):
    noise = rng.standard_normal((*measured.channels.shape, 2)) @ [1, 1j]
    deviation = np.sqrt(power / 10 / measured.channels[0].size / 2).reshape(-1, 1, 1)
    return replace(measured, channels=measured.channels + deviation * noise), 1.0


def noise_for_each(measured, rng):
    return _with_noise(measured, measured.power, rng)


def noise_floor(measured, rng):
    return _with_noise(measured, measured.power.mean(), rng)


def uncalibrated(measured, rng):
    phases = np.exp(2j * np.pi * rng.random(measured.channels.shape[2]))
    return replace(measured, channels=measured.channels * phases), phases.conj()


def raw_band(measured, rng):
    """A random timing offset in each snapshot."""
    tones = np.arange(measured.channels.shape[3])
    ramps = np.exp(2j * np.pi * rng.random((len(measured), 1, 1, 1)) * tones)
    return replace(measured, channels=measured.channels * ramps), 1.0


@dataclass(frozen=True)
class Case:
    site: str
    rows: int
    spoil: Spoil = as_measured
    split: str = "test"
    tables: tuple[str, ...] = ()
    snr: float | None = None


def room(site, rows, tables=("bs_ports",)):
    return Case(site, rows, tables=tables)


OF_MEAN = [
    f"{name}_of_mean"
    for name in ["similarity", "peak_exact", "beam_efficiency", "coverage_agreement"]
]
CASES = {
    "berlin-100": Case("berlin", 100),
    "berlin-100-ring": Case("berlin", 100, split="ring"),
    "berlin-500": Case("berlin", 500),
    "berlin-100-no-station": Case("berlin", 100, no_station),
    "berlin-100-ring-no-station": Case("berlin", 100, no_station, "ring"),
    "berlin-500-no-station": Case("berlin", 500, no_station),
    "rough-positions": Case("berlin", 100, rough_positions),
    "noise-for-each": Case("berlin", 100, noise_for_each, snr=10),
    "noise-floor": Case("berlin", 100, noise_floor),
    "uncalibrated": Case("berlin", 100, uncalibrated),
    "munich-200": Case("munich", 200),
    "munich-1000": Case("munich", 1000),
    "munich-12000": Case("munich", 12000),
    "indianapolis-200": Case("indianapolis", 200),
    "indianapolis-1000": Case("indianapolis", 1000),
    "wide-1000": Case("munich-wide", 1000),
    "wide-1000-timing": Case("munich-wide", 1000, raw_band),
    "hall-100": room("hall", 100),
    "lab-100": room("lab", 100),
    "hall-20": room("hall", 20),
    "lab-20": room("lab", 20),
    "hall-100-no-table": room("hall", 100, ()),
    "lab-100-no-table": room("lab", 100, ()),
    "leuven-40": room("leuven", 40),
    "wifi-100": Case("wifi", 100),
    "nr-200": Case("nr", 200, tables=("bs_ports", "ue_ports")),
    "line-200": Case("line", 200),
    "sounder-200": Case("sounder", 200),
}


def site_folder(name, reference, written):
    """One of the reference's data sets, or a site that its scripts write."""
    folder = reference / "data" / name
    if not folder.exists() and not (folder := written / name).exists():
        rig = ["rays.py", reference.resolve() / "data" / "munich-rays", name]
        script, *arguments = ["indoor.py", name] if name in ("hall", "lab") else rig
        subprocess.run([sys.executable, reference / script, *arguments, folder], check=True)
    return folder


def run(case, site, method, seed, held_out, scorer):
    pool = chanforge.load(site / "pool.npz")
    rows, test = case.rows, chanforge.load(site / f"{case.split}.npz")
    if held_out:
        rows = min(rows, len(pool) * 2 // 3)
        test = pool[max(rows, len(pool) - len(test)) :]
    measured, undo = case.spoil(pool[:rows], np.random.default_rng(seed))
    settings = {name: site / f"{name}.csv" for name in case.tables}
    start = time.perf_counter()
    model = chanforge.fit(measured, method, seed=seed, snr=case.snr, **settings)
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        pool[:rows].save(Path(folder, "pool.npz"))
        test.save(Path(folder, "test.npz"))

        def scored(mean):
            generated = model.sample(at=test, seed=seed, mean=mean).channels * undo
            return scorer(Path(folder), generated.astype(np.complex64), "test", rows)

        of_mean = {f"{name}_of_mean": value for name, value in scored(True).items()}
        return scored(False) | {name: of_mean[name] for name in OF_MEAN} | {"fit_s": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--method", default="site")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--sites", type=Path, help="where written sites are kept")
    args = parser.parse_args()
    scorer = runpy.run_path(str(args.reference / "score.py"))["score"]
    scratch = tempfile.TemporaryDirectory()
    for name in args.cases:
        site = site_folder(CASES[name].site, args.reference, args.sites or Path(scratch.name))
        runs = [
            run(CASES[name], site, args.method, seed, args.held_out, scorer)
            for seed in range(args.seeds)
        ]
        means = (f"{figure}={np.mean([r[figure] for r in runs]):.3f}" for figure in runs[0])
        print(name, *means, flush=True)


if __name__ == "__main__":
    main()
