"""Channel sets into files."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from chanforge.checks import check_choice
from chanforge.dataset import domains
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.formats import matlab, npy
from chanforge.storage.atomic import PathLike, atomic_path, check_output

_SUFFIXES = (".npz", ".mat", ".h5", ".hdf5")
_OTHER_SUFFIXES = ".npy .safetensors .pt .pth .pkl .csv .tsv .txt .xlsx .json .html .png .svg .pdf"


def check_destination(
    path: PathLike, inputs: Iterable[PathLike | None] = (), domain: str = "antenna"
) -> None:
    """Refuse, before any long work, what `save` can't write or what would replace an input."""
    check_output(path, inputs)
    check_choice("output domain", domain, domains.DOMAINS)
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the extension chooses the format. Use .npz, .mat or .h5.")


def check_extension(path: PathLike, content: str, *fitting: str) -> None:
    """Refuse to write `content` under the name of another kind of file, which may well exist."""
    suffix = Path(path).suffix.lower()
    if suffix in (*_SUFFIXES, *_OTHER_SUFFIXES.split()) and suffix not in fitting:
        raise InputError(
            f"{path}: the output is {content}, not a {suffix} file. End its name with {fitting[0]}."
        )


def save_all(
    outputs: Mapping[Path, ChannelSet], *, domain: str = "antenna", normalise: bool = False
) -> None:
    """Write each set to its path. None takes its place until all are written."""
    with ExitStack() as stack:
        for path, data in outputs.items():
            check_destination(path, domain=domain)
            partial = stack.enter_context(atomic_path(path))
            _write(partial, path.suffix, _variables(data, domain, normalise))


def _write(path: Path, suffix: str, arrays: dict[str, np.ndarray]) -> None:
    if suffix.lower() == ".npz":
        npy.write_npz(path, arrays)
        return
    from chanforge.formats import hdf5

    if suffix.lower() != ".mat":
        hdf5.write_hdf5(path, arrays)
    elif max(array.nbytes for array in arrays.values()) <= matlab.MAX_V5_BYTES:
        matlab.write_mat(path, _for_matlab(arrays))
    else:
        hdf5.write_mat73(path, _for_matlab(arrays))


def _variables(data: ChannelSet, domain: str, normalise: bool) -> dict[str, np.ndarray]:
    arrays = domains.encode(data.channels, (data.rx_shape, data.tx_shape), domain, normalise)
    if data.positions is not None:
        arrays["positions"] = data.as_coordinates(data.positions)
    arrays |= {k: np.array(value) for k, value in data.description().items() if value is not None}
    if data.bs_position is not None:
        arrays["bs_position"] = data.as_coordinates(data.bs_position[None])[0]
    return arrays | {"synthetic": data.synthetic}


def _for_matlab(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A row for each user, and doubles for counts: MATLAB's integers round what they touch."""
    columns = ("synthetic", domains.SCALE_NAME)
    shaped = {k: a[:, None] if k in columns else np.atleast_2d(a) for k, a in arrays.items()}
    return {k: a.astype(np.float64) if a.dtype.kind == "i" else a for k, a in shaped.items()}
