"""The likeliest beams of the base station at a position, without drawing channels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int

from chanforge.radio.beamspace import to_beamspace
from chanforge.radio.paths import Paths
from chanforge.radio.render import render
from chanforge.radio.rig import Antennas
from chanforge.site.neighbours import Kernel, Nearby
from chanforge.site.path_model import PathModel

_VOTERS, _VOTING_PATHS = 8, 3
# Fading lets a weaker path win now and then: its vote is its power in the beam, to this exponent.
_DECISIVENESS = 3
# A few dozen users say little of how often the vote is wrong, so the usual rate counts as these.
_USUAL_SURPRISE, _PRIOR_USERS = 0.1, 250


@dataclass(frozen=True, eq=False)
class BeamForecast:
    """The strongest paths of the users nearby, moved to the position, vote for their beams.

    Attributes:
        surprise: the share of chance left for beams that no vote foresees.
    """

    shape: Int[np.ndarray, " axes"]
    kernel: Kernel
    surprise: float = 0.0

    @classmethod
    def fit(
        cls, model: PathModel, shape: tuple[int, ...], peaks: Int[np.ndarray, " users"]
    ) -> "BeamForecast":
        """Tuned so that it is right about the measured `peaks` as often as it says."""
        forecast, neighbours = cls(np.array(shape), Kernel(0.0, 1.0, 1.0)), model.drafts.neighbours
        rows, nearby = neighbours.left_out
        beams, votes = forecast._votes(model, neighbours.positions[rows], nearby)
        truth = peaks[rows, None] == np.arange(np.prod(shape))

        def brier_score(weights: np.ndarray) -> float:
            return float(np.square(forecast._tally(beams, votes, weights) - truth).sum())

        kernel = Kernel.tuned(neighbours, brier_score)
        chances = forecast._tally(beams, votes, kernel.weights(nearby))
        right = (chances.argmax(1) == peaks[rows]).mean() / chances.max(1).mean()
        surprise = np.average([1 - right, _USUAL_SURPRISE], weights=[len(rows), _PRIOR_USERS])
        return replace(forecast, kernel=kernel, surprise=max(0.0, float(surprise)))

    def chances(
        self, model: PathModel, positions: Float[np.ndarray, "users 3"], nearby: Nearby
    ) -> Float[np.ndarray, "users beams"]:
        voted = self._tally(*self._votes(model, positions, nearby), self.kernel.weights(nearby))
        return voted * (1 - self.surprise) + self.surprise / voted.shape[1]

    def _votes(
        self, model: PathModel, positions: np.ndarray, nearby: Nearby
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each voting path's beam and its share of its donor's vote, (users, donors, paths)."""
        drafts, station = model.drafts, model.rig.station
        if station.responses is not None:
            loudest = np.abs(station.responses).sum(0)
            middle = np.flatnonzero(loudest)[np.count_nonzero(loudest) // 2]
            station = replace(station, responses=station.responses[:, middle, None])
        user = Antennas(np.zeros((1, 3)), model.rig.user.slants_deg[:1])
        rig = replace(
            model.rig,
            station=replace(station, pattern=None),
            user=user,
            offsets_hz=None,
            uplink=False,
            leakage=None,
        )
        beams, votes = [], []
        for donors in nearby.users.T[:_VOTERS]:
            draft = drafts.at(positions, donors, None, _VOTING_PATHS)
            gains = drafts.sources.polarisations[donors, :_VOTING_PATHS] * 10 ** (
                draft.levels[..., None, None] / 2
            )
            departures = draft.moved.departures.movedim(0, 2)
            parts = (gains, torch.zeros_like(draft.levels), departures, departures)
            alone = render(Paths(*(part.flatten(0, 1)[:, None] for part in parts)), rig)
            sizes = np.abs(to_beamspace(alone.numpy(force=True), (1,), tuple(self.shape.tolist())))
            sizes = sizes.reshape(*draft.levels.shape, -1)
            beams.append(sizes.argmax(2))
            votes.append(sizes.max(2).astype(float) ** (2 * _DECISIVENESS))
        shares = np.stack(votes, 1) + 1e-60
        return np.stack(beams, 1), shares / shares.sum(2, keepdims=True)

    def _tally(self, beams: np.ndarray, votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        users, count, weights = len(beams), int(self.shape.prod()), weights[:, :_VOTERS] + 1e-30
        votes = votes * (weights / weights.sum(1, keepdims=True))[..., None]
        cells = beams + count * np.arange(users)[:, None, None]
        return np.bincount(cells.ravel(), votes.ravel(), users * count).reshape(users, count)
