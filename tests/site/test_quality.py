"""The default's quality on made-up sites of each kind, none of which the network was trained on.

`traced/` holds the 8 strongest rays of 400 users, from `pretraining.tracing`'s validation seeds.
"""

from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge import ChannelSet
from chanforge.radio.arrays import SPEED_OF_LIGHT, unit_vectors
from chanforge.radio.paths import Paths
from chanforge.radio.ports import PortTable
from chanforge.radio.rig import Antennas, Rig

MEASURED, DRAWS = 100, 6


def traced(name):
    site = np.load(Path(__file__).with_name("traced") / f"{name}.npz")
    carrier_hz, lengths = float(site["carrier_hz"]), site["lengths"]
    first = np.where(lengths > 0, lengths, np.inf).min(1, keepdims=True)
    paths = Paths(
        site["amplitudes"][..., None, None] * np.eye(2, dtype=np.float32),
        (lengths - first).clip(0) / np.float32(SPEED_OF_LIGHT),
        *(unit_vectors(*np.moveaxis(site[end], 2, 0)) for end in ("departures", "arrivals")),
    )
    ends = (Antennas.of(PortTable.uniform(shape), carrier_hz) for shape in ((4, 8), (2,)))
    rig = Rig(*ends, carrier_hz, 1.5e6 * np.arange(-8, 8))
    return ChannelSet(
        chanforge.render(paths, rig),
        site["offsets"],
        tx_shape=(4, 8),
        bs_position=np.zeros(3),
        carrier_hz=carrier_hz,
        subcarrier_offsets_hz=rig.offsets_hz,
    )


def site(name):
    if name == "clusters":
        return chanforge.simulate(500, seed=5)
    if name == "room":
        return chanforge.simulate(400, site="ceiling", with_ports=True, subcarriers=4)
    return traced(name)


def efficiency(guessed, real):
    """The share of the best beamforming gain that the guess's best beam gets."""
    both = guessed.has_path & real.has_path
    ours, theirs = (
        h.swapaxes(1, 2).reshape(len(h), h.shape[2], -1).astype(complex)
        for h in (guessed.channels[both], real.channels[both])
    )
    beams = np.linalg.svd(ours, full_matrices=False)[0][..., :1]
    delivered = np.linalg.norm(beams.conj().mT @ theirs, axis=(1, 2))
    return np.mean((delivered / np.linalg.norm(theirs, 2, (1, 2))) ** 2)


def gains_db(users):
    return 10 * np.log10(np.where(users.has_path, users.power, np.nan))


def gain_score_db(draws, real):
    """The energy score, which neither a copy nor a wrong spread can win."""
    gains = np.array([gains_db(each) for each in draws])
    return np.nanmean(np.abs(gains - gains_db(real)) - np.abs(gains - np.roll(gains, 1, 0)) / 2)


# Each bound is clearly worse than the figure when it was set: by 0.04, a tenth, and 0.06.
@pytest.mark.parametrize(
    ("name", "least_efficiency", "most_gain_score_db", "most_auc"),
    [
        ("old_town", 0.79, 2.5, 0.67),
        ("grid_town", 0.85, 2.2, 0.62),
        ("suburb", 0.89, 2.9, 0.63),
        ("hall", 0.68, 2.2, 0.69),
        ("clusters", 0.75, 1.6, 0.65),
        ("room", 0.91, 0.25, 0.62),
    ],
)
def test_beams_gains_and_realism_hold(name, least_efficiency, most_gain_score_db, most_auc):
    users = site(name)
    model, real = chanforge.fit(users[:MEASURED]), users[MEASURED:]
    draws = [model.sample(at=real, seed=seed) for seed in range(DRAWS)]
    assert efficiency(model.sample(at=real, mean=True), real) > least_efficiency
    assert gain_score_db(draws, real) < most_gain_score_db
    assert chanforge.evaluate(draws[0], real).figures["detector_auc"] < most_auc


@pytest.mark.parametrize("first", [10, 40, 50])
def test_a_few_users_out_of_sight_still_give_paths_for_another_array(first):
    users = traced("grid_town")
    lengths = np.load(Path(__file__).with_name("traced") / "grid_town.npz")["lengths"]
    shortest = np.where(lengths > 0, lengths, np.inf).min(1)
    hidden = users[users.has_path & (shortest > np.linalg.norm(users.positions, axis=1) + 0.5)]
    model = chanforge.fit(hidden[first : first + 10], steps=0)
    assert model.sample(at=hidden[:5], tx="8x16").channels.shape == (5, 2, 128, 16)
