"""Short names for all that goes into a piece of work, to recognise it in a later run."""

import hashlib
import json
import os
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch


def fingerprint(*ingredients: Any) -> str:
    """A digest of this release and of JSON values, arrays, paths and dataclasses of them."""
    text = json.dumps([version("chanforge"), ingredients], default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value) if field.compare]
    array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
    return [str(array.dtype), array.shape, hashlib.sha256(np.ravel(array).data).hexdigest()]
