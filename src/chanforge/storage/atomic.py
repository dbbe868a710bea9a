"""Outputs that appear whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from chanforge.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, an output that can't be written or would replace an input."""
    path = Path(path)
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder. Name a file to write.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: this is not an ordinary file. Name a file to write.")
        if path.exists() and any(_is_part_of(path, Path(s)) for s in inputs if s is not None):
            raise InputError(f"{path}: the output would replace an input. Choose another name.")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    check_output(path)
    target = Path(path).resolve()
    partial = target.with_name(f".{secrets.token_hex(6)}.partial{target.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        raise _unwritable(Path(path), error) from error
    finally:
        partial.unlink(missing_ok=True)


def _is_part_of(path: Path, source: Path) -> bool:
    # An input may be a scenario folder, any of whose files may be read.
    return source.exists() and (path.samefile(source) or path.resolve().parent.samefile(source))


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path}: can't be written ({error.strerror or error}). "
        "Choose a folder that exists, is writable and has room."
    )
