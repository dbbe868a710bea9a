"""A site as paths: a nearby user's, moved with their sources and redrawn by diffusion."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.measurement.mounting import turn
from chanforge.measurement.survey import Survey
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site.donors import donors_along, path_traits, tune_donor_kernel
from chanforge.site.drafts import Draft, Drafts
from chanforge.site.gain import GainModel, gains_db_of
from chanforge.site.keyed_noise import KeyedNoise
from chanforge.site.neighbours import Kernel, Nearby, Neighbours
from chanforge.site.redrawing import Redrawing
from chanforge.site.scattering import Scattering
from chanforge.site.sources import Kind
from chanforge.site.tracking import FAINTEST_LEVEL, find_sources
from chanforge.training.randomness import RowNoise


@dataclass(frozen=True, eq=False)
class PathModel:
    """It can draw before it is `trained`, from drafts alone, which is enough to be judged by.

    Attributes:
        spherical: whether lengths and the wavelength are known, and so the wavefronts' radii.
    """

    rig: Rig
    drafts: Drafts
    donor_kernel: Kernel
    gain: GainModel
    users_turn: bool
    spherical: bool
    redrawing: Redrawing | None = None
    scattering: Scattering | None = None

    @classmethod
    def fit(
        cls,
        survey: Survey,
        positions: Float[np.ndarray, "users 3"],
        gains_db: Float[np.ndarray, " users"],
        carrier_known: bool,
        rng: np.random.Generator,
    ) -> "PathModel":
        optics, station = survey.optics, survey.optics.geometry.station
        distances = optics.geometry.distances(positions)
        neighbours = Neighbours.tuned(positions, station, gains_db + 20 * np.log10(distances))
        drafts = Drafts(optics, neighbours, find_sources(survey, neighbours, rng), survey.distinct)
        gain = GainModel.fit(neighbours, gains_db, distances)
        points = drafts.points(drafts.measured(np.arange(len(positions))), optics.direct(positions))
        # Where users turn, a neighbour's angles of arrival say nothing.
        users_turn = drafts.users_turn()
        told = slice(users_turn * optics.spans[0].stop, len(optics.widths))
        traits = path_traits(points[told].movedim(0, 2), survey.shares, optics.widths[told])
        kernel = tune_donor_kernel(neighbours, np.column_stack([gain.shadowing / 20, traits]))
        spherical = carrier_known and station is not None
        return cls(survey.rig, drafts, kernel, gain, users_turn, spherical)

    def trained(self, steps: int, seed: int, device: torch.device) -> "PathModel":
        rng, neighbours = np.random.default_rng(seed), self.drafts.neighbours
        rows, nearby = neighbours.left_out
        donors = self.donor_kernel.choose(nearby, rng.random(len(rows)))
        model = replace(self, redrawing=Redrawing.fit(self.drafts, donors, steps, seed, device))
        # With a gain of 0 dB everywhere, the channels' power is their fading.
        level = replace(model, gain=GainModel.level(len(neighbours.positions)))
        with torch.no_grad():
            drawn = level.paths(rng.choice(neighbours.positions, 256), RowNoise(seed), skipped=1)
        distances = self.drafts.optics.geometry.distances(neighbours.positions)
        fading = gains_db_of(render(drawn, replace(self.rig, leakage=None)))
        return replace(
            model, gain=self.gain.with_true_spread(neighbours, donors, distances, fading, rng)
        )

    def to(self, device: torch.device) -> "PathModel":
        if self.redrawing is not None:
            self.redrawing.network.to(device)
        return replace(self, drafts=self.drafts.to(device))

    def paths(
        self,
        positions: Float[np.ndarray, "users 3"],
        noise: RowNoise,
        skipped: int = 0,
        portable: bool = False,
    ) -> Paths:
        drafts, count = self.drafts, len(positions)
        nearby = drafts.neighbours.near(positions, noise.uniform(count), skipped)
        donors = self.donor_kernel.choose(nearby, noise.uniform(count))
        distances = drafts.optics.geometry.distances(positions)
        gains_db = self.gain.draw_db(nearby, donors, distances, noise.normal(count))
        facings = (
            self._any_facings(noise, count)
            if self.users_turn
            else drafts.kept_facings(positions, donors)
        )
        draft = drafts.at(positions, donors, facings)
        if self.redrawing is not None:
            walked = np.linalg.norm(positions - drafts.neighbours.positions[donors], axis=1)
            changes = self.redrawing.changes(drafts, draft, positions, donors, walked, noise)
            draft = self._changed(draft, changes)
        # A step of a few wavelengths gives every path a new phase.
        cycles = self._on_device(noise.uniform(*draft.levels.shape))
        sizes = self._sizes(draft, gains_db)
        paths = self._as_paths(draft, donors, sizes * phasors(cycles), distances, facings)
        if portable or self.scattering is None:
            return paths
        starts_s = drafts.optics.timing.expected(distances) / drafts.optics.step_hz
        return self.scattering.applied(paths, donors, sizes**2, starts_s, self.rig, noise)

    def paths_along(
        self,
        positions: Float[np.ndarray, "users 3"],
        routes: Int[np.ndarray, " users"],
        seed: int,
        wavelength_m: float,
    ) -> Paths:
        """Each snapshot has the paths of two donors, one of which is mostly silent."""
        drafts, count = self.drafts, len(positions)
        own = KeyedNoise(seed, routes)
        nearby = drafts.neighbours.near(positions, own.uniform(count))
        pairs, shares = donors_along(self.donor_kernel, nearby, routes, seed)
        facings = (
            self._any_facings(own, count)
            if self.users_turn
            else drafts.kept_facings(positions, pairs[:, 0])
        )
        distances = drafts.optics.geometry.distances(positions)
        direct_cycles = self._on_device((own.uniform(count) - distances / wavelength_m) % 1)

        rows, columns = np.nonzero(shares)
        donors, places = pairs[rows, columns], positions[rows]
        noise = KeyedNoise(seed + 1, routes[rows], donors)
        gains_db = self.gain.draw_db(nearby[rows], donors, distances[rows], noise.normal(len(rows)))
        turned = None if facings is None else facings[rows]
        draft = drafts.at(places, donors, turned)
        lenders = self._on_device(donors)
        moved = drafts.sources.moved(lenders, drafts.steps(places, donors), clusters_stay=True)
        arrivals = moved.arrivals if turned is None else turn(moved.arrivals, -turned[:, None])
        draft = self._changed(
            draft._replace(moved=moved, arrivals=arrivals),
            self._changes_along(routes[rows], donors, seed),
        )

        is_direct = drafts.sources.kinds[lenders] == Kind.DIRECT
        cycles = (
            self._on_device(noise.uniform(*draft.levels.shape)) - moved.stretches / wavelength_m
        )
        cycles = torch.where(is_direct, direct_cycles[rows, None], cycles)
        # Two donors' direct paths are one wave, so their amplitudes add and not their powers.
        both = (drafts.sources.kinds == Kind.DIRECT).any(1)[pairs].all(1)[rows, None]
        weights = self._on_device(shares[rows, columns])[:, None] ** (
            0.5 + 0.5 * (is_direct & both)
        )
        amplitudes = weights * self._sizes(draft, gains_db) * phasors(cycles)
        lent = self._as_paths(draft, donors, amplitudes, distances[rows], turned)
        slots = torch.arange(is_direct.shape[1], device=drafts.device)
        lent = replace(
            lent,
            identities=(1 + lenders[:, None] * len(slots) + slots) * ~is_direct,
            facings_rad=None,
        )

        source = np.repeat(np.flatnonzero(columns == 0), 2).reshape(count, 2)
        source[rows, columns] = np.arange(len(rows))
        joined = lent.map(lambda part: part[source].flatten(1, 2))
        silent = self._on_device(shares == 0).repeat_interleave(len(slots), 1)
        joined.gains[silent], joined.identities[silent] = 0, -1  # type: ignore[index]
        return replace(joined, facings_rad=facings)

    def expected_gains_db(
        self, positions: Float[np.ndarray, "users 3"], nearby: Nearby
    ) -> Float[np.ndarray, " users"]:
        distances, zeros = (
            self.drafts.optics.geometry.distances(positions),
            np.zeros(len(positions)),
        )
        gains = [self.gain.draw_db(nearby, donors, distances, zeros) for donors in nearby.users.T]
        return (self.donor_kernel.weights(nearby) * np.column_stack(gains)).sum(1)

    def found_sources(self) -> Float[np.ndarray, "sources 4"]:
        """Where the stronger reflections and scattered paths seem to start, and their shares."""
        sources, positions = (
            self.drafts.sources.to(torch.device("cpu")),
            self.drafts.neighbours.positions,
        )
        users, paths = ((sources.kinds >= Kind.POINT) & (sources.levels > -1.5)).nonzero().T
        places = positions[users.numpy()] + sources.inward[:, users, paths].T.numpy()
        return np.column_stack(
            [places, 10 ** sources.levels[users, paths].numpy() / len(positions)]
        )

    def _changes_along(self, routes: np.ndarray, donors: np.ndarray, seed: int) -> Tensor:
        """One redrawing for each route and donor, made where the donor stood."""
        drafts = self.drafts
        (routes, donors), back = np.unique(np.stack([routes, donors]), axis=1, return_inverse=True)
        assert self.redrawing is not None
        walked, noise = (
            np.full(len(donors), drafts.neighbours.spacing),
            KeyedNoise(seed + 2, routes, donors),
        )
        places = drafts.neighbours.positions[donors]
        changes = self.redrawing.changes(
            drafts, drafts.measured(donors), places, donors, walked, noise
        )
        # A path's phase follows its source, and so must its direction of arrival.
        changes[drafts.optics.spans[0]] = 0
        return changes[:, back.ravel()]

    def _changed(self, draft: Draft, changes: Tensor) -> Draft:
        optics = self.drafts.optics
        ends = (
            (optics.geometry.at_user, draft.arrivals, changes[optics.spans[0]]),
            (optics.geometry.at_station, draft.moved.departures, changes[optics.spans[1]]),
        )
        arrivals, departures = (
            mounting.directions(mounting.frequencies(before) + change, before)
            for mounting, before, change in ends
        )
        delays = draft.delays
        if optics.has_delays:
            delays = torch.maximum(delays + changes[-2], delays.clamp(max=0))
        return Draft(
            draft.moved._replace(departures=departures),
            arrivals,
            delays,
            draft.levels + changes[-1],
        )

    def _sizes(self, draft: Draft, gains_db: np.ndarray) -> Float[Tensor, "users paths"]:
        shares = (draft.levels * math.log(10)).exp() * (draft.levels > FAINTEST_LEVEL)
        scales = self._on_device(10 ** (gains_db / 20)) * shares.sum(1).rsqrt()
        return shares.sqrt_() * scales[:, None]

    def _as_paths(
        self,
        draft: Draft,
        donors: np.ndarray,
        amplitudes: Tensor,
        distances: np.ndarray,
        facings: Tensor | None,
    ) -> Paths:
        optics, moved = self.drafts.optics, draft.moved
        # The measured gains held the elements' patterns, which `render` will apply again.
        for antennas, directions in (
            (self.rig.user, draft.arrivals),
            (self.rig.station, moved.departures),
        ):
            if antennas.pattern is not None:
                own = directions.movedim(0, 2) @ self._on_device(antennas.axes)
                amplitudes = amplitudes / antennas.pattern.amplitudes(own)
        first = optics.timing.expected(distances)
        arrivals = draft.arrivals if facings is None else turn(draft.arrivals, facings[:, None])
        return Paths(
            self.drafts.sources.polarisations[self._on_device(donors)]
            * amplitudes[..., None, None],
            (draft.delays + self._on_device(first)[:, None]) / optics.step_hz,
            moved.departures.movedim(0, 2),
            arrivals.movedim(0, 2),
            departure_radii_m=moved.departure_radii if self.spherical else None,
            arrival_radii_m=moved.arrival_radii if self.spherical else None,
            facings_rad=facings,
        )

    def _any_facings(self, noise: RowNoise, count: int) -> Tensor:
        return 2 * math.pi * self._on_device(noise.uniform(count))

    def _on_device(self, values: np.ndarray) -> Tensor:
        single = values.astype(np.float32, copy=False) if values.dtype == np.float64 else values
        return torch.from_numpy(single).to(self.drafts.device)
