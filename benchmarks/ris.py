"""The figures in docs/ris.md that `chanforge reproduce ris-figure-4` doesn't give.

python benchmarks/ris.py DIR [PART ...] reuses the models that `reproduce` left in DIR, and keeps
its own there. Times are in processor seconds, so set OMP_NUM_THREADS=1 for those of one core.
"""

import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

from chanforge import ris
from chanforge.learning.digests import fingerprint
from chanforge.ris.system import end_to_end
from chanforge.workflows.experiments import double_ris
from chanforge.workflows.outputs import make_folder

SNRS = (0, 10, 20)
OTHER_SYSTEMS = (
    {"spacing": 0.125},
    {"spacing": 0.5},
    {"m1": "4x4", "m2": "4x4"},
    {"k_factor": 3},
    {"antenna_correlation": 0.9},
)
SPARSE_SYSTEMS = (
    {"paths": 2},
    {"paths": 4},
    {"paths": 3, "m1": "4x4", "m2": "4x4"},
    {"paths": 2, "diffuse": 0.1},
    {"paths": 2, "diffuse": 0.3, "spacing": 0.25},
)
UNLIKE_SYSTEMS = (
    {"spacing": 0.5},
    {"spacing": 0.3},
    {"m2": "4x4"},
    {"k_factor": 5},
    {"spacing": 0.5, "paths": 2},
)
# The system, training cases, training steps and test cases.
TIMED_SYSTEMS = (
    ({}, 400, 100, 512),
    ({"m2": 160}, 400, 100, 100),
    ({"m1": "16x16", "m2": "16x16"}, 100, 20, 8),
)


def default_model(study, system, count, steps=100):
    path = study.cache / f"benchmark-{fingerprint(system, count, steps)}.safetensors"
    if not path.exists():
        training, start = ris.simulate(count, **system), time.process_time()
        ris.fit(training, steps=steps).save(path)
        show(f"{system}, seconds to fit", [time.process_time() - start])
    return ris.load_model(path)


def real_and_expected(model, cases):
    result = model.estimate(cases)
    return ris.nmse_db(result.channels, cases.channels), 10 * np.log10(result.expected_nmse.mean())


def error(model, truth, **observation):
    return ris.nmse_db(model.estimate(ris.observe(truth, **observation)).channels, truth)


def show(label, values):
    print(f"{label}: {' / '.join(f'{value:.2f}' for value in values)}", flush=True)


def partial(study):
    """NMSE at SNR 0 / 10 / 20 dB after learning from observations alone."""
    files = [ris.simulate(1000, snr=20, seed=seed).without_channels() for seed in (2, 3)]
    truth = study.tested().channels
    model = ris.fit(files)
    show("bayes", [error(model, truth, snr=snr) for snr in SNRS])


def statistics(_):
    """NMSE at SNR 0 / 10 / 20 dB on other systems."""
    for system in OTHER_SYSTEMS:
        training, truth = ris.simulate(1000, **system), ris.simulate(100, seed=1, **system).channels
        for method in ("bayes", "lmmse"):
            model = ris.fit(training, method)
            show(f"{system}, {method}", [error(model, truth, snr=snr) for snr in SNRS])


def masks(study):
    """NMSE at 10 dB under regular / block masks."""
    truth = study.tested().channels[:100]
    for method in ("bayes", "cdm", "lmmse"):
        model = study.model(method)
        show(method, [error(model, truth, mask_pattern=kind) for kind in ("regular", "block")])


def pilots(study):
    """NMSE at 10 dB with 0 / 4 / 16 pilots."""
    truth = study.tested().channels[:50]
    for method in ("bayes", "cdm", "lmmse"):
        show(method, [error(study.model(method), truth, pilots=count) for count in (0, 4, 16)])


def samplers(study):
    """cdm at 10 dB: NMSE of the predicted mean / one sample / the average of four."""
    cases, model = study.tested()[:8], study.model("cdm")
    for options in ({"sampler": "paper"}, {}, {"guidance": 0.8}, {"guidance": 1.2}):
        result = model.estimate(cases, samples=4, **options)
        guesses = result.channels, result.samples[:, 0], result.samples.mean(1)
        show(options or "few-step", [ris.nmse_db(guess, cases.channels) for guess in guesses])


def efficiency(study):
    """At 0 dB and ρ = 0.5, bit/s/Hz from the estimate / perfect knowledge / random phases."""
    cases = ris.observe(study.tested().channels[:200], snr=0, mask_ratio=0.5)
    for method in ("bayes", "cdm", "lmmse", "zero-fill"):
        score = ris.evaluate(study.model(method).estimate(cases).channels, cases.channels)
        show(method, list(vars(score).values())[1:])


def calibration(study):
    """The default's expected NMSE / its real NMSE / their correlation over cases, in dB."""
    truth = study.tested().channels[:200]
    for snr in SNRS:
        result = study.model("bayes").estimate(ris.observe(truth, snr=snr))
        real = list(map(ris.nmse_db, result.channels[:, None], truth[:, None]))
        means = 10 * np.log10(result.expected_nmse.mean()), ris.nmse_db(result.channels, truth)
        show(f"{snr} dB", [*means, np.corrcoef(np.log(result.expected_nmse), real)[0, 1]])


def sparse(study):
    """At 20 dB, the default's NMSE / its expected NMSE / the NMSE of lmmse."""
    for system in ({"spacing": 0.5} | system for system in SPARSE_SYSTEMS):
        cases = ris.simulate(100, snr=20, seed=1, **system)
        linear = ris.fit(ris.simulate(300, **system), "lmmse").estimate(cases).channels
        figures = real_and_expected(default_model(study, system, 300), cases)
        show(system, [*figures, ris.nmse_db(linear, cases.channels)])


def mismatch(study):
    """The default model on other systems: its NMSE / its expected NMSE / that of zero-fill."""
    for system, count in product(UNLIKE_SYSTEMS, (30, 200)):
        cases = ris.simulate(count, seed=1, **system)
        figures = real_and_expected(study.model("bayes"), cases)
        show(f"{system}, {count} cases", [*figures, ris.nmse_db(cases.observed, cases.channels)])


def bits(study):
    """Received power in dB against free phases, from the search / from rounding."""
    truth = study.tested().channels[:200]
    free = ris.optimise_phases(truth)[:2]

    def power(phases):
        received = end_to_end(truth, *(surface[:, None] for surface in phases))
        return 20 * np.log10(np.linalg.norm(received, axis=2)).mean()

    for count in (1, 2, 3):
        step = 2 * np.pi / 2**count
        rounded = [step * np.rint(surface / step) for surface in free]
        searched = ris.optimise_phases(truth, bits=count)[:2]
        show(f"{count} bits", [power(phases) - power(free) for phases in (searched, rounded)])


def speed(study):
    """The default's cases a second, by the clock / by processor time / its NMSE."""

    def timed(label, model, cases):
        start = np.array([time.perf_counter(), time.process_time()])
        channels = model.estimate(cases).channels
        seconds = np.array([time.perf_counter(), time.process_time()]) - start
        show(label, [*(len(cases) / seconds), ris.nmse_db(channels, cases.channels)])

    for system, count, steps, tested in TIMED_SYSTEMS:
        model = default_model(study, system, count, steps)
        timed(system or "M = 16", model, ris.simulate(tested, seed=1, **system))
    large = double_ris.SurfaceStudy(study.cache, 64, double_ris.SIZES["quick"][64])
    for ratio in (0.2, 0.5):
        cases = ris.observe(large.tested().channels[:160], mask_ratio=ratio)
        timed(f"M = 64, mask ratio {ratio}", large.model("bayes"), cases)


if __name__ == "__main__":
    cache = make_folder(Path(sys.argv[1]) / "cache")
    small = double_ris.SurfaceStudy(cache, 16, double_ris.SIZES["quick"][16])
    diffuse = (statistics, partial, masks, pilots, samplers, efficiency, calibration)
    for part in (*diffuse, sparse, mismatch, bits, speed):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            print(part.__doc__, flush=True)
            part(small)
