"""The default generator: coverage, and the explanation of the site that predicts it best."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int

from chanforge.checks import real_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.generators import stored
from chanforge.generators.hardware import stated_mounting
from chanforge.generators.interface import PathGenerator, Support
from chanforge.generators.pace import Pace
from chanforge.measurement.evidence import Account
from chanforge.measurement.hardware import Hardware
from chanforge.measurement.pose.estimate import Pose
from chanforge.measurement.pose.prior import Stated
from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.radio.beamspace import to_beamspace
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site.coverage import Coverage
from chanforge.site.explanations import Explanation, explain, surround
from chanforge.site.field_model import FieldModel
from chanforge.site.forecast import BeamForecast
from chanforge.site.keyed_noise import KeyedNoise
from chanforge.site.path_model import PathModel
from chanforge.storage.model_file import State
from chanforge.training.randomness import RowNoise

# Beyond this many users with a path, a random sample of them lends its paths.
_MOST_DONORS = 20_000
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
        steps: training steps of the diffusion model.
    """

    bs_pattern: Pattern | None = None
    ue_pattern: Pattern | None = None
    bearing: Any = None
    tilt: Any = None
    spacing: Any = None
    snr: float | None = None
    steps: int = 1500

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

    model: PathModel | FieldModel
    support: Support
    coverage: Coverage | None
    beams: BeamForecast | None
    station: Float[np.ndarray, "3"] | None
    second_station: Float[np.ndarray, "3"] | None
    found: list[str]

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: SiteSettings, seed: int, device: torch.device
    ) -> "SiteGenerator":
        rng, has_path = np.random.default_rng(seed), measured.has_path.copy()
        rows = np.sort(rng.permutation(np.flatnonzero(has_path))[:_MOST_DONORS])
        hardware, pose = _posed(measured[rows], settings.stated, rng)
        explanation = explain(hardware, pose, settings.snr, rng)
        has_path[rows[~explanation.heard]] = False

        model, beams = explanation.model, None
        rig = model.rig
        if isinstance(model, PathModel) or model.images is not None:
            model = replace(model, rig=rig.with_patterns(settings.bs_pattern, settings.ue_pattern))
        if isinstance(model, PathModel):
            model = model.trained(settings.steps, seed, device)
            shape = measured.rx_shape if rig.uplink else measured.tx_shape
            beams = BeamForecast.fit(
                model, shape, _peaks(hardware.measured[explanation.heard], rig.uplink)
            )

        station = measured.bs_position
        if isinstance(model, PathModel):
            station = model.drafts.optics.geometry.station
        elif model.images is not None:
            station = model.images.ports.mean(0)
        coverage = None
        if not has_path.all():
            coverage = Coverage.fit(measured.require_positions().copy(), station, has_path)
        second = None if pose is None else pose.geometry.other_station
        findings = [*hardware.findings, *explanation.findings]
        return cls(
            model, _support(hardware, explanation), coverage, beams, station, second, findings
        )._on(device)

    @property
    def rig(self) -> Rig:  # type: ignore[override]
        return self.model.rig

    def paths(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise, portable: bool = False
    ) -> Paths:
        return self.model.paths(positions, noise, portable=portable)

    def paths_along(
        self,
        positions: Float[np.ndarray, "users 3"],
        routes: Int[np.ndarray, " users"],
        seed: int,
        portable: bool = False,
        *,
        carrier_hz: float | None = None,
        reached: bool = False,
    ) -> Paths:
        wavelength = SPEED_OF_LIGHT / (carrier_hz or self.rig.carrier_hz)
        if isinstance(self.model, FieldModel):
            paths = self.model.paths_along(positions, routes, seed, wavelength, portable)
        else:
            paths = self.model.paths_along(positions, routes, seed, wavelength)
        if reached or self.coverage is None:
            return paths
        margins = self.coverage.margins(
            positions, KeyedNoise(seed + 3, routes).uniform(len(routes))
        )
        fades = torch.from_numpy(np.sin(math.pi / 2 * margins) ** 2).to(paths.delays_s)[
            :, None, None, None
        ]
        return replace(
            paths,
            gains=paths.gains * fades,
            diffuse=None if paths.diffuse is None else paths.diffuse * fades,
        )

    def mean(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"] | None:
        if isinstance(self.model, PathModel):
            return None
        return render(self.model.mean(positions), self.rig).numpy()

    def draw_coverage(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Bool[np.ndarray, " users"]:
        if self.coverage is None:
            return super().draw_coverage(positions, noise)
        return self.coverage.margins(positions, noise.uniform(len(positions))) > 0

    def coverage_chance(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, " users"]:
        if self.coverage is None:
            return super().coverage_chance(positions)
        return self.coverage.chance(positions)

    def forecast(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users tx"]] | None:
        if self.beams is None or not isinstance(self.model, PathModel):
            return None
        nearby = self.model.drafts.neighbours.near(positions)
        return self.model.expected_gains_db(positions, nearby), self.beams.chances(
            self.model, positions, nearby
        )

    def sources(self) -> Float[np.ndarray, "sources 4"]:
        if isinstance(self.model, PathModel):
            return self.model.found_sources()
        return super().sources() if self.model.images is None else self.model.images.of_station()

    def pace(self) -> Pace:
        most = _FASTEST[
            self.model.drafts.device.type if isinstance(self.model, PathModel) else "cpu"
        ]
        return Pace(most.blocks, min(most.threads, torch.get_num_threads()))

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        return self.station

    def other_station(self) -> Float[np.ndarray, "3"] | None:
        return self.second_station

    def findings(self) -> list[str]:
        return self.found

    def state(self) -> State:
        return stored.to_state(self)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "SiteGenerator":
        return stored.from_state(state, cls)._on(device)

    def _on(self, device: torch.device) -> "SiteGenerator":
        return (
            replace(self, model=self.model.to(device))
            if isinstance(self.model, PathModel)
            else self
        )


def _posed(
    reached: ChannelSet, stated: Stated, rng: np.random.Generator
) -> tuple[Hardware, Pose | None]:
    """Unless the set says, the base station is the end whose beams follow the users."""
    uplink, (_, rx, tx, *_) = reached.is_uplink(), reached.channels.shape
    if rx == tx and reached.bs_ports and not reached.bs_side:
        # The table has the size of either end, and the channels fit it at one.
        down, up = (Hardware.as_described(reached, end, rng) for end in (False, True))
        accounts = [Account(each.link, each.channels[down.sample]) for each in (up, down)]
        uplink = accounts[0].beats(accounts[1])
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


def _peaks(users: ChannelSet, uplink: bool) -> Int[np.ndarray, " users"]:
    """The base station's beam that holds each channel's largest entry."""
    beams = to_beamspace(users.channels, users.rx_shape, users.tx_shape)
    beams /= np.abs(beams).max(tuple(range(1, beams.ndim)), keepdims=True)
    return (np.abs(beams) ** 2).reshape(*beams.shape[:3], -1).sum(3).max(1 + uplink).argmax(1)


def _is_spread(model: PathModel | FieldModel) -> bool:
    if isinstance(model, PathModel) or model.images is None:
        return False
    return surround(model.images.ports, model.neighbours.positions)


def _support(hardware: Hardware, explanation: Explanation) -> Support:
    model = explanation.model
    link, is_paths = hardware.link, isinstance(model, PathModel)
    directions = isinstance(model, PathModel) or model.images is not None
    return Support(
        carrier=hardware.measured.carrier_hz is not None,
        band=hardware.spacing_hz is not None,
        delays=bool(link.band.axes),
        station_axes=min(2, link.station.axes) if is_paths else 2,
        user_axes=min(2, link.user.axes),
        station_polarisations=len(np.unique(model.rig.station.slants_deg)),
        user_polarisations=len(np.unique(model.rig.user.slants_deg)),
        orientation=explanation.oriented,
        directions=directions,
        surrounding=_is_spread(model),
    )
