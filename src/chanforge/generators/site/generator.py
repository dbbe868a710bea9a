"""The default generator: coverage, gain and the channel's shape, each as a function of position."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.generators.checks import FEWEST_USERS, check_choice
from chanforge.generators.interface import Generator
from chanforge.generators.site import records
from chanforge.generators.site.coverage import Coverage
from chanforge.generators.site.donors import path_traits, tune_donor_kernel
from chanforge.generators.site.gain import GainModel
from chanforge.generators.site.gaussian import Covariance, GaussianModel
from chanforge.generators.site.geometry import Geometry
from chanforge.generators.site.neighbours import Kernel, Neighbours, choose
from chanforge.generators.site.noise_floor import noise_shares, rest_power
from chanforge.generators.site.path_model import PathModel
from chanforge.generators.site.paths import Paths
from chanforge.generators.site.pursuit import extract_paths
from chanforge.generators.site.survey import Survey, path_budget
from chanforge.storage.model_file import State
from chanforge.training.randomness import RowNoise

_RESOLVED_PATHS = 12
_DIFFUSE_PATHS = 12
_MOST_DONORS = 20_000
_DETECTION = 1.0


@dataclass(frozen=True)
class SiteSettings:
    """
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
        if self.bs_side is not None:
            check_choice("base-station side", self.bs_side, ("tx", "rx"))
        if self.snr is not None and not (isinstance(self.snr, Real) and self.snr > -20):
            raise InputError(f"The SNR must be a number of dB above -20, not {self.snr!r}.")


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
    beams: PathModel | None
    no_beams: GaussianModel | None
    found: list[str]

    @classmethod
    def fit(
        cls, measured: ChannelSet, settings: SiteSettings, seed: int, device: torch.device
    ) -> Self:
        rng = np.random.default_rng(seed)
        _, rx, tx, *tones = measured.channels.shape
        uplink = rx > tx if settings.bs_side is None else settings.bs_side == "rx"
        has_path = measured.has_path
        reached = measured[np.sort(rng.permutation(np.flatnonzero(has_path))[:_MOST_DONORS])]
        survey = Survey.of(reached, uplink, settings.bs_ports, rng)
        link, geometry, found = survey.link, survey.geometry, list(survey.findings)
        positions, power = reached.require_positions(), reached.power
        channels = survey.channels

        if survey.has_beams:
            resolved = min(_RESOLVED_PATHS, path_budget(link))
            faint = min(_DIFFUSE_PATHS, path_budget(link) - resolved)
            paths = extract_paths(link, channels, resolved, faint)
            noise = noise_shares(link, channels, paths, resolved, power, settings.snr)
            if noise.any():
                snr = 10 * math.log10((power * (1 - noise)).sum() / (power * noise).sum())
                found.append(
                    f"The measurements hold noise, at an SNR of {snr:.1f} dB. Generated channels don't."
                )
                floors = torch.from_numpy(
                    noise / link.entries * (math.log(link.entries) + _DETECTION)
                ).float()
                paths = extract_paths(link, channels, resolved, 0, floors)
                power = power * (1 - noise)
                usable = ((paths.powers[:, 0] > 0).numpy()) & (noise < 0.5)
                paths, positions, power = (
                    paths[torch.from_numpy(usable)],
                    positions[usable],
                    power[usable],
                )
            elif faint:
                rest = rest_power(link, channels, paths[:, :resolved])
                tail = paths[:, resolved:]
                tail = tail.scaled((rest / (tail.powers.sum(1) + 1e-12)).sqrt()[:, None])
                paths = Paths.join([paths[:, :resolved], tail], 1)
        neighbours = Neighbours(positions, geometry.station)
        gains_db = 10 * np.log10(power)
        no_beams = beams = None
        if not survey.has_beams:
            fading = Covariance.fit(channels).fading_variance
            share = max(0.0, 1 - 1.3 * fading / (gains_db.var() + 1e-9))
            centred = gains_db - 10 * np.log10(power.mean())
            own = torch.from_numpy(10 ** ((1 - share) * centred / 20)).float()
            no_beams = GaussianModel.fit(neighbours, channels * own[:, None, None, None])
            gains_db = gains_db - (1 - math.sqrt(share)) * centred
        gain = GainModel.fit(neighbours, gains_db, geometry.distances(positions))
        traits = gain.shadowing[:, None] / 20
        if survey.has_beams:
            traits = np.column_stack(
                [traits, path_traits(link, paths, geometry.direct(link, positions))]
            )
        kernel = tune_donor_kernel(neighbours, traits)
        rows, nearby = neighbours.left_out
        donors = nearby.users[
            np.arange(len(rows)), choose(kernel.weights(nearby), rng.random(len(rows)))
        ]
        gain = gain.with_scatter(neighbours, donors)
        if survey.has_beams:
            beams = PathModel.fit(
                link, geometry, neighbours, paths, resolved, donors, settings.steps, seed, device
            )
        everyone = Neighbours(measured.require_positions().copy(), geometry.station)
        coverage = None if has_path.all() else Coverage.fit(everyone, has_path)
        return cls(
            uplink,
            bool(tones),
            geometry,
            coverage,
            neighbours,
            kernel,
            gain,
            beams,
            no_beams,
            found,
        )

    def draw(
        self, positions: Float[np.ndarray, "users 3"], noise: RowNoise
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"]:
        count = len(positions)
        nearby = self.neighbours.near(positions, noise.uniform(count))
        columns = choose(self.donor_kernel.weights(nearby), noise.uniform(count))
        donors = nearby.users[np.arange(count), columns]
        gains_db = self.gain.expected_db(nearby, donors, self.geometry.distances(positions))
        gains_db += self.gain.scatter * noise.normal(count)
        shapes = (
            self.beams.draw(donors, positions, noise)
            if self.beams
            else self.no_beams.draw(nearby, noise)
        )
        scales = (10 ** (gains_db / 20) * math.sqrt(shapes.shape[3])).astype(np.float32)
        channels = shapes.cpu().numpy() * scales[:, None, None, None]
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

    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        return self.geometry.station

    def findings(self) -> list[str]:
        return self.found

    def state(self) -> State:
        return records.to_state(self)

    @classmethod
    def restore(cls, state: State, device: torch.device) -> Self:
        return records.from_state(cls, state)
