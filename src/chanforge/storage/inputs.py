"""Inputs that are missing, empty or damaged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chanforge.errors import InputError
from chanforge.storage.atomic import PathLike


def check_input(path: PathLike) -> Path:
    """`path`, if it is an ordinary file that can be read and has something in it."""
    path = Path(path)
    try:
        if not path.exists():
            raise InputError(f"{path}: there is no such file. Check the name and the folder.")
        if not path.is_file():
            raise InputError(f"{path}: this is a folder or a device. Name a file.")
        with path.open("rb") as file:
            if not file.read(1):
                raise InputError(f"{path}: the file is empty. Save or copy it again.")
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}).") from error
    return path


@contextmanager
def naming(source: PathLike) -> Iterator[None]:
    """Put the name of the file before the message of an InputError that doesn't start with it."""
    try:
        yield
    except InputError as error:
        if str(error).startswith((f"{source}:", f"{source},", f"{source}{os.sep}")):
            raise
        raise InputError(f"{source}: {error}") from error.__cause__


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Turn what a parser raises on a damaged file into an InputError."""
    try:
        with naming(path):
            yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path}: too large for the free memory. Save fewer users.") from error
    # Parsers promise no particular exceptions: a cut file can raise a dozen kinds.
    except Exception as error:
        raise InputError(
            f"{path}: the {kind} is truncated or damaged ({str(error)[:120]}). "
            "Save or copy it again."
        ) from error
