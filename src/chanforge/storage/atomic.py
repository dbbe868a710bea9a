"""Outputs that appear whole or not at all."""

import os
import platform
import re
import secrets
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from chanforge.errors import InputError
from chanforge.storage.signals import unwinding_on_termination

PathLike = str | os.PathLike[str]

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(rf".+\.{_HOST}-(\d{{1,9}})-\w+\.partial")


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
        _check_replaceable(path)
    except OSError as error:
        raise _unwritable(path, error) from error


def check_distinct(path: Path, other: Path, contents: str) -> None:
    """Refuse two outputs of one name, compared without case as macOS and Windows do."""
    if str(path.resolve()).lower() == str(other.resolve()).lower():
        raise InputError(f"{path}: {contents} would go to this file. Give two names.")


def check_room(path: PathLike, size: int) -> None:
    """Refuse, before any long work, an output of `size` bytes that its disk has no room for."""
    folder = Path(path).resolve().parent
    disk = shutil.disk_usage(folder)
    # Writing starts by removing these.
    free = disk.free + sum(map(_size, _abandoned(folder)))
    # Some network and FUSE file systems report no size at all.
    if disk.total and size > free:
        earlier = " The earlier output stays until the new one is whole." * Path(path).exists()
        raise InputError(
            f"{path}: the output needs {size / 1e9:,.2f} GB, and its disk has "
            f"{free / 1e9:,.2f} GB free.{earlier} Make room, choose another disk, or write "
            "fewer users."
        )


@contextmanager
def atomic_path(path: PathLike, permissions_of: PathLike | None = None) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds.

    It gets the permissions of the file that it replaces, or else of `permissions_of`.
    """
    check_output(path)
    target = Path(path).resolve()
    with _writing_beside(path) as naming:
        handle, name = tempfile.mkstemp(**naming)
        partial = Path(name)
        try:
            os.close(handle)
            yield partial
            _flush(partial)
            _copy_permissions(Path(permissions_of or target), partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def check_output_folder(path: PathLike) -> None:
    """Refuse, before any long work, a folder that can't be made or replaced."""
    path = Path(path)
    try:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: this is a file. Name a folder to write.")
        _check_replaceable(path)
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` and all in it if the block succeeds."""
    check_output_folder(path)
    target = Path(path).resolve()
    with _writing_beside(path) as naming, tempfile.TemporaryDirectory(**naming) as scratch:
        partial, earlier = Path(scratch, "new"), Path(scratch, "earlier")
        partial.mkdir()
        yield partial
        for file in partial.iterdir():
            _flush(file)
        try:
            if target.exists():
                _copy_permissions(target, partial)
                target.replace(earlier)
            partial.replace(target)
        finally:
            if earlier.exists() and not target.exists():
                earlier.replace(target)


@contextmanager
def _writing_beside(path: PathLike) -> Iterator[dict[str, Any]]:
    """Clear away what killed writers left, and yield how `tempfile` is to name a partial output."""
    target = Path(path).resolve()
    for leftover in _abandoned(target.parent):
        with suppress(OSError):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    # In plain sight, since a killed process leaves it behind. Names have 255 bytes at most.
    prefix = f"{target.name[:50]}.{_HOST}-{os.getpid()}-"
    try:
        with unwinding_on_termination():
            yield {"dir": target.parent, "prefix": prefix, "suffix": ".partial"}
    except OSError as error:
        raise _unwritable(Path(path), error) from error


def _check_replaceable(path: Path) -> None:
    # Renaming asks only the folder's leave, and root may write anything: so look at the mode too.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise InputError(f"{path}: this is write-protected. Choose another name, or allow writing.")
    _mode_of_new_files(path.resolve().parent)


def _mode_of_new_files(folder: Path) -> int:
    """Found by making one. On Windows, `tempfile` would try an unwritable folder 2³¹ times."""
    probe = folder / f".{secrets.token_hex(8)}"
    probe.touch(exist_ok=False)
    try:
        return stat.S_IMODE(probe.stat().st_mode)
    finally:
        probe.unlink()


def _flush(file: Path) -> None:
    with file.open("rb+") as written:
        os.fsync(written.fileno())


def _copy_permissions(source: Path, target: Path) -> None:
    # Not every file system or user can set these.
    with suppress(OSError):
        mode = source.stat().st_mode if source.exists() else _mode_of_new_files(target.parent)
        target.chmod(mode)
        if os.name == "posix":
            os.chown(target, -1, source.stat().st_gid)


def _abandoned(folder: Path) -> list[Path]:
    """The partial outputs of this machine's processes that were killed while writing."""
    # On Windows, signal 0 is no look-up, but Ctrl-C.
    partials = folder.glob("*.partial") if os.name == "posix" else ()
    writers = {path: _PARTIAL.fullmatch(path.name) for path in partials}
    return [path for path, writer in writers.items() if writer and _has_ended(int(writer[1]))]


def _size(path: Path) -> int:
    # Another writer may be removing it.
    with suppress(OSError):
        return sum(part.lstat().st_size for part in [path, *path.rglob("*")])
    return 0


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _is_part_of(path: Path, source: Path) -> bool:
    # An input may be a scenario folder, any of whose files may be read.
    return source.exists() and (path.samefile(source) or path.resolve().parent.samefile(source))


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path}: can't be written ({error.strerror or error}). "
        "Choose a folder that exists, is writable and has room."
    )
