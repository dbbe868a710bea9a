import numpy as np
import pytest

from chanforge import ChannelSet
from chanforge.tasks.feedback import learning


@pytest.fixture(autouse=True)
def small_codebooks(monkeypatch):
    monkeypatch.setattr(learning, "MOST_REPEATS", 2)


@pytest.fixture(scope="session")
def rays():
    """Makes users with one path each, from random directions, at a gain of -100 dB an entry."""

    def make(count, rx=(2,), tx=(8,), tones=None, seed=0):
        rng = np.random.default_rng(seed)

        def response(shape):
            places = np.indices(shape).reshape(len(shape), -1)
            return np.exp(2j * np.pi * rng.random((count, len(shape))) @ places)

        gains = 1e-5 * np.exp(2j * np.pi * rng.random(count))
        channels = np.einsum("u,ur,ut->urt", gains, response(rx), response(tx))
        if tones is not None:
            channels = channels[..., None] * response((tones,))[:, None, None]
        return ChannelSet(channels, rx_shape=rx, tx_shape=tx, source=f"rays-{seed}")

    return make
