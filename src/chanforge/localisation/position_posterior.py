"""From the evidence for each place to one position and a radius, as fitted on generated users."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import minimize
from torch import Tensor

CONFIDENCE = 0.9
_SHORTLIST = 768
_MEDIAN_STEPS = 15


class PlaceEvidence(NamedTuple):
    """For the places where each user may be, log-likelihoods up to a factor for each kind.

    The first kind is that of the gain.
    """

    places: Int[Tensor, "users listed"]
    scores: Float[Tensor, "users kinds listed"]

    @classmethod
    def join(cls, parts: list["PlaceEvidence"]) -> "PlaceEvidence":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def without_gain(self) -> "PlaceEvidence":
        return PlaceEvidence(self.places, self.scores[:, 1:])

    def best(self, weights: Float[Tensor, " kinds"]) -> "PlaceEvidence":
        kept = (weights @ self.scores).topk(min(_SHORTLIST, self.places.shape[1])).indices
        return PlaceEvidence(
            self.places.gather(1, kept), self.scores.take_along_dim(kept[:, None], 2)
        )


def gain_evidence(
    levels: Float[Tensor, " users"], expected: Float[Tensor, "#users places"]
) -> Float[Tensor, "users places"]:
    return -(levels[:, None] - expected).square().log1p()


@dataclass(frozen=True)
class PositionPosterior:
    """The probability of each place is the softmax of its weighted evidence.

    Attributes:
        blur_m: how far the truth tends to lie from a place that explains it.
        stretch: the factor that makes the posterior's radii hold what they should.
    """

    places: Float[np.ndarray, "places 3"]
    weights: Float[Tensor, " kinds"]
    blur_m: float
    stretch: float = 1.0

    @classmethod
    def fit(
        cls,
        places: Float[np.ndarray, "places 3"],
        evidence: PlaceEvidence,
        true: Float[np.ndarray, "users 3"],
    ) -> "PositionPosterior":
        """The weights and the blur under which the `true` positions are likeliest."""
        weights, blur_m = torch.ones(evidence.scores.shape[1]), 0.01 * places.std(0).max()
        blur_m = max(blur_m, 1e-3)
        # The shortlist depends on the weights, so it is drawn up twice.
        for _ in range(2):
            listed, kept = evidence.best(weights)
            misses = np.linalg.norm(places[listed.numpy()] - true[:, None], axis=2)
            weights, blur_m = _likeliest(kept, torch.tensor(misses).float(), weights, blur_m)
        found = cls(places, weights, blur_m).locate(evidence)
        ratios = np.linalg.norm(found[:, :3] - true, axis=1) / found[:, 3]
        # These users had a part in the model, and so flatter it. They may widen radii but never
        # narrow them, and their share within the radius must exceed its own standard error.
        share = CONFIDENCE + np.sqrt(CONFIDENCE * (1 - CONFIDENCE) / len(true))
        return cls(places, weights, blur_m, max(1.0, float(np.quantile(ratios, min(share, 1)))))

    def locate(self, evidence: PlaceEvidence) -> Float[np.ndarray, "users 4"]:
        """The geometric median of each posterior, by Weiszfeld's steps, and the radius."""
        listed, scores = evidence.best(self.weights)
        chances, points = (self.weights @ scores).softmax(1).numpy(), self.places[listed.numpy()]
        centres = np.einsum("up,upx->ux", chances, points - points[:, :1]) + points[:, 0]
        for _ in range(_MEDIAN_STEPS):
            offsets = points - centres[:, None]
            pull = chances / np.hypot(np.linalg.norm(offsets, axis=2), self.blur_m)
            centres = centres + np.einsum("up,upx->ux", pull, offsets) / pull.sum(1, keepdims=True)
        distances = np.linalg.norm(points - centres[:, None], axis=2)
        radii = np.quantile(distances, CONFIDENCE, axis=1, weights=chances, method="inverted_cdf")
        return np.column_stack([centres, self.stretch * np.hypot(radii, 3 * self.blur_m)])


def _likeliest(
    evidence: Tensor, misses: Tensor, weights: Tensor, blur_m: float
) -> tuple[Tensor, float]:
    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        # Student's density in the plane, whose tails forgive a user that no listed place explains.
        kernel = -2 * (misses / logs[-1].exp()).square().log1p() - 2 * logs[-1]
        mean = -((logs[:-1].exp() @ evidence).log_softmax(1) + kernel).logsumexp(1).mean()
        mean.backward()
        assert logs.grad is not None
        return mean.item(), logs.grad.double().numpy()

    bounds = [(-4, 6)] * len(weights) + [(np.log(1e-3), None)]
    first = np.log([*weights.tolist(), blur_m])
    best = np.exp(minimize(loss, first, jac=True, bounds=bounds, options={"maxiter": 25}).x)
    return torch.tensor(best[:-1]).float(), float(best[-1])
