"""Time the default generator beside its peers, which take turns with it in one run.

    python benchmarks/speed.py [--cases narrowband wideband routes] [--site FOLDER] [--json]

narrowband  100 measured 4×32 channels, beside the published U-Net. It is timed with 10 steps of
            flow matching, its fastest published form, and barely trained, since its speed doesn't
            depend on its weights.
wideband    200 measured channels of a dual-polarised 4×32×52 rig, beside Sionna's TR 38.901 CDL and
            UMa on the same arrays and band. The limit is the last matrix product, of 24 paths.
routes      the same along routes of 16 snapshots, beside CDL with 16 time steps.

The last two need the `sionna` extra. Their site is the built-in one, or a folder with such a rig's
pool.npz, bs_ports.csv and ue_ports.csv. Run it on an idle machine.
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

import numpy as np
import torch

import chanforge
from chanforge.learning.devices import choose_device
from chanforge.methods import DEFAULT_METHOD
from chanforge.radio.ports import PortTable

CASES = ("narrowband", "wideband", "routes")
ROUNDS = 3
# Channels in one timed call of each U-Net: several full passes, on a processor or a GPU.
UNET_CHANNELS = {"cpu": {"released": 32, "small": 1024}, "cuda": {"released": 4096, "small": 4096}}
OWN_CHANNELS = {"cpu": 90_000, "cuda": 1_000_000}
WIDEBAND_CHANNELS = {"cpu": 8192, "cuda": 65_536}
# Sionna is timed at each of these batch sizes, and credited with its best.
SIONNA_BATCHES = {"cpu": (16, 64, 256), "cuda": (256, 1024, 4096)}
LIMIT_PATHS = 24
MOTION = {"speed": 8.3, "snapshots": 16, "interval": 0.0025}

# Work, and the number of channels that it makes.
Contender = tuple[Callable[[], object], int]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def rates(contenders: dict[str, Contender]) -> dict[str, float]:
    """Channels a second: the median of rounds in which all take turns, after one to warm up."""
    _, *rounds = [
        {name: channels / seconds(work) for name, (work, channels) in contenders.items()}
        for _ in range(1 + ROUNDS)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def timed_fit(measured: chanforge.ChannelSet, **options: object) -> tuple[chanforge.Model, float]:
    start = time.perf_counter()
    return chanforge.fit(measured, **options), time.perf_counter() - start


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


def narrowband(method: str, steps: int | None, count: int, device: str) -> dict[str, float]:
    measured = chanforge.simulate(100)
    # First, while this process is small: a child's peak memory starts from its parent's.
    options = [f"--method={method}", f"--count={count}", f"--device={device}"]
    command = whole_command(measured, options + ([f"--steps={steps}"] if steps else []))

    model, fit_s = timed_fit(measured, method=method, steps=steps, device=device)
    kind = torch.device(device).type
    own = OWN_CHANNELS[kind] if method == DEFAULT_METHOD else 2048
    contenders = {"own": (partial(model.sample, own), own)}
    for size, channels in UNET_CHANNELS[kind].items():
        unet = chanforge.fit(measured, "flow", size=size, steps=1, batch=2, device=device)
        contenders[size] = partial(unet.sample, channels), channels
    found = rates(contenders)
    singles = [seconds(partial(model.sample, at=position)) for position in measured.positions[:21]]
    return {
        "fit_s": fit_s,
        "channels_per_s": found["own"],
        "unet_15.6M_channels_per_s": found["released"],
        "unet_62k_channels_per_s": found["small"],
        "times_unet_15.6M": found["own"] / found["released"],
        "times_unet_62k": found["own"] / found["small"],
        "one_channel_ms": 1e3 * statistics.median(singles),
    } | command


def wideband_measurements(folder: Path | None) -> tuple[chanforge.ChannelSet, dict[str, object]]:
    """200 users, and the tables of ports for `fit`."""
    if folder is not None:
        ports = {f"{end}_ports": folder / f"{end}_ports.csv" for end in ("bs", "ue")}
        return chanforge.load(folder / "pool.npz")[:200], ports

    def crossed(shape: tuple[int, ...], slants: list[float]) -> PortTable:
        places = PortTable.uniform(shape).coordinates
        of_port = np.repeat([0, 1], len(places))
        return PortTable(np.tile(places, (2, 1)), of_port, "wavelengths", np.take(slants, of_port))

    ports = {"bs_ports": crossed((2, 8), [45.0, -45.0]), "ue_ports": crossed((2,), [0.0, 90.0])}
    band = {"carrier_hz": 3.5e9, "subcarriers": 52, "subcarrier_spacing_hz": 360e3}
    return chanforge.simulate(200, **band, **ports), {}


def sionna(scenario: str, layout: chanforge.ChannelSet, steps: int, device: str) -> Contender:
    """Frequency responses from "CDL" (profile C) or "UMa" (new users each time), at its best."""
    from sionna.phy import channel, config
    from sionna.phy.channel import tr38901

    config.device = "cuda:0" if device == "cuda" else device
    carrier, speed = layout.carrier_hz, MOTION["speed"] * (steps > 1)
    user = tr38901.AntennaArray(1, 2, "dual", "VH", "omni", carrier)
    station = tr38901.AntennaArray(2, 8, "dual", "cross", "38.901", carrier)
    tones = torch.tensor(layout.subcarrier_offsets_hz, device=config.device)

    def contender(batch: int) -> Contender:
        if scenario == "CDL":
            model = tr38901.CDL("C", 3e-7, carrier, user, station, min_speed=speed, max_speed=speed)
        else:
            model = tr38901.UMa(carrier, "low", user, station, "downlink")

        def work() -> torch.Tensor:
            if scenario == "UMa":
                model.set_topology(*channel.gen_single_sector_topology(batch, 1, "uma"))
            rate = 1 / MOTION["interval"]
            cir = model(batch, steps, rate) if scenario == "CDL" else model(steps, rate)
            responses = channel.cir_to_ofdm_channel(tones, *cir)
            assert responses.numel() == batch * steps * np.prod(layout.channels.shape[1:])
            return responses

        return work, batch * steps

    # Its time steps take memory as more users would.
    batches = [max(4, n // min(steps, 4)) for n in SIONNA_BATCHES[torch.device(device).type]]
    contenders = {str(batch): contender(batch) for batch in batches}
    found = rates(contenders)
    return contenders[max(found, key=found.get)]


def last_product(layout: chanforge.ChannelSet, channels: int, device: str) -> Contender:
    _, rx, tx, tones = layout.channels.shape
    ports, band = (
        torch.randn(channels, *shape, dtype=torch.complex64, device=device)
        for shape in ((rx * tx, LIMIT_PATHS), (LIMIT_PATHS, tones))
    )
    return partial(torch.bmm, ports, band), channels


def wideband(model: chanforge.Model, device: str) -> dict[str, float]:
    count = WIDEBAND_CHANNELS[torch.device(device).type]
    found = rates(
        {
            "own": (partial(model.sample, count), count),
            "cdl": sionna("CDL", model.layout, 1, device),
            "uma": sionna("UMa", model.layout, 1, device),
            "limit": last_product(model.layout, count, device),
        }
    )
    return {f"{name}_channels_per_s": rate for name, rate in found.items()} | {
        "times_cdl": found["own"] / found["cdl"],
        "times_uma": found["own"] / found["uma"],
        "share_of_limit": found["own"] / found["limit"],
    }


def routes(model: chanforge.Model, device: str) -> dict[str, float]:
    count, steps = WIDEBAND_CHANNELS[torch.device(device).type], MOTION["snapshots"]
    found = rates(
        {
            "own": (partial(model.sample, count // steps, **MOTION), count),
            "cdl": sionna("CDL", model.layout, steps, device),
        }
    )
    figures = {f"{name}_snapshots_per_s": rate for name, rate in found.items()}
    return figures | {"times_cdl": found["own"] / found["cdl"]}


def measure(arguments: argparse.Namespace, device: str) -> dict[str, float]:
    cases, method, steps = {}, arguments.method, arguments.steps
    if "narrowband" in arguments.cases:
        cases["narrowband"] = narrowband(method, steps, arguments.count, device)
    if {"wideband", "routes"} & set(arguments.cases):
        measured, ports = wideband_measurements(arguments.site)
        model, fit_s = timed_fit(measured, method=method, steps=steps, device=device, **ports)
        if "wideband" in arguments.cases:
            cases["wideband"] = {"fit_s": fit_s} | wideband(model, device)
        if "routes" in arguments.cases:
            cases["routes"] = routes(model, device)
    return {f"{case}.{name}": value for case in cases for name, value in cases[case].items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--site", type=Path, help="a folder, for the wideband cases")
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--steps", type=int, help="training steps, for a shortened trial")
    parser.add_argument("--count", type=int, default=90_000, help="users that augment writes")
    parser.add_argument("--device")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("chanforge").setLevel(logging.ERROR)

    device = str(choose_device(arguments.device))
    figures = measure(arguments, device)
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
        print("\n".join(f"{name:40}{value}" for name, value in report.items()))


if __name__ == "__main__":
    main()
