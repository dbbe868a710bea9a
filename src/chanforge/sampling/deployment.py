"""A fitted method together with the rig that it draws for."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.learning.devices import to_host
from chanforge.learning.randomness import RowNoise
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.sampling.dropped_users import DroppedUsers
from chanforge.sampling.other_rig import NEEDS_CARRIER, Rigging
from chanforge.sampling.rig_options import RigChange
from chanforge.site.drops import OwnDrops, SharedDrops
from chanforge.site.generator import Generator, PathGenerator

BLOCK_ROWS = 2048
# Large channels come in shorter blocks, so that working memory doesn't grow with them.
_BLOCK_BYTES = 2**24

# Runs of rows, each with its channels.
Pieces = Iterator[tuple[slice, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Deployment:
    """Makes the paths and channels of a block of users.

    Attributes:
        layout: no users, but the shape and the description of the channels.
        noise_rows: how many rows share a stream of noise. The measuring rig sets it, so that a seed
            gives the same paths to every other rig.
        other_rig: None for the measuring rig.
    """

    generator: Generator
    layout: ChannelSet
    noise_rows: int
    other_rig: Rig | None = None

    @classmethod
    def measured(cls, generator: Generator, layout: ChannelSet) -> "Deployment":
        if isinstance(generator, PathGenerator) and generator.rig.uplink != layout.is_uplink():
            layout = replace(layout, bs_side="rx" if generator.rig.uplink else "tx")
        return cls(generator, layout, block_rows(layout))

    def with_hardware(
        self, hardware: Mapping[str, Any], say: Callable[[str], None]
    ) -> "Deployment":
        """The measuring rig changed by the keywords of `Model.rig`. `say` hears what is assumed."""
        change = RigChange.of(hardware, self.layout, self.layout.is_uplink())
        if not change:
            return self
        generator = self.path_generator("Another rig")
        changed = Rigging(generator.rig, generator.support, self.layout, say).changed(change)
        return self if changed is None else replace(self, other_rig=changed[0], layout=changed[1])

    def for_routes(self, say: Callable[[str], None]) -> "Deployment":
        support = self.path_generator("A route").support
        if not support.carrier:
            raise InputError(f"The Doppler shift along a route {NEEDS_CARRIER}")
        if support.user_axes < 2:
            say(
                "Doppler shifts follow each path's direction of arrival, which the user's array "
                "left open: what the site's geometry doesn't give is drawn from a prior."
            )
        return replace(
            self, layout=replace(self.layout, route=np.zeros(0, int), time_s=np.zeros(0))
        )

    def path_generator(self, wish: str) -> PathGenerator:
        if not isinstance(self.generator, PathGenerator):
            raise InputError(
                f"{wish} needs a model of the site's paths, and this method learns only the "
                "channels of the measuring rig. Fit with the default method."
            )
        return self.generator

    @property
    def rig(self) -> Rig:
        return self.other_rig or self.path_generator("A rig").rig

    @torch.no_grad()
    def paths(self, users: DroppedUsers, noise: RowNoise, seed: int) -> Paths:
        """As tensors. Users who stand take `noise`, and all have a path; routes take `seed`."""
        generator, rig = self.path_generator("Giving paths"), self.rig
        portable, measured_hz = self.other_rig is not None, generator.rig.carrier_hz
        retuned = rig.carrier_hz != measured_hz
        if users.route is None:
            paths = generator.paths(users.positions, OwnDrops(noise), portable)
            if retuned:
                cycles = paths.delays_s.double() * (measured_hz - rig.carrier_hz)
                paths = _scaled(paths, phasors(cycles)[..., None, None])
        else:
            drops = SharedDrops(seed, users.route, rig.carrier_hz, users.reached)
            paths = _moving(generator.paths(users.positions, drops, portable), users, rig)
        return _scaled(paths, measured_hz / rig.carrier_hz) if retuned else paths

    def pieces(
        self, users: DroppedUsers, noise: RowNoise, seed: int, out: np.ndarray | None = None
    ) -> Pieces:
        """The channels of `paths`. Those of a large rig are rendered only as they are asked for.

        They may be put straight into `out`.
        """
        if not isinstance(self.generator, PathGenerator):
            return iter([(slice(0, len(users)), draw(self.generator, users.positions, noise))])
        paths = self.paths(users, noise, seed)
        if out is not None and paths.gains.is_cpu:
            render(paths, self.rig, out=torch.from_numpy(out))
            return iter([(slice(0, len(users)), _finite(out))])
        return ((rows, _finite(to_host(channels))) for rows, channels in self.rendered(paths))

    def rendered(self, paths: Paths) -> Iterator[tuple[slice, torch.Tensor]]:
        """Runs of rows and their channels: one run, unless the rig is bulky."""
        step = block_rows(self.layout) if self.is_bulky else len(paths)
        for start in range(0, len(paths), step):
            rows = slice(start, min(len(paths), start + step))
            yield rows, render(paths[rows], self.rig)

    @property
    def is_bulky(self) -> bool:
        """Whether the channels of `noise_rows` are more than a block should hold."""
        return block_rows(self.layout) < self.noise_rows

    def repeated(
        self, positions: Float[np.ndarray, "users 3"], times: int, key: tuple[int, ...]
    ) -> Iterator[Complex[np.ndarray, "few times rx tx *subcarriers"]]:
        """Independent draws with a path at each position, for a few positions at a time."""
        step = max(1, min(self.noise_rows, block_rows(self.layout)) // times)
        for start in range(0, len(positions), step):
            users = DroppedUsers(positions[start : start + step].repeat(times, axis=0))
            parts = [part for _, part in self.pieces(users, RowNoise(*key, start), 0)]
            channels = parts[0] if len(parts) == 1 else np.concatenate(parts)
            yield channels.reshape(-1, times, *channels.shape[1:])


def station_shape(layout: ChannelSet) -> tuple[int, ...]:
    return layout.rx_shape if layout.is_uplink() else layout.tx_shape


def channel_bytes(layout: ChannelSet) -> int:
    return layout.channels.itemsize * math.prod(layout.channels.shape[1:])


def block_rows(layout: ChannelSet) -> int:
    return min(BLOCK_ROWS, max(1, _BLOCK_BYTES // channel_bytes(layout)))


@torch.no_grad()
def draw(
    generator: Generator, positions: Float[np.ndarray, "users 3"], noise: RowNoise
) -> np.ndarray:
    return _finite(np.require(generator.draw(positions, noise), np.complex64, "W"))


def silenced(paths: Paths, covered: Bool[np.ndarray, " users"]) -> Paths:
    """`paths` with nothing for the users who aren't `covered`."""
    keep = torch.as_tensor(covered, device=paths.gains.device)[:, None, None, None]
    diffuse = None if paths.diffuse is None else paths.diffuse * keep
    return replace(paths, gains=paths.gains * keep, diffuse=diffuse)


def _scaled(paths: Paths, factor: Any) -> Paths:
    return replace(paths, gains=paths.gains * factor)


def _moving(paths: Paths, users: DroppedUsers, rig: Rig) -> Paths:
    velocities = torch.as_tensor(users.velocities).to(paths.arrivals)
    doppler_hz = (paths.arrivals @ velocities[..., None])[..., 0] / rig.wavelength_m
    if users.headings_rad is None:
        return replace(paths, doppler_hz=doppler_hz)
    ahead = math.atan2(rig.user.axes[1, 0], rig.user.axes[0, 0])
    facings = torch.as_tensor(users.headings_rad - ahead).to(paths.arrivals)
    return replace(paths, doppler_hz=doppler_hz, facings_rad=facings)


def _finite(channels: np.ndarray) -> np.ndarray:
    # A NaN in a path or in a network reaches every entry of its row, so one pair of ports tells.
    if not np.isfinite(channels[:, 0, 0]).all():
        raise InputError(
            "The model gives NaN or infinite channels here. Ask for positions nearer the "
            "measured ones, or fit it again."
        )
    return channels
