"""Score the tasks on the ray-traced reference site, for each source of training channels.

    python benchmarks/tasks.py REFERENCE [STUDY ...] [--sources measured site paths pool]

REFERENCE is the folder that holds rays.py, routes.py and data/. `measured` is the first 200 users
of the pool, `site` and `paths` are those methods fitted on them, and `pool` is the true channels of
all 4,000. Each run prints one line of JSON.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

import chanforge

MEASURED, POOL, AUGMENTED, TESTED = 200, 4000, 10_000, 500
ROUTES = 2000
STUDIES = ("feedback", "beams", "prediction", "later_beams")
SOURCES = ("measured", "site", "paths", "pool")


class Reference:
    def __init__(self, folder, scratch, seed):
        sys.path.insert(0, str(folder))
        self.rays, self.routes = map(import_module, ("rays", "routes"))
        self.traced, self.scratch, self.seed = folder / "data" / "munich-rays", scratch, seed
        self.model = cache(self.model)

    def users(self, rig, name):
        site = self.scratch / rig
        if not site.exists():
            self.rays.write_site(self.traced, self.rays.RIGS[rig], site, POOL, 1500, 25)
        ports = {end: site / f"{end}.csv" for end in ("bs_ports", "ue_ports")}
        return replace(chanforge.load(site / f"{name}.npz"), **ports)

    def model(self, rig, method):
        return chanforge.fit(self.users(rig, "pool")[:MEASURED], method, seed=self.seed)

    def true_routes(self, kind, split="test", count=300):
        file = self.scratch / f"{kind}-{split}.npz"
        if not file.exists():
            rig = self.rays.RIGS["sounder"]
            self.routes.write_truth(self.traced, kind, rig, split, count, file)
        return chanforge.load(file)

    def generated_routes(self, kind, count, snapshots):
        motion = {"speed": self.routes.SPEED, "interval": self.routes.INTERVAL[kind]}
        model = self.model("sounder", "site")
        return model.sample(count, snapshots=snapshots, seed=self.seed, **motion)

    def static_sets(self, rig, source):
        train, test = self.users(rig, "pool"), self.users(rig, "test")
        if source != "pool":
            train = train[:MEASURED]
        if source in ("site", "paths"):
            generated = self.model(rig, source).sample(AUGMENTED - MEASURED, seed=self.seed)
            train = chanforge.ChannelSet.concatenate([train, generated])
        return train, test[np.flatnonzero(test.has_path)[:TESTED]]

    def feedback(self, source, args):
        train, test = self.static_sets("nr", source)
        for payload in args.payloads:
            yield "feedback", train, test, {"payload": payload, "rank": args.rank}

    def beams(self, source, args):
        yield "beam-prediction", *self.static_sets("sounder", source), {}

    def prediction(self, source, args):
        if source == "site":
            train = self.generated_routes("short", ROUTES, 16)
        elif source == "pool":
            train = self.true_routes("short", "pool", POOL)
        else:
            return
        yield "prediction", train, self.true_routes("short"), {"ahead": 2, "snr": 10}

    def later_beams(self, source, args):
        if source == "site":
            train = self.generated_routes("long", ROUTES, 40)
            for ahead in args.ahead:
                yield "beam-prediction", train, self.true_routes("long"), {"ahead": ahead}


def timed(task, train, test, settings, seed):
    start = time.process_time()
    model, figures = chanforge.train_task(task, train, test, seed=seed, **settings)
    figures["cpu_seconds"] = time.process_time() - start
    if task == "feedback":
        start = time.process_time()
        model.encode(test)
        figures["encoding_cpu_ms_a_user"] = 1e3 * (time.process_time() - start) / len(test)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("studies", nargs="*", default=STUDIES, help=", ".join(STUDIES))
    parser.add_argument("--sources", nargs="+", default=SOURCES, choices=SOURCES)
    parser.add_argument("--payloads", nargs="+", type=int, default=(34, 62, 111))
    parser.add_argument("--rank", type=int, default=1)
    parser.add_argument("--ahead", nargs="+", type=int, default=(1, 4, 10))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sites", type=Path, help="where the true channels are kept")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reference = Reference(args.reference, args.sites or Path(scratch), args.seed)
        for study in args.studies:
            for source in args.sources:
                for task, train, test, settings in getattr(reference, study)(source, args):
                    figures = timed(task, train, test, settings, args.seed)
                    run = {"task": task, "source": source} | settings
                    print(json.dumps(run | figures), flush=True)


if __name__ == "__main__":
    main()
