import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from chanforge.radio.regions import MeasuredRegion

UTM = np.array([6.9e5, 5.3e6, 0])


def at_height(ground, height=1.5):
    return np.column_stack([ground, np.broadcast_to(height, len(ground))]).astype(float)


def draw(positions, count=20_000):
    return MeasuredRegion(positions).draw(np.random.default_rng(1).random((count, 5)))


def turned(positions, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return positions @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def annulus(count, inner, outer):
    rng = np.random.default_rng(0)
    spots = np.sqrt(rng.uniform(inner**2, outer**2, count)) * np.exp(2j * np.pi * rng.random(count))
    return at_height(np.column_stack([spots.real, spots.imag]))


def test_a_disc_is_filled_evenly_and_its_hole_stays_empty():
    radii = np.linalg.norm(draw(annulus(400, 40, 100))[:, :2], axis=1)
    assert radii.max() <= 100
    assert np.mean(radii < 38) < 0.002
    assert np.median(radii) == pytest.approx(np.sqrt((40**2 + 100**2) / 2), rel=0.03)


def test_crowded_measurements_do_not_crowd_the_draws():
    positions = np.concatenate([annulus(300, 0, 100), annulus(3000, 0, 20)])
    radii = np.linalg.norm(draw(positions)[:, :2], axis=1)
    assert np.mean(radii < 20) == pytest.approx(0.04, abs=0.015)


@pytest.mark.parametrize("width", [0, 2, 10])
def test_the_blocks_between_streets_stay_empty(width):
    rng = np.random.default_rng(0)
    across = rng.choice([0, 100, 200], 600) + width * rng.uniform(-0.5, 0.5, 600)
    ground = np.column_stack([rng.uniform(0, 200, 600), across])
    ground[300:] = ground[300:, ::-1]
    drawn = draw(at_height(ground))[:, :2]
    off_street = np.abs(drawn - 100 * np.round(drawn / 100)).min(1)
    assert off_street.max() < width / 2 + 8
    # Every stretch of street is reached.
    assert KDTree(drawn).query(ground)[0].max() < 8


@pytest.mark.parametrize("angle", [0, 0.6])
def test_one_straight_road_is_filled_along_its_length(angle):
    road = at_height(np.column_stack([np.linspace(0, 300, 31), np.zeros(31)]))
    drawn = turned(draw(turned(road, angle) + UTM) - UTM, -angle)
    assert np.abs(drawn[:, 1]).max() < 1e-6
    np.testing.assert_allclose(np.histogram(drawn[:, 0], 7, (0, 300))[0], 20_000 / 7, rtol=0.1)


def test_separate_areas_are_not_joined():
    drawn = draw(np.concatenate([annulus(50, 0, 20), annulus(50, 0, 20) + np.array([500, 0, 0])]))
    assert not np.any((drawn[:, 0] > 20) & (drawn[:, 0] < 480))
    assert np.mean(drawn[:, 0] > 250) == pytest.approx(0.5, abs=0.02)


def test_repeated_positions_on_two_floors_give_both_floors_and_nothing_between():
    ground = annulus(60, 0, 50)[:, :2]
    drawn = draw(np.concatenate([at_height(ground, 1.5)] * 3 + [at_height(ground, 4.5)]))
    heights, counts = np.unique(drawn[:, 2], return_counts=True)
    assert heights.tolist() == [1.5, 4.5]
    assert counts[1] / len(drawn) == pytest.approx(0.25, abs=0.02)
    assert len(np.unique(drawn[:, 0])) == len(drawn)


def test_turning_and_moving_the_site_moves_the_region_with_it():
    positions = annulus(100, 10, 100)
    here, there = draw(positions), turned(draw(turned(positions, 2.0) + UTM) - UTM, -2.0)
    cells = [np.histogram2d(*p[:, :2].T, 5, [(-100, 100)] * 2)[0] / len(p) for p in (here, there)]
    np.testing.assert_allclose(*cells, atol=0.008)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=1, max_size=30),
    st.sampled_from([1e-3, 1.0, 1e3]),
)
def test_any_positions_make_a_region_within_their_bounds(cells, scale):
    positions = np.array(cells) * scale + UTM
    drawn = draw(positions, 200)
    assert np.all((drawn >= positions.min(0) - 1e-6) & (drawn <= positions.max(0) + 1e-6))
    assert np.isin(drawn[:, 2], positions[:, 2]).all()
