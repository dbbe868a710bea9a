"""Rows depend on the seed alone: not on batches, threads, shares or the device."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import chanforge
from chanforge.learning.pace import Pace
from chanforge.sampling.deployment import BLOCK_ROWS
from chanforge.site.default import SiteGenerator

COUNT = 2 * BLOCK_ROWS + 100


def with_dead_zone(channels, positions):
    return chanforge.ChannelSet(channels * (positions[:, :1, None] > -40), positions)


@pytest.fixture(scope="module", params=["paths", "gaussian"])
def stored(request, tmp_path_factory):
    users = chanforge.simulate(60, tx=(8,), rx=(2,))
    fading = np.random.default_rng(0).normal(size=(60, 2, 16)).view(complex)
    channels = users.channels if request.param == "paths" else fading
    path = tmp_path_factory.mktemp("model") / "site.safetensors"
    chanforge.fit(with_dead_zone(channels, users.positions), steps=20, device="cpu").save(path)
    return path


def assert_same_users(first, second):
    np.testing.assert_array_equal(first.positions, second.positions)
    errors = np.linalg.norm(first.channels - second.channels, axis=(1, 2))
    assert (errors <= 2e-3 * np.sqrt(first.power)).all()


@pytest.mark.parametrize("placed", [False, True])
def test_the_pace_and_the_device_change_no_row(stored, device, placed, monkeypatch):
    grid = np.random.default_rng(0).uniform(-80, 80, (COUNT, 2))
    request = {"at": grid} if placed else {"count": COUNT}
    monkeypatch.setattr(SiteGenerator, "pace", lambda _: Pace())
    plain = chanforge.load_model(stored, device="cpu").sample(**request)
    monkeypatch.setattr(SiteGenerator, "pace", lambda _: Pace(blocks=2, threads=2))
    assert_same_users(plain, chanforge.load_model(stored, device=device).sample(**request))
    assert plain.has_path.all() != placed


def test_shares_and_blocks_make_up_the_whole(stored):
    draws = chanforge.load_model(stored).draws(COUNT, seed=4)
    shares = [draws.share(rank, 4) for rank in range(4)]
    assert [row for share in shares for row in share] == list(range(COUNT))
    blocks = [block for share in shares for block in draws.blocks(share)]
    assert_same_users(draws.collect(), whole := chanforge.ChannelSet.concatenate(blocks))
    assert_same_users(whole[5:9], next(draws.blocks(range(5, 9))))
    for rows in (range(0, 9, 2), range(-1, 3), range(COUNT + 1)):
        with pytest.raises(chanforge.InputError, match="not a run"):
            draws.blocks(rows)


def test_threads_keep_the_order_and_leave_nothing_behind():
    threads, usual = threading.active_count(), torch.get_num_threads()
    results = Pace(blocks=2, threads=3).map(list, range(10**9))
    assert [next(results) for _ in range(5)] == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == usual
    results.close()
    assert (threading.active_count(), torch.get_num_threads()) == (threads, usual)
