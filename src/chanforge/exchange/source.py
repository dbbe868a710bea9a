"""What an export is made from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Integer

from chanforge.dataset.channel_set import ChannelSet
from chanforge.radio.paths import Paths
from chanforge.radio.rig import Rig


@dataclass(frozen=True, eq=False)
class PathBlock:
    """A few users, and their paths as NumPy arrays."""

    paths: Paths
    positions: Float[np.ndarray, "users 3"]
    route: Integer[np.ndarray, " users"] | None = None
    time_s: Float[np.ndarray, " users"] | None = None

    def routes(self) -> dict[str, np.ndarray]:
        if self.route is None or self.time_s is None:
            return {}
        return {"route": self.route, "time_s": self.time_s}


@dataclass(frozen=True, eq=False)
class PathSource:
    """`users` in all, in `blocks` that can be gone through once and are alike but for length.

    Attributes:
        site: no users, but the base station's position, the carrier and the map's projection, as
            far as they are known.
    """

    blocks: Iterable[PathBlock]
    users: int
    rig: Rig
    site: ChannelSet
