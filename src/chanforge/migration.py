"""Opening models of formats 1 and 2. Only the default and `paths` have changed since."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from chanforge.baselines.steered_paths import PathsGenerator, as_paths
from chanforge.dataset.channel_set import ChannelSet
from chanforge.learning.randomness import RowNoise
from chanforge.measurement.aperture import Aperture, Link, unit_norm
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.mounting import Mounting, unit
from chanforge.measurement.pursuit import Components, left_over
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.ports import PortTable
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site.default import SiteGenerator, SiteSettings
from chanforge.site.stored import restored
from chanforge.storage.model_file import State

logger = logging.getLogger(__name__)

_ENDS = ("user", "station", "band")


def upgraded(state: State) -> State:
    """A model of a site in the present format."""
    old = state.part("generator")
    kind, model = old.settings.get("kind"), old.settings.get("model", {})
    if kind == "PathsGenerator":
        return _with_generator(state, _baseline(old).state())
    if kind == "SiteGenerator":
        return _fitted_again(state, *_users_of_format_1(old))
    if state.settings["method"] != "site" or "beams" not in old.settings:
        return state
    if model["part"] == "path-model":
        return _fitted_again(state, *_users_of_format_2(old))
    # A room or a field is as it was, but now holds its own coverage.
    model = model | {"holds": model["holds"] | {"coverage": old.settings["coverage"]}}
    return _with_generator(state, replace(old, settings=old.settings | {"model": model}))


class _Users(NamedTuple):
    """Those whom a model was fitted on, as far as it kept their channels.

    Attributes:
        shapes: their channels as (users, user ports, station ports, subcarriers), at any scale.
        silent: the positions of those with no path.
    """

    shapes: torch.Tensor
    positions: np.ndarray
    gains_db: np.ndarray
    silent: np.ndarray
    uplink: bool
    leakage: np.ndarray | None = None
    ports: PortTable | None = None


def _fitted_again(state: State, users: _Users, settings: SiteSettings) -> State:
    logger.info(
        "This model is from an earlier release, and is being fitted again from the measurements "
        "in it. Save it anew to spare that."
    )
    sizes = np.sqrt(10 ** (users.gains_db / 10) * users.shapes.shape[3])[:, None, None, None]
    channels = unit_norm(users.shapes).numpy() * sizes + (
        0 if users.leakage is None else users.leakage
    )
    channels = channels.swapaxes(1, 2) if users.uplink else channels
    channels = channels.reshape(len(channels), *state.settings["channel_shape"])
    description = state.settings["description"] | {"bs_side": "rx" if users.uplink else "tx"}
    measured = ChannelSet(
        np.concatenate([channels, np.zeros((len(users.silent), *channels.shape[1:]))]),
        np.concatenate([users.positions, users.silent]),
        **description | ({} if users.ports is None else {"bs_ports": users.ports}),
    )
    return _with_generator(
        state, SiteGenerator.fit(measured, settings, 0, torch.device("cpu")).state()
    )


def _users_of_format_2(old: State) -> tuple[_Users, SiteSettings]:
    model = old.settings["model"]["holds"]
    optics = model["drafts"]["holds"]["optics"]["holds"]
    rig, geometry = (restored(part, old) for part in (model["rig"], optics["geometry"]))
    held = {k: restored(v, old) for k, v in model["drafts"]["holds"]["sources"]["holds"].items()}
    positions, timing = old.arrays["model/drafts/neighbours/positions"], optics["timing"]["holds"]
    distances = geometry.distances(positions)
    first = timing["start"] + timing["flight"] * timing["per_metre"] * distances
    # Eight decades down stood for a spare path.
    sizes = 10 ** (held["levels"] / 2) * (held["levels"] > -8)
    paths = Paths(
        held["polarisations"] * sizes[..., None, None],
        ((held["delays"] + torch.from_numpy(first)[:, None]) / optics["step_hz"]).float(),
        unit(held["outward"]).movedim(0, 2),
        unit(held["inward"]).movedim(0, 2),
        departure_radii_m=held["outward"].norm(dim=0) if model["spherical"] else None,
        facings_rad=held["facings"],
    )
    bare = replace(
        rig.with_patterns(None, None), offsets_hz=rig.tones_hz, uplink=False, leakage=None
    )
    shapes = render(paths, bare)
    if model["scattering"] is not None:
        shapes = _with_scattering(
            paths, bare, model["scattering"]["holds"], first / optics["step_hz"], old
        )
    gains_db = old.arrays["model/gain/shadowing"] + model["gain"]["holds"]["slope"] * np.log10(
        distances
    )
    users = _Users(shapes, positions, gains_db, _silent(old), rig.uplink, rig.leakage)
    return users, SiteSettings(rig.station.pattern, rig.user.pattern, snr=np.inf)


def _with_scattering(
    paths: Paths, rig: Rig, scattering: dict[str, Any], starts_s: np.ndarray, old: State
) -> torch.Tensor:
    """The clear paths, and for the rest a draw from the field that the model had found."""
    clear, shares, field = (restored(scattering[n], old) for n in ("clear", "shares", "covariance"))
    kept = unit_norm(render(replace(paths, gains=paths.gains * clear[..., None, None]), rig))
    ramps = phasors(torch.from_numpy(-np.outer(starts_s, rig.tones_hz)))[:, None, None]
    rest = replace(paths, gains=0 * paths.gains, diffuse=field.draw(len(kept), RowNoise(0)) * ramps)
    shares = shares[:, None, None, None]
    return kept * (1 - shares).sqrt() + unit_norm(render(rest, rig)) * shares.sqrt()


def _users_of_format_1(old: State) -> tuple[_Users, SiteSettings]:
    ports, has_paths = None, old.settings["shape"]["kind"] == "PathModel"
    if has_paths:
        drafts = old.part("shape").part("drafts")
        link, gains = _link(drafts)
        components = _components(drafts)
        blank = torch.zeros(len(components), *(aperture.ports for aperture in link.apertures)) + 0j
        shapes = -left_over(link, blank, components) * gains
        steps = Mounting.assumed(link.station.axes).steps
        ports = PortTable(link.station.coordinates @ steps, link.station.polarisations)
    else:
        shapes = _complex(old.arrays["shape/covariance/samples"])
    positions, station = old.arrays["neighbours/positions"], old.arrays.get("geometry/station")
    distances = 1 if station is None else np.linalg.norm(positions - station, axis=1).clip(1e-3)
    gains_db = old.arrays["gain/shadowing"] + old.settings["gain"]["slope"] * np.log10(distances)
    users = _Users(shapes, positions, gains_db, _silent(old), old.settings["uplink"], ports=ports)
    return users, SiteSettings(snr=np.inf if has_paths else None)


def _silent(old: State) -> np.ndarray:
    if old.settings["coverage"] is None:
        return np.zeros((0, 3))
    return old.arrays["coverage/neighbours/positions"][~old.arrays["coverage/reached"]]


def _baseline(old: State) -> PathsGenerator:
    link, settings = _link(old)[0], old.settings
    rig, paths = as_paths(
        link,
        _components(old),
        _complex(old.arrays["rest"]),
        settings["uplink"],
        settings["wideband"],
    )
    at_station = Mounting.assumed(link.station.axes)
    if (mapping := old.arrays.get("geometry/at_station/mapping")) is not None:
        at_station = Mounting(mapping[:, :3], True)
    geometry = Geometry(
        old.arrays.get("geometry/station"), at_station, Mounting.assumed(link.user.axes)
    )
    users = old.part("users").arrays
    return PathsGenerator(
        users["positions"], users["power"], rig, paths, geometry, settings["neighbours"]
    )


def _link(old: State) -> tuple[Link, torch.Tensor]:
    """The apertures, and the product of their ports' complex gains."""
    parts = [old.part("link").part(end).arrays for end in _ENDS]
    user, station, band = (Aperture.at(p["coordinates"], p["polarisation"]) for p in parts)
    link = Link(user, station, band)
    return link, torch.einsum("a,b,c->abc", *(_complex(part["gains"]) for part in parts))


def _components(old: State) -> Components:
    arrays = old.part("paths").arrays
    amplitudes = _complex(arrays["amplitudes"])[..., None] * _complex(arrays["weights"])
    return Components(torch.tensor(arrays["frequencies"]), amplitudes[:, :, None])


def _complex(planes: np.ndarray) -> torch.Tensor:
    return torch.view_as_complex(torch.tensor(planes, dtype=torch.float32))


def _with_generator(state: State, generator: State) -> State:
    arrays = {name: a for name, a in state.arrays.items() if not name.startswith("generator/")}
    return replace(state, arrays=arrays).with_parts(generator=generator)
