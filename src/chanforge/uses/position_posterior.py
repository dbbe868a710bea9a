"""From the evidence for each place to one position and a radius, as fitted on generated users."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from scipy.optimize import minimize
from torch import Tensor

CONFIDENCE = 0.9
_SHORTLIST = 256
_MEDIAN_STEPS = 15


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
        evidence: Float[Tensor, "users kinds places"],
        true: Float[np.ndarray, "users 3"],
    ) -> "PositionPosterior":
        """The weights and the blur under which the `true` positions are likeliest."""
        weights, blur_m = torch.ones(evidence.shape[1]), 0.01 * places.std(0).max()
        blur_m = max(blur_m, 1e-3)
        # The shortlist depends on the weights, so it is drawn up twice.
        for _ in range(2):
            listed = (weights @ evidence).topk(min(_SHORTLIST, len(places))).indices
            kept = evidence.gather(2, listed[:, None].expand(-1, len(weights), -1))
            misses = np.linalg.norm(places[listed] - true[:, None], axis=2)
            weights, blur_m = _likeliest(kept, torch.tensor(misses).float(), weights, blur_m)
        found = cls(places, weights, blur_m).locate(evidence)
        ratios = np.linalg.norm(found[:, :3] - true, axis=1) / found[:, 3]
        return cls(places, weights, blur_m, float(np.quantile(ratios, CONFIDENCE)))

    def locate(self, evidence: Float[Tensor, "users kinds places"]) -> Float[np.ndarray, "users 4"]:
        """The geometric median of each posterior, by Weiszfeld's steps, and the radius."""
        scores, listed = (self.weights @ evidence).topk(min(_SHORTLIST, len(self.places)))
        chances, points = scores.softmax(1).numpy(), self.places[listed]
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
