"""The rig's layout and faults, found before anything is learned about the site."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.tones import dead_tones
from chanforge.measurement import calibration, layout
from chanforge.measurement.aperture import Aperture, Link, squared_norms, unit_norm
from chanforge.measurement.hypothesis_test import RigHypothesis
from chanforge.measurement.places import one_from_each_place
from chanforge.measurement.port_shuffle import reordered
from chanforge.measurement.pursuit import Channels
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors
from chanforge.radio.band import tone_spacing
from chanforge.radio.ports import PortTable

# Stand-ins for what a file doesn't say, at which no beam squints and every wave is plane.
UNKNOWN_CARRIER_HZ, UNKNOWN_SPACING_HZ = 1e12, 1e3
_JUDGES = 32
_SAMPLE_USERS, _SAMPLE_ENTRIES, _SAMPLE_ACROSS = 300, 2**20, 100
# Over fewer wavelengths than this, what all users share may well be a wave.
_LEAKAGE_EXTENT = 20


@dataclass(frozen=True, eq=False)
class Hardware:
    """Unit-norm channels without leakage, quarter turns or junk, and what else is in them.

    Attributes:
        powers: of each channel as `ChannelSet.power` has it, without leakage.
        sample: a few rows at different places.
        phases: of the base station's ports, if they are uncalibrated. They are still in `channels`.
        layouts: what was found of the arrays, which holds only if paths explain the site.
    """

    measured: ChannelSet
    uplink: bool
    link: Link
    channels: Channels
    powers: Float[np.ndarray, " users"]
    sample: Int[np.ndarray, " sample"]
    findings: tuple[str, ...]
    leakage: Complex[np.ndarray, "user station band"] | None = None
    phases: Complex[Tensor, "station band"] | None = None
    has_quarter_turns: bool = False
    layouts: tuple[str, ...] = ()

    @classmethod
    def of(cls, reached: ChannelSet, uplink: bool, rng: np.random.Generator) -> "Hardware":
        hardware = cls.as_described(reached, uplink, rng)._without_quarter_turns()
        if not hardware.link.station.is_compact:
            return hardware
        # The layout shows only once the ports are calibrated, and their errors only in the layout.
        hardware = hardware._without_leakage()._reordered()._curved()._calibrated()
        laid_out = hardware.laid_out()
        return (
            hardware
            if laid_out is hardware
            else replace(laid_out, phases=None)._curved()._calibrated()
        )

    @property
    def positions(self) -> Float[np.ndarray, "users 3"]:
        return self.measured.require_positions()

    @property
    def carrier_hz(self) -> float:
        return self.measured.carrier_hz or UNKNOWN_CARRIER_HZ

    @property
    def wavelength_m(self) -> float:
        return SPEED_OF_LIGHT / self.carrier_hz

    @property
    def spacing_hz(self) -> float | None:
        offsets = self.measured.subcarrier_offsets_hz
        return None if offsets is None else tone_spacing(offsets)

    @property
    def offsets_hz(self) -> Float[np.ndarray, " band"] | None:
        if self.measured.channels.ndim == 3:
            return None
        stated = self.measured.subcarrier_offsets_hz
        if stated is not None and (self.spacing_hz or len(stated) == 1):
            return stated
        return UNKNOWN_SPACING_HZ * self.link.band.coordinates.sum(1)

    @property
    def slants_deg(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the user's ports and the base station's: as given, or else the usual ones."""
        ends = (
            (self.link.user, self.measured.ue_ports),
            (self.link.station, self.measured.bs_ports),
        )
        user, station = (
            (table or PortTable(np.zeros((end.ports, 3)), end.polarisations)).slants
            for end, table in ends
        )
        return user, station

    def as_ideal(self, channels: Channels) -> Channels:
        """Calibrated, and with the base station's ports in order, so that an FFT gives beams."""
        station = self.link.station
        order = np.lexsort([*station.coordinates.round(2).T[::-1], station.polarisations])
        return (channels if self.phases is None else channels * self.phases.conj())[:, :, order]

    def in_likeliest_quarters(self, offsets: Float[np.ndarray, " axes"]) -> "Hardware":
        """Which quarter turn a port was left with is chance, and then none is the likeliest.

        `offsets` are the frequencies that the ports add to every path, beside their `phases`.
        """
        if not self.has_quarter_turns or self.phases is None:
            return self
        slope = phasors(torch.tensor(self.link.station.coordinates @ offsets))
        ports = self.phases.mean(1) * slope
        turns = phasors(-((ports * ports[0].conj()).angle() / (math.pi / 2)).round() / 4)[:, None]
        return replace(self, channels=self.channels * turns, phases=self.phases * turns)

    @classmethod
    def as_described(
        cls, reached: ChannelSet, uplink: bool, rng: np.random.Generator
    ) -> "Hardware":
        empty, junk = dead_tones(reached.channels)
        values = reached.channels.reshape(*reached.channels.shape[:3], -1) * ~(empty | junk)
        values = np.ascontiguousarray(values.swapaxes(1, 2) if uplink else values)
        powers = ChannelSet(values).power.clip(1e-300)
        values /= np.sqrt(powers * values.shape[3]).clip(1e-38)[:, None, None, None]
        channels = torch.from_numpy(values)

        shapes = (reached.rx_shape, reached.tx_shape)[:: -1 if uplink else 1]
        user, station = (
            Aperture.grid(shape) if table is None else layout.table_aperture(table)[0]
            for shape, table in zip(shapes, (reached.ue_ports, reached.bs_ports), strict=True)
        )
        offsets = reached.subcarrier_offsets_hz
        link = Link(user, station, layout.band_aperture(values.shape[3], offsets))
        if offsets is not None and reached.carrier_hz:
            step, centre = (
                np.array([tone_spacing(offsets) or 0, offsets.mean()]) / reached.carrier_hz
            )
            link = replace(link, relative_step=float(step), relative_centre=float(centre))

        most = int(np.clip(_SAMPLE_ENTRIES // channels[0].numel(), 60, _SAMPLE_USERS))
        sample = one_from_each_place(reached.require_positions(), rng, _SAMPLE_ACROSS)[:most]
        # The strongest users show guard tones most clearly against the noise.
        loud = sample[np.argsort(-powers[sample])[: max(10, len(sample) // 3)]]
        empty |= ~junk & _noise_only_tones(channels[loud])
        if empty.any():
            channels = unit_norm(channels * torch.from_numpy(~empty))
        findings = ["The base station is the receiving side."] if uplink else []
        if empty.any():
            findings.append(
                f"{empty.sum()} of the {len(empty)} subcarriers are empty, and will stay so."
            )
        if junk.any():
            findings.append(
                f"{junk.sum()} of the {len(junk)} subcarriers hold a constant and no channel, as "
                "some chips put on guard tones. They are left out, and will be empty."
            )
        link = layout.with_sizes(link, channels[sample])
        return cls(reached, uplink, link, channels, powers, sample, tuple(findings))

    def _without_quarter_turns(self) -> "Hardware":
        turns = calibration.quarter_turns(self.link.station, self.channels, self.positions)
        if turns is None:
            return self
        return self._found(
            "Each port turns by a random quarter of a cycle in each snapshot, as an Intel 5300's "
            "do. Generated channels won't.",
            channels=self.channels * turns.conj()[:, None, :, None],
            has_quarter_turns=True,
        )

    def _without_leakage(self) -> "Hardware":
        judges, others = self._split()
        extent = np.ptp(self.positions, axis=0).max()
        if not len(others) or extent < _LEAKAGE_EXTENT * self.wavelength_m:
            return self
        usual = float(np.median(self.powers))
        sizes = torch.from_numpy(np.sqrt(self.powers / usual)).float()[:, None, None, None]

        def less_leakage(
            rows: np.ndarray | slice, source: np.ndarray | slice
        ) -> tuple[Tensor, ...]:
            addend, turns = calibration.leakage(self.channels[source] * sizes[source])
            kept = self.channels[rows]
            kept = calibration.in_phase_with(kept, addend) if turns else kept
            return kept - addend / sizes[rows], addend

        residuals, addend = less_leakage(judges, others)
        # A wave that all users share grows and fades with them. Leakage leaves none of itself.
        traces = (residuals * sizes[judges]).flatten(1) @ addend.flatten().conj()
        is_fixed = traces.abs().median() < squared_norms(addend[None]) / 4
        # Channels that are all the same leave nothing for leakage to be added to.
        is_all = squared_norms(residuals).median() < 1e-6
        if (
            is_all
            or not is_fixed
            or not RigHypothesis(self.link, residuals).beats(self._hypothesis)
        ):
            return self
        channels, addend = less_leakage(np.s_[:], np.s_[:])
        powers = self.powers * squared_norms(channels).double().numpy().clip(1e-12)
        level = 10 * math.log10(float(squared_norms(addend[None])) * usual / np.median(powers))
        channels = unit_norm(channels)
        return self._found(
            f"One fixed matrix is added to every channel, {level:+.0f} dB from the median one, as "
            "leakage between the ports would be. Generated channels keep it.",
            link=layout.with_sizes(self.link, channels[self.sample]),
            channels=channels,
            powers=powers,
            leakage=addend.numpy() * np.float32(math.sqrt(usual * channels.shape[3])),
        )

    def laid_out(self) -> "Hardware":
        measured, findings, layouts = self.measured, [], []
        hypothesis = self._hypothesis
        if self.spacing_hz is None and (better := layout.better_order(hypothesis)):
            hypothesis = better
            findings.append("The subcarriers are in FFT order, and generated ones will be too.")
        sides = ("rx", "tx") if self.uplink else ("tx", "rx")
        tables = (measured.bs_ports, measured.ue_ports)
        for end, side, table in zip(("station", "user"), sides, tables, strict=True):
            shape = getattr(measured, f"{side}_shape")
            is_open = table is None and not (end == "station" and self.layouts)
            if is_open and (array := layout.better_array(hypothesis, end, shape)):
                hypothesis = array[0]
                layouts.append(f"The {side} array behaves as {array[1]}.")
        if hypothesis is self._hypothesis:
            return self
        return self._found(
            *findings,
            layouts=(*self.layouts, *layouts),
            link=layout.with_sizes(hypothesis.link, self.channels[self.sample]),
        )

    def _reordered(self) -> "Hardware":
        if self.measured.bs_ports is not None:
            return self
        rows = self.sample
        found = reordered(self.link.station, self.channels[rows], self.positions[rows])
        if found is None:
            return self
        link = replace(self.link, station=found[0])
        judged = self._hypothesis.channels * found[1].conj()[:, None]
        if not RigHypothesis(link, judged).beats(RigHypothesis(self.link, judged)):
            return self
        finding = (
            "The base station's ports are not in the order of their places, which have been found "
            "from the data. A table of the ports (--bs-ports) would be surer."
        )
        return self._found(link=link, layouts=(finding,))

    def _curved(self) -> "Hardware":
        better = layout.better_wavefront(self._hypothesis)
        return self if better is None else replace(self, link=better.link)

    def _calibrated(self) -> "Hardware":
        (judges, others), link = self._split(), self.link
        if not link.station.axes or len(others) < 2:
            return self
        trial = calibration.port_phases(link, self.channels[others[:100]], rounds=(1, 2))
        if not RigHypothesis(link, self.channels[judges] * trial.conj()).beats(self._hypothesis):
            return self
        rounds = (1, 1, 2, 3, 3, 4, 4, 4)
        return replace(
            self, phases=calibration.port_phases(link, self.channels[self.sample], rounds)
        )

    @cached_property
    def _hypothesis(self) -> RigHypothesis:
        judged = self.channels[self._split()[0]]
        return RigHypothesis(
            self.link, judged if self.phases is None else judged * self.phases.conj()
        )

    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        """Users to judge a hypothesis by, from the louder half, and others to fit it on."""
        powers = self.powers[self.sample]
        judges = self.sample[powers >= np.median(powers)][:_JUDGES]
        return judges, np.setdiff1d(self.sample, judges)

    def _found(self, *findings: str, **changes: object) -> "Hardware":
        return replace(self, findings=self.findings + findings, **changes)  # type: ignore[arg-type]


def _noise_only_tones(channels: Channels) -> Bool[np.ndarray, " band"]:
    """Tones far weaker than the band that also have nothing in common with either neighbour."""
    if channels.shape[3] < 3:
        return np.zeros(channels.shape[3], bool)
    power = squared_norms(channels.movedim(3, 0)).numpy()
    overlap = (channels * channels.roll(1, 3).conj()).sum((1, 2)).abs().sum(0).numpy()
    similarity = overlap / np.sqrt(power * np.roll(power, 1) + 1e-30)
    similarity = np.maximum(similarity, np.roll(similarity, -1))
    usual = np.quantile(power, 0.75)
    chance = 1.3 / np.sqrt(channels[0, ..., 0].numel())
    return (power < usual / 100) | ((power < usual / 2) & (similarity < chance))
