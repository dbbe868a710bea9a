"""The parts of a site model as a `State`, and back.

Each part is a dataclass of numbers, arrays and other parts, so its fields are its file format.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any, get_args

import numpy as np
import torch

from chanforge.storage.model_file import State


def to_state(record: Any) -> State:
    settings: dict[str, Any] = {"kind": type(record).__name__}
    arrays: dict[str, np.ndarray] = {}
    parts: dict[str, State] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            parts[field.name] = to_state(value)
        elif isinstance(value, dict):
            parts[field.name] = State(arrays=value)
        elif isinstance(value, np.ndarray | torch.Tensor):
            array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
            is_complex = np.iscomplexobj(array)
            arrays[field.name] = np.stack([array.real, array.imag], -1) if is_complex else array
            settings[field.name] = {
                "complex": is_complex,
                "tensor": isinstance(value, torch.Tensor),
            }
        else:
            settings[field.name] = value
    return State(settings, arrays).with_parts(**parts)


def on_device(record: Any, device: torch.device) -> Any:
    """A copy of `record` with its own tensors on `device`."""
    tensors = {f.name: v for f in fields(record) if torch.is_tensor(v := getattr(record, f.name))}
    return replace(record, **{name: value.to(device) for name, value in tensors.items()})


def from_state(kind: Any, state: State) -> Any:
    values = {}
    for field in fields(kind):
        setting = state.settings[field.name]
        if field.name in state.arrays:
            array = np.array(state.arrays[field.name])
            array = array[..., 0] + 1j * array[..., 1] if setting["complex"] else array
            values[field.name] = torch.from_numpy(array) if setting["tensor"] else array
        elif isinstance(setting, dict) and "kind" in setting:
            # Only a type that the field declares can be built, whatever the file says.
            kinds = {inner.__name__: inner for inner in get_args(field.type) or (field.type,)}
            values[field.name] = from_state(kinds[setting["kind"]], state.part(field.name))
        elif isinstance(setting, dict):
            values[field.name] = state.part(field.name).arrays
        else:
            values[field.name] = setting
    return kind(**values)
