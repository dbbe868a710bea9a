"""Paths as a scenario folder of DeepMIMO 4. Names and codes are those of its `consts.py`."""

import json
import logging
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import Bool, Complex

from chanforge.errors import InputError
from chanforge.exchange.angles import line_of_sight, to_degrees
from chanforge.exchange.deepmimo_parameters import channel_parameters, first_elements
from chanforge.exchange.source import PathBlock, PathSource
from chanforge.radio.render import port_coefficients
from chanforge.radio.rig import Rig
from chanforge.storage.atomic import PathLike, atomic_folder, check_output_folder, check_room

logger = logging.getLogger(__name__)

_WRITER = "chanforge"
_NOT_IN_NAMES = set("\\:*?\"'<>|\n")
# A model knows what a path meets no better than this: nothing, or something that scatters.
_DIRECT, _SCATTERED = 0, 3


def check_scenario_folder(folder: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse a name that DeepMIMO can't open, and a folder that holds anything but an export."""
    folder = Path(folder)
    check_output_folder(folder)
    if any(Path(each).resolve().is_relative_to(folder.resolve()) for each in inputs if each):
        raise InputError(f"{folder}: the output would replace an input. Choose another name.")
    name = folder.resolve().name
    if name != name.lower() or _NOT_IN_NAMES & set(name):
        raise InputError(
            f"{folder}: DeepMIMO opens only scenarios whose names have no capitals, quotes or any "
            "of \\:*?<>|. Choose another name."
        )
    held = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
    if foreign := sorted(held - _exported_files(folder)):
        raise InputError(
            f"{folder}: this folder holds {foreign[0]}, which no export wrote. "
            "Name a new or an empty folder."
        )


def write_scenario(folder: PathLike, source: PathSource) -> None:
    """Write `source` whole or not at all, with one block in memory at a time.

    DeepMIMO knows one polarisation, so each pair of the rig's polarisations is a transmitter.
    """
    check_scenario_folder(folder)
    rig = source.rig
    elements = replace(rig, station=first_elements(rig.station), user=first_elements(rig.user))
    pairs = len(elements.station) * len(elements.user)
    station = source.site.bs_position
    files: dict[str, BinaryIO] = {}
    covered, latest_s = 0, 0.0
    with atomic_folder(folder) as partial, ExitStack() as stack:
        for block in source.blocks:
            matrices = _matrices(block, elements, station)
            if not files:
                check_room(folder, source.users * sum(m[:1].nbytes for m in matrices.values()))
                for name, rows in matrices.items():
                    files[name] = stack.enter_context((partial / name).open("wb"))
                    _write_header(files[name], rows, source.users)
            for name, rows in matrices.items():
                files[name].write(rows.tobytes())
            covered += int(block.paths.powers.any(1).sum())
            latest_s = max(latest_s, float(block.paths.delays_s.max()))
        for pair in range(pairs):
            place = np.full(3, np.nan) if station is None else station
            np.save(partial / _file_name("tx_pos", pair), place[None])
        # A model has no map, and DeepMIMO complains of a scene that is missing but not of this one.
        np.savez(partial / "vertices.npz", vertices=np.zeros((0, 3)))
        (partial / "objects.json").write_text("[]")
        parameters = channel_parameters(rig, block.paths.gains.shape[1], latest_s)
        params = _params(source, pairs, covered) | {
            "channel_parameters": parameters,
            "subcarrier_offsets_hz": None if rig.offsets_hz is None else rig.offsets_hz.tolist(),
            "slants_deg": list(product(elements.station.slants_deg, elements.user.slants_deg)),
            "files": sorted(entry.name for entry in partial.iterdir()),
        }
        (partial / "params.json").write_text(json.dumps(params, indent=2, default=float))
    _explain(parameters, pairs)


def _matrices(
    block: PathBlock, elements: Rig, bs_position: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The next rows of each file."""
    gains = port_coefficients(block.paths, elements, curvature=False)
    direct = line_of_sight(block.paths, block.positions, bs_position)
    of_users = {"rx_pos": block.positions} | block.routes()
    if block.paths.facings_rad is not None:
        of_users["rx_facing"] = np.degrees(block.paths.facings_rad)
    pairs = product(range(len(elements.station)), range(len(elements.user)))
    return {
        _file_name(name, pair): rows
        for pair, (station, user) in enumerate(pairs)
        for name, rows in (_rays(block, gains[..., user, station], direct) | of_users).items()
    }


def _rays(
    block: PathBlock,
    gains: Complex[np.ndarray, "users paths"],
    direct: Bool[np.ndarray, "users paths"],
) -> dict[str, np.ndarray]:
    paths, amplitudes = block.paths, np.abs(gains).astype(np.float64)
    present = amplitudes > 0
    rays = {
        "power": 20 * np.log10(np.where(present, amplitudes, 1)),
        "phase": np.angle(gains, deg=True),
        "delay": paths.delays_s,
        "inter": np.where(direct, _DIRECT, _SCATTERED),
    }
    rays["aod_az"], rays["aod_el"] = to_degrees(paths.departures)
    rays["aoa_az"], rays["aoa_el"] = to_degrees(paths.arrivals)
    if paths.doppler_hz is not None:
        rays["doppler"] = paths.doppler_hz
    # DeepMIMO keeps a user's first few paths, and looks for the direct one in the first place.
    order = np.argsort(np.where(direct & present, -np.inf, -amplitudes), axis=1, kind="stable")
    padded = {
        name: np.take_along_axis(np.where(present, values, np.nan).astype(np.float32), order, 1)
        for name, values in rays.items()
    }
    return padded | {"inter_pos": np.full((*gains.shape, 1, 3), np.nan, np.float32)}


def _params(source: PathSource, transmitters: int, covered: int) -> dict[str, Any]:
    """What DeepMIMO's `load` and `summary` read."""

    def points(number: int, name: str, count: int, active: int) -> dict[str, Any]:
        role = {"id": number, "name": name, "is_tx": bool(number), "is_rx": not number}
        counts = {"num_points": count, "num_active_points": active}
        return role | counts | {"num_ant": 1, "dual_pol": False}

    tracing = (
        "max_path_depth max_reflections max_diffractions max_scattering max_transmissions "
        "terrain_reflection terrain_diffraction terrain_scattering num_rays "
        "ray_casting_range_az ray_casting_range_el"
    )
    rt_params = dict.fromkeys(tracing.split(), 0) | {
        "raytracer_name": _WRITER,
        "raytracer_version": version("chanforge"),
        "frequency": source.site.carrier_hz,
        "ray_casting_method": "none",
        "synthetic_array": True,
    }
    scene = dict.fromkeys(("n_objects", "n_vertices", "n_faces", "n_triangular_faces"), 0)
    return {
        "version": "4.0.0",
        "rt_params": rt_params,
        "txrx_sets": {
            "txrx_set_0": points(0, "users", source.users, covered),
            "txrx_set_1": points(1, "base station", transmitters, transmitters),
        },
        "scene": scene | {"num_scenes": 1},
        "materials": {},
    }


def _explain(parameters: dict[str, Any], pairs: int) -> None:
    if pairs > 1:
        logger.info(
            f"DeepMIMO knows one polarisation, so the scenario has {pairs} transmitters at one "
            "place: one for each pair of slants, as `slants_deg` in params.json lists them."
        )
    parts = {"bs_antenna": "base station's ports", "ue_antenna": "user's ports", "ofdm": "tones"}
    for name in sorted(parts.keys() - parameters.keys()):
        logger.warning(
            f"DeepMIMO has only regular grids, and this rig's {parts[name]} aren't one. The "
            f"scenario holds the paths, but no `{name}`: choose that in DeepMIMO."
        )


def _file_name(matrix: str, transmitter: int) -> str:
    return f"{matrix}_t001_tx{transmitter:03}_r000.npy"


def _write_header(file: BinaryIO, rows: np.ndarray, users: int) -> None:
    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (users, *rows.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)


def _exported_files(folder: Path) -> set[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        params = json.loads((folder / "params.json").read_bytes())
        if params["rt_params"]["raytracer_name"] == _WRITER:
            return {"params.json", *params["files"]}
    return set()
