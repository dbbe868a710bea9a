"""Folders of results."""

import json
from pathlib import Path
from typing import Any

from chanforge.errors import InputError
from chanforge.storage.atomic import PathLike, atomic_path


def make_folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: can't be made a folder ({error.strerror}). Choose another place."
        ) from error
    return Path(path)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, f"{json.dumps(content, indent=2)}\n".encode())
