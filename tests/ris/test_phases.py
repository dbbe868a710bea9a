from itertools import product

import numpy as np
import pytest

from chanforge import InputError, ris
from chanforge.ris.phases import Phases
from chanforge.ris.system import end_to_end


def received(channels, phases):
    return end_to_end(channels, phases.phases_1[:, None], phases.phases_2[:, None])[:, 0]


def test_on_a_line_of_sight_every_path_adds_in_phase(simulate):
    channels = simulate(2, k_factor=1e12).channels
    phases = ris.optimise_phases(channels)
    combined = (phases.combiner.conj() * received(channels, phases)).sum(1)
    np.testing.assert_allclose(combined, 6 * 8 * np.sqrt(3), rtol=1e-4)


def test_the_phases_are_no_worse_than_an_exhaustive_search(simulate):
    channels = simulate(20, m1=2, m2=3).channels
    grid = np.array(list(product([0], np.linspace(0, 6, 16), repeat=2)))
    grid = np.array([[*row, last] for row in grid for last in np.linspace(0, 6, 16)])
    grid = np.tile(grid, (20, 1, 1))
    searched = np.linalg.norm(end_to_end(channels, grid[..., :2], grid[..., 2:]), axis=2).max(1)
    chosen = np.linalg.norm(received(channels, ris.optimise_phases(channels)), axis=1)
    assert (chosen >= searched * 0.999).all()


def test_a_better_estimate_carries_more_bits_at_any_scale(simulate):
    cases = simulate(100, snr=-5, mask_ratio=0.5)
    poor, exact = (
        ris.evaluate(guess, cases.channels) for guess in (cases.observed, cases.channels)
    )
    assert poor.spectral_efficiency_random < poor.spectral_efficiency < exact.spectral_efficiency
    assert exact.spectral_efficiency == poor.spectral_efficiency_perfect
    faint = ris.evaluate(cases.observed * 2.0**-80, cases.channels * 2.0**-80)
    assert vars(faint) == pytest.approx(vars(poor), abs=1e-3)


def test_nmse_is_the_mean_of_each_cases_ratio():
    truth = np.ones((2, 2, 2, 2)) * np.array([1, 100])[:, None, None, None]
    assert ris.nmse_db(truth + 1, truth) == pytest.approx(10 * np.log10((1 + 1e-4) / 2))
    with pytest.raises(InputError, match="same cases"):
        ris.nmse_db(truth[:1], truth)


def on_grid(angles, bits):
    step = 2 * np.pi / 2**bits
    return step * np.rint(angles / step)


@pytest.mark.parametrize("bits", [1, 2, 3])
def test_few_bit_phases_lie_on_their_grid_and_beat_rounding(bits, simulate):
    channels = simulate(40).channels
    free, chosen = (ris.optimise_phases(channels, bits=b) for b in (None, bits))
    for angles in chosen[:2]:
        np.testing.assert_allclose(angles, on_grid(angles, bits), atol=1e-9)
    rounded = Phases(on_grid(free.phases_1, bits), on_grid(free.phases_2, bits), free.combiner)
    searched, naive = (np.linalg.norm(received(channels, p), axis=1) for p in (chosen, rounded))
    assert (searched >= naive * 0.9999).all()
    assert (searched > naive * 1.001).mean() > 0.7


def test_one_bit_phases_nearly_always_match_an_exhaustive_search(simulate):
    channels = simulate(20, m1=3, m2=5).channels
    grid = np.tile(list(product([0, np.pi], repeat=8)), (20, 1, 1))
    searched = np.linalg.norm(end_to_end(channels, grid[..., :3], grid[..., 3:]), axis=2).max(1)
    chosen = np.linalg.norm(received(channels, ris.optimise_phases(channels, bits=1)), axis=1)
    assert np.isclose(chosen, searched, rtol=1e-4).mean() >= 0.9
    assert (chosen > 0.97 * searched).all()


@pytest.mark.parametrize("bits", [0, 9])
def test_impossible_bits_are_refused(bits, simulate):
    with pytest.raises(InputError, match="bits"):
        ris.optimise_phases(simulate(1).channels, bits=bits)
