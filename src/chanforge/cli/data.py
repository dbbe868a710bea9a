"""Commands that look at files and rewrite them."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chanforge.cli import options
from chanforge.cli.options import Json, Normalise, OutDomain, Reading, Seed
from chanforge.errors import InputError

if TYPE_CHECKING:
    from chanforge.dataset.channel_set import ChannelSet

logger = logging.getLogger(__name__)

Source = Annotated[
    Path, typer.Argument(help="A .mat, .npz, .npy or HDF5 file, or a DeepMIMO scenario folder.")
]


@options.reads_channels
def inspect(
    file: Source,
    reading: Reading,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the site and a few channels: .png, .svg or .pdf."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what a file holds, how it was read, and what in it will hurt."""
    from chanforge.dataset.diagnosis import summarise
    from chanforge.dataset.files import load_with_notes
    from chanforge.reporting import overview

    if plot is not None:
        overview.check_picture_path(plot, [file, reading.get("positions")])
    data, notes = load_with_notes(file, **reading)
    summary = summarise(data) | {"read_as": notes}
    if plot is not None:
        overview.save_picture(data, plot)
        logger.info(f"Wrote {plot}.")
    if as_json:
        options.print_json(summary)
    else:
        print(options.printable(overview.summary_text(summary)))


@options.reads_channels
def convert(
    file: Source,
    out: Annotated[Path, typer.Argument(help="The .npz, .mat or .h5 file to write.")],
    reading: Reading,
    out_domain: OutDomain = "antenna",
    normalise: Normalise = False,
) -> None:
    """Rewrite any file that can be read under the standard names and axes."""
    from chanforge.dataset.files import load
    from chanforge.dataset.saving import check_destination

    check_destination(out, [file, reading.get("positions")], out_domain)
    data = load(file, **reading)
    data.save(out, domain=out_domain, normalise=normalise)
    _say_written(data, out)


@options.reads_channels
def split(
    file: Source,
    train: Annotated[Path, typer.Argument(help="The training set to write.")],
    test: Annotated[Path, typer.Argument(help="The test set to write.")],
    reading: Reading,
    count: Annotated[int, typer.Option(metavar="N", help="Users to train on.")] = 100,
    test_count: Annotated[
        int | None, typer.Option(metavar="N", help="Users to test on. Default: all that may be.")
    ] = None,
    by: Annotated[
        str,
        typer.Option(
            metavar="random|blocks|distance",
            help="Test anywhere, in other squares of the map, or farther from the base station.",
        ),
    ] = "random",
    block_size: Annotated[
        float | None, typer.Option(metavar="METRES", help="Default: an eighth of the site.")
    ] = None,
    radius: Annotated[
        float | None, typer.Option(metavar="METRES", help="Default: the median distance.")
    ] = None,
    with_path: Annotated[
        bool, typer.Option("--with-path", help="Draw only users that have a path.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Draw a small training set and a disjoint test set from one file."""
    from chanforge.dataset import splitting
    from chanforge.dataset.files import load
    from chanforge.dataset.saving import check_destination, save_all

    for out in (train, test):
        check_destination(out, [file, reading.get("positions")])
    # Compared without case, as macOS and Windows compare names.
    if str(train.resolve()).lower() == str(test.resolve()).lower():
        raise InputError(f"{test}: both sets would go to this file. Give two names.")
    parts = splitting.split(
        load(file, **reading),
        count,
        test_count,
        by=by,
        block_size=block_size,
        radius=radius,
        with_path=with_path,
        seed=seed,
    )
    outputs = dict(zip((train, test), parts, strict=True))
    save_all(outputs)
    for out, part in outputs.items():
        _say_written(part, out)


def _say_written(data: "ChannelSet", out: Path) -> None:
    logger.info(f"Wrote {out}: {len(data):,} users, {data.has_path.sum():,} of them with a path.")
