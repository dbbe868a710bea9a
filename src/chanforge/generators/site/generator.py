"""The default generator: coverage, gain and the channel's shape, each as a function of position."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float

from chanforge.checks import real_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.errors import InputError
from chanforge.generators.interface import Generator
from chanforge.generators.pace import Pace
from chanforge.generators.site import records
from chanforge.generators.site.coverage import Coverage
from chanforge.generators.site.donors import path_traits, tune_donor_kernel
from chanforge.generators.site.drafts import Drafts
from chanforge.generators.site.forecast import BeamForecast
from chanforge.generators.site.gain import GainModel
from chanforge.generators.site.gaussian import GaussianModel
from chanforge.generators.site.geometry import Geometry
from chanforge.generators.site.neighbours import Kernel, Neighbours
from chanforge.generators.site.path_model import PathModel
from chanforge.generators.site.resolution import Resolution
from chanforge.generators.site.survey import Survey
from chanforge.storage.model_file import State
from chanforge.training.devices import to_host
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
        bs_side: "tx" or "rx". By default, the side with more antennas.
        bs_ports: the base station's ports: a table's path, an `AntennaArray` or coordinates.
        snr: of the measurements, in dB. By default it is estimated; `inf` says they are clean.
        steps: training steps of the diffusion model.
    """

    bs_side: str | None = None
    bs_ports: Any = None
    snr: float | None = None
    steps: int = 1500

    def __post_init__(self) -> None:
        if self.snr is not None:
            real_number("The SNR in dB", self.snr, -20, ends="(]")


@dataclass(frozen=True, eq=False)
class SiteGenerator(Generator):
    Settings = SiteSettings

    uplink: bool
    wideband: bool
    geometry: Geometry
    coverage: Coverage | None
    neighbours: Neighbours
    donor_kernel: Kernel
    gain: GainModel
    shape: PathModel | GaussianModel
    beams: BeamForecast | None
    found: list[str]

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: SiteSettings, seed: int, device: torch.device
    ) -> "SiteGenerator":
        rng = np.random.default_rng(seed)
        uplink, has_path = measured.is_uplink(settings.bs_side), measured.has_path
        rows = np.sort(rng.permutation(np.flatnonzero(has_path))[:_MOST_DONORS])
        reached = measured[rows]
        survey = Survey.of(reached, uplink, settings.bs_ports, rng)
        geometry, found = survey.geometry, survey.findings
        positions, power = reached.require_positions(), reached.power

        neighbours = Neighbours(positions, geometry.station)
        drafts, traits = None, np.zeros((len(power), 0))
        if survey.has_beams:
            resolution = Resolution.of(survey.link, survey.channels, power, settings.snr)
            found = found + resolution.describe(power)
            heard = _above_noise(resolution, measured.source)
            # A few users lost in the noise are weak ones. Many of them are a dead zone.
            has_path[rows[~heard]] = heard.mean() > 0.9
            neighbours = Neighbours(positions[heard], geometry.station)
            power, paths = (power * (1 - resolution.noise))[heard], resolution.paths[heard]
            drafts = Drafts.fit(survey.link, geometry, neighbours, paths, resolution.resolved)
            traits = path_traits(survey.link, paths, drafts.direct)

        distances = geometry.distances(neighbours.positions)
        gain = GainModel.fit(neighbours, 10 * np.log10(power), distances)
        kernel = tune_donor_kernel(neighbours, np.column_stack([gain.shadowing / 20, traits]))
        left_out, nearby = neighbours.left_out
        donors = kernel.choose(nearby, rng.random(len(left_out)))

        shape: PathModel | GaussianModel
        if drafts is None:
            shape, beams = GaussianModel.fit(neighbours, survey.channels, gain.shadowing), None
        else:
            shape = PathModel.fit(drafts, neighbours, donors, settings.steps, seed, device)
            beams = BeamForecast.fit(drafts, neighbours, uplink, measured.tx_shape)
        everyone = Neighbours(measured.require_positions().copy(), geometry.station)
        return cls(
            uplink=uplink,
            wideband=measured.channels.ndim == 4,
            geometry=geometry,
            coverage=None if has_path.all() else Coverage.fit(everyone, has_path),
            neighbours=neighbours,
            donor_kernel=kernel,
            gain=gain.with_true_spread(neighbours, donors, distances, rng),
            shape=shape,
            beams=beams,
            found=found,
        )._on(device)

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        count, distances = len(positions), self.geometry.distances(positions)
        nearby = self.neighbours.near(positions, noise.uniform(count))
        donors = self.donor_kernel.choose(nearby, noise.uniform(count))
        gains_db = self.gain.draw_db(nearby, donors, distances, noise.normal(count))
        if isinstance(self.shape, PathModel):
            shapes = self.shape.draw(donors, positions, noise)
        else:
            shapes = self.shape.draw(nearby, noise)
        scales = torch.from_numpy(10 ** (gains_db / 20) * math.sqrt(shapes.shape[3])).float()
        channels = to_host(shapes * scales.to(shapes.device)[:, None, None, None])
        channels = channels.swapaxes(1, 2) if self.uplink else channels
        return channels if self.wideband else channels[..., 0]

    def draw_coverage(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Bool[np.ndarray, " users"]:
        if self.coverage is None:
            return super().draw_coverage(positions, noise)
        return self.coverage.draw(positions, noise.uniform(len(positions)))

    def coverage_chance(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, " users"]:
        if self.coverage is None:
            return super().coverage_chance(positions)
        return self.coverage.chance(positions)

    def forecast(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> tuple[Float[np.ndarray, " users"], Float[np.ndarray, "users tx"]] | None:
        if self.beams is None or not isinstance(self.shape, PathModel):
            return None
        zeros, distances = np.zeros(len(positions)), self.geometry.distances(positions)
        nearby = self.neighbours.near(positions, zeros)
        gains = [self.gain.draw_db(nearby, donors, distances, zeros) for donors in nearby.users.T]
        gain_db = (self.donor_kernel.weights(nearby) * np.column_stack(gains)).sum(1)
        return gain_db, self.beams.chances(self.shape.drafts, positions, nearby)

    def pace(self) -> Pace:
        if not isinstance(self.shape, PathModel):
            # Its large products use all cores already, and each thread would hold a set of them.
            return Pace()
        most = _FASTEST[self.shape.device.type]
        return Pace(most.blocks, min(most.threads, torch.get_num_threads()))

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        return self.geometry.station

    def findings(self) -> list[str]:
        return self.found

    def state(self) -> State:
        return records.to_state(self)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "SiteGenerator":
        return records.from_state(cls, state)._on(device)

    def _on(self, device: torch.device) -> "SiteGenerator":
        if isinstance(self.shape, PathModel):
            self.shape.network.to(device)
        return self


def _above_noise(resolution: Resolution, source: str) -> Bool[np.ndarray, " users"]:
    heard = resolution.paths.live[:, 0].numpy()
    if heard.sum() < FEWEST_USERS:
        raise InputError(
            f"{source}: only {heard.sum()} users have a path above the noise, and a model needs "
            f"at least {FEWEST_USERS}. Add stronger measurements, or correct --snr."
        )
    return heard
