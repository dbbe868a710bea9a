"""Paths as a channel model of Sionna 2. Importing this needs the `sionna` extra."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.checks import positive_number, whole_number
from chanforge.exchange.source import PathBlock
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.render import port_coefficients
from chanforge.radio.rig import Rig

# Importing Sionna reseeds torch, which would undo the caller's `torch.manual_seed`.
with torch.random.fork_rng(range(torch.cuda.device_count())):
    from sionna.phy.channel import ChannelModel


class SiteChannel(ChannelModel):
    """One base station, and the next `users` of `blocks` in each example. See `Model.to_sionna`.

    Attributes:
        rig: the arrays and the carrier.
        paths, positions: those of the latest batch, example by example.
    """

    def __init__(
        self,
        blocks: Iterator[PathBlock],
        rig: Rig,
        uplink: bool = False,
        users: int = 1,
        precision: str | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(precision=precision, device=device)
        self.rig = replace(rig.ideal(), uplink=uplink)
        self.paths: Paths | None = None
        self.positions: np.ndarray | None = None
        self._blocks, self._users = blocks, users
        self._block, self._taken = next(blocks), 0

    # Users are drawn with NumPy, which a compiled simulation must leave alone.
    @torch.compiler.disable
    def __call__(
        self, batch_size: Any, num_time_steps: Any = 1, sampling_frequency: Any = 1.0
    ) -> tuple[
        Complex[Tensor, "batch rx rx_ant tx tx_ant paths time"], Float[Tensor, "batch rx tx paths"]
    ]:
        """Each path's coefficients, which turn by its Doppler shift, and its delay in seconds."""
        batch = whole_number("The batch size", int(batch_size))
        steps = whole_number("The number of time steps", int(num_time_steps))
        paths = self._next(batch * self._users).map(lambda p: torch.from_numpy(p).to(self.device))
        taps = port_coefficients(paths, self.rig).to(self.cdtype).permute(0, 2, 3, 1)[..., None]
        if paths.doppler_hz is None or steps == 1:
            taps = taps.expand(-1, -1, -1, -1, steps)
        else:
            rate = positive_number("The sampling frequency", float(sampling_frequency))
            times = torch.arange(steps, dtype=torch.float64, device=self.device) / rate
            taps = taps * phasors(paths.doppler_hz[..., None] * times)[:, None, None]
        downlink = taps.unflatten(0, (batch, self._users)).unsqueeze(3)
        delays = paths.delays_s.to(self.dtype).reshape(batch, self._users, 1, -1)
        if self.rig.uplink:
            return downlink.permute(0, 3, 4, 1, 2, 5, 6), delays.transpose(1, 2)
        return downlink, delays

    def _next(self, count: int) -> Paths:
        pieces, positions = [], []
        while count:
            if self._taken == len(self._block.paths):
                self._block, self._taken = next(self._blocks), 0
            rows = slice(self._taken, self._taken + count)
            pieces.append(self._block.paths[rows].parts())
            positions.append(self._block.positions[rows])
            self._taken += len(positions[-1])
            count -= len(positions[-1])
        self.paths = Paths(**{k: np.concatenate([each[k] for each in pieces]) for k in pieces[0]})
        self.positions = np.concatenate(positions)
        return self.paths
