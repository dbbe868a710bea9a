"""Channel sets into files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import scipy.io

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.storage.atomic import PathLike, atomic_path, check_output


def check_destination(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, a path that `save` can't write or that names an input."""
    check_output(path, inputs)
    if Path(path).suffix.lower() not in (".npz", ".mat", ".h5"):
        raise InputError(f"{path}: the extension chooses the format. Use .npz, .mat or .h5.")


def save(data: ChannelSet, path: PathLike, *, domain: str, normalise: bool) -> None:
    check_destination(path)
    arrays = {"channels": data.channels, "positions": data.positions, "synthetic": data.synthetic}
    arrays = {k: v for k, v in (arrays | data.description()).items() if v is not None}
    with atomic_path(path) as partial:
        if partial.suffix == ".mat":
            scipy.io.savemat(partial, arrays)
        else:
            np.savez(partial, **arrays)
