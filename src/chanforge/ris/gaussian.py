"""Complex Gaussian matrices with a Kronecker covariance, and their posteriors."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.diffusion.losses import noise_like
from chanforge.networks.magnitudes import power
from chanforge.storage.model_file import State


class Probes(NamedTuple):
    """Noisy readings `leftᵀ X right` of a matrix X. The two middle axes broadcast."""

    left: Complex[Tensor, "#cases #pilots #antennas rows"]
    right: Complex[Tensor, "#cases #pilots #antennas columns"]
    readings: Complex[Tensor, "cases pilots antennas"]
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
    a side and not of the whole matrix. Weights of None are all one. Probes add a low-rank update.
    """

    def __init__(
        self,
        prior: MatrixNormal,
        row_weights: Float[Tensor, "cases rows"] | None,
        column_weights: Float[Tensor, "cases columns"] | None,
        probes: Probes | None = None,
    ) -> None:
        self._prior, self._probes = prior, probes
        self._columns, column_gains = _diagonalise(prior.column_root, column_weights)
        if row_weights is not None and column_gains.shape == (1,):
            self._rows, row_gains = _posterior_root(prior.row_root, row_weights * column_gains)
        else:
            self._rows, row_gains = _diagonalise(prior.row_root, row_weights)
        self._spread = (1 + row_gains[..., :, None] * column_gains[..., None, :]).rsqrt()
        self._weighted_mean = prior.mean
        if row_weights is not None:
            self._weighted_mean = self._weighted_mean * row_weights[:, :, None]
        if column_weights is not None:
            self._weighted_mean = self._weighted_mean * column_weights[:, None, :]
        if probes is not None:
            left = probes.left.flatten(1, 2) @ self._rows
            right = probes.right.flatten(1, 2) @ self._columns
            design = (
                left.unflatten(1, probes.left.shape[1:3])[..., :, None]
                * right.unflatten(1, probes.right.shape[1:3])[..., None, :]
            ).flatten(1, 2)
            scale = self._spread * probes.noise.rsqrt()[:, None, None]
            self._design = (design * scale[:, None]).flatten(2)
            self._gain = _ridge_inverse(self._design)

    def mean(
        self, weighted: Complex[Tensor, "cases rows columns"]
    ) -> Complex[Tensor, "cases rows columns"]:
        """The expected X, where `weighted` is what was seen times its precision."""
        white = self._rows.mH @ (weighted - self._weighted_mean) @ self._columns.conj()
        mean = self._prior.mean + self._coloured(white * self._spread)
        if self._probes is None:
            return mean
        left, right, readings, noise = self._probes
        expected = ((left.flatten(1, 2) @ mean).unflatten(1, left.shape[1:3]) * right).sum(-1)
        surprise = (readings - expected).flatten(1) * noise.rsqrt()[:, None]
        return mean + self._coloured((self._gain @ surprise[..., None]).view_as(white))

    def deviation(self, random: torch.Generator) -> Complex[Tensor, "cases rows columns"]:
        """A draw of X less its expected value."""
        white = noise_like(self._spread.to(self._rows.dtype), random)
        if self._probes is not None:
            readings = self._design @ white.flatten(1)[..., None]
            white = white - (self._gain @ (readings + noise_like(readings, random))).view_as(white)
        return self._coloured(white)

    def column_errors(self) -> Float[Tensor, "cases columns"]:
        """The expected squared error of each column, where the rows were not weighted."""
        row_powers = power(self._rows).sum(0)
        errors = (power(self._columns) @ (row_powers @ self._spread.square())[..., None])[..., 0]
        if self._probes is None:
            return errors
        gain, design = (
            (part.unflatten(2, self._spread.shape[1:]) * self._spread[:, None])
            @ self._columns.mT[:, None]
            for part in (self._gain.mT, self._design.conj())
        )
        return (errors - row_powers @ (gain * design.conj()).real.sum(1)).clamp(min=0)

    def _coloured(self, white: Tensor) -> Tensor:
        return self._rows @ (white * self._spread) @ self._columns.mT


def _diagonalise(root: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Another root of the same covariance, whose columns are orthogonal under `weights`."""
    if weights is None:
        return root, power(root).sum(0)
    gains, rotation = torch.linalg.eigh(_information(root, weights))
    return root @ rotation, gains.clamp(min=0)


def _posterior_root(root: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """`_diagonalise` for a single column, several times faster: the root takes in all the gain."""
    precision = _information(root, weights)
    precision.diagonal(dim1=1, dim2=2).mul_(1 + 1e-6).add_(1)
    upper = torch.linalg.cholesky(precision).mH
    shrunk = torch.linalg.solve_triangular(upper, root, upper=True, left=False)
    return shrunk, weights.new_zeros(shrunk.shape[::2])


def _information(root: Tensor, weights: Tensor) -> Tensor:
    return (root.mH * weights[:, None, :]) @ root


def _ridge_inverse(design: Tensor) -> Tensor:
    """Aᴴ(AAᴴ + I)⁻¹, solved on whichever side of A is the shorter."""
    if design.shape[1] > design.shape[2]:
        return _ridge_inverse(design.mH).mH
    gram = design @ design.mH
    gram.diagonal(dim1=1, dim2=2).add_(1)
    return torch.linalg.solve(gram, design).mH
