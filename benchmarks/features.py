"""Time each feature on small and large simulated inputs, and say how time and memory grow.

    python benchmarks/features.py [NAME ...] [--sweep users] [--long] [--json FILE]

A NAME selects the features that start with it. Run it on an idle Linux or macOS machine.

Each sweep changes one dimension of the input. Every size goes through the Python API in a fresh
process, where imports and the making of inputs are not timed, and memory is the rise in the peak,
inputs included. A small and a large size also go through the command line, where time and memory
are those of the whole command. `--long` adds the command on the largest size of every sweep,
`check` on 100,000 users and on 1,024 subcarriers, and `compression` on 128, which takes 6 GB.

Networks train for 20 steps only: a step costs the same however many there are, and the full number
would hide how the rest grows. `demo` runs as users run it.
"""

import argparse
import json
import logging
import math
import multiprocessing
import os
import resource
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import chanforge

STEPS = 20
TIME_TARGET, MEMORY_TARGET = 12, 10
# Wall and CPU seconds, and MB. Less is mostly noise, and counts as this when growth is worked out.
LEAST = (0.01, 0.01, 5.0)
# An API call quicker than this is timed again, and the best of its runs counts.
QUICK_S, QUICK_RUNS = 0.5, 3
MB_PER_UNIT = 1e-6 if sys.platform == "darwin" else 1024e-6


class Size(NamedTuple):
    """For double RIS, `users` counts cases, and the second surface has `tx` elements."""

    users: int = 100
    rx: int = 4
    tx: int = 32
    subcarriers: int = 1

    def __str__(self) -> str:
        return "x".join(map(str, self))


SWEEPS = {
    "users": [Size(users) for users in (100, 10_000, 100_000)],
    "antennas": [Size(300, rx, tx) for rx, tx in ((1, 8), (4, 64), (16, 256))],
    "subcarriers": [Size(subcarriers=count) for count in (1, 128, 1024)],
}
# CRNet's weights grow as the square of a channel's entries, and it refuses more than these.
COMPRESSION_SWEEPS = SWEEPS | {
    "subcarriers": [Size(subcarriers=count) for count in (1, 4, 32, 128)]
}
ONCE = {"once": [Size()]}
USERS = {"users": [Size(users) for users in (100, 1000, 10_000)]}
MOTION = {"speed": 8.3, "interval": 0.0025}


@dataclass(frozen=True)
class Inputs:
    """The files of one size, each made when it is first asked for."""

    folder: Path
    size: Size

    def __getitem__(self, name: str) -> Path:
        path = self.folder / f"{self.size}-{name}"
        if name in MAKERS and not path.exists():
            MAKERS[name](self).save(path)
        return path

    def load(self, name: str = "site.npz") -> Any:
        return chanforge.load(self[name])

    def model(self) -> Any:
        return chanforge.load_model(self["model.safetensors"])

    def simulate(self, **changes: Any) -> Any:
        users, rx, tx, subcarriers = self.size
        band = {"subcarriers": subcarriers, "subcarrier_spacing_hz": 120e3}
        return chanforge.simulate(**{"count": users, "rx": rx, "tx": tx} | band | changes)

    def simulate_room(self) -> Any:
        antennas = self.size.rx * self.size.tx
        return self.simulate(site="ceiling", antennas=antennas, rx=None, tx=None)

    def simulate_ris(self) -> Any:
        cases, antennas, elements, _ = self.size
        return ris().simulate(cases, antennas=antennas, m2=elements)


def ris_sweeps(*cases: int) -> dict[str, list[Size]]:
    return {
        "users": [Size(count, 4, 16) for count in cases],
        "antennas": [Size(cases[0], rx, tx) for rx, tx in ((1, 8), (4, 16), (4, 128))],
    }


def convert(path: Path, out: Path) -> None:
    chanforge.load(path).save(out)


def ris() -> Any:
    return import_module("chanforge.ris")


MAKERS: dict[str, Callable[[Inputs], Any]] = {
    "site.npz": Inputs.simulate,
    "site.mat": Inputs.load,
    "site.h5": Inputs.load,
    "few.npz": lambda i: i.simulate(count=50, users_seed=2),
    "test.npz": lambda i: i.simulate(count=100, users_seed=1),
    "other-site.npz": lambda i: i.simulate(count=None, at=i.load(), seed=1),
    "model.safetensors": lambda i: chanforge.fit(i.load("few.npz"), steps=STEPS),
    "room.npz": Inputs.simulate_room,
    "room.safetensors": lambda i: chanforge.fit(i.load("room.npz")),
    "ris.npz": Inputs.simulate_ris,
    "ris.safetensors": lambda i: ris().fit(ris().load(i["ris.npz"])[:100], steps=STEPS),
}


class Feature(NamedTuple):
    """`call` loads the inputs and returns what is timed. In `command`, @ marks a file's name.

    Without `--long`, the sizes `long_only` are left out, and the command takes the largest size of
    the sweep `by_command` alone.
    """

    call: Callable[[Inputs], Callable[[], object]] | None
    command: str = ""
    sweeps: dict[str, list[Size]] = SWEEPS
    by_command: str = "users"
    long_only: tuple[Size, ...] = ()


def file_features(suffix: str) -> dict[str, Feature]:
    site, out = f"site.{suffix}", f"out.{suffix}"
    return {
        f"load-{suffix}": Feature(lambda i: partial(chanforge.load, i[site])),
        f"save-{suffix}": Feature(lambda i: partial(i.load().save, i[out])),
        f"inspect-{suffix}": Feature(
            lambda i: partial(chanforge.inspect, i[site]), f"inspect @{site}"
        ),
        f"convert-{suffix}": Feature(
            lambda i: partial(convert, i[site], i[out]), f"convert @{site} @{out}"
        ),
    }


def task_feature(task: str) -> Feature:
    return Feature(
        lambda i: partial(chanforge.train_task, task, i.load(), i.load("test.npz"), steps=STEPS),
        f"task {task} --train @site.npz --test @test.npz --steps {STEPS}",
    )


FEATURES = {
    "help": Feature(None, "--help", ONCE),
    **file_features("npz"),
    **file_features("mat"),
    **file_features("h5"),
    "split": Feature(
        lambda i: partial(chanforge.split, i.load(), 50),
        "split @site.npz @out.npz @out-test.npz --count 50",
    ),
    "simulate": Feature(
        lambda i: i.simulate,
        "simulate --count {users} --rx {rx} --tx {tx} --subcarriers {subcarriers} --out @out.npz",
    ),
    "fit": Feature(
        lambda i: partial(chanforge.fit, i.load(), steps=STEPS),
        f"fit @site.npz --steps {STEPS} --out @out.safetensors",
        by_command="antennas",
    ),
    "sample": Feature(
        lambda i: partial(i.model().sample, i.size.users),
        "sample @model.safetensors --count {users} --out @out.npz",
    ),
    "other-rig": Feature(
        lambda i: partial(i.model().sample, i.size.users, tx=2 * i.size.tx),
        "sample @model.safetensors --count {users} --tx 64 --out @out.npz",
    ),
    # Ten routes, so that the users' sweep is one of snapshots.
    "routes": Feature(
        lambda i: partial(i.model().sample, 10, snapshots=i.size.users // 10, **MOTION),
        "sample @model.safetensors --count 1 --speed 8.3 --snapshots {users} --interval 0.0025 "
        "--out @out.npz",
    ),
    "mean": Feature(
        lambda i: partial(i.model().sample, at=i.load().positions, mean=True),
        "sample @model.safetensors --at @site.npz --mean --out @out.npz",
        USERS,
    ),
    "export": Feature(
        lambda i: partial(i.model().export, i["out.npz"], i.size.users),
        "export @model.safetensors --count {users} --as paths --out @out.npz",
        {"users": SWEEPS["users"]},
    ),
    "locate": Feature(
        lambda i: partial(i.model().locate, i.load()),
        "locate @model.safetensors @site.npz --out @out.csv",
        USERS,
    ),
    "map": Feature(
        lambda i: partial(i.model().plot, i["out.png"]),
        "map @model.safetensors --out @out.png",
        ONCE,
    ),
    "plan": Feature(
        lambda i: partial(i.model().plan, 100),
        "plan @model.safetensors --count 100 --out @out.csv",
        ONCE,
    ),
    "fit-no-beams": Feature(lambda i: partial(chanforge.fit, i.load("room.npz"))),
    "sample-no-beams": Feature(
        lambda i: partial(chanforge.load_model(i["room.safetensors"]).sample, i.size.users)
    ),
    "predict": Feature(
        lambda i: partial(i.model().predict, i.load().positions),
        "predict @model.safetensors --at @site.npz --out @out.csv",
    ),
    "augment": Feature(
        lambda i: partial(chanforge.augment, i.load("few.npz"), i.size.users, steps=STEPS),
        f"augment @few.npz --count {{users}} --steps {STEPS} --out @out.npz",
    ),
    "evaluate": Feature(
        lambda i: partial(
            chanforge.evaluate, i.load("other-site.npz"), i.load(), i.load("few.npz")
        ),
        "evaluate @other-site.npz @site.npz --measured @few.npz --report @out.html",
    ),
    "check": Feature(
        lambda i: partial(chanforge.check, i.load(), steps=STEPS),
        f"check @site.npz --steps {STEPS} --report @out.html",
        by_command="antennas",
        long_only=(Size(100_000), Size(subcarriers=1024)),
    ),
    "demo": Feature(lambda i: partial(chanforge.demo, i["demo"]), "demo --out @demo", ONCE),
    "compression": task_feature("compression")._replace(
        sweeps=COMPRESSION_SWEEPS, long_only=(Size(subcarriers=128),)
    ),
    "alignment": task_feature("alignment"),
    "beam-prediction": task_feature("beam-prediction"),
    "ris-simulate": Feature(
        lambda i: i.simulate_ris,
        "ris simulate --count {users} --antennas {rx} --m2 {tx} --out @out.npz",
        ris_sweeps(100, 1000, 10_000),
    ),
    "ris-fit": Feature(
        lambda i: partial(ris().fit, ris().load(i["ris.npz"]), steps=STEPS),
        f"ris fit @ris.npz --steps {STEPS} --out @out.safetensors",
        ris_sweeps(100, 1000),
    ),
    "ris-estimate": Feature(
        lambda i: partial(
            ris().load_model(i["ris.safetensors"]).estimate, ris().load(i["ris.npz"])
        ),
        "ris estimate @ris.safetensors @ris.npz --out @out.npz",
        ris_sweeps(30, 300),
    ),
}


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(name: str, way: str, inputs: Inputs) -> list[str]:
    """Make the feature's files, and return the words of its command."""
    logging.disable()
    if way == "api":
        FEATURES[name].call(inputs)
    words = FEATURES[name].command.format(**inputs.size._asdict()).split()
    return [str(inputs[word[1:]]) if word.startswith("@") else word for word in words]


def time_call(name: str, inputs: Inputs) -> Cost:
    logging.disable()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call = FEATURES[name].call(inputs)
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Cost(
        wall, cpu, MB_PER_UNIT * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak)
    )


def time_command(words: list[str]) -> Cost:
    """A child's peak memory starts from its parent's, so this process must stay small."""
    command = [sys.executable, "-m", "chanforge", *words]
    silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    start = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(sys.executable, command, os.environ, file_actions=silence), 0
    )
    if status:
        sys.exit(f"This failed: {shlex.join(command)}")
    wall = time.perf_counter() - start
    return Cost(wall, usage.ru_utime + usage.ru_stime, MB_PER_UNIT * usage.ru_maxrss)


def worst_growth(sizes: list[Size], readings: list[float], least: float) -> float:
    """The steepest step between sizes, as the factor that ten times the input would cost."""
    points = [
        (math.prod(size), max(value, least)) for size, value in zip(sizes, readings, strict=True)
    ]
    return max(10 ** math.log(b / a, large / small) for (small, a), (large, b) in pairwise(points))


@cache
def measure(name: str, way: str, inputs: Inputs) -> Cost:
    words = in_fresh_process(prepare, name, way, inputs)
    cost = in_fresh_process(time_call, name, inputs) if way == "api" else time_command(words)
    if way == "api" and cost.wall_s < QUICK_S:
        cost = min(
            cost, *(in_fresh_process(time_call, name, inputs) for _ in range(QUICK_RUNS - 1))
        )
    figures = "{:8.3f} s {:8.3f} s CPU {:6.0f} MB".format(*cost)
    print(f"{name:16}{way:8}{inputs.size!s:16}{figures}", flush=True)
    return cost


def run_sweep(name: str, sweep: str, folder: Path, long: bool) -> dict[str, Any]:
    feature, result = FEATURES[name], dict[str, Any](feature=name, sweep=sweep)
    sizes = [size for size in feature.sweeps[sweep] if long or size not in feature.long_only]
    ways = {"api": sizes if feature.call else [], "command": []}
    if feature.command:
        small = next(iter(feature.sweeps.values()))[0]
        ways["command"] = [small, sizes[-1]] if long or sweep == feature.by_command else [small]
    for way, timed in ways.items():
        result[way] = {
            str(size): measure(name, way, Inputs(folder, size))._asdict() for size in timed
        }
    if len(sizes) > 1:
        costs = [measure(name, "api", Inputs(folder, size)) for size in sizes]
        wall, cpu, memory = map(partial(worst_growth, sizes), zip(*costs, strict=True), LEAST)
        met = wall <= TIME_TARGET and memory <= MEMORY_TARGET
        result |= {"growth": {"wall": wall, "cpu": cpu, "memory": memory}, "met": met}
        print(
            f"  Ten times the {sweep}: time ×{wall:.1f} (CPU ×{cpu:.1f}; target {TIME_TARGET}), "
            f"memory ×{memory:.1f} (target {MEMORY_TARGET}): {'met' if met else 'MISSED'}",
            flush=True,
        )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME", help=", ".join(FEATURES))
    parser.add_argument("--sweep", choices=SWEEPS, help="run this sweep alone")
    parser.add_argument("--long", action="store_true", help="add the slowest cases")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    names = [name for name in FEATURES if name.startswith(tuple(arguments.names))]
    if not names:
        parser.error(f"no such feature. Choose from: {', '.join(FEATURES)}")

    # Each fresh process is forked from one that has imported the whole package and done no work.
    package = Path(chanforge.__file__).parent
    files = (path.relative_to(package.parent) for path in package.rglob("[a-z]*.py"))
    modules = [".".join(file.with_suffix("").parts) for file in files]
    multiprocessing.set_forkserver_preload(modules)
    print("Sizes are users x rx x tx x subcarriers.\n")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            for sweep in FEATURES[name].sweeps:
                if arguments.sweep in (None, sweep):
                    results.append(run_sweep(name, sweep, Path(folder), arguments.long))
                    if arguments.json:
                        arguments.json.write_text(json.dumps(results, indent=2))
    missed = [f"{r['feature']} ({r['sweep']})" for r in results if r.get("met") is False]
    print(f"Missed: {', '.join(missed) or 'nothing'}.")


if __name__ == "__main__":
    main()
