"""Channels out of a DeepMIMO scenario, for the arrays and the band that the user asks for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from chanforge.dataset import values
from chanforge.dataset.reading import ReadingOptions
from chanforge.dataset.validation import parse_array_shape, parse_triple
from chanforge.formats.contents import Contents
from chanforge.formats.deepmimo import read_scenario
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.positions import Positions
from chanforge.formats.slabs import slabs
from chanforge.radio.arrays import SPEED_OF_LIGHT, array_axes
from chanforge.radio.ports import PortTable
from chanforge.radio.render import render
from chanforge.radio.rig import Antennas, Rig

_BLOCK_USERS = 1024


def read_deepmimo(folder: Path, options: ReadingOptions) -> Contents:
    options.refuse(("panel_order",), "doesn't apply to a DeepMIMO scenario")
    scenario = read_scenario(folder, options.bs)
    offsets, stored = values.path_offsets_hz(options), scenario.params.get("subcarrier_offsets_hz")
    offsets = np.array(stored, float) if stored and options.subcarriers is None else offsets
    # Spacings are in wavelengths, so an unknown carrier changes nothing.
    carrier_hz = scenario.carrier_hz or SPEED_OF_LIGHT
    arrays = scenario.params.get("channel_parameters", {})
    # Failing those, DeepMIMO v4's own defaults.
    rx, user = _array(arrays.get("ue_antenna", {}), 1, "rx", options, carrier_hz)
    tx, station = _array(arrays.get("bs_antenna", {}), 8, "tx", options, carrier_hz)
    rig, has_path = Rig(station, user, carrier_hz, offsets), ~np.isnan(scenario.rays[2]).all(1)

    def read(rows: np.ndarray) -> np.ndarray:
        channels = np.zeros((len(rows), *rig.channel_shape), np.complex64)
        covered = np.flatnonzero(has_path[rows])
        for block in slabs(len(covered), min(_BLOCK_USERS, 1 + 2**22 // channels[0].size)):
            paths = scenario.paths(rows[covered[block]])
            channels[covered[block]] = render(paths, rig, squint=False)
        return channels

    place = scenario.bs_position.ravel()[:3]
    fields = {name: scenario.extras.get(name) for name in ("route", "time_s")} | {
        "rx_shape": rx,
        "tx_shape": tx,
        "bs_side": "tx",
        "bs_position": None if np.isnan(place).any() else place,
        "carrier_hz": scenario.carrier_hz,
        "subcarrier_offsets_hz": offsets,
    }
    where = "the carrier" if offsets is None else f"{len(offsets):,} subcarriers"
    rx_text, tx_text = ("x".join(map(str, shape)) for shape in (rx, tx))
    notes = [scenario.origin, f"all paths summed at {where} for --tx {tx_text} and --rx {rx_text}"]
    positions = Positions(scenario.positions.astype(float), "metres", "the scenario")
    shape = (len(has_path), *rig.channel_shape)
    return Contents(shape, read, positions, fields, notes, has_path=has_path)


def _array(
    stored: dict[str, Any], default: int, side: str, options: ReadingOptions, carrier_hz: float
) -> tuple[tuple[int, ...], Antennas]:
    columns, rows = stored.get("shape", (default, 1))
    shape = parse_array_shape(getattr(options, side), side) or (rows, columns)[rows == 1 :]
    check_channel_shape((1, math.prod(shape)))
    degrees = parse_triple(getattr(options, f"{side}_rotation"), f"--{side}-rotation", "0,10,-135")
    degrees = np.array(stored.get("rotation", [0, 0, 0])) if degrees is None else degrees
    # Not centred: DeepMIMO's phases refer to the first element.
    ports = PortTable.uniform(shape, stored.get("spacing", 0.5) * SPEED_OF_LIGHT / carrier_hz)
    return shape, Antennas(
        ports.coordinates, ports.slants, array_axes(*np.radians(degrees)[::-1].tolist())
    )
