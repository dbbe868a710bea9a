"""The site's covariances across antennas, subcarriers and time, for linear estimators."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex

from chanforge.checks import check_choice, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.priors.site_draws import split_level
from chanforge.sampling.fitted_site import FittedSite

_USERS = 2048
_ROUTES = 256


@dataclass(frozen=True, eq=False, repr=False)
class Covariances:
    """E[h hᴴ] along each axis of the channels, for users of equal power. Diagonals average 1.

    Attributes:
        uplink: whether `rx` is the base station's.
    """

    rx: Complex[np.ndarray, "rx rx"]
    tx: Complex[np.ndarray, "tx tx"]
    frequency: Complex[np.ndarray, "subcarriers subcarriers"]
    time: Complex[np.ndarray, "symbols symbols"]
    uplink: bool

    def __repr__(self) -> str:
        sizes = (f"{name} {len(getattr(self, name))}" for name in ("rx", "tx", "frequency", "time"))
        return f"<Covariances: {', '.join(sizes)}>"

    def for_sionna(self, direction: str = "downlink") -> dict[str, torch.Tensor]:
        """The keywords of Sionna's `LMMSEInterpolator`, whose space is the receiver's antennas."""
        check_choice("direction", direction, ("downlink", "uplink"))
        space = self.rx if self.uplink == (direction == "uplink") else self.tx
        named = {"cov_mat_time": self.time, "cov_mat_freq": self.frequency, "cov_mat_space": space}
        return {name: torch.tensor(matrix) for name, matrix in named.items()}


def covariances(
    model: FittedSite,
    *,
    symbols: Any = 14,
    speed: Any = None,
    interval: Any = None,
    seed: Any = 0,
    **request: Any,
) -> Covariances:
    """See `Model.covariances`."""
    symbols = whole_number("The number of symbols", symbols, most=1024)
    if (speed is None) != (interval is None):
        raise InputError("Users who move need both a speed and the interval between symbols.")
    time = np.ones((symbols, symbols), np.complex64)
    if speed and symbols > 1:
        motion = {"speed": speed, "snapshots": symbols, "interval": interval}
        routes: Any = model.stream(count=16, seed=seed, **motion, **request)
        flat = (split_level(np.asarray(route)[None], torch.device("cpu"))[0] for route in routes)
        slots = (route.view(symbols, -1) for route, _ in zip(flat, range(_ROUTES), strict=False))
        time = _normalised(sum(slot @ slot.mH for slot in slots))
    draws = model.draws(_USERS, seed=seed, **request)
    rx, tx, frequency = _axis_covariances(draws.blocks())
    return Covariances(rx, tx, frequency, time, model.layout.is_uplink())


def _axis_covariances(blocks: Iterable[ChannelSet]) -> list[np.ndarray]:
    sums: list[Any] = [0, 0, 0]
    for block in blocks:
        shape = block.channels.shape
        channels = split_level(block.channels, torch.device("cpu"))[0]
        channels = channels.view(*shape[:3], math.prod(shape[3:]))
        for axis in range(3):
            looks = channels.movedim(axis + 1, 0).flatten(1)
            sums[axis] += (looks @ looks.mH).to(torch.complex128)
    return [_normalised(total) for total in sums]


def _normalised(total: Any) -> np.ndarray:
    return ((total + total.mH) / (2 * total.diagonal().real.mean())).cfloat().numpy()
