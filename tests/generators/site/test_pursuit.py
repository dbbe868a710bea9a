import numpy as np
import pytest
import torch

from chanforge.generators.site.aperture import Aperture
from chanforge.generators.site.paths import Link, Paths, squared_norms, unit_norm, wrap
from chanforge.generators.site.pursuit import extract_paths, rest_power
from chanforge.radio.beamspace import to_beamspace


def link_of(rx, tx, tones=1):
    return Link(Aperture.grid(rx), Aperture.grid(tx), Aperture.grid((tones,)))


def paths_of(frequencies, amplitudes):
    amplitudes = torch.tensor([amplitudes], dtype=torch.complex64)
    return Paths(torch.tensor([frequencies]), amplitudes, torch.ones_like(amplitudes)[..., None])


def test_a_path_along_a_dft_direction_lights_one_beam():
    channel = link_of((4,), (32,)).synthesise(paths_of([[1 / 4, -3 / 32]], [1]))[..., 0].numpy()
    powers = np.abs(to_beamspace(channel, (4,), (32,))[0]) ** 2
    assert powers[2 + 1, 16 - 3] == pytest.approx(1, abs=1e-5)


def test_two_paths_within_a_beam_width_are_told_apart():
    link = link_of((4,), (32,))
    truth = paths_of([[0.1, 0.2], [0.18, 0.22]], [0.8, 0.5j])
    found = extract_paths(link, link.synthesise(truth), resolved=6)
    assert torch.allclose(found.frequencies[:, :2], truth.frequencies, atol=2e-3)
    assert torch.allclose(found.powers[:, :2], truth.powers, atol=0.02)


@pytest.mark.parametrize(
    ("rx", "tx", "tones"),
    [((1,), (16,), 1), ((2, 2), (4, 4), 1), ((2,), (8,), 16), ((1,), (1,), 64)],
)
def test_random_sparse_channels_are_explained(rx, tx, tones):
    link, rng = link_of(rx, tx, tones), torch.Generator().manual_seed(0)
    truth = Paths(
        torch.rand(40, 2, len(link.beam_widths), generator=rng) - 0.5,
        torch.polar(torch.tensor([1.0, 0.3]).repeat(40, 1), 7 * torch.rand(40, 2, generator=rng)),
        torch.ones(40, 2, 1, dtype=torch.complex64),
    )
    channels = unit_norm(link.synthesise(truth))
    found = extract_paths(link, channels, resolved=4)
    assert rest_power(link, channels, found).max() < 1e-3
    assert wrap(found.frequencies[:, 0] - truth.frequencies[:, 0]).abs().quantile(0.9) < 1e-3


def test_faint_paths_conserve_power():
    link = link_of((4,), (8,))
    channels = unit_norm(
        torch.randn(5, 4, 8, 1, dtype=torch.complex64, generator=torch.Generator())
    )
    found = extract_paths(link, channels, resolved=0, faint=6)
    total = found.powers.sum(1) + rest_power(link, channels, found)
    assert torch.allclose(total, squared_norms(channels), atol=1e-4)


def test_threads_find_the_same_paths_in_the_same_order():
    link, rng = link_of((2,), (8,)), torch.Generator().manual_seed(0)
    channels = unit_norm(torch.randn(700, 2, 8, 1, dtype=torch.complex64, generator=rng))
    usual, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(extract_paths(link, channels, resolved=1).frequencies)
    finally:
        torch.set_num_threads(usual)
    assert torch.allclose(*found, atol=1e-3)
