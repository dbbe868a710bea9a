"""Score other rigs and routes on the ray-traced reference site, as a mean over seeds.

    python benchmarks/rigs_and_routes.py REFERENCE [PART ...] [--method NAME] [--seeds 3]

REFERENCE is the folder that holds score.py, rays.py, routes.py and data/. Each model is fitted on
200 users of the `sounder` rig with default settings.
"""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np

import chanforge

MEASURED = 200
RIGS = ("sounder", "large", "line")
PARTS = (*RIGS, "snapshots", "short", "long")
SHOWN = ("beam_efficiency", "detector_auc", "coherence_distance", "gain_distance_db")


class Reference:
    def __init__(self, folder, sites):
        sys.path.insert(0, str(folder))
        self.rays, self.routes, self.scorer = map(import_module, ("rays", "routes", "score"))
        self.traced, self.sites = folder / "data" / "munich-rays", sites

    def site(self, rig):
        if not (self.sites / rig).exists():
            self.rays.write_site(self.traced, self.rays.RIGS[rig], self.sites / rig, 1000, 1500, 25)
        return self.sites / rig

    def scored(self, rig, generated):
        figures = self.scorer.score(self.site(rig), generated.channels, "test", MEASURED)
        return {name: figures[name] for name in SHOWN}

    def run(self, part, model, seed):
        if part in ("short", "long"):
            generated = model.sample(routes=self.routes.table(self.traced, part), seed=seed)
            rig = self.rays.RIGS["sounder"]
            return self.routes.score(self.traced, part, generated.channels, rig)
        test = chanforge.load(self.site(part if part in RIGS else "sounder") / "test.npz")
        if part == "snapshots":
            users = np.arange(len(test))
            routes = {"route": users, "time_s": 0.0 * users, "positions": test.positions}
            return self.scored("sounder", model.sample(routes=routes, seed=seed))
        hardware = {"tx": test.tx_shape, "rx": test.rx_shape}
        hardware["subcarrier_offsets_hz"] = test.subcarrier_offsets_hz
        return self.scored(part, model.sample(at=test, seed=seed, **hardware))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--method", default="site")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sites", type=Path, help="where each rig's true channels are kept")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reference = Reference(args.reference, args.sites or Path(scratch))
        measured = chanforge.load(reference.site("sounder") / "pool.npz")[:MEASURED]
        models = [chanforge.fit(measured, args.method, seed=seed) for seed in range(args.seeds)]
        for part in args.parts:
            runs = [reference.run(part, model, seed) for seed, model in enumerate(models)]
            means = (f"{figure}={np.mean([r[figure] for r in runs]):.3f}" for figure in runs[0])
            print(part, *means, flush=True)


if __name__ == "__main__":
    main()
