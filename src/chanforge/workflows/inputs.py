"""What the workflows are given, and how they record it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.files import as_channel_set
from chanforge.metrics.noise import RealNoise


def described_set(value: Any, name: str = "The measurements", **ends: Any) -> ChannelSet:
    """`as_channel_set`, with those of `bs_side`, `bs_ports` and `ue_ports` that are given."""
    channel_set = as_channel_set(value, name)
    given = {key: end for key, end in ends.items() if end is not None}
    return replace(channel_set, **given) if given else channel_set


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are given, as JSON. A table of ports shows as its file, or as "given"."""

    def plain(value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return str(value)
        return np.asarray(value).item() if isinstance(value, Real) else "given"

    return {name: plain(value) for name, value in settings.items() if value is not None}


def noise_note(noise: RealNoise | None) -> list[str]:
    if noise is None:
        return []
    return [
        f"The real channels hold noise (an SNR of {noise.snr_db:.0f} dB for the median user), so "
        "generated ones were judged with as much."
    ]
