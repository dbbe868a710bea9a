"""Score the default over many ray-traced stations, with its diffusion and without.

    python benchmarks/sites.py REFERENCE [CASE ...] [--sites FOLDER] [--draws diffusion]

REFERENCE is the folder that holds cities.py, and by default its data/cities are scored. For
tuning, --sites takes a folder that `python -m pretraining.tracing ... --users 700` wrote.
"""

import argparse
import logging
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from chanforge.site.multipath.denoiser import Denoiser

CASES = ("sounder-100", "sounder-40", "sounder-200", "line-100", "nr-100")
# What stands in for the diffusion: each score by itself, or its most likely value.
SAMPLERS = {
    "diffusion": Denoiser.sample,
    "independent": lambda self, noise, context: noise,
    "none": lambda self, noise, context: 0 * noise,
}


def heard(site):
    """A made-up site with a receiver's limits: 140 dB of loss at 3.5 GHz, and 30 dB of range."""
    if "kind" not in site:
        return site
    powers = (np.abs(site["jones"]) ** 2).sum((2, 3)) / 2
    floor = 1e-14 * (3.5e9 / site["carrier_hz"]) ** 2
    kept = (powers.sum(1, keepdims=True) > floor) & (powers > powers[:, :1] / 1000)
    return site | {"lengths": site["lengths"] * kept}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, help="RIG-USERS, such as line-100")
    parser.add_argument("--sites", type=Path)
    parser.add_argument("--draws", choices=SAMPLERS, default="diffusion")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    sys.path.insert(0, str(args.reference))
    judge, Denoiser.sample = import_module("cities").judge, SAMPLERS[args.draws]
    files = sorted((args.sites or args.reference / "data" / "cities").glob("*.npz"))
    for case in args.cases:
        rig, _, users = case.partition("-")
        rows = {path.stem: judge(heard(dict(np.load(path))), rig, int(users)) for path in files}
        for row in rows.values():
            row["lead"] = row["efficiency"] - row["nearest_efficiency"]
        each = {name: [row[name] for row in rows.values()] for name in rows[files[0].stem]}
        print(case, *(f"{name}={np.mean(values):.3f}" for name, values in each.items()))
        worst = (name for name in ("lead", "other_rig") if name in each)
        print(
            "  worst:",
            *(f"{n}={min(each[n]):.3f} ({files[np.argmin(each[n])].stem})" for n in worst),
            flush=True,
        )


if __name__ == "__main__":
    main()
