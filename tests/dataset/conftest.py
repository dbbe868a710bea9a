import numpy as np
import pytest


@pytest.fixture
def channels():
    values = np.random.default_rng(0).normal(size=(40, 4, 8, 2)) @ [1, 1j]
    return (1e-6 * values * np.logspace(0, -2, 40)[:, None, None]).astype(np.complex64)


@pytest.fixture
def positions():
    return np.random.default_rng(1).uniform(-100, 100, (40, 3))
