"""Run under the interpreter that has quadriga-lib: FOLDER/site.h5 and FOLDER/expected.npz out."""

import sys

import numpy as np
from quadriga_lib import channel

folder = sys.argv[1]
rng = np.random.default_rng(0)
channel.hdf5_create_file(f"{folder}/site.h5", 16, 1, 1, 1)
responses, positions = {}, {}
for index in rng.permutation(12).tolist():
    snapshots, paths = 1 + index % 3, 1 + index % 5
    coeff = [rng.normal(size=(2, 4, paths, 2)) @ [1, 1j] for _ in range(snapshots)]
    delay = [1e-6 * rng.random((2, 4, paths) if index % 2 else (1, 1, paths)) for _ in coeff]
    positions[index] = 100 * rng.random((snapshots, 3))
    link = {"coeff": coeff, "delay": delay, "rx_position": positions[index].T}
    link |= {"center_frequency": 28e9, "tx_position": np.array([1.0, 2, 25])}
    channel.hdf5_write_channel(f"{folder}/site.h5", link, ix=index)
    response = channel.baseband_freq_response(coeff, delay, bandwidth=7 * 64 * 30e3, carriers=8)
    responses[index] = np.moveaxis(response, -1, 0)
np.savez(
    f"{folder}/expected.npz",
    channels=np.concatenate([responses[index] for index in range(12)]),
    positions=np.concatenate([positions[index] for index in range(12)]),
    bs_position=[1, 2, 25],
)
