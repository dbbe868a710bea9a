"""The subcarriers of a band."""

import numpy as np
from jaxtyping import Float


def tone_spacing(offsets_hz: Float[np.ndarray, " subcarriers"]) -> float | None:
    """The usual step between subcarriers, whatever their order and gaps. None if all are one."""
    steps = np.diff(np.unique(offsets_hz))
    return float(np.median(steps)) if len(steps) else None
