"""Run under the interpreter that has deepmimo: FOLDER/site in, FOLDER/expected.npz out."""

import sys

import deepmimo
import numpy as np

folder = sys.argv[1]
deepmimo.config.set("scenarios_folder", folder)
dataset = deepmimo.load("site", tx_sets={1: [1]}, rx_sets=[0], max_paths=25)
parameters = deepmimo.ChannelParameters(
    # DeepMIMO gives (columns, rows).
    bs_antenna={"shape": [4, 2], "rotation": [10, 20, -135]},
    ue_antenna={"shape": [2, 3], "rotation": [-40, 5, 60]},
    ofdm={
        "subcarriers": 512,
        "selected_subcarriers": np.arange(0, 512, 64),
        "bandwidth": 512 * 30e3,
    },
)
np.savez(
    f"{folder}/expected.npz",
    channels=dataset.compute_channels(parameters) * np.sqrt(512),
    positions=dataset.rx_pos,
    bs_position=dataset.tx_pos,
)
