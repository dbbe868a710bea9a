"""The `chanforge` command."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from chanforge.cli import data, evidence, export, generate, ris, simulate, tasks
from chanforge.cli.printing import StandardError
from chanforge.errors import InputError
from chanforge.progress import console

_SHARED_COMMANDS = ("augment", "fit", "sample")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

# In the order that the help shows.
app.command()(generate.augment)
app.command()(generate.fit)
app.command()(generate.sample)
app.command()(generate.predict)
app.command()(export.export)
app.command()(data.inspect)
app.command()(data.convert)
app.command()(data.split)
app.command()(evidence.evaluate)
app.command()(evidence.check)
app.command()(evidence.demo)
app.command()(evidence.reproduce)
app.command()(simulate.simulate)
app.add_typer(tasks.app, name="task")
app.add_typer(ris.app, name="ris")


def _print_version(asked: bool) -> bool:
    if asked:
        from importlib.metadata import version

        print(f"chanforge {version('chanforge')}")
        raise typer.Exit
    return asked


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn a radio site from a few measured channels, and generate the rest."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 2, after a message, for a mistake of the user's."""
    logger, handler = logging.getLogger("chanforge"), StandardError()
    level = logger.level
    logger.addHandler(handler)
    # Of torchrun's processes that share a command, rank 0 tells what all of them find.
    command = next(iter(arguments or sys.argv[1:]), None)
    console.quiet = command in _SHARED_COMMANDS and os.environ.get("RANK", "0") != "0"
    logger.setLevel(logging.WARNING if console.quiet else logging.INFO)
    try:
        app(arguments, prog_name="chanforge")
    except InputError as error:
        logger.error("%s", error)
        return 2
    except SystemExit as stop:
        return int(stop.code or 0)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
