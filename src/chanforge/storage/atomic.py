"""Outputs that appear whole or not at all."""

import os
import platform
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chanforge.errors import InputError
from chanforge.storage.signals import unwinding_on_termination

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


def check_distinct(path: Path, other: Path, contents: str) -> None:
    """Refuse two outputs of one name, compared without case as macOS and Windows do."""
    if str(path.resolve()).lower() == str(other.resolve()).lower():
        raise InputError(f"{path}: {contents} would go to this file. Give two names.")


def check_room(path: PathLike, size: int) -> None:
    """Refuse, before any long work, an output of `size` bytes that its disk has no room for."""
    folder = Path(path).resolve().parent
    _remove_abandoned(folder)
    disk = shutil.disk_usage(folder)
    # Some network and FUSE file systems report no size at all.
    if disk.total and size > disk.free:
        earlier = " The earlier output stays until the new one is whole." * Path(path).exists()
        raise InputError(
            f"{path}: the output needs {size / 1e9:,.2f} GB, and its disk has "
            f"{disk.free / 1e9:,.2f} GB free.{earlier} Make room, choose another disk, or write "
            "fewer users."
        )


@contextmanager
def atomic_path(path: PathLike, permissions_of: PathLike | None = None) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds.

    It gets the permissions of the file that it replaces, or else of `permissions_of`.
    """
    check_output(path)
    target = Path(path).resolve()
    earlier = Path(permissions_of or target)
    _remove_abandoned(target.parent)
    # In plain sight, since a killed process leaves it behind. Names have 255 bytes at most.
    owner = f"{_machine()}-{os.getpid()}-{secrets.token_hex(3)}"
    partial = target.with_name(f"{target.name[:50]}.{owner}.partial")
    with unwinding_on_termination():
        try:
            # What replaces a private file is private from its first byte.
            partial.touch(earlier.stat().st_mode & 0o777 | 0o600 if earlier.exists() else 0o666)
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            _copy_permissions(earlier, partial)
            partial.replace(target)
        except OSError as error:
            raise _unwritable(Path(path), error) from error
        finally:
            partial.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    # There may be no source, and not every file system or user can set these.
    if os.name == "posix":
        with suppress(OSError):
            os.chown(target, -1, source.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(source, target)


def _machine() -> str:
    """A mark for the processes whose numbers this one can look up: a host, or a container."""
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else 0
    return f"{zlib.crc32(f'{platform.node()} {container}'.encode()):08x}"


def _remove_abandoned(folder: Path) -> None:
    """Remove the temporary files of this machine's processes that were killed while writing."""
    # On Windows, signal 0 is no look-up, but Ctrl-C.
    if os.name != "posix":
        return
    ours = re.compile(rf".+\.{_machine()}-(\d{{1,9}})-[0-9a-f]{{6}}\.partial")
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".partial") and (match := ours.fullmatch(entry.name)):
                with suppress(OSError):
                    if _has_ended(int(match[1])):
                        Path(entry).unlink()


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False


def _is_part_of(path: Path, source: Path) -> bool:
    # An input may be a scenario folder, any of whose files may be read.
    return source.exists() and (path.samefile(source) or path.resolve().parent.samefile(source))


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path}: can't be written ({error.strerror or error}). "
        "Choose a folder that exists, is writable and has room."
    )
