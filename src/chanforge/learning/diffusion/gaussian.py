"""Complex Gaussian matrices with a Kronecker covariance, and their posteriors under masks."""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.learning.diffusion.losses import noise_like
from chanforge.storage.model_file import State


class Probes(NamedTuple):
    """Noisy readings `leftᵀ X right` of a matrix X. The two middle axes broadcast."""

    left: Complex[Tensor, "#cases #rounds #sensors rows"]
    right: Complex[Tensor, "#cases #rounds #sensors columns"]
    readings: Complex[Tensor, "cases rounds sensors"]
    noise: Float[Tensor, " cases"]


@dataclass(frozen=True)
class MatrixNormal:
    """X = mean + row_root · Z · column_rootᵀ for white Z. Each root has orthogonal columns."""

    mean: Complex[Tensor, "rows columns"]
    row_root: Complex[Tensor, "rows row_rank"]
    column_root: Complex[Tensor, "columns column_rank"]

    def state(self) -> State:
        return State({}, {name: part.cpu().numpy() for name, part in vars(self).items()})

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "MatrixNormal":
        return cls(**{name: torch.tensor(a, device=device) for name, a in state.arrays.items()})

    def second_moments(
        self,
    ) -> tuple[Complex[Tensor, "rows rows"], Complex[Tensor, "columns columns"]]:
        """The expected values of X·Xᴴ and of Xᵀ·X̄."""
        rows, columns = (side @ side.mH for side in (self.row_root, self.column_root))
        return (
            rows * columns.trace() + self.mean @ self.mean.mH,
            columns * rows.trace() + self.mean.mT @ self.mean.conj(),
        )

    def draw(self, count: int, random: torch.Generator) -> Complex[Tensor, "cases rows columns"]:
        white = self.mean.new_empty(count, self.row_root.shape[1], self.column_root.shape[1])
        return self.mean + self.row_root @ noise_like(white, random) @ self.column_root.mT


def root(covariance: Complex[Tensor, "size size"], least: float) -> Complex[Tensor, "size rank"]:
    """A root of `covariance`, without the directions under `least` times its mean power."""
    powers, directions = torch.linalg.eigh(covariance)
    kept = powers >= least * powers.clamp(min=0).mean()
    return directions[:, kept] * powers[kept].sqrt()


class Posterior:
    """What is known of X after seeing entry (r, c) with precision row_weight[r]·column_weight[c].

    Two small eigendecompositions make the covariance diagonal, so the cost grows with the cube of
    a side and not of the whole matrix. Weights of None are all one, and a weight of zero hides its
    row or column. In every method, `weighted` is what was seen times its precision.
    """

    _design: Tensor
    _gain: Tensor

    def __init__(
        self,
        prior: MatrixNormal,
        row_weights: Float[Tensor, "cases rows"] | None,
        column_weights: Float[Tensor, "cases columns"] | None,
    ) -> None:
        self._prior = prior
        self._probes: Probes | None = None
        self._columns, column_gains = _diagonalise(prior.column_root, column_weights)
        shrinkage: Tensor | int = 0
        if row_weights is not None and column_gains.shape == (1,):
            self._rows, row_gains, shrinkage = _posterior_root(
                prior.row_root, row_weights * column_gains
            )
        else:
            self._rows, row_gains = _diagonalise(prior.row_root, row_weights)
        gains = row_gains[..., :, None] * column_gains[..., None, :]
        self._spread = (1 + gains).rsqrt().to(prior.mean.dtype)
        self._log_shrinkage = gains.log1p().sum((-2, -1)) + shrinkage
        self._weighted_mean = prior.mean
        if row_weights is not None:
            self._weighted_mean = self._weighted_mean * row_weights[:, :, None]
        if column_weights is not None:
            self._weighted_mean = self._weighted_mean * column_weights[:, None, :]

    def probed(self, probes: Probes | None) -> "Posterior":
        """This posterior after seeing `probes` too: an update of low rank."""
        if probes is None:
            return self
        left = (probes.left.flatten(1, 2) @ self._rows).unflatten(1, probes.left.shape[1:3])
        right = (probes.right.flatten(1, 2) @ self._columns).unflatten(1, probes.right.shape[1:3])
        scale = self._spread * probes.noise.rsqrt()[:, None, None]
        design = (left[..., :, None] * right[..., None, :]).flatten(1, 2) * scale[:, None]
        probed = copy.copy(self)
        probed._probes, probed._design = probes, design.flatten(2)
        probed._gain = _ridge_inverse(probed._design)
        return probed

    def mean(
        self, weighted: Complex[Tensor, "cases rows columns"]
    ) -> Complex[Tensor, "cases rows columns"]:
        return self._coloured(self._white_mean(weighted)).add_(self._prior.mean)

    def deviation(self, random: torch.Generator) -> Complex[Tensor, "cases rows columns"]:
        """A draw of X less its expected value."""
        return self._coloured(self._white_deviation(random))

    def overrelaxed(
        self,
        weighted: Complex[Tensor, "cases rows columns"],
        last: Complex[Tensor, "cases rows columns"],
        overshoot: float,
        random: torch.Generator,
    ) -> Complex[Tensor, "cases rows columns"]:
        """A draw that lands `overshoot` of the way to the far side of the mean from `last` (Adler).

        If `last` is a draw of the posterior, so is the result.
        """
        white = self._white_mean(weighted).mul_(1 + overshoot)
        white.add_(self._white_deviation(random), alpha=math.sqrt(1 - overshoot**2))
        drawn = self._coloured(white).add_(self._prior.mean, alpha=1 + overshoot)
        return drawn.sub_(last, alpha=overshoot)

    def log_evidence(
        self, weighted: Complex[Tensor, "cases rows columns"]
    ) -> Float[Tensor, " cases"]:
        """The log-likelihood of the entries seen under the prior, less that under X = 0."""
        of_mean = (self._prior.mean.conj() * (2 * weighted - self._weighted_mean)).real.sum((1, 2))
        return of_mean + self._whitened(weighted).abs().square().sum((1, 2)) - self._log_shrinkage

    def column_errors(self) -> Float[Tensor, "cases columns"]:
        """The expected squared error of each column, where the rows were not weighted."""
        row_powers = self._rows.abs().square().sum(0)
        by_direction = row_powers @ self._spread.real.square()
        errors = (self._columns.abs().square() @ by_direction[..., None])[..., 0]
        if self._probes is None:
            return errors
        # What the probes take off the covariance between column directions, summed over the rows.
        scale = (self._spread * row_powers.sqrt()[:, None])[:, None]
        gain, design = (
            (part.unflatten(2, self._spread.shape[1:]) * scale).flatten(1, 2)
            for part in (self._gain.mT, self._design)
        )
        taken = (self._columns @ (gain.mT @ design) * self._columns.conj()).real.sum(2)
        return (errors - taken).clamp(min=0)

    def _whitened(self, weighted: Tensor) -> Tensor:
        # Conjugating the small factors spares copies of the roots, which would crowd the cache.
        surprise = (weighted - self._weighted_mean).conj_physical_()
        return (self._rows.mT @ surprise @ self._columns).conj_physical_().mul_(self._spread)

    def _white_mean(self, weighted: Tensor) -> Tensor:
        white = self._whitened(weighted)
        if self._probes is None:
            return white
        left, right, readings, noise = self._probes
        of_mean = (left.flatten(1, 2) @ self._prior.mean).unflatten(1, left.shape[1:3]) * right
        surprise = (readings - of_mean.sum(-1)).flatten(1) * noise.rsqrt()[:, None]
        surprise = surprise[..., None] - self._design @ white.flatten(1)[..., None]
        return white + (self._gain @ surprise).view_as(white)

    def _white_deviation(self, random: torch.Generator) -> Tensor:
        white = noise_like(self._spread, random)
        if self._probes is None:
            return white
        readings = self._design @ white.flatten(1)[..., None]
        return white - (self._gain @ (readings + noise_like(readings, random))).view_as(white)

    def _coloured(self, white: Tensor) -> Tensor:
        return self._rows @ ((white * self._spread) @ self._columns.mT)


def _diagonalise(root: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Another root of the same covariance, whose columns are orthogonal under `weights`."""
    if weights is None:
        return root, root.abs().square().sum(0)
    gains, rotation = torch.linalg.eigh(_information(root, weights))
    return root @ rotation, gains.clamp(min=0)


def _posterior_root(root: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`_diagonalise` for a single column, several times faster: the root takes in all the gain.

    The last result is the log-determinant of the precision that it took in.
    """
    precision = _information(root, weights)
    precision.diagonal(dim1=1, dim2=2).mul_(1 + 1e-6).add_(1)
    upper = torch.linalg.cholesky(precision).mH
    shrunk = torch.linalg.solve_triangular(upper, root, upper=True, left=False)
    shrinkage = 2 * upper.diagonal(dim1=1, dim2=2).real.log().sum(1)
    return shrunk, weights.new_zeros(shrunk.shape[::2]), shrinkage


def _information(root: Tensor, weights: Tensor) -> Tensor:
    return (root.mH * weights[:, None, :]) @ root


def _ridge_inverse(design: Tensor) -> Tensor:
    """Aᴴ(AAᴴ + I)⁻¹, solved on whichever side of A is the shorter."""
    if design.shape[1] > design.shape[2]:
        return _ridge_inverse(design.mH).mH
    gram = design @ design.mH
    gram.diagonal(dim1=1, dim2=2).add_(1)
    return (torch.linalg.inv(gram) @ design).mH
