"""Generated channels against real ones, and real ones against each other for scale."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import wasserstein_distance

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.metrics import beams, detector
from chanforge.metrics.copying import copies
from chanforge.metrics.pairing import nearest_others, same_places
from chanforge.metrics.position import position_skill
from chanforge.metrics.quantities import quantities
from chanforge.metrics.real_noise import RealNoise
from chanforge.metrics.similarity import beam_efficiency, eigenbeams, similarity
from chanforge.metrics.time_figures import (
    FEWEST_STRETCHES,
    RouteStretches,
    like_steps,
    motion_figures,
)
from chanforge.metrics.users import Users, View
from chanforge.metrics.wideband import wideband_figures

FEWEST_USERS = 4

DISTANCE_NAMES = {
    "gain_db": "gain_distance_db",
    "spectral_efficiency": "spectral_efficiency_distance",
    "effective_rank": "effective_rank_distance",
    "fading_depth_db": "fading_distance_db",
    "angular_spread_deg": "angular_spread_distance_deg",
    "delay_spread_ns": "delay_spread_distance_ns",
    "delay_spread_taps": "delay_spread_distance_taps",
}


@dataclass(frozen=True, eq=False)
class Side:
    """The users with a path on one side of a comparison. Each result is worked out once."""

    users: Users

    @cached_property
    def quantities(self) -> dict[str, np.ndarray]:
        return quantities(self.users)

    @cached_property
    def peaks(self) -> np.ndarray:
        return beams.peak_beams(self.users)

    @cached_property
    def choices(self) -> np.ndarray:
        return beams.codebook_choices(self.users)


@dataclass
class ComparedFigures:
    """Each figure for the generated set, and in `reference` for real data against real data."""

    generated: dict[str, float] = field(default_factory=dict)
    reference: dict[str, float] = field(default_factory=dict)

    def add(self, generated: dict[str, float], reference: dict[str, float]) -> None:
        self.generated |= {name: float(value) for name, value in generated.items()}
        self.reference |= {name: float(value) for name, value in reference.items()}


class Comparison:
    """Two sets, read alike. If `paired`, both sides hold the same users in the same order.

    Figures at one position take the `generated` channels as they are. Distributions take them as
    `heard`: with as much of the real set's `noise` as they lack.
    """

    def __init__(self, generated: ChannelSet, real: ChannelSet, snr: Any = None) -> None:
        self.view = view = View.by_port_tables(real)
        self.noise = noise = RealNoise.find(real, view, snr)
        heard = generated
        if noise is not None:
            lacking = noise.lacking_in(generated)
            real, generated = noise.silenced(real), noise.silenced(generated, lacking)
            heard = noise.added_to(generated, lacking)
        pairs = same_places(generated, real)
        self.paired = pairs is not None
        generated_rows, real_rows = pairs or (np.arange(len(generated)), np.arange(len(real)))
        # Heard, then real, with or without a path.
        self._everyone = Users(heard, view, generated_rows), Users(real, view, real_rows)
        self._covered = view.has_path(generated)[generated_rows], view.has_path(real)[real_rows]

        kept = (self._covered[0] & self._covered[1],) * 2 if self.paired else self._covered
        self.heard = self.generated = Side(self._everyone[0][kept[0]])
        if heard is not generated:
            self.generated = Side(Users(generated, view, self.heard.users.rows))
        self.real = Side(self._everyone[1][kept[1]])
        if (fewest := min(len(self.generated.users), len(self.real.users))) < FEWEST_USERS:
            raise InputError(
                f"{generated.source} and {real.source}: only {fewest} users with a path can be "
                f"compared. At least {FEWEST_USERS} are needed, and some hundreds are better."
            )

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """For each real user, the distance to the nearest other, and its place in `real`."""
        return nearest_others(self.real.users.positions, self.real.users.groups)

    @cached_property
    def has_beams(self) -> bool:
        return beams.has_beams(self.real.users)

    @cached_property
    def motions(self) -> tuple[RouteStretches, RouteStretches]:
        """The generated and the real routes, which are empty for a set without any."""
        heard, real = (RouteStretches.of(users.channel_set, self.view) for users in self._everyone)
        return heard, real

    def peak_offsets(self) -> np.ndarray:
        return beams.peak_offsets(self.generated.peaks, self.real.peaks, self.view)

    def reference_peak_offsets(self) -> np.ndarray:
        return beams.peak_offsets(self.real.peaks[self.neighbours[1]], self.real.peaks, self.view)

    def figures(self, measured: ChannelSet | None = None) -> ComparedFigures:
        """Every figure that applies. `measured` is what the generator learned from."""
        figures = ComparedFigures()
        if self.paired:
            self._add_paired(figures)
            self._add_similarity(figures)
        sides = self.generated.users, self.real.users
        placed = all(users.channel_set.positions is not None for users in sides)
        if placed and (skill := position_skill(*sides)) is not None:
            figures.add({"position_skill": skill}, {"position_skill": 1.0})
        figures.add(*({"coverage_share": covered.mean()} for covered in self._covered))

        groups = self.real.users.groups
        turns = np.argsort(np.random.default_rng(0).permutation(groups.max() + 1))
        order = np.argsort(turns[groups], kind="stable")
        halves = order[: len(order) // 2 * 2].reshape(2, -1)
        everyone = slice(None)
        figures.add(
            _distances(self.real, everyone, self.heard, everyone),
            _distances(self.real, halves[0], self.real, halves[1]),
        )
        if self.view.wideband:
            figures.add(
                wideband_figures(*(self._everyone[side][self._covered[side]] for side in (0, 1))),
                wideband_figures(*(self.real.users[half] for half in halves)),
            )

        count = min(len(self.real.users), len(self.generated.users), detector.MOST_USERS)
        real, generated = (side.users.some(count) for side in (self.real, self.heard))
        figures.add(
            detector.detector_figures(real, generated, paired=self.paired),
            detector.detector_figures(
                *(self.real.users[half[:count]] for half in halves), paired=False
            ),
        )
        if min(map(len, self.motions)) >= FEWEST_STRETCHES and like_steps(*self.motions):
            figures.add(*motion_figures(*self.motions))
        if measured is not None:
            self._add_copies(figures, measured)
        return figures

    def _add_paired(self, figures: ComparedFigures) -> None:
        real, neighbours = self.real, self.neighbours[1]
        gains = real.quantities["gain_db"]
        choices = np.column_stack([self.generated.choices, real.choices[neighbours]])
        kept = beams.power_kept(real.users, choices).mean(0)
        covered = self._covered[1]
        everyone = self._everyone[1]
        covered_nearby = covered[nearest_others(everyone.positions, everyone.groups)[1]]

        def agreement(
            offsets: np.ndarray, kept: float, other_gains: np.ndarray, other_covered: np.ndarray
        ) -> dict[str, float]:
            return {
                "peak_exact": (offsets == 0).mean(),
                "peak_within_2": (offsets <= 2).mean(),
                "beam_loss_db": beams.loss_db(kept),
                "gain_error_db": np.abs(gains - other_gains).mean(),
                "coverage_agreement": (covered == other_covered).mean(),
            }

        generated_gains = self.generated.users.gain_db()
        figures.add(
            agreement(self.peak_offsets(), kept[0], generated_gains, self._covered[0]),
            agreement(self.reference_peak_offsets(), kept[1], gains[neighbours], covered_nearby),
        )

    def _add_similarity(self, figures: ComparedFigures) -> None:
        rows = np.random.default_rng(0).permutation(len(self.real.users))[: detector.MOST_USERS]
        real = self.real.users[rows]
        others = self.generated.users[rows], self.real.users[self.neighbours[1][rows]]
        tried = np.stack([eigenbeams(users) for users in others], axis=1)
        efficiencies = beam_efficiency(real, eigenbeams(real), tried).mean(0)
        found = (
            {"similarity": similarity(real, users).mean(), "beam_efficiency": efficiency}
            for users, efficiency in zip(others, efficiencies, strict=True)
        )
        figures.add(*found)

    def _add_copies(self, figures: ComparedFigures, measured: ChannelSet) -> None:
        originals = Users.with_path(measured, self.view)
        if not len(originals):
            raise InputError(f"{measured.source}: no user has a path, so nothing can be copied.")
        shares = (
            {"copies": copies(side.users.some(detector.MOST_USERS), originals).mean()}
            for side in (self.generated, self.real)
        )
        figures.add(*shares)


def require_same_layout(other: ChannelSet, real: ChannelSet) -> None:
    """Refuse sets whose channels can't be compared entry for entry."""
    shapes = [(*channel_set.channels.shape[1:], 1)[:3] for channel_set in (other, real)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"{other.source} has (rx, tx, subcarriers) = {shapes[0]}, and {real.source} has "
            f"{shapes[1]}. Compare sets with the same arrays and subcarriers."
        )
    theirs, ours = other.subcarrier_offsets_hz, real.subcarrier_offsets_hz
    if theirs is not None and ours is not None and not np.allclose(theirs, ours, atol=1):
        raise InputError(
            f"{other.source} and {real.source} have different subcarrier frequencies. "
            "Compare sets with the same subcarriers, in the same order."
        )


def _distances(
    first: Side, rows: np.ndarray | slice, second: Side, other_rows: np.ndarray | slice
) -> dict[str, float]:
    distances = {
        DISTANCE_NAMES[name]: wasserstein_distance(
            values[rows], second.quantities[name][other_rows]
        )
        for name, values in first.quantities.items()
    }
    distances["fingerprint_distance"] = beams.fingerprint_distance(
        first.choices[rows], second.choices[other_rows]
    )
    return distances
