"""Run under the interpreter that has Sionna, with chanforge on its path. Fails on a mismatch."""

import numpy as np
import torch
from sionna import rt
from sionna.phy.channel import RayleighBlockFading, cir_to_ofdm_channel

import chanforge


def assert_close(ours, theirs):
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    print(f"relative error {error:.1e}")
    assert error < 1e-4


scene = rt.load_scene(rt.scene.simple_street_canyon)
scene.tx_array = rt.PlanarArray(num_rows=2, num_cols=4, pattern="iso", polarization="V")
scene.rx_array = rt.PlanarArray(num_rows=3, num_cols=2, pattern="iso", polarization="V")
scene.add(rt.Transmitter("bs", [-30, 3, 12]))
for index, place in enumerate([[0, 0, 1.5], [20, -4, 1.5], [35, 5, 1.5]]):
    scene.add(rt.Receiver(f"user{index}", place))
positions = [receiver.position for receiver in scene.receivers.values()]
frequencies = rt.subcarrier_frequencies(8, 1e6)
site = {"frequencies": frequencies, "tx_shape": (2, 4), "rx_shape": (3, 2)}

for synthetic_array in (True, False):
    paths = rt.PathSolver()(
        scene, max_depth=2, samples_per_src=20_000, synthetic_array=synthetic_array
    )
    for out_type in ("drjit", "numpy", "torch"):
        cfr = chanforge.from_sionna_cfr(
            paths.cfr(frequencies, out_type=out_type), positions, **site
        )
        cir = chanforge.from_sionna_cir(*paths.cir(out_type=out_type), positions, **site)
        assert (np.array(paths.tau) == -1).any(), "the check needs padded paths"
        assert cfr.positions[1].tolist() == [20, -4, 1.5]
        assert_close(cir.channels, cfr.channels)

# On the direct path alone, the phase steps along a row and down a column follow the geometry.
direct = rt.PathSolver()(scene, max_depth=0).cfr(frequencies)
panel = chanforge.from_sionna_cfr(direct, **site).channels[0, 0, :, 4].reshape(2, 4)
_, along, up = np.array([30, -3, -10.5]) / np.linalg.norm([30, -3, -10.5])
assert_close(panel[:, 1:] / panel[:, :-1], np.exp(1j * np.pi * along))
assert_close(panel[1] / panel[0], np.exp(-1j * np.pi * up))

# The link-level models have a batch axis; here five users send to one base station.
a, tau = RayleighBlockFading(num_rx=1, num_rx_ant=8, num_tx=5, num_tx_ant=2)(3, 1)
tau, offsets = torch.rand_like(tau) * 1e-6, torch.arange(-4.0, 4) * 1e5
cfr = chanforge.from_sionna_cfr(cir_to_ofdm_channel(offsets, a, tau))
assert cfr.channels.shape == (15, 8, 2, 8)
assert_close(chanforge.from_sionna_cir(a, tau, frequencies=offsets).channels, cfr.channels)
