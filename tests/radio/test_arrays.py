import numpy as np
import pytest

from chanforge.radio.arrays import AntennaArray, array_axes, phasors, steering_vectors, unit_vectors
from chanforge.radio.beamspace import to_beamspace


def test_a_wave_along_a_dft_direction_lights_one_beam():
    direction = np.array([np.sqrt(1 - 0.25**2 - 0.5**2), 0.25, -0.5])
    response = steering_vectors(AntennaArray.uniform((4, 8)), direction)
    powers = np.abs(to_beamspace(response[None, None], (1,), (4, 8))).reshape(4, 8) ** 2
    assert powers[2 - 1, 4 + 1] == pytest.approx(32)
    assert powers.sum() == pytest.approx(32)


def test_columns_count_fastest():
    coordinates = AntennaArray.uniform((2, 3), spacing=0.7).coordinates
    np.testing.assert_allclose(coordinates[[1, 3]], [[0, 0.7, 0], [0, 0, 0.7]])


def test_the_boresight_follows_bearing_and_tilt_whatever_the_roll():
    axes = array_axes(0.7, 0.2, 1.1)
    np.testing.assert_allclose(axes[:, 0], unit_vectors(np.array(0.7), np.array(-0.2)))
    np.testing.assert_allclose(axes.T @ axes, np.eye(3), atol=1e-12)
    assert np.linalg.det(axes) == pytest.approx(1)


def test_phasors_stay_exact_after_a_billion_cycles():
    np.testing.assert_allclose(phasors(np.array([1e9 + 0.25, -1e9 - 0.5])), [1j, -1], atol=1e-6)
