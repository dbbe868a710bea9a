"""Samplers and losses on a correlated Gaussian, whose denoiser is known exactly."""

import math

import pytest
import torch

from chanforge.learning.diffusion import losses, samplers
from chanforge.learning.diffusion.schedules import geometric_levels, linear_beta_levels

COVARIANCE = torch.tensor([[1.0, 0.6], [0.6, 0.5]])
LEVELS = linear_beta_levels(256)


def seeded():
    return torch.Generator().manual_seed(0)


def normal(generator):
    return torch.randn(20_000, 2, generator=generator)


def gaussian(generator, sigma=0.0):
    return normal(generator) @ torch.linalg.cholesky(COVARIANCE + sigma**2 * torch.eye(2)).T


def denoise(noisy, sigma):
    """The posterior mean, at one level or at one for each sample."""
    variances, axes = torch.linalg.eigh(COVARIANCE)
    return (noisy @ axes * variances / (variances + sigma**2)) @ axes.T


def true_noise(scaled, time):
    sigma = LEVELS[((1 - time) * 256).round().long(), None].float()
    noisy = scaled * (1 + sigma**2).sqrt()
    return (noisy - denoise(noisy, sigma)) / sigma


def true_velocity(mixed, time):
    variances, axes = torch.linalg.eigh(COVARIANCE)
    time = time[:, None]
    slopes = (time - (1 - time) * variances) / (time**2 + (1 - time) ** 2 * variances)
    return (mixed @ axes * slopes) @ axes.T


def covariance_error(samples):
    return float((samples.T.cov() - COVARIANCE).abs().max())


@pytest.mark.parametrize("sampler", ["ddim", "ddpm", "multistep"])
def test_samplers_recover_the_covariance(sampler):
    generator = seeded()
    extra = [lambda: normal(generator)] if sampler == "ddpm" else []
    start, levels = gaussian(generator, 30.0), geometric_levels(30.0, 0.01, 300)
    assert covariance_error(getattr(samplers, sampler)(denoise, start, levels, *extra)) < 0.04


def test_the_multistep_sampler_is_of_second_order_and_ddim_of_first():
    start = gaussian(seeded(), 30.0)[:100]
    variances, axes = torch.linalg.eigh(COVARIANCE)
    exact = (start @ axes * (variances / (variances + 900)).sqrt()) @ axes.T

    def order(sampler):
        results = [sampler(denoise, start, geometric_levels(30.0, 0.003, n)) for n in (40, 80)]
        return math.log2((results[0] - exact).norm() / (results[1] - exact).norm())

    assert order(samplers.ddim) == pytest.approx(1, abs=0.15)
    assert order(samplers.multistep) == pytest.approx(2, abs=0.25)


def test_the_linear_schedule_is_that_of_ddpm():
    kept = 1 / (1 + LEVELS**2)
    betas = 1 - kept[:-1] / kept[1:]
    torch.testing.assert_close(betas, torch.linspace(0.02, 1e-4, 256, dtype=torch.float64))


def test_a_perfect_noise_predictor_gives_the_exact_denoiser():
    noisy, derived = normal(seeded()), losses.noise_prediction_denoiser(true_noise, LEVELS)
    for sigma in LEVELS[[0, 100, 255]].tolist():
        torch.testing.assert_close(derived(noisy, sigma), denoise(noisy, sigma), atol=1e-4, rtol=0)


def test_the_true_velocity_carries_noise_to_the_data():
    assert covariance_error(samplers.euler_flow(true_velocity, normal(seeded()), 200)) < 0.04


@pytest.mark.parametrize(
    ("loss", "truth"),
    [
        (lambda f, clean, g: losses.noise_prediction_loss(f, clean, LEVELS, g), true_noise),
        (losses.flow_matching_loss, true_velocity),
    ],
)
def test_losses_are_least_at_the_true_answer(loss, truth):
    clean = gaussian(torch.Generator().manual_seed(1))
    under, exact, over = (
        loss(lambda x, time, k=k: k * truth(x, time), clean, seeded()) for k in (0.95, 1, 1.05)
    )
    assert exact < min(under, over)
