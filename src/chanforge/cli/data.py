"""Commands that look at files and rewrite them."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chanforge.cli.groups import grouped
from chanforge.cli.options import (
    Json,
    Normalise,
    OutDomain,
    Reading,
    Seed,
    option,
    switch,
)
from chanforge.cli.printing import print_json, printable
from chanforge.storage.atomic import check_distinct

if TYPE_CHECKING:
    from chanforge.dataset.channel_set import ChannelSet

logger = logging.getLogger(__name__)

Source = Annotated[
    Path, typer.Argument(help="A file of channels, or a scenario's or testbed's folder.")
]


@grouped
def inspect(
    file: Source,
    reading: Reading,
    plot: Annotated[
        Path | None,
        option("Draw the site and a few channels: .png, .svg or .pdf.", "FILE"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what a file holds, how it was read, and what in it will hurt."""
    from chanforge.reporting import overview

    summary = overview.inspect(file, plot=plot, **reading.given())
    if plot is not None:
        logger.info(f"Wrote {plot}.")
    if as_json:
        print_json(summary)
    else:
        print(printable(str(summary)))


@grouped
def convert(
    file: Source,
    out: Annotated[Path, typer.Argument(help="The .npz, .mat or .h5 file to write.")],
    reading: Reading,
    out_domain: OutDomain = "antenna",
    normalise: Normalise = False,
) -> None:
    """Rewrite any file that can be read under the standard names and axes."""
    from chanforge.dataset.loading import load
    from chanforge.dataset.saving import Form, check_destination, save_all

    check_destination(out, [file, reading.positions])
    form = Form(out_domain, normalise)
    data = load(file, **reading.given())
    save_all({out: data}, form)
    _say_written(data, out)


@grouped
def split(
    file: Source,
    train: Annotated[Path, typer.Argument(help="The training set to write.")],
    test: Annotated[Path, typer.Argument(help="The test set to write.")],
    reading: Reading,
    count: Annotated[int, option("Users to train on.", "N")] = 100,
    test_count: Annotated[
        int | None, option("Users to test on. Default: all that may be.", "N")
    ] = None,
    by: Annotated[
        str,
        option(
            "Test anywhere, in other squares of the map, or farther from the base station.",
            "random|blocks|distance",
        ),
    ] = "random",
    block_size: Annotated[float | None, option("Default: an eighth of the site.", "METRES")] = None,
    radius: Annotated[float | None, option("Default: the median distance.", "METRES")] = None,
    with_path: Annotated[bool, switch("--with-path", "Draw only users that have a path.")] = False,
    seed: Seed = 0,
) -> None:
    """Draw a small training set and a disjoint test set from one file."""
    from chanforge.dataset import splitting
    from chanforge.dataset.saving import Form, check_destination, save_all

    for out in (train, test):
        check_destination(out, [file, reading.positions])
    check_distinct(test, train, "both sets")
    parts = splitting.split(
        file,
        count,
        test_count,
        by=by,
        block_size=block_size,
        radius=radius,
        with_path=with_path,
        seed=seed,
        **reading.given(),
    )
    outputs = dict(zip((train, test), parts, strict=True))
    save_all(outputs, Form())
    for out, part in outputs.items():
        _say_written(part, out)


def _say_written(data: "ChannelSet", out: Path) -> None:
    logger.info(f"Wrote {out}: {len(data):,} users, {data.has_path.sum():,} of them with a path.")
