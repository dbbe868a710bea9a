"""Where tensors live."""

import os

import numpy as np
import torch

from chanforge.errors import InputError


def choose_device(name: str | None = None) -> torch.device:
    """The device called `name`; without one, CUDA when it is present.

    Under torchrun, "cuda" is the GPU of this process.
    """
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (f"{name}:0" if name == "cuda" else name) not in usable:
        raise InputError(f"There is no device {name!r} here. Choose from: {', '.join(usable)}.")
    return torch.device(str(name))


def to_host(values: torch.Tensor) -> np.ndarray:
    """`values` as an array. From a GPU they come through pinned memory, which is far quicker."""
    copy = values.to("cpu", non_blocking=True)
    if values.is_cuda:
        torch.cuda.current_stream(values.device).synchronize()
    return copy.numpy()
