"""A rig in the terms of DeepMIMO's `ChannelParameters`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from chanforge.radio.arrays import array_axes
from chanforge.radio.rig import Antennas, Rig

# In wavelengths, or in subcarrier spacings: what is this close to a grid is on it.
_ON_GRID = 1e-5


def polarisations(antennas: Antennas) -> list[np.ndarray]:
    """The ports of each slant, in the order of their first ports."""
    slants = antennas.slants_deg
    return [np.flatnonzero(slants == slant) for slant in dict.fromkeys(slants.tolist())]


def first_elements(antennas: Antennas) -> Antennas:
    """The first port of each polarisation: DeepMIMO counts phase from there, not the centre."""
    ports = [each[0] for each in polarisations(antennas)]
    return replace(
        antennas,
        positions_m=antennas.positions_m[ports],
        slants_deg=antennas.slants_deg[ports],
        facings=None if antennas.facings is None else antennas.facings[ports],
        responses=None,
    )


def channel_parameters(rig: Rig, slots: int, latest_s: float) -> dict[str, Any]:
    """What DeepMIMO needs to compute `rig`'s channels, less what it has no way to say."""
    parameters = {
        "bs_antenna": _panel(rig.station, rig.wavelength_m),
        "ue_antenna": _panel(rig.user, rig.wavelength_m),
        "ofdm": _ofdm(rig.tones_hz, latest_s),
        "num_paths": slots,
    }
    return {name: value for name, value in parameters.items() if value is not None}


def _panel(antennas: Antennas, wavelength_m: float) -> dict[str, Any] | None:
    """DeepMIMO's arrays are square grids of like elements, counted along y and then z."""
    in_site = antennas.positions_m @ antennas.axes.T / wavelength_m
    places, *others = (in_site[ports] - in_site[ports[0]] for ports in polarisations(antennas))
    facings = antennas.facings
    alike = antennas.pattern is None or facings is None or (facings == facings[0]).all()
    if not alike or not all(_same(other, places) for other in others):
        return None
    if len(places) == 1:
        return {"shape": [1, 1], "spacing": 0.5, "rotation": _rotation_deg(antennas.axes)}
    spacing = float(np.linalg.norm(places[1]))
    if spacing < _ON_GRID:
        return None
    along = places[1] / spacing
    in_row = np.linalg.norm(np.cross(places, along), axis=1) < _ON_GRID
    columns = int(in_row.sum())
    # A line leaves a turn about itself free: keep the array's own up, or else its boresight.
    upwards = [*places[~in_row][:1], antennas.axes[:, 2], antennas.axes[:, 0]]
    ahead = next(c for c in np.cross(along, upwards) if np.linalg.norm(c) > _ON_GRID / 2)
    ahead /= np.linalg.norm(ahead)
    axes = np.column_stack([ahead, along, np.cross(ahead, along)])
    row, column = np.divmod(np.arange(len(places)), columns)
    grid = spacing * np.column_stack([column, row]) @ axes[:, 1:].T
    if len(places) % columns or not _same(grid, places):
        return None
    shape = [columns, len(places) // columns]
    return {"shape": shape, "spacing": round(spacing, 9), "rotation": _rotation_deg(axes)}


def _rotation_deg(axes: Float[np.ndarray, "3 3"]) -> list[float]:
    """The roll, tilt and bearing that `array_axes` turns into `axes`."""
    x, y, z = axes[:, 0].tolist()
    bearing, tilt = math.atan2(y, x), -math.atan2(z, math.hypot(x, y))
    rolled = array_axes(bearing, tilt).T @ axes
    return np.degrees([math.atan2(rolled[2, 1], rolled[1, 1]), tilt, bearing]).round(9).tolist()


def _ofdm(tones_hz: Float[np.ndarray, " tones"], latest_s: float) -> dict[str, Any] | None:
    """The subcarriers, counted from the lowest."""
    above = tones_hz - tones_hz.min()
    spacing = float(np.diff(np.unique(above)).min()) if above.any() else 15e3
    indices = np.round(above / spacing)
    if not _same(indices, above / spacing):
        return None
    # DeepMIMO drops paths later than one symbol, so take every few tones of a longer symbol.
    stride = 1 + int(latest_s * spacing)
    count = int(indices.max()) + 1
    return {
        "subcarriers": stride * count,
        "selected_subcarriers": (stride * indices).astype(int).tolist(),
        "bandwidth": count * spacing,
    }


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and bool(np.abs(first - second).max() < _ON_GRID)
