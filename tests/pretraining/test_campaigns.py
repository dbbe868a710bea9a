"""The made-up sites, and what the training sees of them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.site.multipath.network import PathNetwork, pretrained_weights
from pretraining.campaigns import measured_and_held_out
from pretraining.maps import KINDS
from pretraining.rays import Rays, angles_of
from pretraining.statistical import statistical_site
from pretraining.train import campaigns, losses


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_seed_names_a_map_that_stands_on_the_ground(kind):
    first, again, other = (np.array(kind(np.random.default_rng(s)).triangles) for s in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert first.shape != other.shape or not np.allclose(first, other)
    assert first[..., 2].min() == 0
    assert 2.5 < first[..., 2].max() < 1000


@pytest.mark.parametrize("seed", range(12))
def test_no_ray_is_shorter_than_the_straight_line_and_no_held_out_user_is_measured(seed):
    rng = np.random.default_rng(seed)
    rays = statistical_site(rng)
    assert (rays.lengths >= np.linalg.norm(rays.offsets, axis=1, keepdims=True) - 1e-6).all()
    known, others = measured_and_held_out(rays, 50, rng)
    assert torch.cdist(known.offsets.double(), others.offsets.double()).min() > 0
    assert known.shares[known.heard].sum(1).numpy() == pytest.approx(1, abs=1e-4)


def test_the_shipped_weights_predict_better_than_untrained_ones():
    made = campaigns([statistical_site(np.random.default_rng(0))], np.random.default_rng(0))
    examples = [next(made) for _ in range(3)]
    trained, untrained = (
        sum(losses(network, each, torch.Generator()).total().mean() for each in examples)
        for network in (PathNetwork.holding(pretrained_weights()), PathNetwork())
    )
    assert trained < untrained - 3


def test_a_traced_site_has_free_space_loss_on_its_direct_rays(tmp_path):
    if "CHANFORGE_SIONNA_PYTHON" not in os.environ:
        pytest.skip("set CHANFORGE_SIONNA_PYTHON to an interpreter that has Sionna RT")
    command = [
        os.environ["CHANFORGE_SIONNA_PYTHON"],
        "-m",
        "pretraining.tracing",
        tmp_path,
        "9",
        "1",
    ]
    subprocess.run([*command, "--users", "40"], check=True, cwd=Path(__file__).parents[2])
    rays, carrier_hz = (
        Rays.traced(tmp_path / "site-9.npz"),
        np.load(tmp_path / "site-9.npz")["carrier_hz"],
    )
    distances = np.linalg.norm(rays.offsets, axis=1, keepdims=True)
    users, direct = np.nonzero(np.abs(rays.lengths - distances) < 1e-4)
    assert len(users) > 10
    friis = SPEED_OF_LIGHT / carrier_hz / (4 * np.pi * distances[users, 0])
    assert np.median(np.abs(rays.amplitudes[users, direct]) / friis) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(
        np.cos(rays.departures[users, direct] - angles_of(rays.offsets[users])), 1, atol=1e-4
    )
