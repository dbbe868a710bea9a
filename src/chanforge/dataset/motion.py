"""How users move along routes that are made up for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.checks import real_number, whole_number
from chanforge.dataset.routes import MAX_SPEED_M_PER_S
from chanforge.errors import InputError

MAX_SNAPSHOTS = 10_000_000
MAX_LENGTH_M = 100_000


@dataclass(frozen=True)
class Motion:
    """`snapshots` that are `interval` seconds apart, at `speed` metres a second."""

    speed: float
    snapshots: int
    interval: float

    @classmethod
    def of(cls, speed: Any, snapshots: Any, interval: Any) -> "Motion | None":
        """The checked motion, or None for users who stand still and have no times."""
        given = {"--speed": speed, "--snapshots": snapshots, "--interval": interval}
        missing = [option for option, value in given.items() if value is None]
        if len(missing) == len(given):
            return None
        if missing:
            raise InputError(
                f"Routes need {' and '.join(missing)} too, as in --speed 8.3 --snapshots 16 "
                "--interval 0.0025 (metres a second, and seconds)."
            )
        motion = cls(
            real_number("The speed in metres a second", speed, 0, MAX_SPEED_M_PER_S, "[]"),
            whole_number("The number of snapshots", snapshots, most=MAX_SNAPSHOTS),
            real_number("The interval in seconds", interval, 1e-9, 1e6, "[]"),
        )
        if motion.length_m > MAX_LENGTH_M:
            raise InputError(
                f"Each route would be {motion.length_m / 1e3:,.0f} km long, and the limit is "
                f"{MAX_LENGTH_M // 1000} km. Check that the interval is in seconds."
            )
        return motion

    @property
    def times_s(self) -> Float[np.ndarray, " snapshots"]:
        return self.interval * np.arange(self.snapshots)

    @property
    def length_m(self) -> float:
        return self.speed * self.interval * (self.snapshots - 1)
