import numpy as np
import pytest

import chanforge
from chanforge.radio.beamspace import to_beamspace


@pytest.fixture(scope="session")
def quick_fit():
    def fit(measured, **settings):
        return chanforge.fit(measured, steps=150, **settings)

    return fit


@pytest.fixture(scope="session")
def peak_match():
    """The share of users whose strongest transmit beam is the same in two arrays of channels."""

    def peaks(channels):
        beams = to_beamspace(channels, channels.shape[1:2], channels.shape[2:3])
        return (np.abs(beams) ** 2).reshape(*beams.shape[:3], -1).sum(3).max(1).argmax(1)

    return lambda first, second: np.mean(peaks(first) == peaks(second))


@pytest.fixture(scope="session")
def measured():
    return chanforge.simulate(100, seed=1)


@pytest.fixture(scope="session")
def real():
    return chanforge.simulate(600, seed=1, users_seed=1)


@pytest.fixture(scope="session")
def plain_match(measured, real, quick_fit, peak_match):
    return peak_match(quick_fit(measured).sample(at=real).channels, real.channels)
