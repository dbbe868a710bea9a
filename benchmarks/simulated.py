"""Score the default generator on built-in sites with unusual hardware, as a mean over sites.

    python benchmarks/simulated.py [CASE ...] [--seeds 3]

Each case fits 100 channels without the base station's position, and is scored on 2,000 others.
Ports given as a table are put back in a row before scoring, one polarisation of them.
"""

import argparse
from dataclasses import replace

import numpy as np

import chanforge
from chanforge.radio.arrays import AntennaArray

LINE = AntennaArray.uniform((32,))
DUAL = AntennaArray(LINE.coordinates.repeat(2, 0), np.tile([0, 1], 32))
SHUFFLE = np.random.default_rng(0).permutation(32)
GAP = np.outer(np.arange(32) >= 16, [0, 1.3, 0])


def array_case(row=slice(None), alone=False, **site):
    """`row` selects the ports that are scored, in order. If `alone`, the fit sees only those."""

    def in_row(channel_set):
        channels = channel_set.channels[:, :, row]
        return replace(channel_set, channels=channels, tx_shape=site.get("tx", ()), bs_ports=None)

    def run(seed):
        measured = replace(chanforge.simulate(100, seed=seed, **site), bs_position=None)
        real = chanforge.simulate(2000, seed=seed, users_seed=1, **site)
        if alone:
            generated = chanforge.fit(in_row(measured), seed=seed).sample(at=real, seed=seed)
        else:
            model = chanforge.fit(measured, seed=seed, bs_ports=site.get("bs_ports"))
            generated = in_row(model.sample(at=real, seed=seed))
        figures = chanforge.evaluate(generated, in_row(real)).figures
        return {name: figures[name] for name in ("peak_exact", "peak_within_2", "detector_auc")}

    return run


def likeness(first, second):
    first, second = (h.reshape(len(h), -1) for h in (first, second))
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean(np.abs(np.vecdot(first, second) / norms) ** 2))


def ceiling(seed):
    measured, real = (
        chanforge.simulate(400, site="ceiling", seed=seed, users_seed=users) for users in (0, 1)
    )
    ours, nearest = (
        likeness(chanforge.fit(measured, method).sample(at=real.positions).channels, real.channels)
        for method in ("site", "nearest")
    )
    return {"likeness": ours, "nearest": nearest, "ratio": ours / nearest}


def rayleigh(seed):
    """The covariance's relative error, beside that of the 100 measurements' own."""
    rng = np.random.default_rng(seed)
    rx, tx = (
        rho ** np.abs(np.subtract.outer(range(n), range(n))) for n, rho in ((4, 0.5), (32, 0.8))
    )
    truth = np.kron(rx, tx)
    white = rng.standard_normal((100, 128, 2)) @ [1, 1j] / 2**0.5
    channels = (white @ np.linalg.cholesky(truth).T).reshape(-1, 4, 32)
    measured = chanforge.ChannelSet(channels, rng.uniform(0, 100, (100, 2)))
    generated = chanforge.fit(measured, seed=seed).sample(20_000).channels

    def error(channels):
        flat = channels.reshape(len(channels), -1)
        return np.linalg.norm(flat.T @ flat.conj() / len(flat) - truth) / np.linalg.norm(truth)

    return {"covariance_error": error(generated), "of_the_measurements": error(channels)}


CASES = {
    "plain": array_case(),
    "spacing-0.4": array_case(spacing=0.4),
    "spacing-0.6": array_case(spacing=0.6),
    "spacing-0.8": array_case(spacing=0.8),
    "tilted": array_case(bearing=35, tilt=15, roll=20),
    "dual-polarised": array_case(slice(0, None, 2), bs_ports=DUAL),
    "one-of-two-polarisations": array_case(slice(0, None, 2), alone=True, bs_ports=DUAL),
    "two-panels": array_case(bs_ports=AntennaArray(LINE.coordinates + GAP, LINE.polarisations)),
    "shuffled-ports": array_case(
        SHUFFLE.argsort(), bs_ports=AntennaArray(LINE.coordinates[SHUFFLE], LINE.polarisations)
    ),
    "planar": array_case(tx=(4, 8)),
    "planar-tilted": array_case(tx=(4, 8), bearing=35, tilt=15),
    "ceiling": ceiling,
    "rayleigh": rayleigh,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.cases:
        runs = [CASES[name](seed) for seed in range(args.seeds)]
        means = (f"{figure}={np.mean([run[figure] for run in runs]):.3f}" for figure in runs[0])
        print(name, *means, flush=True)


if __name__ == "__main__":
    main()
