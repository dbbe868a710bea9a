"""Time the default generator, beside the published U-Net, on 100 simulated 4×32 channels.

    python benchmarks/speed.py [--json]

Run it on an idle machine. The U-Nets are timed with 10 steps of flow matching, their fastest
published form, and barely trained, since their speed doesn't depend on their weights.
"""

import argparse
import json
import logging
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import chanforge
from chanforge.generators.registry import DEFAULT_METHOD
from chanforge.simulation.simulator import simulate
from chanforge.training.devices import choose_device

MEASURED = 100
ROUNDS = 3
# Channels in one timed call of each U-Net: several full passes, on a processor or a GPU.
UNET_CHANNELS = {"cpu": {"released": 32, "small": 1024}, "cuda": {"released": 4096, "small": 4096}}
OWN_CHANNELS = {"cpu": 90_000, "cuda": 1_000_000}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def generation_rates(models: dict[str, tuple[chanforge.Model, int]]) -> dict[str, float]:
    """Channels a second: the median of rounds in which the models take turns."""
    for model, _ in models.values():
        model.sample(2)
    rounds = [
        {name: n / seconds(partial(model.sample, n)) for name, (model, n) in models.items()}
        for _ in range(ROUNDS)
    ]
    return {name: statistics.median(rates[name] for rates in rounds) for name in models}


def whole_command(measured: chanforge.ChannelSet, options: list[str]) -> dict[str, float]:
    """Wall time and peak memory of `chanforge augment`, from the start of Python to its end."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "measured.npz"), Path(folder, "augmented.npz")
        measured.save(source)
        command = [sys.executable, "-m", "chanforge", "augment", source, "--out", out, *options]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        elapsed = time.perf_counter() - start
    if status:
        sys.exit("chanforge augment failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"augment_s": elapsed, "augment_peak_gb": peak_bytes / 1e9}


def measure(method: str, steps: int | None, count: int, device: str) -> dict[str, float]:
    measured = simulate(MEASURED)
    # First, while this process is small: a child's peak memory starts from its parent's.
    options = [f"--method={method}", f"--count={count}", f"--device={device}"]
    command = whole_command(measured, options + ([f"--steps={steps}"] if steps else []))

    fit = partial(chanforge.fit, measured, device=device)
    start = time.perf_counter()
    model = fit(method, steps=steps)
    fit_s = time.perf_counter() - start

    kind = torch.device(device).type
    unets = {
        size: (fit("flow", size=size, steps=1, batch=2), channels)
        for size, channels in UNET_CHANNELS[kind].items()
    }
    rates = generation_rates(
        {"own": (model, OWN_CHANNELS[kind] if method == DEFAULT_METHOD else 2048)} | unets
    )
    singles = [seconds(partial(model.sample, at=position)) for position in measured.positions[:21]]
    return {
        "fit_s": fit_s,
        "channels_per_s": rates["own"],
        "unet_15.6M_channels_per_s": rates["released"],
        "unet_62k_channels_per_s": rates["small"],
        "times_unet_15.6M": rates["own"] / rates["released"],
        "times_unet_62k": rates["own"] / rates["small"],
        "one_channel_ms": 1e3 * statistics.median(singles),
    } | command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--steps", type=int, help="training steps, for a shortened trial")
    parser.add_argument("--count", type=int, default=90_000, help="users that augment writes")
    parser.add_argument("--device")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("chanforge").setLevel(logging.ERROR)

    device = str(choose_device(arguments.device))
    figures = measure(arguments.method, arguments.steps, arguments.count, device)
    processor = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
    report = {
        "method": arguments.method,
        "machine": f"{platform.machine()}, {torch.get_num_threads()} threads, {processor}",
        "torch": torch.__version__,
        "augment_count": arguments.count,
    } | {name: float(f"{value:.3g}") for name, value in figures.items()}
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(f"{name:28}{value}" for name, value in report.items()))


if __name__ == "__main__":
    main()
