import numpy as np

from chanforge.radio.band import tone_spacing


def test_the_spacing_ignores_order_gaps_and_repeats():
    offsets = 15e3 * np.array([1, 1, 2, 2, 3, 3, -3, -3, -2, -2, -1, -1])
    assert tone_spacing(offsets) == 15e3
    assert tone_spacing(np.zeros(4)) is None
