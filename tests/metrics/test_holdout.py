from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet, simulate
from chanforge.metrics.folds import make_folds
from chanforge.metrics.holdout import position_evidence, score_fold
from chanforge.metrics.intervals import jackknife_interval, mean_interval
from chanforge.metrics.users import View


def folds_of(ground, has_path=None, seed=0):
    positions = np.column_stack([ground, np.zeros(len(ground))]) + np.array([4e5, 5.8e6, 0])
    return make_folds(positions, np.ones(len(ground), bool) if has_path is None else has_path, seed)


def road(count, jitter, rng):
    along = np.linspace(0, 1, count)
    return 300 * np.column_stack([along, 0.2 * np.sin(6 * along)]) + rng.normal(
        0, jitter, (count, 2)
    )


@pytest.mark.parametrize("count", [30, 100, 2000])
def test_users_over_an_area_get_random_folds(count):
    for seed in range(10):
        assert not folds_of(
            np.random.default_rng(seed).random((count, 2)) * [200, 100]
        ).spatial_blocks
    grid = np.indices((round(count**0.5),) * 2).reshape(2, -1).T
    assert not folds_of(grid).spatial_blocks


@pytest.mark.parametrize(("count", "jitter"), [(30, 0), (100, 2), (3000, 3)])
def test_a_track_is_held_out_in_stretches_whatever_its_order(count, jitter):
    rng = np.random.default_rng(0)
    order = rng.permutation(count)
    folds = folds_of(road(count, jitter, rng)[order])
    assert folds.spatial_blocks
    assert (np.diff(folds.fold[np.argsort(order)]) != 0).sum() < 12 + count / 5
    assert np.bincount(folds.fold).min() > count / 4


@pytest.mark.parametrize("repeats", [2, 5])
def test_repeats_and_near_repeats_of_a_position_share_a_fold(repeats):
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 100, (40, 2)).repeat(repeats, axis=0)
    for jitter in (0, 0.01):
        folds = folds_of(places + rng.normal(0, jitter, places.shape))
        assert (np.ptp(folds.fold.reshape(40, repeats), axis=1) == 0).all()


def test_each_fold_gets_its_share_of_the_users_with_a_path():
    has_path = np.arange(300) < 30
    folds = folds_of(np.random.default_rng(0).random((300, 2)), has_path)
    assert np.bincount(folds.fold[has_path]).tolist() == [10, 10, 10]


def test_intervals_cover_the_truth_when_neighbours_err_together():
    rng, groups = np.random.default_rng(0), np.arange(120) // 10
    trials = [
        mean_interval(rng.normal(size=12)[groups] + rng.normal(size=120), groups)
        for _ in range(400)
    ]
    assert np.mean([abs(mean) < error for mean, error in trials]) == pytest.approx(0.95, abs=0.03)


def test_the_jackknife_of_a_mean_is_its_usual_interval():
    values = np.random.default_rng(0).normal(size=12)
    without_each = (values.sum() - values) / 11
    expected = mean_interval(values, np.arange(12))
    assert jackknife_interval(np.r_[values.mean(), without_each]) == pytest.approx(expected)


@pytest.mark.parametrize("routes", [3, 40])
def test_a_route_stays_in_one_fold(routes):
    rng, route = np.random.default_rng(0), np.arange(routes).repeat(20)
    steps = np.outer(np.tile(np.arange(20), routes), [3, 1, 0])
    positions = rng.uniform(0, 100, (routes, 3))[route] + steps
    folds = make_folds(positions, np.ones(len(route), bool), 0, 7 * route)
    assert (np.ptp(folds.fold.reshape(routes, 20), axis=1) == 0).all()
    assert set(folds.fold) == {0, 1, 2}


def test_a_single_route_is_held_out_in_stretches():
    positions = np.outer(np.arange(120.0), [1, 0, 0])
    folds = make_folds(positions, np.ones(120, bool), 0, np.zeros(120, int))
    assert (folds.spatial_blocks, folds.whole_routes, set(folds.fold)) == (True, False, {0, 1, 2})


def gains(decibels):
    return ChannelSet((10 ** (decibels / 20)).astype(complex).reshape(-1, 1, 1))


def test_the_energy_score_is_best_for_the_true_spread():
    rng = np.random.default_rng(0)
    held = gains(rng.normal(0, 1, 400))

    def score(spread):
        drawn = [gains(rng.normal(0, spread, 400)) for _ in range(8)]
        return score_fold(held, drawn, held, View.of(held)).values["gain_score_db"].mean()

    sure, right, vague = score(0), score(1), score(4)
    assert right == pytest.approx(1 / np.sqrt(np.pi), abs=0.05)
    assert min(sure, vague) > 1.25 * right


def test_draws_with_no_path_cost_coverage_and_nothing_else():
    held = gains(np.zeros(3))
    drawn = [gains(np.full(3, gain)) for gain in (-np.inf, 2.0, -np.inf, 4.0)]
    values = score_fold(held, drawn, held, View.of(held)).values
    assert values["coverage_agreement"] == pytest.approx([0.5] * 3)
    assert values["gain_score_db"] == pytest.approx([3 - 2 / 2] * 3, abs=1e-4)


def test_position_evidence_is_large_only_when_draws_belong_to_their_users():
    held, rng = simulate(40, tx=8, rx=1), np.random.default_rng(0)
    drawn = [simulate(at=held.positions + rng.normal(0, 1, (40, 3)), tx=8, rx=1) for _ in range(2)]

    def evidence(order):
        shuffled = replace(held, channels=held.channels[order])
        return position_evidence([score_fold(shuffled, drawn, held, View.of(held))])

    assert evidence(np.arange(40)) > 6
    # The largest of three standard normal values, two of them alike, or zero.
    by_chance = [evidence(rng.permutation(40)) for _ in range(40)]
    assert np.mean(by_chance) == pytest.approx(0.75, abs=0.3)
    assert max(by_chance) < 3.5
