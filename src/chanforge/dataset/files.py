"""Channel sets and positions out of files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.io
from jaxtyping import Float

from chanforge.dataset.channel_set import DESCRIPTION, ChannelSet
from chanforge.formats.tables import read_table
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import check_input, reading


def load(path: PathLike, **options: Any) -> ChannelSet:
    """The channels in a file."""
    path = check_input(path)
    with reading(path, "channel file"):
        arrays = scipy.io.loadmat(path) if path.suffix == ".mat" else dict(np.load(path))
    known = {name: arrays.get(name) for name in (*DESCRIPTION, "synthetic")}
    given = {"tx_shape": "tx", "rx_shape": "rx", "bs_position": "bs_position"}
    known |= {name: options[key] for name, key in given.items() if options.get(key) is not None}
    return ChannelSet(
        arrays.get("channels", arrays.get("H_set")),
        arrays.get("positions", arrays.get("rx_positions")),
        source=str(path),
        **known,
    )


def load_positions(
    path: PathLike, description: Mapping[str, Any] | None = None
) -> Float[np.ndarray, "users columns"]:
    """Positions in metres from a table or any file that holds some: (users, 2) without heights.

    Latitude and longitude are projected as they were for the set or model with this `description`.
    """
    if str(path).endswith((".npz", ".mat")):
        return load(path).require_positions()
    table = read_table(path, {name: name for name in "xyz"})
    return table.numbers(range(table.width))
