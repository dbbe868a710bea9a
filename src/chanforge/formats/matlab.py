"""MATLAB files of versions 5 to 7, and the cells and structs of any version. 7.3 is HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from chanforge.formats.blocks import Arrays, Blocks, placed
from chanforge.formats.variables import Variable, in_memory, unreadable

# SciPy writes only whole arrays, so a larger file is streamed as version 7.3.
MAX_V5_BYTES = 2**28
NOT_AN_ARRAY = (
    "a MATLAB object, table, text or cell. Save plain arrays instead, such as cat(3, H{:}) or "
    "table2array(T)"
)


@contextmanager
def open_mat(path: Path) -> Iterator[list[Variable]]:
    from scipy.io import loadmat

    with path.open("rb") as file:
        content = {name: value for name, value in loadmat(file).items() if name[:2] != "__"}
    if not content:
        raise EOFError("it holds no variable")
    yield [variable for name, value in content.items() for variable in unpacked(name, _tree(value))]


def write_mat5(path: Path, arrays: Arrays, blocks: Blocks = ()) -> None:
    from scipy.io import savemat

    whole = {name: np.empty(array.shape, array.dtype) for name, array in arrays.items()}
    for name, rows, values in placed(arrays, blocks):
        whole[name][rows] = values
    with path.open("wb") as file:
        savemat(file, whole)


def unpacked(name: str, value: Any) -> list[Variable]:
    """The arrays in nested structs (dicts) and cells (lists). One for each user is stacked."""
    if isinstance(value, np.ndarray):
        return [in_memory(name, value, trimmed=True)]
    if isinstance(value, str):
        return [unreadable(name, NOT_AN_ARRAY, value)]
    if isinstance(value, dict):
        return [v for field, part in value.items() for v in unpacked(f"{name}/{field}", part)]
    items = value or []
    if len(items) == 1:
        return unpacked(name, items[0])
    if items and all(isinstance(item, dict) for item in items):
        return unpacked(name, {field: [item.get(field) for item in items] for field in items[0]})
    if items and all(isinstance(item, list) for item in items):
        if all(len(item) == 1 for item in items):
            return unpacked(name, [item[0] for item in items])
        if len(items) <= max(map(len, items)):
            return [v for n, item in enumerate(items, 1) for v in unpacked(f"{name}{{{n}}}", item)]
    shapes = {getattr(item, "shape", None) for item in items}
    if len(shapes) == 1 and None not in shapes:
        return unpacked(name, np.stack(items))
    return [unreadable(name, NOT_AN_ARRAY)]


def _tree(value: Any) -> Any:
    """What SciPy gives, in the form that `unpacked` takes. None where it holds no numbers."""
    if type(value) is not np.ndarray:
        return None
    if value.dtype.kind in "biufc":
        return value
    if value.dtype.kind == "U" and value.size == 1:
        return value.item()
    if not value.dtype.hasobject or value.size != max(value.shape):
        return None
    if fields := value.dtype.names:
        return [{field: _tree(item[field]) for field in fields} for item in value.flat]
    return [_tree(item) for item in value.flat]
