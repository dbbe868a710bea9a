"""The paths baseline: a nearby measurement's paths with new phases, steered to the position."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch.nn.functional import pad

from chanforge.baselines.baseline import Baseline, MeasuredUsers
from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.learning.randomness import RowNoise, any_row
from chanforge.measurement.aperture import Link, squared_norms
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.hardware import UNKNOWN_CARRIER_HZ, Hardware
from chanforge.measurement.mounting import Mounting, unit
from chanforge.measurement.pose.estimate import Pose
from chanforge.measurement.pursuit import Channels, Components, find_components, left_over
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors
from chanforge.radio.paths import Paths
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site import stored
from chanforge.storage.model_file import State

_PATHS = 12
_NEIGHBOURS = 8
# Ray-traced channels are a few paths and nothing else. Statistical ones leave more than this.
_SPARSE_REST = 0.005
# The baseline claims no geometry for its paths. At this spacing every frequency is a direction.
_SPACING = 2.0


@dataclass(frozen=True)
class PathsSettings:
    """`neighbours` is how many of the nearest users may serve: by default 8, or 1 if ray-traced."""

    neighbours: int | None = None

    def __post_init__(self) -> None:
        if self.neighbours is not None:
            whole_number("The number of neighbours", self.neighbours)


@dataclass(frozen=True, eq=False)
class PathsGenerator(Baseline):
    """Matching pursuit splits each measurement into paths and a rest, which turns as one path."""

    Settings = PathsSettings

    positions: Float[np.ndarray, "users 3"]
    power: Float[np.ndarray, " users"]
    rig: Rig
    measured: Paths
    geometry: Geometry
    neighbours: int

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: PathsSettings, seed: int, device: torch.device
    ) -> "PathsGenerator":
        reached, rng = measured[measured.has_path], np.random.default_rng(seed)
        hardware = Hardware.as_described(reached, reached.is_uplink(), rng)
        if not hardware.link.station.is_compact:
            # Panels far apart have no beams in common: they are taken as the file's shape has them.
            side = "rx" if hardware.uplink else "tx"
            hardware = Hardware.as_described(
                replace(reached, bs_ports=None, bs_side=side), hardware.uplink, rng
            )
        hardware = hardware.laid_out()
        link = Link(
            hardware.link.user, replace(hardware.link.station, curved=False), hardware.link.band
        )
        components = find_components(link, hardware.channels, 1, _PATHS - 1)
        rest = left_over(link, hardware.channels, components)
        is_sparse = squared_norms(rest).median() < _SPARSE_REST
        return cls(
            measured.require_positions().copy(),
            measured.power,
            *as_paths(link, components, rest, hardware.uplink, reached.channels.ndim == 4),
            Pose.of(hardware, rng).geometry,
            min(settings.neighbours or (1 if is_sparse else _NEIGHBOURS), len(reached)),
        )

    @cached_property
    def users(self) -> MeasuredUsers:  # type: ignore[override]
        return MeasuredUsers(self.positions, self.power)

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        count, tree = len(positions), self.users.reached
        nearest = tree.query(positions, range(1, self.neighbours + 1))[1]
        sources = nearest[np.arange(count), any_row(self.neighbours, noise.uniform(count))]
        phases = torch.exp(2j * math.pi * torch.from_numpy(noise.uniform(count, _PATHS + 1)))
        prior, phases = self.measured[sources], phases[..., None, None]
        assert prior.diffuse is not None
        gains, rest = prior.gains * phases[:, 1:], prior.diffuse * phases[:, :1]

        mounting, station = self.geometry.at_station, self.rig.station
        before, after = (
            unit(self.geometry.from_station(p)) for p in (tree.data[sources], positions)
        )
        shifts = mounting.frequencies(after - before).T * mounting.found
        steps = Mounting.assumed(len(mounting.steps), 1 / (_SPACING * self.rig.wavelength_m)).steps
        steering = phasors(
            shifts @ torch.from_numpy(steps @ station.axes @ station.positions_m.T).float()
        )
        paths = replace(
            prior,
            gains=gains,
            diffuse=rest * steering[:, None, :, None],
            port_gains=steering[:, None].expand(-1, _PATHS, -1),
        )
        return self.users.with_closest_gain(
            render(paths, self.rig, squint=False).numpy(), positions
        )

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        return self.geometry.station

    def state(self) -> State:
        return stored.to_state(self)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "PathsGenerator":
        return stored.from_state(state, cls)


def as_paths(
    link: Link, components: Components, rest: Channels, uplink: bool, wideband: bool
) -> tuple[Rig, Paths]:
    """A stand-in rig, and the paths that it renders as `link` does `components`, plus `rest`."""
    ends, directions, ahead = (
        [],
        [],
        torch.eye(3)[0, :, None, None].expand(-1, *components.powers.shape),
    )
    for aperture, span in zip(link.apertures[:2], link.spans, strict=False):
        mounting = Mounting.assumed(aperture.axes, _SPACING)
        wavelength, slants = SPEED_OF_LIGHT / UNKNOWN_CARRIER_HZ, 90.0 * aperture.polarisations
        ends.append(mounting.antennas(aperture, slants, wavelength, np.eye(3)[0]))
        directions.append(
            mounting.directions(components.frequencies[..., span].movedim(2, 0), ahead).movedim(
                0, 2
            )
        )
    sizes = [aperture.weights.sum(0).numpy() + 0j for aperture in link.apertures]
    user, station = (
        replace(ends[0], responses=sizes[0][:, None]),
        replace(ends[1], responses=np.outer(*sizes[1:])),
    )
    rig = Rig(
        station,
        user,
        UNKNOWN_CARRIER_HZ,
        link.band.coordinates.sum(1) if wideband else None,
        uplink,
    )

    pairs = components.amplitudes[..., :2, :2]
    gains = pad(pairs, (0, 2 - pairs.shape[3], 0, 2 - pairs.shape[2]))
    delays = -components.frequencies[..., link.spans[2]].sum(2)
    responses = torch.from_numpy(np.einsum("a,b,c->abc", *sizes)).to(rest)
    diffuse = rest / torch.where(responses == 0, 1, responses)
    return rig, Paths(gains, delays, directions[1], directions[0], diffuse=diffuse)
