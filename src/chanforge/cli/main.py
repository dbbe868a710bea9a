"""The `chanforge` command."""

import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from chanforge.cli import evidence, generate, simulate
from chanforge.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

# Commands, in the order that the help shows: app.command()(module.function)
app.command()(generate.augment)
app.command()(generate.fit)
app.command()(generate.sample)
app.command()(generate.predict)
app.command()(evidence.evaluate)
app.command()(evidence.check)
app.command()(evidence.demo)
app.command()(evidence.reproduce)
app.command()(simulate.simulate)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"chanforge {version('chanforge')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn a radio site from a few measured channels, and generate the rest."""


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        # sys.stderr is looked up each time, as a progress bar swaps it to keep lines above itself.
        print(label + printable(record.getMessage()), file=sys.stderr)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name in a file can't drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 2, after a message, for a mistake of the user's."""
    logger, handler = logging.getLogger("chanforge"), _StandardError()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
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
