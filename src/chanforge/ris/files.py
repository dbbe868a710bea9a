"""Double-RIS arrays in and out of files."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.containers import open_variables
from chanforge.formats.npy import write_npz
from chanforge.storage.atomic import PathLike, atomic_path, check_output


def read_arrays(path: PathLike, names: Collection[str]) -> dict[str, np.ndarray]:
    """Those of `names` that the file holds."""
    arrays = {}
    with open_variables(Path(path)) as variables:
        for variable in variables:
            if variable.name not in names:
                continue
            if variable.problem:
                raise InputError(f"`{variable.name}` holds {variable.problem}.")
            arrays[variable.name] = variable.read()
    return arrays


def check_destination(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, a path that can't take the arrays or that names an input."""
    check_output(path, inputs)
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"{path}: double-RIS arrays are written as .npz. End the name with that.")


def write_arrays(path: PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    check_destination(path)
    with atomic_path(path) as partial:
        write_npz(partial, arrays)
