import json

import numpy as np
import pytest

from chanforge import ChannelSet, InputError


def test_values_are_coerced_and_missing_heights_are_zero(channels, positions):
    data = ChannelSet(channels.tolist(), positions[:, :2].astype(np.float32), tx_shape="2x4")
    assert (data.channels.dtype, data.positions.dtype) == (np.complex64, np.float64)
    assert data.positions.shape == (40, 3)
    assert not data.positions[:, 2].any()
    assert (data.rx_shape, data.tx_shape) == ((4,), (2, 4))


def test_the_description_survives_json(channels):
    data = ChannelSet(channels[..., None], None, (2, 2), 8, [1, 2, 3], 28e9, [5e3])
    rebuilt = ChannelSet(data.channels, **json.loads(json.dumps(data.description())))
    assert rebuilt.description() == data.description()
    assert rebuilt.bs_position.tolist() == [1, 2, 3]


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_power_is_right_where_float32_squares_are_not(size):
    data = ChannelSet(np.full((2, 2, 3, 5), size * (0.6 + 0.8j)))
    np.testing.assert_allclose(data.power, 6 * size**2, rtol=1e-6)
    assert data.has_path.all()


def test_rows_are_selected_and_joined_with_their_flags(channels, positions):
    data = ChannelSet(channels, positions, synthetic=np.arange(40) % 2, carrier_hz=1e9)
    joined = ChannelSet.concatenate([data[3], data[:0], data[data.synthetic][1:3]])
    np.testing.assert_array_equal(joined.channels, channels[[3, 3, 5]])
    np.testing.assert_array_equal(joined.positions, positions[[3, 3, 5]])
    assert joined.synthetic.all()
    assert joined.carrier_hz == 1e9
    with pytest.raises(InputError, match="can't join"):
        ChannelSet.concatenate([data, ChannelSet(channels[:, :2], positions)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": np.ones((40, 8))}, r"shape \(40, 8\)"),
        ({"channels": np.full((40, 1, 1), "a")}, "array of numbers"),
        ({"channels": np.full((40, 1, 1), 1e39)}, "range of complex64"),
        ({"channels": np.full((40, 1, 1), 1e-50)}, "range of complex64"),
        ({"positions": np.ones((39, 3))}, "40 channels and 39 positions"),
        ({"positions": np.ones((40, 4))}, r"shape \(40, 4\)"),
        ({"tx_shape": (3, 3)}, "9 antennas, but the channels have 8"),
        ({"rx_shape": "two"}, "--rx 4x4"),
        ({"bs_position": [1, np.nan, 2]}, "3 finite"),
        ({"carrier_hz": 0}, "in hertz"),
        ({"subcarrier_offsets_hz": [0, 1]}, "1 finite"),
        ({"synthetic": [True]}, "1 flags for 40"),
    ],
)
def test_a_mistake_is_named(channels, positions, change, message):
    with pytest.raises(InputError, match=f"^mine: .*{message}"):
        ChannelSet(**{"channels": channels, "positions": positions, "source": "mine"} | change)


def test_invalid_rows_are_counted(channels, positions):
    channels[[9, 30], 1, 2], positions[[7, 9], 0] = np.nan, np.inf
    with pytest.raises(InputError, match="3 of 40 rows, first in the position at index 7"):
        ChannelSet(channels, positions)


def test_degrees_given_as_an_array_are_noticed(channels, positions, caplog):
    ChannelSet(channels, positions).require_positions()
    assert not caplog.text
    ChannelSet(channels, [52.5, 13.4, 0] + positions * 1e-5).require_positions()
    assert "look like degrees" in caplog.text
