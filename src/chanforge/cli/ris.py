"""`chanforge ris`: the double-RIS system and its estimators."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from chanforge.cli.groups import grouped
from chanforge.cli.options import (
    Device,
    Json,
    ModelOut,
    Resuming,
    Seed,
    check_model_output,
    option,
    switch,
)
from chanforge.cli.printing import print_json

logger = logging.getLogger(__name__)

app = typer.Typer(no_args_is_help=True, help="Recover a double-RIS channel from a part of it.")

_SYSTEM, _SEEN = "The system", "The observation"
Out = Annotated[Path, option("A .npz, .mat or .h5 to write.", "FILE")]
Channels = Annotated[Path, typer.Argument(help="A file with `channels`, such as an estimate.")]
Bits = Annotated[int | None, option("Of each element's phase. Default: any phase.", "N")]


@app.command()
def simulate(
    count: Annotated[int, option("The number of cases.", "N")],
    out: Out,
    antennas: Annotated[int, option("At the base station.", "N", _SYSTEM)] = 4,
    m1: Annotated[str, option("The first surface, such as 16 or 4x4.", "SHAPE", _SYSTEM)] = "16",
    m2: Annotated[str, option("The second, which the mask covers.", "SHAPE", _SYSTEM)] = "16",
    spacing: Annotated[float, option("Between elements.", "WAVELENGTHS", _SYSTEM)] = 0.25,
    k_factor: Annotated[float, option("Each link's Rician factor.", "RATIO", _SYSTEM)] = 0.0,
    antenna_correlation: Annotated[
        float, option("Between neighbouring antennas.", "R", _SYSTEM)
    ] = 0.0,
    paths: Annotated[
        str | None,
        option(
            "Sparse links: the paths of each, or of three in turn (to the station, between the "
            "surfaces, from the user) as 2,3,1. Default: diffuse scattering only.",
            "N",
            _SYSTEM,
        ),
    ] = None,
    diffuse: Annotated[
        float, option("Of a sparse link's power that stays diffuse.", "SHARE", _SYSTEM)
    ] = 0.0,
    mask_ratio: Annotated[float, option("Hidden of the second surface.", "SHARE", _SEEN)] = 0.2,
    mask_pattern: Annotated[
        str, option("Drawn for each case.", "random|regular|block", _SEEN)
    ] = "random",
    snr: Annotated[float, option("Against the mean power of all cases.", "DB", _SEEN)] = 10.0,
    pilots: Annotated[int, option("Received under random phases.", "N", _SEEN)] = 0,
    partial: Annotated[
        bool, switch("--partial", "Write the observations without the true channels.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Write cascaded channels, and a partial, noisy observation of each."""
    from chanforge.ris import files, system

    files.check_destination(out)
    cases = system.simulate(
        count,
        antennas=antennas,
        m1=m1,
        m2=m2,
        spacing=spacing,
        k_factor=k_factor,
        antenna_correlation=antenna_correlation,
        paths=paths,
        diffuse=diffuse,
        mask_ratio=mask_ratio,
        mask_pattern=mask_pattern,
        snr=snr,
        pilots=pilots,
        seed=seed,
    )
    (cases.without_channels() if partial else cases).save(out)
    logger.info(f"Wrote {len(cases):,} cases to {out}.")


@app.command()
@grouped
def fit(
    train: Annotated[list[Path], typer.Argument(help="Full channels or observations, pooled.")],
    out: ModelOut,
    resuming: Resuming,
    method: Annotated[str, option("bayes, cdm, lstm, cgan, lmmse or zero-fill.", "NAME")] = "bayes",
    partial: Annotated[
        bool, switch("--partial", "Learn from the observations, not the full channels.")
    ] = False,
    steps: Annotated[int | None, option("Default: 100 for bayes, 2,000 for networks.", "N")] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Learn an estimator. One model serves every SNR, mask and scale."""
    check_model_output(out, train)
    with resuming.keeping(out, train):
        from chanforge import ris

        sets = [ris.load(path).without_channels() if partial else ris.load(path) for path in train]
        ris.fit(sets, method, steps=steps, seed=seed, device=device).save(out)
    logger.info(f"Wrote {out}, fitted to {sum(map(len, sets)):,} cases.")


@app.command()
def estimate(
    model: Annotated[Path, typer.Argument(help="A model from `chanforge ris fit`.")],
    observed: Annotated[Path, typer.Argument(help="`observed`, `mask` and `noise_variance`.")],
    out: Out,
    samples: Annotated[int, option("Also write this many posterior samples a case.", "N")] = 0,
    sampler: Annotated[
        str | None, option("For cdm's samples. Default: few-step.", "few-step|paper")
    ] = None,
    guidance: Annotated[float | None, option("For cdm. Default: 1.", "WEIGHT")] = None,
    no_pilots: Annotated[bool, switch("--no-pilots", "Ignore the pilots.")] = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Write the posterior mean of each case's full channel."""
    from chanforge import ris
    from chanforge.ris.files import check_destination

    check_destination(out, [model, observed])
    fitted, cases = ris.load_model(model, device=device), ris.load(observed)
    result = fitted.estimate(
        cases.without_pilots() if no_pilots else cases,
        samples=samples,
        sampler=sampler,
        guidance=guidance,
        seed=seed,
    )
    result.save(out)
    logger.info(f"Wrote {len(cases):,} estimates to {out}.")
    if result.expected_nmse is not None and (expected := result.expected_nmse.mean()) > 0:
        logger.info(f"Expected NMSE: {10 * math.log10(expected):.1f} dB.")


@app.command()
def phases(channels: Channels, out: Out, bits: Bits = None, seed: Seed = 0) -> None:
    """Choose both surfaces' phases, and the combiner, for the most received power."""
    from chanforge import ris
    from chanforge.ris.files import check_destination

    check_destination(out, [channels])
    cases = ris.load(channels)
    ris.optimise_phases(cases.truth(), bits=bits, seed=seed).save(out)
    logger.info(f"Wrote the phases for {len(cases):,} cases to {out}.")


@app.command()
def evaluate(
    estimate: Channels,
    truth: Annotated[Path, typer.Argument(help="The true `channels` of the same cases.")],
    link_snr: Annotated[float, option("At one antenna, under random phases.", "DB")] = 0.0,
    bits: Bits = None,
    as_json: Json = False,
    seed: Seed = 0,
) -> None:
    """Report the NMSE, and the spectral efficiency of phases chosen from the estimate."""
    from chanforge import ris

    score = ris.evaluate(
        ris.load(estimate).truth(), ris.load(truth).truth(), link_snr=link_snr, bits=bits, seed=seed
    )
    if as_json:
        print_json(asdict(score))
        return
    print(
        f"NMSE: {score.nmse_db:.2f} dB\n"
        "Spectral efficiency on the true channel, in bit/s/Hz, with phases\n"
        f"  from the estimate  {score.spectral_efficiency:6.2f}\n"
        f"  from the truth     {score.spectral_efficiency_perfect:6.2f}\n"
        f"  drawn at random    {score.spectral_efficiency_random:6.2f}"
    )
