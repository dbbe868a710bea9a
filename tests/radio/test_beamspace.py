import numpy as np
import pytest

from chanforge.radio.beamspace import from_beamspace, to_beamspace


@pytest.mark.parametrize(("rx", "tx"), [((1,), (15,)), ((3,), (3, 5)), ((2, 2), (5, 3))])
def test_beamspace_is_unitary_with_broadside_central(rx, tx):
    channels = np.random.default_rng(0).normal(size=(4, np.prod(rx), 15, 3, 2)) @ [1, 1j]
    beams = to_beamspace(channels, rx, tx)
    assert np.linalg.norm(beams) == pytest.approx(np.linalg.norm(channels))
    np.testing.assert_allclose(from_beamspace(beams, rx, tx), channels)
    assert np.abs(to_beamspace(np.ones_like(channels), rx, tx)[0, ..., 0]).sum(0).argmax() == 7
