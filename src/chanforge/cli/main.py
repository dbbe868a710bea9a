"""The `chanforge` command."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from chanforge.cli import data, evidence, generate, ris, simulate, tasks
from chanforge.cli.printing import StandardError
from chanforge.errors import InputError

_SHARED_COMMANDS = ("augment", "fit", "sample")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

# In the order that the help shows.
app.command()(generate.augment)
app.command()(generate.fit)
app.command()(generate.sample)
app.command()(generate.predict)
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


def _join_torchrun(command: str) -> None:
    """Leave the talking to rank 0, and refuse a command that every process would repeat."""
    from chanforge.progress import console
    from chanforge.training.processes import torchrun_group

    group = torchrun_group()
    if group.size > 1 and command not in (*_SHARED_COMMANDS, "--help", "--version"):
        raise InputError(
            f"`{command}` doesn't share its work, so all {group.size} processes would repeat it. "
            f"Run it without torchrun, which is for {', '.join(_SHARED_COMMANDS)}."
        )
    if group.rank:
        logging.getLogger("chanforge").setLevel(logging.ERROR)
        console.quiet = True


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 2, after a message, for a mistake of the user's."""
    logger, handler = logging.getLogger("chanforge"), StandardError()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        # Asked here, since joining the other processes imports torch.
        if "TORCHELASTIC_RUN_ID" in os.environ:
            _join_torchrun(next(iter(arguments or sys.argv[1:]), "--help"))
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
