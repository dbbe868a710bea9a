"""Double-RIS arrays in and out of files."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.containers import WRITTEN_SUFFIXES, open_variables, write_variables
from chanforge.storage.atomic import PathLike, atomic_path, check_output


def read_arrays(path: PathLike, names: Collection[str]) -> dict[str, np.ndarray]:
    """Those of `names` that the file holds, on their own or in a struct or group."""
    arrays = {}
    with open_variables(Path(path)) as variables:
        for variable in variables:
            if variable.label not in names:
                continue
            if variable.problem:
                raise InputError(f"`{variable.name}` holds {variable.problem}.")
            if variable.label in arrays:
                raise InputError(
                    f"more than one array is named `{variable.label}`. "
                    "Save each set of cases in a file of its own."
                )
            arrays[variable.label] = variable.read()
    return arrays


def check_destination(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, a path that can't take the arrays or that names an input."""
    check_output(path, inputs)
    if Path(path).suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"{path}: end the name with .npz, .mat or .h5, which sets the format.")


def write_arrays(path: PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    check_destination(path)
    with atomic_path(path) as partial:
        write_variables(partial, Path(path).suffix, arrays)
