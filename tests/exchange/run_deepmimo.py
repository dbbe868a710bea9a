"""Run under the interpreter that has deepmimo: FOLDER's channels 1 ms on, to FOLDER.npz."""

import json
import sys
from pathlib import Path

import deepmimo
import numpy as np

for folder in map(Path, sys.argv[1:]):
    params = json.loads((folder / "params.json").read_text())
    settings = params["channel_parameters"]
    deepmimo.config.set("scenarios_folder", str(folder.parent))
    deepmimo.summary(folder.name)
    channels = []
    for pair in range(len(params["slants_deg"])):
        dataset = deepmimo.load(folder.name, max_paths=settings["num_paths"], tx_sets={1: [pair]})
        parameters = deepmimo.ChannelParameters(settings, doppler=1)
        shifts = np.load(folder / f"doppler_t001_tx{pair:03}_r000.npy")
        dataset.set_doppler(shifts[:, : dataset.max_paths])
        turns = np.outer(np.load(folder / "rx_facing_t001_tx000_r000.npy"), [0, 0, 1])
        parameters.ue_antenna.rotation = parameters.ue_antenna.rotation + turns
        dataset.phase -= 360 * dataset.delay * min(params["subcarrier_offsets_hz"] or [0])
        scale = np.sqrt(settings["ofdm"]["subcarriers"])
        channels.append(scale * dataset.compute_channels(parameters, times=1e-3))
    np.savez(f"{folder}.npz", channels=channels, positions=dataset.rx_pos, los=dataset.los)
