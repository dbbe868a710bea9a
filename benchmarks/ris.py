"""The figures in docs/ris.md that `chanforge reproduce ris-figure-4` doesn't give.

python benchmarks/ris.py DIR [PART ...] reuses the models that `reproduce` left in DIR.
"""

import sys
import time
from pathlib import Path

import numpy as np

from chanforge import ris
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


def error(model, truth, **observation):
    return ris.nmse_db(model.estimate(ris.observe(truth, **observation)).channels, truth)


def show(label, values):
    print(f"{label}: {' / '.join(f'{value:.2f}' for value in values)}", flush=True)


def partial(study):
    """NMSE at SNR 0 / 10 / 20 dB after learning from observations alone."""
    files = [ris.simulate(1000, snr=20, seed=seed).without_channels() for seed in (2, 3)]
    truth = study.tested().channels
    for method, steps in (("bayes", None), ("cdm", 500)):
        model = ris.fit(files, method, steps=steps)
        show(method, [error(model, truth, snr=snr) for snr in SNRS])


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


def speed(study):
    """The default, by the clock / by processor time."""
    training, cases = ris.simulate(2000), study.tested()

    def now():
        return np.array([time.perf_counter(), time.process_time()])

    start, model, fitted = now(), ris.fit(training), now()
    model.estimate(cases)
    show("cases a second", len(cases) / (now() - fitted))
    show("seconds to fit", fitted - start)


if __name__ == "__main__":
    cache = make_folder(Path(sys.argv[1]) / "cache")
    small = double_ris.SurfaceStudy(cache, 16, double_ris.SIZES["quick"][16])
    for part in (statistics, partial, masks, pilots, samplers, efficiency, calibration, speed):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            print(part.__doc__, flush=True)
            part(small)
