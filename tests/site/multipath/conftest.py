"""Campaigns whose paths are known exactly: a direct path, and those off one wall and one post."""

import math

import numpy as np
import pytest
import torch

from chanforge.site.multipath.campaign import Campaign, Resolution, angles_of

SOUNDER = Resolution(0.25, 0.5, 7.5, 1.0, math.pi / 2, True, True, False, True)
WALL_Y, POST = 70.0, np.array([40.0, -70.0, -4.0])


def _street(offsets, resolution=SOUNDER):
    images = offsets * [1, -1, 1] + [0, 2 * WALL_Y, 0]
    outward = np.stack([offsets, images, POST + 0 * offsets], 1)
    inward = np.array([[0, 0, 0], [0, 2 * WALL_Y, 0], POST]) - offsets[:, None]
    lengths = np.linalg.norm(inward, axis=2) + np.array([0, 0, np.linalg.norm(POST)])
    powers = np.array([1, 0.4, 0.1]) / lengths**2

    def padded(values):
        return torch.tensor(np.pad(values, [(0, 0), (0, 3)] + [(0, 0)] * (values.ndim - 2))).float()

    return Campaign(
        resolution,
        torch.tensor(offsets).float(),
        torch.tensor(10 * np.log10(powers.sum(1))).float(),
        padded(powers / powers.sum(1, keepdims=True)),
        *(angles_of(padded(each).movedim(2, 0)).movedim(0, 2) for each in (outward, inward)),
        padded(lengths - lengths[:, :1]),
    )


@pytest.fixture(scope="session")
def street():
    """The campaign of `count` users."""

    def campaign(count, seed=0):
        return _street(
            np.random.default_rng(seed).uniform([50, -30, -10], [150, 40, -10], (count, 3))
        )

    return campaign
