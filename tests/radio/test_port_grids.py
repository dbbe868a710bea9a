import numpy as np
import pytest

from chanforge.radio.arrays import array_axes
from chanforge.radio.port_grids import port_grid
from chanforge.radio.ports import PortTable


@pytest.mark.parametrize("shape", [(8,), (2, 4), (4, 4)])
def test_a_table_of_ports_gives_the_grid_in_any_order_and_frame(shape):
    rng, table = np.random.default_rng(0), PortTable.uniform(shape)
    turned = 0.08 * table.coordinates @ array_axes(2.0, 0.2).T + [4e5, 5e6, 20]
    (stored,) = port_grid(turned, table.polarisations)
    np.testing.assert_array_equal(stored, np.arange(len(table)).reshape(shape))
    order = rng.permutation(len(table))
    (found,) = order[port_grid(turned[order], table.polarisations)]
    assert found.shape == shape
    assert (np.abs(np.diff(found)) == 1).all()
    assert port_grid(rng.random((len(table), 3)), table.polarisations) is None


def test_rounding_does_not_add_up_along_a_long_line():
    places = (np.outer(np.arange(64), [0, 0.0428, 0]) @ array_axes(0.5).T / 0.005).round() * 0.005
    assert port_grid(places, np.zeros(64)).tolist() == [list(range(64))]


def test_both_polarisations_count_the_same_way_and_must_match():
    places, slants = np.tile(PortTable.uniform((2, 4)).coordinates, (2, 1)), np.repeat([45, -45], 8)
    first, second = port_grid(places, slants)
    np.testing.assert_array_equal(places[first], places[second])
    assert port_grid(places[1:], slants[1:]) is None
