"""Where tensors live."""

import torch

from chanforge.errors import InputError


def choose_device(name: str | None = None) -> torch.device:
    """The device called `name`; without one, CUDA when it is present."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (f"{name}:0" if name == "cuda" else name) not in usable:
        raise InputError(f"There is no device {name!r} here. Choose from: {', '.join(usable)}.")
    return torch.device(str(name))
