"""The shipped network, its diffusion, and the anchors that it runs at."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy import stats

from chanforge.site.multipath import anchors
from chanforge.site.multipath.association import Association
from chanforge.site.multipath.denoiser import SCORES, Denoiser, misses_of, scores_of
from chanforge.site.multipath.features import Surroundings
from chanforge.site.multipath.finetuning import fine_tuned
from chanforge.site.multipath.forecasting import level_quantiles
from chanforge.site.multipath.network import PathNetwork, pretrained_weights

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def network():
    return PathNetwork.holding(pretrained_weights())


@pytest.fixture(scope="module")
def surroundings(street):
    return Surroundings(Association.of(street(60)))


def test_the_weights_are_under_four_megabytes():
    assert sum(each.nbytes for each in pretrained_weights().values()) < 4e6


def test_scores_follow_students_law_and_come_back():
    scores = torch.linspace(-2.9, 2.9, 41)
    true = stats.t(2).ppf(stats.norm.cdf(scores))
    np.testing.assert_allclose(misses_of(scores), true, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(scores_of(misses_of(scores)), scores, atol=1e-3, rtol=0)


def test_the_sampler_recovers_a_gaussians_correlation():
    covariance = torch.eye(SCORES)
    covariance[:4, :4] = 0.3 * torch.eye(4) + 0.7

    class Exact(Denoiser):
        def forward(self, noisy, time, context):
            cos, sin, eye = math.cos(time.item()), math.sin(time.item()), torch.eye(SCORES)
            return (
                cos
                * sin
                * noisy
                @ torch.linalg.solve(cos**2 * covariance + sin**2 * eye, eye - covariance)
            )

    drawn = Exact().sample(torch.randn(20_000, SCORES, generator=torch.Generator()), torch.zeros(1))
    torch.testing.assert_close(drawn.T.corrcoef(), covariance, atol=0.04, rtol=0)
    torch.testing.assert_close(drawn.std(0), torch.ones(SCORES), atol=0.1, rtol=0)


@torch.no_grad()
def test_in_the_open_it_is_sure_of_the_direct_path_and_its_level(network, surroundings, street):
    others = street(50, seed=1)
    candidates = network.encoder(surroundings.at(others.offsets))
    assert candidates.first[:, 0].exp().median() > 0.95
    low, median, high = level_quantiles(candidates, torch.arange(50)).T
    assert (median - surroundings.campaign.levels_of(others)).abs().mean() < 0.5
    assert (low < median).all()
    assert (median < high).all()


@torch.no_grad()
def test_it_is_less_sure_of_the_gain_far_from_the_measurements(network, surroundings):
    candidates = network.encoder(surroundings.at(torch.tensor([[100.0, 0, -10], [250, 300, -10]])))
    near, far = level_quantiles(candidates, torch.arange(2))[:, ::2].diff()
    assert far > 2 * near


def test_anchors_give_the_same_whatever_was_asked_before(
    network, surroundings, street, monkeypatch
):
    monkeypatch.setattr(anchors, "_KEPT", 30)
    used = anchors.Anchors(surroundings, network.encoder)
    cells = used.nearest(street(70, seed=1).offsets.double().numpy())
    whole, rows = copy.deepcopy(used).encoded(cells)
    for some in (np.s_[:20], np.s_[10:25], np.s_[20:70], np.s_[:5]):
        table, own = used.encoded(cells[some])
        torch.testing.assert_close(
            table.candidates.level[own], whole.candidates.level[rows[some]], atol=1e-2, rtol=0
        )


def test_anchors_weights_sum_to_one_and_never_jump(network, surroundings):
    grid = anchors.Anchors(surroundings, network.encoder)
    walk = np.array([90, 0, -10]) + np.outer(np.linspace(0, 1, 4000), [6, 5.9, 2])
    visits = grid.visits(walk)
    weights = np.zeros((len(walk), len(np.unique(visits.cells, axis=0))))
    weights[visits.users, np.unique(visits.cells, axis=0, return_inverse=True)[1]] = visits.weights
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)
    assert np.abs(np.diff(weights, axis=0)).max() < 0.02


def test_fine_tuning_mends_a_biased_network_and_is_dropped_if_it_harms(street, monkeypatch):
    weights = pretrained_weights()
    biased = weights | {"denoiser.write.bias": weights["denoiser.write.bias"] + 0.3}
    tuned = fine_tuned(street(60), biased, 60, 0, CPU)
    assert (tuned["denoiser.write.bias"] - weights["denoiser.write.bias"]).mean() < 0.25
    assert np.array_equal(tuned["encoder.read_site.0.bias"], weights["encoder.read_site.0.bias"])

    monkeypatch.setattr("chanforge.site.multipath.finetuning._LEARNING_RATE", 3.0)
    assert fine_tuned(street(60), weights, 5, 0, CPU) is None
