"""A table of ports from whatever describes one."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from chanforge.dataset.validation import as_vector, numeric
from chanforge.errors import InputError
from chanforge.formats.ports import read_port_table, repeats
from chanforge.radio.arrays import AntennaArray
from chanforge.radio.ports import PortTable


def as_port_table(value: Any, name: str = "ports") -> PortTable:
    """The table in a file, a `PortTable` or its fields, an `AntennaArray`, or rows of x, y, z."""
    if isinstance(value, PortTable):
        return value
    if isinstance(value, str | os.PathLike):
        return read_port_table(value)
    if isinstance(value, AntennaArray):
        value = asdict(value) | {"unit": "wavelengths"}
    given = value if isinstance(value, Mapping) else {"coordinates": value}
    points = numeric(given.get("coordinates"), name, "iuf").astype(float)
    if points.ndim != 2 or not points.size or points.shape[1] > 3 or not np.isfinite(points).all():
        raise InputError(
            f"{name} must be a table's file, or a row of finite x, y, z for each port."
        )
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    labels = as_vector(given.get("polarisations"), f"{name}' polarisations", len(points))
    facings = as_vector(given.get("facings"), f"{name}' facings", points.size)
    return PortTable(
        points,
        repeats(points) if labels is None else np.unique(labels, return_inverse=True)[1],
        given.get("unit"),
        as_vector(given.get("slants_deg"), f"{name}' slants", len(points)),
        None if facings is None else facings.reshape(-1, 3),
    )
