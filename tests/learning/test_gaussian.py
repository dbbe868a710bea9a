import pytest
import torch

from chanforge.learning.diffusion.gaussian import MatrixNormal, Posterior, Probes, root


@pytest.mark.parametrize("readings", [0, 2, 20])
@pytest.mark.parametrize(("columns", "weigh_rows"), [(4, True), (4, False), (1, True)])
def test_the_posterior_is_that_of_the_dense_gaussian(columns, weigh_rows, readings):
    random, rows, draws = torch.Generator().manual_seed(0), 3, 4000

    def normal(*shape):
        return torch.randn(shape, dtype=torch.complex128, generator=random)

    sides = [(a := normal(size, size)) @ a.mH / size for size in (rows, columns)]
    prior = MatrixNormal(normal(rows, columns), *(root(side, 0.0) for side in sides))
    by_row = torch.tensor([2.0, 0.5, 1.0] if weigh_rows else [1.0] * 3).double()
    by_column = torch.tensor([1.0, 0.0, 3.0, 0.2])[:columns].double()
    weights, seen = by_row[:, None] * by_column, normal(rows, columns)
    left, right, heard = normal(readings, rows), normal(readings, columns), normal(readings)

    design = (left[:, :, None] * right[:, None]).flatten(1)
    before = torch.kron(*sides).inverse()
    covariance = (before + weights.flatten().diag() + design.mH @ design / 0.5).inverse()
    pull = before @ prior.mean.flatten() + (weights * seen).flatten() + design.mH @ heard / 0.5

    def repeated(values):
        return values.expand(draws, *values.shape)

    parts = left[:, None], right[:, None], heard[:, None], torch.tensor(0.5).double()
    posterior = Posterior(
        prior,
        repeated(by_row) if weigh_rows else None,
        repeated(by_column) if columns > 1 else None,
    ).probed(Probes(*map(repeated, parts)) if readings else None)
    mean = posterior.mean(repeated(weights * seen))[0].flatten()
    torch.testing.assert_close(mean, covariance @ pull, atol=1e-4, rtol=0)
    deviations = posterior.deviation(random).flatten(1)
    sampled = deviations.mT @ deviations.conj() / draws
    assert (sampled - covariance).abs().max() < 0.06 * covariance.abs().max()
    last = mean.view(rows, columns) + deviations.view(-1, rows, columns)
    moved = posterior.overrelaxed(repeated(weights * seen), last, 0.8, random).flatten(1) - mean
    for other, expected in ((moved, covariance), (deviations, -0.8 * covariance)):
        assert (
            moved.mT @ other.conj() / draws - expected
        ).abs().max() < 0.06 * expected.abs().max()

    shown = weights.flatten() > 0
    noise = (1 / weights.flatten()[shown]).diag().cdouble()

    def log_density(offset, spread):
        offset = offset.flatten()[shown]
        return -(offset.conj() @ spread.inverse() @ offset).real - spread.slogdet()[1]

    evidence = log_density(seen - prior.mean, torch.kron(*sides)[shown][:, shown] + noise)
    assert posterior.log_evidence(repeated(weights * seen))[0].item() == pytest.approx(
        float(evidence - log_density(seen, noise)), abs=1e-3
    )
    if not weigh_rows:
        errors = covariance.diag().real.view(rows, columns).sum(0)
        torch.testing.assert_close(posterior.column_errors()[0], errors)
