import numpy as np
import torch

from chanforge import ChannelSet, inspect, simulate

RNG = np.random.default_rng(0)
CHANNELS = RNG.normal(size=(20, 1, 4, 8, 2)) @ [1, 1j]
DATA = ChannelSet(CHANNELS, RNG.uniform(0, 99, (20, 3)), source="<script>")


def test_junk_subcarriers_are_named_and_not_called_normalised():
    junk = np.where(np.arange(8) % 4, CHANNELS, 3e3)
    (warning,) = inspect(ChannelSet(junk, DATA.positions))["warnings"]
    assert warning["kind"] == "junk_subcarriers"
    assert "Subcarriers 0 and 4" in warning["message"]


def test_subcarriers_in_the_place_of_antennas_are_named():
    site = simulate(60, tx=16, rx=1, subcarriers=32)
    antennas, band = site.channels[..., 0], site.channels[:, 0]
    assert inspect(ChannelSet(antennas, site.positions))["warnings"] == []
    (warning,) = inspect(ChannelSet(band, site.positions))["warnings"]
    assert "32 tx antennas behave as a band" in warning["message"]
    street = simulate(at=np.outer(np.arange(20, 80), [1, 0.01]), tx=16, rx=1)
    assert inspect(street)["warnings"] == []


def test_a_notebook_shows_the_facts_as_text_and_the_plot_as_a_picture():
    assert "20 users, 1 rx, 4 tx" in repr(inspect(DATA))
    assert "20 users, 1 rx, 4 tx" in DATA._repr_html_()
    assert "<script>" not in DATA._repr_html_()
    assert DATA.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_data_loader_gives_batches_of_tensors():
    subset = torch.utils.data.Subset(DATA, range(4, 20))
    batches = list(torch.utils.data.DataLoader(subset, batch_size=6))
    np.testing.assert_array_equal(torch.cat([b["channels"] for b in batches]), DATA.channels[4:])
    assert batches[0]["positions"].shape == (6, 3)
