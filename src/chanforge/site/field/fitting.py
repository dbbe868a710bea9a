"""Fitting a `FieldModel`, with the ports' places or without."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.learning.randomness import RowNoise
from chanforge.measurement.aperture import Aperture
from chanforge.measurement.calibration import band_ramps
from chanforge.measurement.hardware import UNKNOWN_SPACING_HZ, Hardware
from chanforge.measurement.mounting import Mounting
from chanforge.measurement.places import walk
from chanforge.measurement.port_search import posed_ports
from chanforge.measurement.pursuit import Channels
from chanforge.measurement.synchronisation import Snapshots
from chanforge.measurement.timing import usual_delay
from chanforge.measurement.triangulation import triangulated_ports
from chanforge.radio.ports import PortTable
from chanforge.radio.render import render
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.drops import OwnDrops
from chanforge.site.field.coverage import Coverage
from chanforge.site.field.gain import GainModel, gains_db_of
from chanforge.site.field.kriging import Kriging
from chanforge.site.field.mirror_images import ImageFit, Images
from chanforge.site.field.model import FieldModel, distances_for_gain
from chanforge.site.field.neighbours import Neighbours
from chanforge.site.field.residual import ResidualField

# A field keeps its users' whole channels, up to this many entries or else this many users.
_MOST_ENTRIES, _FEWEST_USERS = 2**23, 100
# A pose that was searched for must explain this much more than a table as it was given.
_LEAD_OVER_TABLE = 1.2
# No search is needed if the direct wave from the table holds this share of the power.
_BORNE_OUT = 0.3
_BORROWED = (0.0, 0.4, 0.85)
_SHARPER = 1.3
AS_GIVEN = "as the table gives them"


@dataclass(frozen=True, eq=False)
class FieldFit:
    """Some of the measured users, as rows of `hardware`."""

    hardware: Hardware
    rows: Int[np.ndarray, " users"]
    vote: Coverage | None

    @classmethod
    def of(
        cls, hardware: Hardware, heard: np.ndarray, silent: np.ndarray, rng: np.random.Generator
    ) -> "FieldFit":
        """`silent` are the positions of all users with no path."""
        if hardware.layouts:
            described = Hardware.as_described(hardware.measured, hardware.uplink, rng).link
            link = replace(hardware.link, user=described.user, station=described.station)
            hardware = replace(hardware, link=link)
        most = max(_FEWEST_USERS, _MOST_ENTRIES // hardware.channels[0].numel())
        everyone, vote = np.concatenate([hardware.positions[heard], silent]), None
        if len(silent):
            reached = np.arange(len(everyone)) < heard.sum()
            vote = Coverage.fit(everyone, hardware.measured.bs_position, reached)
        return cls(hardware, np.sort(rng.permutation(np.flatnonzero(heard))[:most]), vote)

    @property
    def positions(self) -> Float[np.ndarray, "users 3"]:
        return self.hardware.positions[self.rows]

    def port_by_port(self) -> list[FieldModel]:
        """One field that interpolates, and others that borrow. Phases are matched if that helps.

        Matching always makes neighbours look alike, so only held-out draws can tell which is right.
        """
        link, wavelength = self.hardware.link, self.hardware.wavelength_m
        timings = _timings(self.hardware.channels[self.rows], link.band)
        options = [timings[0], *(_matched(timing, self.positions) for timing in timings)]
        fits = [Kriging.tuned(self._neighbours, each.flatten(1), wavelength) for each in options]
        best = int(np.argmin([error for _, error in fits]))
        user, station = (
            Mounting.assumed(end.axes).antennas(end, slants, wavelength, np.eye(3)[0])
            for end, slants in zip((link.user, link.station), self.hardware.slants_deg, strict=True)
        )
        model = self._model(user, station, self._neighbours, options[best], fits[best][0], None)
        return [_with_true_spread(replace(model, borrowed=share)) for share in _BORROWED]

    def images(self, rng: np.random.Generator) -> tuple[ImageFit, str] | None:
        """The direct wave at the likeliest places of the ports, and how those were found."""
        hardware, measured = self.hardware, self.hardware.measured
        if (
            not measured.carrier_hz
            or hardware.link.user.ports > 1
            or hardware.link.station.ports < 2
        ):
            return None
        band, offsets = hardware.link.band, hardware.offsets_hz
        tones = hardware.carrier_hz + (np.zeros(1) if offsets is None else offsets)
        channels = hardware.channels[self.rows, 0] / self._filter()

        def at(ports: np.ndarray, positions: np.ndarray = self.positions) -> Snapshots:
            return Snapshots.of(channels, positions, ports, band, tones)

        table, options = measured.bs_ports, {}
        if table is not None and table.unit != "wavelengths":
            options[AS_GIVEN] = at(table.coordinates)
        if not options or options[AS_GIVEN].direct_share() < _BORNE_OUT:
            shape = measured.rx_shape if hardware.uplink else measured.tx_shape
            posed = posed_ports(hardware, table or PortTable.uniform(shape), rng)
            options["found from the data"] = at(posed)
        if table is None and (each := triangulated_ports(hardware)) is not None:
            options["each found from the data"] = at(each)
        how = max(
            options,
            key=lambda how: options[how].direct_share() * _LEAD_OVER_TABLE ** (how == AS_GIVEN),
        )
        # A search finds something in any data. It counts if it fails with the users misplaced.
        found = options[how]
        if how != AS_GIVEN:
            by_chance = at(found.ports, rng.permutation(self.positions)).direct_share()
            if found.direct_share() - by_chance < _BORNE_OUT * (1 - by_chance):
                return None
        return ImageFit(found, hardware.link.station.polarisations), how

    def with_images(self, fit: ImageFit) -> FieldModel:
        images, residuals = fit.images(), fit.residual[:, None]
        # The rests belong where their users really stood.
        neighbours = replace(self._neighbours, positions=fit.snapshots.positions)
        kriging = Kriging.tuned(neighbours, residuals.flatten(1), self.hardware.wavelength_m)[0]
        user_slants, slants = self.hardware.slants_deg
        centred = images.ports - images.ports.mean(0)
        along = np.linalg.svd(centred, full_matrices=False)[2][:1]
        along *= np.sign((centred[-1] - centred[0]) @ along[0]) or 1
        axes = Mounting(along, True).frame(self.positions.mean(0) - images.ports.mean(0) + 1e-9)
        responses = (
            fit.snapshots.cables
            * self._filter()
            * torch.from_numpy(self.hardware.link.station.sizes > 0)[:, None]
        ).numpy()
        station = Antennas(centred @ axes, slants, axes, responses=responses)
        user = Antennas(np.zeros((1, 3)), user_slants)
        return _with_true_spread(self._model(user, station, neighbours, residuals, kriging, images))

    def _filter(self) -> Float[Tensor, " band"]:
        sizes = torch.from_numpy(self.hardware.link.band.sizes).float()
        return torch.where(sizes > 0, sizes, 1)

    @cached_property
    def _neighbours(self) -> Neighbours:
        gains_db = 10 * np.log10(self.hardware.powers[self.rows])
        return Neighbours.tuned(self.positions, self.hardware.measured.bs_position, gains_db)

    def _model(
        self,
        user: Antennas,
        station: Antennas,
        neighbours: Neighbours,
        residuals: Channels,
        kriging: Kriging,
        images: Images | None,
    ) -> FieldModel:
        hardware = self.hardware
        rig = Rig(
            station,
            user,
            hardware.carrier_hz,
            hardware.offsets_hz,
            hardware.uplink,
            hardware.leakage,
        )
        distances = distances_for_gain(neighbours.positions, neighbours.station, images)
        gain = GainModel.fit(neighbours, 10 * np.log10(hardware.powers[self.rows]), distances)
        # Fading is part of the covariance, but a few users in the open mustn't outweigh the rest.
        sizes = 10 ** ((gain.shadowing - np.median(gain.shadowing)).clip(-6, 6) / 20)
        factors = torch.from_numpy(sizes).float()[:, None, None, None]
        if images is not None:
            factors = factors * images.flights(neighbours.positions, rig.tones_hz).conj()
        diffuse = ResidualField.fit(neighbours, residuals, kriging, factors)
        delays = _delay_quantiles(hardware.link.band, residuals) / (
            hardware.spacing_hz or UNKNOWN_SPACING_HZ
        )
        return FieldModel(rig, neighbours, gain, diffuse, images, delays, vote=self.vote)


def _with_true_spread(model: FieldModel) -> FieldModel:
    neighbours, rng = model.neighbours, np.random.default_rng(0)
    level = replace(model, gain=GainModel.level(len(neighbours.positions)))
    drawn = level.paths(rng.choice(neighbours.positions, 128), OwnDrops(RowNoise(0)), skipped=1)
    fading = gains_db_of(render(drawn, replace(model.rig, leakage=None)))
    nearest, distances = neighbours.left_out[1].users[:, 0], model.distances(neighbours.positions)
    gain = model.gain.with_true_spread(neighbours, nearest, distances, fading, rng)
    return replace(model, gain=gain)


def _timings(channels: Channels, band: Aperture) -> list[Channels]:
    """`channels` without timing offsets: one set if they show, and otherwise also as they are.

    Fading moves a channel's centre too, so a correction must sharpen the mean profile.
    """
    if not band.axes:
        return [channels]
    order = band.coordinates[:, 0].argsort()
    usual = np.isclose(np.diff(band.coordinates[order, 0]), 1)
    products = channels[..., order[1:][usual]] * channels[..., order[:-1][usual]].conj()
    centres = products.sum((1, 2, 3)).angle() / (2 * torch.pi)
    centred, peaked = (
        channels * band_ramps(band, usual_delay(each.double().numpy()) - each)[:, None, None]
        for each in (centres, band.exact_peak(channels.flatten(1, 2)))
    )
    before, by_centre, by_peak = (_sharpness(band, some) for some in (channels, centred, peaked))
    if by_peak > _SHARPER * max(before, by_centre):
        return [peaked]
    return [centred] if by_centre > _SHARPER * before else [channels, centred]


def _sharpness(band: Aperture, channels: Channels) -> float:
    looks = channels[:200].flatten(1, 2)
    return float(band.spectrum(looks[:, :: 1 + looks.shape[1] // 16]).mean(0).square().sum())


def _matched(channels: Channels, positions: np.ndarray) -> Channels:
    """Each snapshot in phase with a close one before it."""
    order, parents = walk(positions)
    turns = (
        torch.linalg.vecdot(channels.flatten(1), channels[parents.clip(0)].flatten(1))
        .angle()
        .numpy()
    )
    turns[order[0]] = 0
    for user in order[1:]:
        turns[user] += turns[parents[user]]
    return channels * torch.exp(1j * torch.from_numpy(turns))[:, None, None, None]


def _delay_quantiles(band: Aperture, residuals: Channels) -> Float[np.ndarray, " quantiles"]:
    """In cycles of the band's step."""
    if not band.axes:
        return np.zeros(2)
    delays = torch.linspace(-0.1, 0.9, 256)
    looks = residuals[:100].flatten(0, 2)
    profile = power(looks[:: 1 + len(looks) // 500] @ band_ramps(band, delays).T).sum(0)
    totals = (profile - profile.quantile(0.25)).clamp(min=1e-20).cumsum(0).numpy()
    return np.interp(np.linspace(0.02, 0.98, 17), totals / totals[-1], delays.numpy())
