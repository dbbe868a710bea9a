"""The multipath model: paths drawn at anchors, and moved from there to each user."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.rig import Rig
from chanforge.site.covariance import Covariance
from chanforge.site.drops import Drops, OwnDrops, Purpose, SharedDrops
from chanforge.site.interface import Forecast, Site
from chanforge.site.keyed_noise import KeyedNoise
from chanforge.site.multipath import forecasting
from chanforge.site.multipath.anchors import Anchors, cell_keys
from chanforge.site.multipath.association import Association
from chanforge.site.multipath.campaign import DRAWN_PATHS
from chanforge.site.multipath.drawing import NEPERS_PER_DB, Draw, Drawing
from chanforge.site.multipath.features import Surroundings
from chanforge.site.multipath.finetuning import fine_tuned
from chanforge.site.multipath.handover import blended
from chanforge.site.multipath.measurements import Measurements
from chanforge.site.multipath.network import PathNetwork
from chanforge.site.multipath.propagation import Propagation
from chanforge.site.multipath.rician import with_field

_ENTRIES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class MultipathSite(Site):
    """Its fields are all that a model file holds. The rest is worked out when first needed.

    Attributes:
        weights: of the `PathNetwork`.
        spherical: whether lengths and the wavelength are known, and so the wavefronts' radii.
        scattering: the law of the dense multipath, where that is a Gaussian field.
    """

    rig: Rig
    measurements: Measurements
    weights: dict[str, np.ndarray]
    spherical: bool
    scattering: Covariance | None = None
    device: torch.device = Site.device

    def to(self, device: torch.device) -> "MultipathSite":
        return replace(self, device=device)

    @property
    def station(self) -> Float[np.ndarray, "3"] | None:
        return self.measurements.station

    def paths(
        self,
        positions: Float[np.ndarray, "users 3"],
        drops: Drops,
        portable: bool = False,
        skipped: int = 0,
    ) -> Paths:
        offsets = positions - self.measurements.origin
        if isinstance(drops, SharedDrops):
            paths = self._shared(offsets, drops)
        else:
            encoded = (
                self.anchors.exactly(offsets, skipped)
                if skipped
                else self.anchors.encoded(self.anchors.nearest(offsets))
            )
            draw = self.drawing.draw(*encoded, drops, offsets)
            paths = self.propagation.paths(draw, offsets, drops)
        if portable or self.scattering is None:
            return paths
        return self._scattered(paths, positions, drops)

    def extrapolated(
        self, positions: Float[np.ndarray, "users 3"], users: Int[Tensor, " users"], drops: Drops
    ) -> Paths:
        """The paths of these measured `users`, under their likeliest hypotheses and no network."""
        association, campaign = self.association, self.measurements.campaign
        dense = association.sources.rows(
            users[:, None], torch.arange(DRAWN_PATHS, campaign.shares.shape[1])
        )
        rows = torch.cat([association.likeliest[users], dense], 1)
        parts = (
            rows,
            campaign.shares[users],
            campaign.levels_db[users],
            torch.zeros(len(users), 3, 0),
        )
        draw = Draw(*(part.to(self.device) for part in parts))
        return self.propagation.paths(draw, positions - self.measurements.origin, drops)

    def adapted(self, steps: int, seed: int) -> tuple[Site, list[str]]:
        weights = fine_tuned(self.measurements.campaign, self.weights, steps, seed, self.device)
        if weights is None:
            return self, []
        finding = "Fine-tuning on this site helped users who were held out, and has been kept."
        return replace(self, weights=weights), [finding]

    def with_patterns(self, station: Pattern | None, user: Pattern | None) -> "MultipathSite":
        """Users face the side on which their pattern leaves the direct paths' levels most even."""
        rig, is_direct = self.rig.with_patterns(station, user), self.association.is_direct.any(1)
        if user is None or not self.measurements.resolution.seen[3] or is_direct.sum() < 2:
            return replace(self, rig=rig)
        campaign, back = self.measurements.campaign, np.array([-1, 1, 1])
        away = normalize(campaign.offsets[is_direct]).double().numpy()
        levels = (campaign.levels_db + 10 * self.association.direct_shares.log10())[
            is_direct
        ].numpy()
        if station is not None:
            levels = levels - 20 * np.log10(station.amplitudes(away @ rig.station.axes))
        behind = replace(
            rig.user, axes=rig.user.axes * back, positions_m=rig.user.positions_m * back
        )
        best = min(
            (rig.user, behind),
            key=lambda side: np.std(levels - 20 * np.log10(user.amplitudes(-away @ side.axes))),
        )
        return replace(self, rig=replace(rig, user=best))

    def coverage(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        if self.measurements.campaign.heard.all():
            return np.ones(len(positions))
        encoded, rows = self.anchors.encoded(
            self.anchors.nearest(positions - self.measurements.origin)
        )
        return encoded.candidates.coverage[rows].sigmoid().double().numpy(force=True)

    def forecast(
        self, positions: Float[np.ndarray, "users 3"], shape: tuple[int, ...]
    ) -> Forecast | None:
        if self.rig.leakage is not None:
            return None
        offsets = positions - self.measurements.origin
        encoded, rows = self.anchors.encoded(self.anchors.nearest(offsets))
        free_space = self.measurements.campaign.free_space_db(torch.from_numpy(offsets).float())
        levels = forecasting.level_quantiles(encoded.candidates, rows).cpu()
        levels = levels.clamp(max=self.association.highest_level_db)
        gains = levels + free_space[:, None] + self.measurements.array_gain_db
        beams = np.empty((len(positions), len(self.rig.station)))
        for users, draws in self._many_draws(offsets, forecasting.FORECAST_DRAWS, self.rig):
            beams[users] = forecasting.beam_chances(draws, len(users), self.rig, shape)
        return Forecast(gains.double().numpy(), beams)

    def mean(
        self, positions: Float[np.ndarray, "users 3"], rig: Rig | None = None
    ) -> Complex[np.ndarray, "users rx tx *subcarriers"] | None:
        rig, offsets = rig or self.rig, positions - self.measurements.origin
        if rig.leakage is not None:
            return None
        channels = np.empty((len(positions), *rig.channel_shape), np.complex64)
        for users, draws in self._many_draws(offsets, forecasting.MEAN_DRAWS, rig):
            channels[users] = forecasting.best_guesses(draws, len(users), rig).numpy(force=True)
        return channels

    def sources(self) -> Float[np.ndarray, "sources 4"]:
        return self.association.likely_sources() + np.append(self.measurements.origin, 0)

    @cached_property
    def association(self) -> Association:
        return Association.of(self.measurements.campaign)

    @cached_property
    def network(self) -> PathNetwork:
        return PathNetwork.holding(self.weights).to(self.device)

    @cached_property
    def anchors(self) -> Anchors:
        return Anchors(Surroundings(self.association), self.network.encoder)

    @cached_property
    def drawing(self) -> Drawing:
        campaign = self.measurements.campaign
        dense = campaign.shares[:, DRAWN_PATHS:]
        parts = campaign.profiles_db[:, -1], dense / (dense.sum(1, keepdim=True) + 1e-30)
        dense_db, shares, seen = (
            p.to(self.device) for p in (*parts, campaign.resolution.seen[:3, None].float())
        )
        sources, highest = self.propagation.sources, self.association.highest_level_db
        return Drawing(self.network.denoiser, sources, dense_db, shares, seen, highest)

    @cached_property
    def propagation(self) -> Propagation:
        return Propagation(
            self.measurements, self.association, self.rig, self.spherical, self.device
        )

    def _shared(self, offsets: np.ndarray, drops: SharedDrops) -> Paths:
        """Each drop has one draw at each anchor that its users come near."""
        visits = self.anchors.visits(offsets)
        pairs = np.column_stack([drops.numbers[visits.users], cell_keys(visits.cells)])
        _, first, of_visit = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        cells, at_anchors = visits.cells[first], drops[visits.users[first]]
        encoded, rows = self.anchors.encoded(cells)
        places = self.anchors.places(cells) / self.measurements.campaign.spacing_m
        draw = self.drawing.draw(encoded, rows, at_anchors, places)
        weights = visits.weights
        if not drops.reached and not self.measurements.campaign.heard.all():
            luck = at_anchors.uniform(Purpose.COVERAGE, np.zeros((len(first), 1), int), places)[
                :, 0
            ]
            is_covered = luck < encoded.candidates.coverage[rows].sigmoid().numpy(force=True)
            weights = weights * is_covered[of_visit]
        draw = draw.at(torch.from_numpy(of_visit).to(self.device))
        paths = self.propagation.paths(draw, offsets[visits.users], drops[visits.users])
        powers = draw.shares * (NEPERS_PER_DB * draw.levels_db).exp()[:, None]
        return blended(paths, powers, visits.users, weights)

    def _many_draws(
        self, offsets: np.ndarray, count: int, rig: Rig
    ) -> Iterator[tuple[Int[np.ndarray, " users"], Paths]]:
        """Some users, and a run of `count` draws for each. Users at one anchor share its draws."""
        cells = self.anchors.nearest(offsets)
        keys, (encoded, rows) = cell_keys(cells), self.anchors.encoded(cells)
        entries = count * forecasting.STRONGEST_PATHS * len(rig.station) * len(rig.user)
        runs = math.ceil(len(offsets) / max(1, _ENTRIES_AT_ONCE // max(entries, 64 * count)))
        for users in np.array_split(keys.argsort(kind="stable"), runs):
            _, first, of_user = np.unique(keys[users], return_index=True, return_inverse=True)
            anchors, turns = users[first].repeat(count), np.arange(count)
            drops = OwnDrops(KeyedNoise(0, keys[anchors], np.tile(turns, len(first))))
            draw = self.drawing.draw(encoded, rows[anchors], drops, offsets[anchors])
            picks = torch.from_numpy((count * of_user[:, None] + turns).ravel()).to(self.device)
            draw = draw.strongest(forecasting.STRONGEST_PATHS).at(picks)
            yield users, self.propagation.paths(draw, offsets[users].repeat(count, axis=0), None)

    def _scattered(self, paths: Paths, positions: np.ndarray, drops: Drops) -> Paths:
        assert self.scattering is not None
        measurements, clock = self.measurements, self.measurements.clock
        is_dense = torch.arange(paths.gains.shape[1], device=self.device) >= DRAWN_PATHS
        if paths.identities is not None:
            is_dense = self.propagation.sources.paths_in(paths.identities - 1)[1] >= DRAWN_PATHS
            is_dense &= paths.identities > 0
        offsets = positions - measurements.origin
        flights = measurements.resolution.flight * np.linalg.norm(offsets, axis=1) / clock.speed
        field = self.scattering.draw_for(offsets, drops)
        return with_field(
            paths, is_dense, field, clock.start_s + flights, self.rig, measurements.array_gain_db
        )
