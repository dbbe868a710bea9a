"""How channels change in time along routes: fading, Doppler and drift."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Complex, Float
from scipy.spatial import KDTree
from scipy.stats import wasserstein_distance

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics import beams
from chanforge.metrics.pairing import TOLERANCE_M
from chanforge.metrics.users import Users, View
from chanforge.radio.arrays import SPEED_OF_LIGHT

LAGS = (1, 2, 4, 8)
FEWEST_STRETCHES = 4
# A long route is judged in stretches of 16 to 31 snapshots, over which its paths stay alike.
_STRETCH = 16
_MOST_STRETCHES = 1000
# Two sets' steps, in time and in space, may differ by this factor and still be compared.
_LIKE_STEPS = 1.25


@dataclass(frozen=True, eq=False)
class RouteStretches:
    """Stretches of a set's routes: rows in order of time, all of which have a path."""

    channel_set: ChannelSet
    view: View
    stretches: list[np.ndarray]

    @classmethod
    def of(cls, channel_set: ChannelSet, view: View) -> "RouteStretches":
        covered, stretches = view.has_path(channel_set), []
        for rows in channel_set.route_rows():
            if len(rows) > 1:
                for run in np.split(rows, np.flatnonzero(np.diff(covered[rows])) + 1):
                    if len(run) > 1 and covered[run[0]]:
                        stretches += np.array_split(run, max(1, len(run) // _STRETCH))
        return cls(channel_set, view, stretches[:: 1 + len(stretches) // _MOST_STRETCHES])

    def __len__(self) -> int:
        return len(self.stretches)

    def steps(self, values: np.ndarray | None) -> Float[np.ndarray, " stretches"]:
        """The mean step in `values`, times or positions, along each stretch. NaN without them."""
        if values is None:
            return np.full(len(self), np.nan)
        changes = (np.diff(values[rows], axis=0) for rows in self.stretches)
        return np.array([np.linalg.norm(c.reshape(len(c), -1), axis=1).mean() for c in changes])

    @cached_property
    def correlations(self) -> Complex[np.ndarray, "2 stretches lags"]:
        """With the phase, and blind to each subcarrier's common phase. NaN past a stretch's end."""
        found = np.full((2, len(self), len(LAGS)), np.nan, complex)
        for index, rows in enumerate(self.stretches):
            users = Users(self.channel_set, self.view, rows)
            channels = np.concatenate(list(users.blocks(self.view.tones)))
            channels = channels.reshape(len(rows), -1, len(self.view.tones)).mT
            powers = np.vecdot(channels, channels).real.sum(1)
            for column, lag in enumerate(lag for lag in LAGS if lag < len(rows)):
                overlaps = np.vecdot(channels[:-lag], channels[lag:])
                norm = np.sqrt(powers[:-lag].sum() * powers[lag:].sum())
                found[:, index, column] = overlaps.sum() / norm, np.abs(overlaps).sum() / norm
        return found

    @property
    def keeps_phase(self) -> bool:
        """False where each snapshot has a phase of its own, or they lie wavelengths apart."""
        with_phase, blind = np.abs(self.correlations[..., 0])
        return bool(np.median(with_phase / blind) > 0.6)

    def drift(self) -> dict[str, float]:
        """How often the band's best DFT beam changes in a step, and the median step in gain."""
        users = Users(self.channel_set, self.view, np.concatenate(self.stretches))
        powers = beams.band_beam_powers(users)
        within = np.ones(len(users) - 1, bool)
        within[np.cumsum([len(rows) for rows in self.stretches])[:-1] - 1] = False
        return {
            "beam_switches": float((np.diff(powers.argmax(1)) != 0)[within].mean()),
            "gain_step_db": float(np.median(np.abs(np.diff(10 * np.log10(powers.sum(1))))[within])),
        }


def like_steps(generated: RouteStretches, real: RouteStretches) -> bool:
    """Whether snapshots follow each other about as soon and as far in both sets."""
    for name in ("time_s", "positions"):
        steps = [
            np.median(each.steps(getattr(each.channel_set, name))) for each in (generated, real)
        ]
        if max(steps) > _LIKE_STEPS * min(steps):
            return False
    return True


def motion_figures(
    generated: RouteStretches, real: RouteStretches
) -> tuple[dict[str, float], dict[str, float]]:
    """The generated set's figures, and those of real against real."""
    kind = 0 if real.keeps_phase else 1
    ours, theirs = (np.abs(each.correlations[kind]) for each in (generated, real))
    figures = {"time_coherence_distance": _distance(ours, theirs)} | generated.drift()
    reference = {"time_coherence_distance": _distance(theirs[::2], theirs[1::2])} | real.drift()
    if real.keeps_phase and (error := _doppler_error(generated, real)) is not None:
        figures["doppler_error"] = error
    return figures, reference


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between two sets' correlations, at the lag where they differ most."""
    lags = ((a[~np.isnan(a)], b[~np.isnan(b)]) for a, b in zip(first.T, second.T, strict=True))
    return float(max(wasserstein_distance(a, b) for a, b in lags if len(a) and len(b)))


def _doppler_error(generated: RouteStretches, real: RouteStretches) -> float | None:
    """The mean error in the Doppler shift over the largest possible, on stretches of both sets."""
    carrier_hz = real.channel_set.carrier_hz or generated.channel_set.carrier_hz
    ours, theirs = generated.channel_set.positions, real.channel_set.positions
    if carrier_hz is None or ours is None or theirs is None:
        return None
    ends = [
        np.array([places[rows[[0, -1]], :2].ravel() for rows in each.stretches])
        for places, each in ((ours, generated), (theirs, real))
    ]
    distances, same = KDTree(ends[0]).query(ends[1])
    fastest = 2 * np.pi * real.steps(theirs) * carrier_hz / SPEED_OF_LIGHT
    # Past half a wavelength a step, the phase wraps and no longer tells the shift.
    judged = np.flatnonzero((distances < TOLERANCE_M) & (fastest > 0) & (fastest < np.pi))
    if len(judged) < FEWEST_STRETCHES:
        return None
    turns = real.correlations[0, judged, 0] * generated.correlations[0, same[judged], 0].conj()
    return float(np.abs(np.angle(turns)).sum() / fastest[judged].sum())
