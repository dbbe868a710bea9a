"""Coded block error rates in Sionna, on generated channels and on true ones at the same positions.

    python benchmarks/bler.py [--site FOLDER] [--plot bler.png] [--json]

Needs the `sionna` extra. A site's folder holds wideband pool.npz, of which the first users are
fitted, and test.npz. Without one, the built-in urban site is used.

Each user sends one block on the uplink: 16-QAM over two OFDM symbols, in the 5G LDPC code at rate
1/2. Its channel is scaled to unit mean power, and known to an LMMSE receiver. A search with the
noise held fixed finds the lowest SNR at which each block decodes, which gives the whole curve.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sionna.phy.channel import cir_to_ofdm_channel
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import Demapper, Mapper

import chanforge

BITS_PER_SYMBOL, SYMBOLS, TARGET_BLER = 4, 2, 0.1
# The base station's ports, the user's (a layer on each), and the SNRs in dB that are searched.
LINKS = {
    "one layer": (slice(None), slice(1), (-14, 2)),
    "two layers": (slice(None), slice(2), (-12, 52)),
    "one antenna": (slice(1), slice(1), (0, 16)),
}
HALVINGS = 8


def decoding_snrs_db(channels: torch.Tensor, searched: tuple[int, int]) -> np.ndarray:
    """For (users, subcarriers, station, layers), the lowest SNR at a port that each user needs."""
    users, tones, ports, layers = channels.shape
    random = torch.Generator().manual_seed(0)
    length = tones * layers * SYMBOLS * BITS_PER_SYMBOL
    encoder = LDPC5GEncoder(length // 2, length, BITS_PER_SYMBOL, device="cpu")
    decoder = LDPC5GDecoder(encoder, device="cpu")
    mapper = Mapper("qam", BITS_PER_SYMBOL, device="cpu")
    demapper = Demapper("app", "qam", BITS_PER_SYMBOL, device="cpu")

    bits = torch.randint(2, (users, length // 2), generator=random).float()
    sent = mapper(encoder(bits)).reshape(users, tones, layers, SYMBOLS).cdouble()
    noise = torch.randn(users, tones, ports, SYMBOLS, dtype=torch.cdouble, generator=random)
    channels = channels.cdouble()
    channels /= (layers * channels.abs().square().mean((1, 2, 3), keepdim=True)).sqrt()
    gram, matched_noise = channels.mH @ channels, channels.mH @ noise

    def decodes(snrs_db: torch.Tensor) -> torch.Tensor:
        variance = 10 ** (-snrs_db.double()[:, None, None, None] / 10)
        inverse = torch.linalg.inv(gram + variance * torch.eye(layers))
        error = variance * inverse.diagonal(dim1=2, dim2=3).real[..., None]
        estimate = inverse @ (gram @ sent + variance.sqrt() * matched_noise) / (1 - error)
        left = (error / (1 - error)).expand(sent.shape)
        llrs = demapper(estimate.flatten(1).cfloat(), left.flatten(1).float())
        return (torch.cat([decoder(part) for part in llrs.split(64)]) == bits).all(1)

    low, high = (torch.full((users,), float(end)) for end in searched)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        decoded = decodes(middle)
        low, high = low.where(decoded, middle), middle.where(decoded, high)
    return ((low + high) / 2).numpy()


def uplinks(channels: chanforge.ChannelSet) -> torch.Tensor:
    order = (0, 3, 1, 2) if channels.is_uplink() else (0, 3, 2, 1)
    return torch.from_numpy(channels.channels[channels.has_path]).permute(order)


def generated_uplinks(
    model: chanforge.Model, test: chanforge.ChannelSet, seed: int
) -> torch.Tensor:
    taps, delays = model.to_sionna("uplink", at=test, seed=seed, device="cpu")(len(test), 1, 1.0)
    responses = cir_to_ofdm_channel(torch.tensor(test.subcarrier_offsets_hz), taps, delays)
    channels = responses[:, 0, :, 0, :, 0].permute(0, 3, 1, 2)
    return channels[channels.flatten(1).abs().amax(1) > 0]


def snr_at_target(snrs_db: np.ndarray) -> dict[str, float]:
    resampled = np.random.default_rng(0).choice(snrs_db, (200, len(snrs_db)))
    spread = np.quantile(resampled, 1 - TARGET_BLER, axis=1).std()
    needed = np.quantile(snrs_db, 1 - TARGET_BLER)
    return {"snr_db": round(float(needed), 2), "standard_error_db": round(float(spread), 2)}


def plot(curves: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    figure = Figure((3.2 * len(curves), 3), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for panel, (link, sources) in zip(panels, curves.items(), strict=True):
        for source, snrs_db in sources.items():
            failing = 1 - np.arange(len(snrs_db)) / len(snrs_db)
            shown = failing >= 0.02
            panel.semilogy(np.sort(snrs_db)[shown], failing[shown], label=source)
        panel.set(title=link, xlabel="SNR at a port (dB)")
        panel.grid(which="both", alpha=0.3)
    panels[0].set_ylabel("Block error rate")
    panels[0].legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", type=Path)
    parser.add_argument("--measured", type=int, default=200)
    parser.add_argument("--users", type=int, default=1500, help="test positions")
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("chanforge").setLevel(logging.ERROR)

    if arguments.site:
        pool, test = (chanforge.load(arguments.site / f"{name}.npz") for name in ("pool", "test"))
    else:
        rig = {"tx": "4x8", "rx": 2, "subcarriers": 64, "subcarrier_spacing_hz": 625e3}
        pool = chanforge.simulate(arguments.measured, **rig)
        test = chanforge.simulate(arguments.users, users_seed=1, **rig)
    measured, test = pool[: arguments.measured], test[: arguments.users]
    model = chanforge.fit(measured, seed=arguments.seed)
    true, random = uplinks(test), torch.Generator().manual_seed(1)
    sources = {
        "true": true,
        "generated": generated_uplinks(model, test, arguments.seed),
        "measured": uplinks(measured),
        "Rayleigh": torch.randn(true[:100].shape, dtype=true.dtype, generator=random),
    }
    curves = {
        link: {name: decoding_snrs_db(h[:, :, bs, ue], searched) for name, h in sources.items()}
        for link, (bs, ue, searched) in LINKS.items()
        if link in arguments.links
    }
    if arguments.plot:
        plot(curves, arguments.plot)
    report = {
        link: {name: snr_at_target(snrs_db) for name, snrs_db in found.items()}
        for link, found in curves.items()
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
        return
    print(f"SNR in dB at a block error rate of {TARGET_BLER}, with its standard error")
    for link, found in report.items():
        cells = ("{}: {snr_db} ± {standard_error_db}".format(name, **found[name]) for name in found)
        print(f"{link:13}", *cells, sep="  ")


if __name__ == "__main__":
    main()
