"""The gain of one antenna element in each direction."""

import math
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace, device
from jaxtyping import Float

from chanforge.radio.paths import Array

# The grid of every pattern, in the element's own frame: its boresight is at zenith 90°, azimuth 0°.
ZENITHS_DEG, AZIMUTHS_DEG = np.arange(181.0), np.arange(-180.0, 181.0)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Power gain in dBi at each whole degree of `ZENITHS_DEG` and `AZIMUTHS_DEG`."""

    gains_db: Float[np.ndarray, "181 361"]

    @classmethod
    def tr38901(cls) -> "Pattern":
        """The sector element of 3GPP TR 38.901, Table 7.3-1."""
        off_boresight = (ZENITHS_DEG[:, None] - 90) ** 2 + AZIMUTHS_DEG**2
        return cls(8 - np.minimum(12 * off_boresight / 65**2, 30))

    def amplitudes(self, directions: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
        """The field's gain along unit `directions` in the element's own frame."""
        xp = array_namespace(directions)
        table = xp.asarray(self.gains_db, dtype=directions.dtype, device=device(directions))
        zenith = xp.acos(xp.clip(directions[..., 2], -1, 1)) * (180 / math.pi)
        azimuth = xp.atan2(directions[..., 1], directions[..., 0]) * (180 / math.pi) + 180
        row = xp.clip(xp.astype(zenith, xp.int64), 0, 179)
        column = xp.clip(xp.astype(azimuth, xp.int64), 0, 359)
        down, across = zenith - row, azimuth - column
        upper, lower = (
            table[r, column] * (1 - across) + table[r, column + 1] * across for r in (row, row + 1)
        )
        return xp.astype(10 ** ((upper * (1 - down) + lower * down) / 20), directions.dtype)
