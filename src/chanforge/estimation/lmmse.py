"""The linear estimator with a Kronecker covariance, which knows the site but not the position."""

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from chanforge.estimation.covariances import Covariances
from chanforge.learning.diffusion.gaussian import MatrixNormal, Posterior, root
from chanforge.learning.diffusion.losses import noise_like
from chanforge.learning.magnitudes import power

_WEAKEST_DIRECTION = 1e-5
_HIGHEST_SNR = 1e6
_MOST_ITERATIONS = 200
_TOLERANCE = 1e-8
# Simulated channels for each user, whose mean error is the expected one.
_TRIALS = 4


def kronecker_prior(covariances: Covariances, device: torch.device) -> MatrixNormal:
    """Rows are pairs of antennas and columns subcarriers; with one subcarrier, rx and tx."""
    rows, columns, tones = (
        root(torch.tensor(matrix, dtype=torch.complex128, device=device), _WEAKEST_DIRECTION)
        for matrix in (covariances.rx, covariances.tx, covariances.frequency)
    )
    if len(tones) > 1:
        rows, columns = torch.kron(rows.contiguous(), columns.contiguous()), tones
    return MatrixNormal(rows.new_zeros(len(rows), len(columns)), rows, columns)


def lmmse(
    prior: MatrixNormal,
    observed: Complex[Tensor, "users entries"],
    mask: Bool[Tensor, "users entries"],
    snr: Float[Tensor, " users"],
) -> tuple[Complex[Tensor, "users entries"], Float[Tensor, " users"]]:
    """The estimates, and their expected NMSE if the prior is true."""
    seen = mask.unflatten(1, prior.mean.shape)
    snr = snr.double().clamp(max=_HIGHEST_SNR)[:, None, None]
    solve = _Solver(prior, seen, snr)
    random, errors = torch.Generator(observed.device).manual_seed(0), []
    for _ in range(_TRIALS):
        true = prior.draw(len(seen), random)
        errors.append(
            power(solve(true + noise_like(true, random) / snr.sqrt()) - true).mean((1, 2))
        )
    estimates = solve(observed.to(torch.complex128).view(seen.shape))
    return estimates.flatten(1).to(torch.complex64), torch.stack(errors).mean(0).float()


class _Solver:
    """The posterior mean under any mask, by conjugate gradients.

    The preconditioner is the exact posterior under the smallest mask of whole rows and columns
    that holds the real one. For combs and sets of ports these are the same, and one step suffices.
    """

    def __init__(self, prior: MatrixNormal, seen: Tensor, snr: Tensor) -> None:
        self._seen, self._snr = seen, snr
        self._rows, self._columns = (r @ r.mH for r in (prior.row_root, prior.column_root))
        self._posterior = Posterior(prior, seen.any(2) * snr[:, 0], seen.any(1).double())

    def __call__(self, observed: Tensor) -> Tensor:
        residual = observed * self._seen
        duals, direction = torch.zeros_like(residual), self._preconditioned(residual)
        first = size = _inner(residual, direction)
        for _ in range(_MOST_ITERATIONS):
            change = self._covaried(direction) * self._seen + direction / self._snr
            step = size / _inner(direction, change)
            duals, residual = duals + step * direction, residual - step * change
            descent, earlier = self._preconditioned(residual), size
            size = _inner(residual, descent)
            if (size <= _TOLERANCE * first + 1e-20).all():
                break
            direction = descent + size / earlier * direction
        return self._covaried(duals)

    def _covaried(self, values: Tensor) -> Tensor:
        return self._rows @ values @ self._columns.mT

    def _preconditioned(self, residual: Tensor) -> Tensor:
        return (residual - self._posterior.mean(residual * self._snr)) * self._seen * self._snr


def _inner(first: Tensor, second: Tensor) -> Tensor:
    return (first.conj() * second).real.sum((1, 2), keepdim=True) + 1e-30
