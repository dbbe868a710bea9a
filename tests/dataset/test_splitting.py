from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet, InputError, split


@pytest.fixture
def grid():
    """A scenario in grid order. Each channel holds its row's number, so every third has no path."""
    rows = np.arange(1600)
    channels = np.where(rows % 3, rows, 0)[:, None, None]
    return ChannelSet(channels, np.column_stack(np.divmod(rows, 40)), bs_position=[10, 10, 30])


def rows_of(part):
    return (part.positions[:, :2] @ [40, 1]).astype(int)


@pytest.mark.parametrize("by", ["random", "blocks", "distance"])
def test_the_sets_are_disjoint_seeded_and_keep_their_rows_together(grid, by):
    train, test = split(grid, 50, 200, by=by, with_path=True, seed=1)
    assert (len(train), len(test)) == (50, 200)
    assert len({*rows_of(train), *rows_of(test)}) == 250
    for part in (train, test):
        np.testing.assert_array_equal(part.channels.ravel(), rows_of(part))
    again, other = (split(grid, 50, by=by, with_path=True, seed=seed)[0] for seed in (1, 2))
    assert rows_of(again).tolist() == rows_of(train).tolist() != rows_of(other).tolist()


def test_a_random_split_covers_the_map_and_tests_on_the_rest(grid):
    train, test = split(grid)
    assert (np.ptp(train.positions[:, :2], axis=0) > 30).all()
    assert len(test) == 1500


def test_no_block_has_users_of_both_sets(grid):
    train, test = split(grid, by="blocks", block_size=10.0)
    blocks = [{*map(tuple, part.positions // 10)} for part in (train, test)]
    assert (len(blocks[0]), len(blocks[1]), blocks[0] & blocks[1]) == (8, 8, set())


def test_test_users_lie_beyond_the_radius(grid):
    train, test = split(grid, by="distance", radius=12.0)
    near, far = (np.hypot(*(part.positions[:, :2] - 10).T) for part in (train, test))
    assert near.max() <= 12 < far.min() < 12.1


def test_a_repeated_position_is_never_on_both_sides(grid):
    train, test = split(ChannelSet.concatenate([grid, grid]))
    assert not set(rows_of(train)) & set(rows_of(test))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 1600}, "leaves none to test on"),
        ({"count": 0}, "above zero"),
        ({"test_count": 1501}, "only 1,500 users are left for the test set"),
        ({"by": "distance", "radius": 1.0}, "only 5 users are left for the training set"),
        ({"by": "blocks", "block_size": 100.0}, "--block-size"),
        ({"radius": 5.0}, "applies to --by distance"),
        ({"by": "strips"}, "random, blocks, distance"),
    ],
)
def test_an_impossible_split_is_explained(grid, options, message):
    with pytest.raises(InputError, match=message):
        split(grid, **options)


@pytest.mark.parametrize("by", ["random", "blocks", "distance"])
def test_a_route_goes_to_one_set_whole_and_in_order(grid, by):
    moving = replace(grid, route=np.arange(1600) // 8, time_s=np.arange(1600) % 8)
    train, test = split(moving, 50, 100, by=by, with_path=True)
    assert (len(train), len(test)) == (56, 104)
    assert not set(train.route) & set(test.route)
    assert (np.concatenate([train.time_s, test.time_s]).reshape(-1, 8) == range(8)).all()


@pytest.mark.parametrize("name", ["all.npz", "all.h5", "all.mat"])
def test_a_file_splits_as_its_channels_do(grid, tmp_path, name):
    grid.save(tmp_path / name)
    options = {"count": 20, "test_count": 30, "by": "distance", "with_path": True}
    for part, same in zip(split(tmp_path / name, **options), split(grid, **options), strict=True):
        np.testing.assert_array_equal(part.channels, same.channels)
        np.testing.assert_array_equal(part.positions, same.positions)
    assert (
        rows_of(split(grid, seed=None)[0]).tolist() != rows_of(split(grid, seed=None)[0]).tolist()
    )
