"""Opening models of format 1. Only the default and `paths` have changed since."""

import logging
from dataclasses import replace

import numpy as np
import torch

from chanforge.dataset.channel_set import ChannelSet
from chanforge.generators.paths import PathsGenerator, as_paths
from chanforge.generators.site import SiteGenerator, SiteSettings
from chanforge.measurement.aperture import Aperture, Link, unit_norm
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.mounting import Mounting
from chanforge.measurement.pursuit import Components, left_over
from chanforge.radio.ports import PortTable
from chanforge.storage.model_file import State

logger = logging.getLogger(__name__)

_ENDS = ("user", "station", "band")


def upgraded(state: State) -> State:
    """A model of a site in the present format."""
    old = state.part("generator")
    if old.settings.get("kind") == "PathsGenerator":
        return replace(state, arrays=_outside(state)).with_parts(generator=_baseline(old).state())
    if old.settings.get("kind") != "SiteGenerator":
        return state
    logger.info("This model has format 1, and is being fitted again from the measurements in it.")
    has_paths = old.settings["shape"]["kind"] == "PathModel"
    settings = SiteSettings(snr=np.inf if has_paths else None)
    generator = SiteGenerator.fit(
        _measurements(state, old, has_paths), settings, 0, torch.device("cpu")
    )
    return replace(state, arrays=_outside(state)).with_parts(generator=generator.state())


def _measurements(state: State, old: State, has_paths: bool) -> ChannelSet:
    """The users whom the model was fitted on, as far as it kept their channels."""
    ports = None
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
    channels = (
        unit_norm(shapes).numpy()
        * np.sqrt(10 ** (gains_db / 10) * shapes.shape[3])[:, None, None, None]
    )
    channels = channels.swapaxes(1, 2) if old.settings["uplink"] else channels
    channels = channels.reshape(len(channels), *state.settings["channel_shape"])
    if old.settings["coverage"] is not None:
        dead = old.arrays["coverage/neighbours/positions"][~old.arrays["coverage/reached"]]
        channels = np.concatenate([channels, np.zeros((len(dead), *channels.shape[1:]))])
        positions = np.concatenate([positions, dead])
    side = "rx" if old.settings["uplink"] else "tx"
    return ChannelSet(
        channels, positions, **state.settings["description"], bs_ports=ports, bs_side=side
    )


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


def _outside(state: State) -> dict[str, np.ndarray]:
    return {
        name: array for name, array in state.arrays.items() if not name.startswith("generator/")
    }
