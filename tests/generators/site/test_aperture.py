from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge.generators.site.aperture import Aperture

ORDER = np.random.default_rng(0).permutation(160)
PANEL = Aperture.grid((5, 16)).coordinates
APERTURES = {
    "one port": Aperture.grid((1,)),
    "short line": Aperture.grid((8,)),
    "long line": Aperture.grid((131,)),
    "panel": Aperture.grid((12, 13)),
    "FFT order": Aperture.at(np.fft.fftfreq(140, 1 / 140)[:, None]),
    "gaps": Aperture.at(np.sort(ORDER[:135, None]).astype(float)),
    "shuffled polarisations": Aperture.at(np.tile(PANEL, (2, 1))[ORDER], ORDER // 80),
    "repeated ports": Aperture.at(np.tile(PANEL, (2, 1))),
    "off a lattice": Aperture.at(np.arange(140)[:, None] + 0.3 * (ORDER[:140, None] % 2)),
}


@pytest.mark.parametrize("looks", [3, 330])
@pytest.mark.parametrize("name", APERTURES)
def test_the_spectrum_is_the_power_that_each_beam_gathers(name, looks):
    rng, ports = np.random.default_rng(0), APERTURES[name].ports
    gains = (rng.standard_normal((ports, 2)) @ [1, 1j]) * (np.arange(ports) % 7 != 3)
    aperture = replace(APERTURES[name], gains=gains.astype(np.complex64))
    snapshots = torch.randn(2, looks, ports, dtype=torch.complex64, generator=torch.Generator())
    beams = aperture.respond(aperture.search_grid).mH
    gathered = sum(
        ((snapshots * torch.from_numpy(aperture.polarisation == each)) @ beams).abs().square()
        for each in range(aperture.polarisations)
    )
    assert torch.allclose(aperture.power_spectrum(snapshots), gathered.sum(1), rtol=2e-3)


def test_a_path_is_found_on_the_widest_band():
    # A table of all its beams would take 6 GB.
    band = Aperture.grid((16_384,))
    spectrum = band.power_spectrum(band.respond(torch.tensor([[[-0.25]]])))
    assert band.search_grid[spectrum.argmax()].item() == pytest.approx(-0.25)
    assert spectrum.max().item() == pytest.approx(1, abs=1e-3)
