"""Against Sionna itself, which the `dev` extra installs."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch

from chanforge.radio.render import render

# pytest collects before it runs anything, so this is the first import of Sionna.
SEED_BEFORE = torch.initial_seed()
SiteChannel = pytest.importorskip("chanforge.exchange.sionna_channel").SiteChannel
SEED_AFTER = torch.initial_seed()
phy = pytest.importorskip("sionna.phy")


@pytest.fixture
def rig(make_rig):
    return make_rig(bs_slants=(45, -45), ue_slants=(0, 90))


def test_the_callers_seed_outlives_the_import_of_sionna():
    assert SEED_AFTER == SEED_BEFORE


@pytest.mark.parametrize("uplink", [False, True])
def test_an_ofdm_channel_is_ours_at_each_symbol(
    uplink, block, rig, make_source, device, assert_same_channels
):
    device = "cuda:0" if device == "cuda" else device
    model = SiteChannel(cycle(make_source(rig).blocks), rig, uplink, users=2, device=device)
    grid = phy.ofdm.ResourceGrid(3, 8, 625e3, cyclic_prefix_length=2, device=device)
    channel = phy.channel.OFDMChannel(model, grid, return_channel=True, device=device)
    senders = (2, 4) if uplink else (1, 16)
    # The second batch runs over the end of the blocks.
    for rows in (np.arange(8), np.arange(8, 16) % 12):
        _, theirs = channel(torch.ones(4, *senders, 3, 8, dtype=torch.complex64, device=device))
        np.testing.assert_array_equal(model.positions, block.positions[rows])
        by_user = theirs.movedim(3, 2).flatten(0, 2).numpy(force=True)
        for symbol in range(3):
            time_s = symbol * grid.ofdm_symbol_duration
            ours = render(block.paths[rows], model.rig, time_s=time_s, squint=False)
            assert_same_channels(by_user[:, :, :, symbol], ours)


@pytest.mark.parametrize("moving", [False, True])
def test_a_time_channel_delays_and_turns_a_signal(moving, block, rig, make_source):
    bandwidth, samples, doppler_hz = 1e6, 50, 2e3
    one = block.paths.map(lambda part: part[:, :1] if part.ndim > 1 else part)
    shifts = np.full((12, 1), doppler_hz) if moving else None
    one = replace(one, delays_s=np.full((12, 1), 2 / bandwidth), doppler_hz=shifts)
    model = SiteChannel(iter(make_source(rig, one).blocks), rig, precision="double", device="cpu")
    channel = phy.channel.TimeChannel(model, bandwidth, samples, precision="double", device="cpu")
    sent = torch.zeros(12, 1, 16, samples, dtype=torch.complex128)
    sent[:, 0, 5, 30] = 1
    received = channel(sent)[:, 0].numpy()

    # Sionna's taps start six samples early.
    arrival, expected = 30 + 2 + 6, np.zeros_like(received)
    at_carrier = replace(rig, offsets_hz=None)
    expected[..., arrival] = render(one, at_carrier, time_s=arrival / bandwidth)[:, :, 5]
    np.testing.assert_allclose(received, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
