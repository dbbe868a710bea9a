"""Channels out of files that hold paths: DeepMIMO folders and quadriga-lib's HDF5."""

from pathlib import Path
from typing import Any

import numpy as np

from chanforge.dataset.reading import Contents, Reading
from chanforge.dataset.validation import parse_array_shape, parse_triple
from chanforge.errors import InputError
from chanforge.formats.deepmimo import read_scenario
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.positions import Positions
from chanforge.formats.rays import Mount, Scenario
from chanforge.radio.arrays import AntennaArray, array_axes

_ARRAY_OPTIONS = ("axes", "channels_name", "domain")


def read_deepmimo(folder: Path, options: Reading) -> Contents:
    options.refuse(_ARRAY_OPTIONS, "doesn't apply to a DeepMIMO scenario")
    # DeepMIMO v4's own defaults.
    rx = parse_array_shape(options.rx, "rx") or (1,)
    tx = parse_array_shape(options.tx, "tx") or (8,)
    check_channel_shape((1, int(np.prod(rx, dtype=object)), int(np.prod(tx, dtype=object))))
    mounts = _mount(rx, options.rx_rotation, "rx"), _mount(tx, options.tx_rotation, "tx")
    offsets = _offsets(options)
    contents = _contents(read_scenario(folder, options.bs, *mounts, offsets), offsets)
    contents.fields |= {"rx_shape": rx, "tx_shape": tx}
    rx_text, tx_text = ("x".join(map(str, shape)) for shape in (rx, tx))
    contents.notes.append(f"half-wavelength arrays of --tx {tx_text} and --rx {rx_text}")
    return contents


def read_quadriga_lib(path: Path, options: Reading) -> Contents:
    from chanforge.formats.quadriga import read_quadriga

    options.refuse((*_ARRAY_OPTIONS, "tx_rotation", "rx_rotation"), "doesn't apply to this file")
    offsets = _offsets(options)
    return _contents(read_quadriga(path, options.bs, offsets), offsets)


def _offsets(options: Reading) -> np.ndarray:
    if options.subcarriers is None and options.subcarrier_spacing_hz is not None:
        raise InputError("--subcarrier-spacing-hz needs --subcarriers N for a file of paths.")
    return options.offsets_hz(1 if options.subcarriers is None else options.subcarriers)


def _mount(shape: tuple[int, ...], rotation: Any, side: str) -> Mount:
    degrees = parse_triple(rotation, f"--{side}-rotation", "0,10,-135")
    roll, tilt, bearing = np.deg2rad([0, 0, 0] if degrees is None else degrees).tolist()
    return Mount(AntennaArray.uniform(shape), array_axes(bearing, tilt, roll))


def _contents(scenario: Scenario, offsets: np.ndarray) -> Contents:
    wideband = bool(offsets.any())
    fields = {
        "bs_position": scenario.bs_position,
        "carrier_hz": scenario.carrier_hz,
        "subcarrier_offsets_hz": offsets if wideband else None,
    }
    places = scenario.positions
    where = f"{len(offsets):,} subcarriers" if wideband else "the carrier"
    return Contents(
        scenario.channels if wideband else scenario.channels[..., 0],
        None if places is None else Positions(places, "metres", "the scenario"),
        fields,
        [scenario.origin, f"all paths summed at {where}"],
    )
