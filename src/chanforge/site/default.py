"""The default generator: the model of the site that predicts held-out users best."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float

from chanforge.checks import real_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.learning.pace import Pace
from chanforge.learning.randomness import RowNoise
from chanforge.measurement.hardware import Hardware
from chanforge.measurement.hypothesis_test import RigHypothesis
from chanforge.measurement.pose.estimate import Pose
from chanforge.measurement.pose.prior import Stated
from chanforge.measurement.pose.statements import stated_mounting
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.rig import Rig
from chanforge.site import stored
from chanforge.site.drops import Drops
from chanforge.site.generator import PathGenerator
from chanforge.site.interface import Forecast, Site, Support
from chanforge.site.selection import select_model
from chanforge.storage.model_file import State

# Beyond this many users with a path, a fit learns from a random share of all users.
_MOST_USERS = 20_000
# A GPU needs large batches, and threads to search their neighbours meanwhile. On a CPU, more
# threads than these only wait for Python.
_FASTEST = {"cpu": Pace(blocks=1, threads=8), "cuda": Pace(blocks=16, threads=16)}


@dataclass(frozen=True)
class SiteSettings:
    """What the measurements can't say, or may say wrongly.

    Attributes:
        bs_pattern, ue_pattern: of the elements that measured, to be taken out of the paths.
        bearing, tilt: of the base station's array, in degrees from x towards y and below the
            horizon.
        spacing: of that array in wavelengths: one number, or those between rows and columns.
        snr: of the measurements, in dB. By default it is estimated; `inf` says they are clean.
        steps: of fine-tuning the network on this site. With 0 it stays as it came.
    """

    bs_pattern: Pattern | None = None
    ue_pattern: Pattern | None = None
    bearing: Any = None
    tilt: Any = None
    spacing: Any = None
    snr: float | None = None
    steps: int = 100

    def __post_init__(self) -> None:
        if self.snr is not None:
            real_number("The SNR in dB", self.snr, -20, ends="(]")
        # As plain numbers, which checkpoints and reports can record.
        object.__setattr__(self, "spacing", self.stated.spacing)

    @property
    def stated(self) -> Stated:
        return stated_mounting(self.bearing, self.tilt, self.spacing)


@dataclass(frozen=True, eq=False)
class SiteGenerator(PathGenerator):
    Settings = SiteSettings

    site: Site
    support: Support
    second_station: Float[np.ndarray, "3"] | None
    found: list[str]

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: SiteSettings, seed: int, device: torch.device
    ) -> "SiteGenerator":
        rng, has_path = np.random.default_rng(seed), measured.has_path
        share = min(1.0, _MOST_USERS / has_path.sum())
        rows, silent = (
            np.sort(rng.permutation(np.flatnonzero(kind))[: math.ceil(share * kind.sum())])
            for kind in (has_path, ~has_path)
        )
        hardware, pose = _posed(measured[rows], settings.stated, rng)
        best = select_model(hardware, pose, measured.require_positions()[silent], settings.snr, rng)
        site = best.model.with_patterns(settings.bs_pattern, settings.ue_pattern).to(device)
        site, tuning = site.adapted(settings.steps, seed) if settings.steps else (site, [])
        second = None if pose is None else pose.geometry.other_station
        found = [*hardware.findings, *best.findings, *tuning]
        if pose is None and settings.stated != Stated():
            found.append(
                "The bearing, tilt and spacing are those of one compact array, and these ports "
                "stand apart. They were not used."
            )
        return cls(site, best.support, second, found)

    @property
    def rig(self) -> Rig:  # type: ignore[override]
        return self.site.rig

    def paths(
        self, positions: Float[np.ndarray, "users 3"], drops: Drops, portable: bool = False
    ) -> Paths:
        return self.site.paths(positions, drops, portable)

    def mean(
        self, positions: Float[np.ndarray, "users 3"], rig: Rig | None = None
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"] | None:
        return self.site.mean(positions, rig)

    def draw_coverage(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Bool[np.ndarray, " users"]:
        return noise.uniform(len(positions)) < self.site.coverage(positions)

    def coverage_chance(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, " users"]:
        return self.site.coverage(positions)

    def forecast(
        self, positions: Float[np.ndarray, "users 3"], shape: tuple[int, ...]
    ) -> Forecast | None:
        return self.site.forecast(positions, shape)

    def sources(self) -> Float[np.ndarray, "sources 4"]:
        return self.site.sources()

    def pace(self) -> Pace:
        most = _FASTEST[self.site.device.type]
        return Pace(most.blocks, min(most.threads, torch.get_num_threads()))

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        return self.site.station

    def other_station(self) -> Float[np.ndarray, "3"] | None:
        return self.second_station

    def findings(self) -> list[str]:
        return self.found

    def state(self) -> State:
        return stored.to_state(self)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "SiteGenerator":
        generator = stored.from_state(state, cls)
        return replace(generator, site=generator.site.to(device))


def _posed(
    reached: ChannelSet, stated: Stated, rng: np.random.Generator
) -> tuple[Hardware, Pose | None]:
    """Unless the set says, the base station is the end whose beams follow the users."""
    uplink, (_, rx, tx, *_) = reached.is_uplink(), reached.channels.shape
    if rx == tx and reached.bs_ports and not reached.bs_side:
        # The table has the size of either end, and the channels fit it at one.
        down, up = (Hardware.as_described(reached, end, rng) for end in (False, True))
        hypotheses = [RigHypothesis(each.link, each.channels[down.sample]) for each in (up, down)]
        uplink = hypotheses[0].beats(hypotheses[1])
    hardware = Hardware.of(reached, uplink, rng)
    if not hardware.link.station.is_compact:
        return hardware, None
    pose = Pose.of(hardware, rng, stated)
    is_stated = bool(reached.bs_side or reached.bs_ports or reached.ue_ports)
    # An array without a table can hide its beams too, but not from so small a one at the other end.
    is_stated = is_stated or 4 * hardware.link.user.ports < hardware.link.station.ports
    if not is_stated and pose.geometry.at_user.found and not pose.geometry.at_station.found:
        other = Hardware.of(reached, not hardware.uplink, rng)
        if (seen := Pose.of(other, rng, stated)).geometry.at_station.found:
            return other, seen
    if rx == tx > 1 and not (reached.bs_side or hardware.uplink):
        guess = "Both ends have as many ports, and the base station is taken to transmit."
        findings = (*hardware.findings, f"{guess} If it receives, give --bs-side rx.")
        hardware = replace(hardware, findings=findings)
    return hardware, pose
