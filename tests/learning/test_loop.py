import numpy as np
import pytest
import torch
from torch import nn

from chanforge.learning.loop import Adversary, TrainingSettings, train
from chanforge.learning.randomness import RowNoise, seeded_weights


def fitted_line(settings, seed=0, noise=0.0, device="cpu"):
    with seeded_weights(0):
        line = nn.Linear(1, 1).to(device)

    def batch_loss(generator):
        x, error = torch.randn(2, 16, 1, generator=generator, device=device)
        return (line(x) - (2 * x - 1 + noise * error)).square().mean()

    train(line, batch_loss, settings, seed)
    assert not line.training
    return np.array([line.weight.item(), line.bias.item()])


def test_training_finds_the_minimum_even_where_gradients_are_off(device):
    with torch.no_grad():
        line = fitted_line(TrainingSettings(200, 0.1), device=device)
    np.testing.assert_allclose(line, [2, -1], atol=0.01)


def test_the_seed_alone_fixes_the_result():
    first, again, other = (fitted_line(TrainingSettings(5), seed) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_averaging_smooths_out_the_last_steps():
    last, averaged = (
        fitted_line(TrainingSettings(400, 0.3, "none", averaging=share), noise=1.0)
        for share in (0.0, 0.8)
    )
    assert np.linalg.norm(averaged - [2, -1]) < np.linalg.norm(last - [2, -1]) / 3


@pytest.mark.parametrize(("decay", "late"), [("cosine", 0.146), ("linear", 0.25), ("none", 1)])
def test_the_rate_rises_and_then_falls(decay, late):
    settings = TrainingSettings(1000, 1.0, decay, warmup=0.01)
    assert [settings.rate_at(step) for step in (0, 9, 750)] == pytest.approx(
        [0.1, 1, late], abs=0.01
    )


def test_each_of_two_adversaries_follows_its_own_loss_alone():
    first, second = (nn.ParameterList([torch.zeros(())]) for _ in range(2))
    turns = []

    def loss(name, target):
        def batch_loss(generator):
            turns.append(name)
            return (first[0] - target) ** 2 + (second[0] - target) ** 2

        return batch_loss

    adversary = Adversary(second, loss("second", -1), turns=2)
    train(first, loss("first", 1), TrainingSettings(150, 0.1), 0, adversary=adversary)
    assert turns == ["second", "second", "first"] * 150
    assert [first[0].item(), second[0].item()] == pytest.approx([1, -1], abs=0.01)


def test_row_noise_is_the_same_however_many_rows_follow():
    few, many = RowNoise(1, 2), RowNoise(1, 2)
    for kind in ("normal", "uniform", "complex_normal"):
        np.testing.assert_array_equal(getattr(few, kind)(3, 4), getattr(many, kind)(90, 4)[:3])
