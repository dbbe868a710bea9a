"""A network's weights as plain arrays, for model files."""

import numpy as np
import torch
from torch import nn


def export_weights(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def import_weights(network: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    """Fill `network` from `arrays` and make it ready for inference."""
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    network.eval()
