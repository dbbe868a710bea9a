"""The paths baseline: a nearby measurement's paths with new phases, steered to the position."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float

from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.generators.baseline import Baseline, MeasuredUsers
from chanforge.generators.site import records
from chanforge.generators.site.aperture import Aperture, batches
from chanforge.generators.site.geometry import Geometry
from chanforge.generators.site.neighbours import any_row
from chanforge.generators.site.paths import Link, Paths, squared_norms
from chanforge.generators.site.pursuit import extract_paths, left_over
from chanforge.generators.site.survey import unit_channels
from chanforge.storage.model_file import State
from chanforge.training.randomness import RowNoise

_PATHS = 12
_NEIGHBOURS = 8
_GEOMETRY_USERS = 2000
# Ray-traced channels are a few paths and nothing else. Statistical ones leave more than this.
_SPARSE_REST = 0.005


@dataclass(frozen=True)
class PathsSettings:
    """`neighbours` is how many of the nearest users may lend: by default 8, or 1 if ray-traced."""

    neighbours: int | None = None

    def __post_init__(self) -> None:
        if self.neighbours is not None:
            whole_number("The number of neighbours", self.neighbours)


@dataclass(frozen=True, eq=False)
class PathsGenerator(Baseline):
    """Matching pursuit splits each measurement into paths and a rest, which turns as one path."""

    Settings = PathsSettings

    users: MeasuredUsers
    uplink: bool
    wideband: bool
    link: Link
    geometry: Geometry
    paths: Paths
    rest: Complex[torch.Tensor, "users user station band"]
    neighbours: int

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: PathsSettings, seed: int, device: torch.device
    ) -> "PathsGenerator":
        reached = measured[measured.has_path]
        uplink = reached.is_uplink()
        shapes = (reached.rx_shape, reached.tx_shape)[:: -1 if uplink else 1]
        channels = unit_channels(reached, uplink)
        link = Link(*map(Aperture.grid, (*shapes, (channels.shape[3],))))
        paths = extract_paths(link, channels, resolved=1, faint=_PATHS - 1)
        rest = torch.cat([left_over(link, channels[r], paths[r]) for r in batches(channels)])
        positions, rng = reached.require_positions(), np.random.default_rng(seed)
        few = np.s_[:: 1 + len(reached) // _GEOMETRY_USERS]
        geometry = Geometry.fit(link, paths[few], positions[few], reached.bs_position, False, rng)
        is_sparse = squared_norms(rest).median() < _SPARSE_REST
        neighbours = min(settings.neighbours or (1 if is_sparse else _NEIGHBOURS), len(reached))
        users, wideband = MeasuredUsers.of(measured), reached.channels.ndim == 4
        return cls(users, uplink, wideband, link, geometry, paths, rest, neighbours)

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        count, tree = len(positions), self.users.reached
        nearest = tree.query(positions, range(1, self.neighbours + 1))[1]
        donors = nearest[np.arange(count), any_row(self.neighbours, noise.uniform(count))]
        phases = torch.exp(2j * math.pi * torch.from_numpy(noise.uniform(count, _PATHS + 1)))
        channels = self.link.synthesise(self.paths[donors].scaled(phases[:, 1:]))
        channels += self.rest[donors] * phases[:, 0, None, None, None]

        before, after = (self.geometry.direct(self.link, p) for p in (tree.data[donors], positions))
        steering = self.link.station.respond((after - before)[:, self.link.spans[1]])
        steered = (channels * steering[:, None, :, None]).numpy()
        steered = steered.swapaxes(1, 2) if self.uplink else steered
        return self.users.with_closest_gain(
            steered if self.wideband else steered[..., 0], positions
        )

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        return self.geometry.station

    def state(self) -> State:
        return records.to_state(self)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "PathsGenerator":
        return records.from_state(cls, state)
