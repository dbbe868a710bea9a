"""Run under the interpreter that has DeepMIMOv3: FOLDER/site in, FOLDER/expected.npz out."""

import sys

import DeepMIMOv3
import numpy as np

folder = sys.argv[1]
parameters = DeepMIMOv3.default_params()
parameters.update(dataset_folder=folder, scenario="site", num_paths=25, enable_BS2BS=0)
parameters.update(active_BS=np.array([int(sys.argv[2])]), user_rows=np.arange(int(sys.argv[3])))
# DeepMIMO gives (columns, rows).
parameters["bs_antenna"].update(shape=np.array([4, 2]), rotation=np.array([10, 20, -135]))
parameters["ue_antenna"].update(shape=np.array([2, 3]), rotation=np.array([-40, 5, 60]))
parameters["OFDM"].update(subcarriers=512, selected_subcarriers=np.arange(0, 512, 64))
parameters["OFDM"].update(bandwidth=512 * 30e3 / 1e9)
(station,) = DeepMIMOv3.generate_data(parameters)
np.savez(
    f"{folder}/expected.npz",
    channels=station["user"]["channel"] * np.sqrt(512),
    positions=station["user"]["location"],
    bs_position=station["location"],
)
