"""What the workflows are given, and how they record it."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import as_channel_set, described

# What a set says of its two arrays, and the keywords that can say it instead.
ENDS = ("bs_side", "bs_ports", "ue_ports")


def described_set(value: Any, name: str = "The measurements", **ends: Any) -> ChannelSet:
    """`as_channel_set`, with those of the `ENDS` that are given."""
    return described(as_channel_set(value, name), **ends)


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are given, as JSON. A table of ports shows as its file, or as "given"."""

    def plain(value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return str(value)
        return np.asarray(value).item() if isinstance(value, Real) else "given"

    return {name: plain(value) for name, value in settings.items() if value is not None}
