import numpy as np
import pytest

import chanforge
from chanforge.radio.beamspace import to_beamspace


@pytest.fixture(scope="session")
def quick_fit():
    def fit(measured, **settings):
        return chanforge.fit(measured, **{"steps": 0} | settings)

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


@pytest.fixture(scope="session")
def said():
    return lambda model: " ".join(model.generator.findings())


@pytest.fixture(scope="session")
def similarity():
    """The mean squared cosine between two sets' channels, subcarrier by subcarrier."""

    def between(first, second):
        a, b = (each.channels.reshape(*each.channels.shape[:3], -1) for each in (first, second))
        a, b = (h / np.abs(h).max((1, 2, 3), keepdims=True) for h in (a, b))
        overlaps = np.abs((a * b.conj()).sum((1, 2))) ** 2
        norms = (np.abs(a) ** 2).sum((1, 2)) * (np.abs(b) ** 2).sum((1, 2))
        return np.mean(overlaps.sum(1) / norms.sum(1))

    return between
