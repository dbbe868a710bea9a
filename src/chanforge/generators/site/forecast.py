"""The likeliest transmit beams at a position, without drawing channels."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from chanforge.generators.site.drafts import Drafts
from chanforge.generators.site.neighbours import Kernel, Nearby, Neighbours
from chanforge.radio.beamspace import to_beamspace

_VOTING_PATHS = 3
# Fading lets a weaker path win now and then: its vote is its power in the beam, to this exponent.
_DECISIVENESS = 3


@dataclass(frozen=True, eq=False)
class BeamForecast:
    """The strongest paths of every user nearby, moved to the position, vote for their beams."""

    uplink: bool
    tx_shape: Int[np.ndarray, " axes"]
    kernel: Kernel

    @classmethod
    def fit(
        cls, drafts: Drafts, neighbours: Neighbours, uplink: bool, tx_shape: tuple[int, ...]
    ) -> "BeamForecast":
        forecast = cls(uplink, np.array(tx_shape), Kernel(0.0, 1.0, 1.0))
        rows, nearby = neighbours.left_out
        positions = neighbours.positions[rows]
        beams, votes = forecast._votes(drafts, positions, nearby.users)
        truth = forecast._tally(*forecast._votes(drafts, positions, rows[:, None]))

        def brier_score(weights: np.ndarray) -> float:
            return float(
                np.square(forecast._tally(beams, votes * weights[..., None]) - truth).sum()
            )

        return replace(forecast, kernel=Kernel.tuned(neighbours, brier_score))

    def chances(
        self, drafts: Drafts, positions: Float[np.ndarray, "users 3"], nearby: Nearby
    ) -> Float[np.ndarray, "users tx"]:
        beams, votes = self._votes(drafts, positions, nearby.users)
        return self._tally(beams, votes * self.kernel.weights(nearby)[..., None])

    def _votes(
        self, drafts: Drafts, positions: np.ndarray, donors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each voting path's beam and its share of its donor's vote, (users, donors, paths)."""
        side = 0 if self.uplink else 1
        aperture, span = drafts.link.apertures[side], drafts.link.spans[side]
        direct = drafts.geometry.direct(drafts.link, positions)
        shape = tuple(self.tx_shape.tolist())
        drafts, beams, votes = _voters(drafts), [], []
        for column in donors.T:
            paths = drafts.at(positions, direct, column, column)
            responses = aperture.respond(paths.frequencies[..., span], paths.weights).numpy()
            sizes = np.abs(to_beamspace(responses.reshape(-1, 1, aperture.ports), (1,), shape))
            sizes = sizes.reshape(responses.shape)
            beams.append(sizes.argmax(-1))
            votes.append((paths.powers.numpy() * sizes.max(-1) ** 2) ** _DECISIVENESS)
        shares = np.stack(votes, 1).astype(float) + 1e-30
        return np.stack(beams, 1), shares / shares.sum(2, keepdims=True)

    def _tally(self, beams: np.ndarray, votes: np.ndarray) -> Float[np.ndarray, "users tx"]:
        users, count = len(beams), int(self.tx_shape.prod())
        cells = beams + count * np.arange(users)[:, None, None]
        return np.bincount(cells.ravel(), votes.ravel(), users * count).reshape(users, count)


def _voters(drafts: Drafts) -> Drafts:
    """`drafts` of the voting paths alone: moving the others would be most of the work."""
    voting = np.s_[:, :_VOTING_PATHS]
    follows, gradients = drafts.motion.follows[voting], drafts.motion.gradients[voting]
    motion = replace(drafts.motion, follows=follows, gradients=gradients)
    return replace(drafts, paths=drafts.paths[voting], motion=motion)
