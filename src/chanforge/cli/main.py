"""The `chanforge` command."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from chanforge.cli import data, export, generate, judging, products, ris, simulate, tasks
from chanforge.cli.printing import StandardErrorHandler, escape_what_cannot_be_encoded
from chanforge.errors import InputError
from chanforge.progress import console

_SHARED_COMMANDS = ("augment", "fit", "sample")

# In the order that the help shows.
_COMMANDS: dict[str, dict[str, Any]] = {
    "Learn a site, and generate channels": {
        "demo": judging.demo,
        "augment": generate.augment,
        "fit": generate.fit,
        "sample": generate.sample,
        "export": export.export,
    },
    "Put a site to work": {
        "predict": generate.predict,
        "estimate": products.estimate,
        "locate": products.locate,
        "map": products.draw_map,
        "plan": products.plan,
    },
    "Judge a model": {"check": judging.check, "evaluate": judging.evaluate},
    "Prepare data": {
        "inspect": data.inspect,
        "convert": data.convert,
        "split": data.split,
        "simulate": simulate.simulate,
    },
    "Run experiments": {"reproduce": judging.reproduce, "task": tasks.app, "ris": ris.app},
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _purpose, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_purpose)
        else:
            app.command(_name, rich_help_panel=_purpose)(_command)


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


def _with_placeholders(command: Any) -> Any:
    """`command`, with help that names each value where typer would show its type."""
    for parameter in command.get_params(typer.Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.metavar is None:
            parameter.metavar = parameter.name.upper()
    for subcommand in getattr(command, "commands", {}).values():
        _with_placeholders(subcommand)
    return command


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 2, after a message, for a mistake of the user's."""
    logger, handler = logging.getLogger("chanforge"), StandardErrorHandler()
    level = logger.level
    logger.addHandler(handler)
    # Of torchrun's processes that share a command, rank 0 tells what all of them find.
    command = next(iter(arguments or sys.argv[1:]), None)
    console.quiet = command in _SHARED_COMMANDS and os.environ.get("RANK", "0") != "0"
    logger.setLevel(logging.WARNING if console.quiet else logging.INFO)
    escape_what_cannot_be_encoded()
    try:
        _with_placeholders(typer.main.get_command(app))(arguments, prog_name="chanforge")
    except InputError as error:
        logger.error("%s", error)
        return 2
    except SystemExit as stop:
        return int(stop.code or 0)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
