"""A model on disk: one safetensors file, with its settings as JSON metadata."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from chanforge.errors import InputError
from chanforge.storage.atomic import PathLike, atomic_path

FORMAT_VERSION = 3


@dataclass(frozen=True)
class State:
    """All that a model, or a part of one, stores: JSON settings and named arrays."""

    settings: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def with_parts(self, **parts: "State") -> "State":
        """This state with others nested inside it."""
        nested = {f"{name}/{key}": a for name, p in parts.items() for key, a in p.arrays.items()}
        settings = {name: part.settings for name, part in parts.items()}
        return State(self.settings | settings, self.arrays | nested)

    def part(self, name: str) -> "State":
        """The state that `with_parts` nested under `name`."""
        prefix = f"{name}/"
        arrays = {k.removeprefix(prefix): a for k, a in self.arrays.items() if k.startswith(prefix)}
        return State(self.settings[name], arrays)


def write_model(path: PathLike, state: State) -> None:
    arrays = {name: np.array(array, order="C") for name, array in state.arrays.items()}
    settings = json.dumps(state.settings)
    metadata = {
        "format": "chanforge",
        "format_version": str(FORMAT_VERSION),
        "settings": settings,
        "sha256": _digest(settings, arrays),
    }
    with atomic_path(path) as partial:
        partial.write_bytes(save(arrays, metadata))


def read_model(path: PathLike) -> State:
    if not Path(path).is_file():
        raise InputError(f"{path}: there is no such file.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path}: damaged, or not a model file ({error}). Make one with `chanforge fit`."
        ) from error
    if _digest(metadata.get("settings", ""), arrays) != metadata.get("sha256"):
        raise InputError(f"{path}: the model is damaged (wrong checksum). Copy or fit it again.")
    return State(json.loads(metadata["settings"]), arrays)


def _check_format(path: PathLike, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "chanforge":
        raise InputError(f"{path}: not a chanforge model. Make one with `chanforge fit`.")
    if metadata.get("format_version") not in [str(n + 1) for n in range(FORMAT_VERSION)]:
        raise InputError(
            f"{path}: the model has format version {metadata.get('format_version')}, and this "
            f"release reads up to version {FORMAT_VERSION}. Upgrade chanforge."
        )


def _digest(settings: str, arrays: dict[str, np.ndarray]) -> str:
    # safetensors checks lengths only: a flipped byte would load, and generate nonsense.
    digest = hashlib.sha256(settings.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
