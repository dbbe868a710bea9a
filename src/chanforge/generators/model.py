"""A fitted model of a site: what users call, whatever the method."""

import logging
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch.utils.data import Dataset

from chanforge.checks import checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import band_findings, stray_positions
from chanforge.dataset.files import as_channel_set
from chanforge.dataset.motion import Motion
from chanforge.dataset.saving import check_destination
from chanforge.dataset.splitting import measured_rows
from chanforge.errors import InputError
from chanforge.formats.patterns import as_pattern
from chanforge.generators import checks
from chanforge.generators.crowds import Crowd, Grounds, looks_like_route
from chanforge.generators.deployment import BLOCK_ROWS, Deployment, channel_bytes
from chanforge.generators.draws import Draws, check_memory_for
from chanforge.generators.export import Written, write_draws
from chanforge.generators.interface import Generator, PathGenerator
from chanforge.generators.migration import upgraded
from chanforge.generators.prediction import Prediction, html_table, predicted
from chanforge.generators.registry import DEFAULT_METHOD, METHODS, find_method
from chanforge.generators.stream import ChannelStream
from chanforge.radio.paths import Paths
from chanforge.radio.regions import MeasuredRegion
from chanforge.radio.rig import Rig
from chanforge.storage.atomic import PathLike, check_room
from chanforge.storage.model_file import State, read_model, write_model
from chanforge.training.devices import choose_device
from chanforge.training.jobs import job

logger = logging.getLogger(__name__)


class Model:
    """Generates channels anywhere on one site. Made by `fit` or `load_model`.

    Rows are drawn in fixed blocks, each with noise of its own: a seed gives the same first rows
    however many follow. They are independent of each other, except along a route.

    Attributes:
        layout: no users, but the shape and the description of the measured channels.
        path: the file that the model was last read from or written to.
    """

    def __init__(
        self,
        method: str,
        generator: Generator,
        measured_positions: Float[np.ndarray, "users 3"],
        channel_shape: tuple[int, ...],
        description: dict[str, Any],
        device: torch.device | None = None,
    ) -> None:
        self.method = method
        self.generator = generator
        self.channel_shape = channel_shape
        self.description = description
        self.device = device or torch.device("cpu")
        self.path: Path | None = None
        self.region = MeasuredRegion(measured_positions)
        nobody = np.empty((0, *channel_shape), np.complex64), np.empty((0, 3))
        layout = ChannelSet(*nobody, source="generated", **description)
        self._measured = Deployment.measured(generator, layout)
        self.layout = self._measured.layout
        self._grounds = Grounds(generator, self.layout, self.region, self.bs_position)
        self._said: set[str] = set()

    def __repr__(self) -> str:
        shape = "×".join(map(str, self.channel_shape))
        return f"<Model {self.method!r}: {shape} channels, {len(self.region.positions):,} measured>"

    def _repr_html_(self) -> str:
        width, depth, _ = np.ptp(self.region.positions, axis=0)
        rows = [["Area", f"{width:,.1f} × {depth:,.1f} m"]]
        if self.layout.carrier_hz is not None:
            rows.append(["Carrier", f"{self.layout.carrier_hz / 1e9:g} GHz"])
        rows += [["Finding", finding] for finding in self.generator.findings()]
        return html_table(repr(self)[1:-1], rows)

    @property
    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        """The base station's position as given with the measurements, or else as found."""
        given = self.layout.bs_position
        return self.generator.bs_position() if given is None else given

    def sample(
        self,
        count: Any = None,
        *,
        at: Any = None,
        ring: Any = None,
        mean: bool = False,
        seed: Any = 0,
        **request: Any,
    ) -> ChannelSet:
        """Generate channels in the antenna domain and the measured units.

        Args:
            count: this many users with a path, spread over the covered part of the measured region.
            at: instead, one user at each of these positions: a file, a `ChannelSet`, or (users, 3)
                or (users, 2) in the coordinates of the measurements.
                The channel is all zero where no path is drawn.
            ring: with `count`, the (inner, outer) horizontal distance from the base station in
                metres, in place of the measured region.
            mean: whether to give the expected channel, up to phase and timing, in place of a draw.
            seed: the same seed gives the same users. None takes a fresh one.
            request: the keywords of `rig`, for other hardware, and these for users who move.
                `routes`, in place of `count`: a table with the columns route, time_s, x, y and
                perhaps z, as a file, a mapping, an array of rows or a `ChannelSet`.
                `speed`, `snapshots` and `interval`: `count` routes through the covered area, in
                metres a second, rows for each route, and seconds between them.
                `face_route`: whether their arrays face the way that they go.
        """
        request |= {"at": at, "ring": ring}
        deployment, crowd = self._request(count, mean, **request)
        check_memory_for(deployment.layout, crowd.rows)
        return self._placed(deployment, crowd, seed, mean, request).collect()

    def sample_to(
        self,
        path: PathLike,
        count: Any = None,
        *,
        mean: bool = False,
        seed: Any = 0,
        domain: str = "antenna",
        normalise: bool = False,
        distributed: bool = True,
        **request: Any,
    ) -> Written:
        """Write what `sample(...).save(path)` would, with little of it in memory at a time.

        `domain` and `normalise` are those of `ChannelSet.save`. Under torchrun, each process writes
        a shard, unless `distributed` is false.
        """
        named = [value for value in request.values() if isinstance(value, str | os.PathLike)]
        check_destination(path, [name for name in named if os.path.lexists(name)])
        deployment, crowd = self._request(count, mean, **request)
        # Placing so many users would itself take minutes.
        check_room(path, crowd.rows * channel_bytes(deployment.layout))
        draws = self._placed(deployment, crowd, seed, mean, request)
        return write_draws(draws, path, domain=domain, normalise=normalise, distributed=distributed)

    def draws(
        self, count: Any = None, *, mean: bool = False, seed: Any = 0, **request: Any
    ) -> Draws:
        """The users that `sample` would give, placed but not yet generated."""
        return self._placed(*self._request(count, mean, **request), seed, mean, request)

    def paths(self, count: Any = None, *, seed: Any = 0, **request: Any) -> Paths:
        """The NumPy paths behind `sample`: `render(paths, model.rig(...))` gives its channels."""
        return self.draws(count, seed=seed, **request).collect_paths()

    def rig(self, **hardware: Any) -> Rig:
        """The measuring rig as it was found, or another. What isn't named stays as measured.

        Args:
            tx, rx: a line or a panel, such as 64 or "8x16".
            spacing, ue_spacing: of the base station's or the user's line or panel, in wavelengths:
                one number, or those between rows and between columns. By default 0.5.
            bs_ports, ue_ports: instead, a table of ports in the array's own frame.
            bearing, tilt: of the base station's boresight, in degrees from x towards y and below
                the horizon.
            bs_pattern, ue_pattern: "isotropic", "tr38901", or the file of a table.
            subcarriers, subcarrier_spacing_hz: an even grid about the carrier.
            subcarrier_offsets_hz: instead, each subcarrier's distance from the carrier.
            carrier_hz: another carrier, with the same paths and gains scaled as in free space.
            portable: treat even the measuring rig as another, with no faults of its own and with
                paths that suit any rig.
        """
        return self._measured.with_hardware(hardware, self._say_once).rig

    def predict(self, at: Any, *, top: Any = 3, **hardware: Any) -> Prediction:
        """The chance of coverage, the gain's range and the base station's `top` likeliest beams.

        The keywords of `rig` choose other hardware.
        """
        top = whole_number("The number of beams", top)
        deployment = self._measured.with_hardware(hardware, self._say_once)
        return predicted(deployment, self._grounds.positions(at), top)

    def stream(self, *, seed: Any = 0, with_positions: bool = False, **request: Any) -> Dataset:
        """An endless PyTorch `IterableDataset` of fresh users, with the keywords of `sample`.

        Its items are channels, or (channel, position) pairs if `with_positions`. Along routes an
        item is a whole route, with snapshots on its first axis. Given positions or routes come
        round again and again, each time with a new draw. A `count` only sets how many users are
        placed at a time.
        """
        count = None
        if request.get("at") is None and request.get("routes") is None:
            motion = Motion.of(*map(request.get, ("speed", "snapshots", "interval")))
            count = max(1, BLOCK_ROWS // (motion.snapshots if motion else 1))
        deployment, crowd = self._request(request.pop("count", count), False, **request)
        return ChannelStream(deployment, crowd, checked_seed(seed), with_positions)

    def state(self) -> State:
        """What `save` writes."""
        settings = {
            "method": self.method,
            "channel_shape": self.channel_shape,
            "description": self.description,
        }
        state = State(settings, {"positions": self.region.positions})
        return state.with_parts(generator=self.generator.state())

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file."""
        write_model(path, self.state())
        self.path = Path(path).absolute()

    def export(self, path: PathLike, count: Any = None, **options: Any) -> Any:
        """Write users' paths for other tools: see `chanforge.exchange.export.export`."""
        return _use("exchange.export").export(self, path, count, **options)

    def to_sionna(self, direction: str = "downlink", **options: Any) -> Any:
        """A Sionna `ChannelModel` of the site: see `chanforge.exchange.sionna.to_sionna`."""
        return _use("exchange.sionna").to_sionna(self, direction, **options)

    def estimate(self, observed: Any, *arguments: Any, **options: Any) -> Any:
        """Whole channels from noisy or partial ones: see `chanforge.uses.estimation.estimate`."""
        return _use("uses.estimation").estimate(self, observed, *arguments, **options)

    def locate(self, channels: Any, **options: Any) -> Any:
        """Where each of `channels` was measured: see `chanforge.uses.location.locate`."""
        return _use("uses.location").locate(self, channels, **options)

    def plan(self, count: Any, **options: Any) -> Any:
        """The `count` best places to measure next: see `chanforge.uses.planning.plan`."""
        return _use("uses.planning").plan(self, count, **options)

    def covariances(self, **options: Any) -> Any:
        """The site's channel covariances: see `chanforge.uses.covariances.covariances`."""
        return _use("uses.covariances").covariances(self, **options)

    def plot(self, path: PathLike | None = None, **options: Any) -> Any:
        """A map of the site: see `chanforge.reporting.site_map.plot_site`."""
        return _use("reporting.site_map").plot_site(self, path, **options)

    def _request(
        self,
        count: Any,
        expected: bool,
        *,
        at: Any = None,
        ring: Any = None,
        routes: Any = None,
        speed: Any = None,
        snapshots: Any = None,
        interval: Any = None,
        face_route: bool = False,
        **hardware: Any,
    ) -> tuple[Deployment, Crowd]:
        motion = Motion.of(speed, snapshots, interval)
        deployment = self._measured.with_hardware(hardware, self._say_once)
        if routes is not None or motion is not None:
            if expected:
                raise InputError("The expected channel (--mean) is for positions (--at).")
            deployment = deployment.for_routes(self._say_once)
        return deployment, self._grounds.crowd(count, at, ring, routes, motion, face_route)

    def _placed(
        self, deployment: Deployment, crowd: Crowd, seed: Any, mean: bool, request: dict[str, Any]
    ) -> Draws:
        seed, at = checked_seed(seed), request.get("at")
        users = crowd.place(seed)
        if request.get("ring") is not None:
            self._grounds.report_far(users.positions)
        # A set's positions are asked for to compare with it, wherever they lie.
        typed = not (at is None or mean or isinstance(at, ChannelSet))
        if (
            typed
            and isinstance(self.generator, PathGenerator)
            and looks_like_route(users.positions)
        ):
            self._say_once(
                "These positions look like a route, but each gets an independent draw. For "
                "channels that change smoothly, add the columns route and time_s, and use --routes."
            )
        return Draws(deployment, users, seed, mean)

    def _say_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            logger.warning(sentence)


def fit(
    measured: Any,
    method: Any = DEFAULT_METHOD,
    *,
    seed: Any = 0,
    device: str | None = None,
    distributed: bool = True,
    **settings: Any,
) -> Model:
    """Learn a site from `measured` channels and their positions.

    Args:
        measured: a `ChannelSet`, a file or a list of them, with at least 10 users who have a path.
            Those with none show where coverage ends.
        method: the default site model, or a published method or baseline (see docs/methods.md).
        seed: the same seed gives the same model on one machine. None takes a fresh one.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA when it is present.
        distributed: under torchrun, share the training with the other processes, each of which
            makes the same call and gets the same model.
        settings: `bs_side`, `bs_ports` and `ue_ports`, in place of the set's own; `bs_pattern` and
            `ue_pattern`, the elements that measured; `bearing`, `tilt` and `spacing`, as in
            `Model.rig`, of the array that measured; and the method's, such as `steps`. None stands
            for the default.
    """
    measured = as_channel_set(measured, "The measurements")
    if not isinstance(method, str):
        raise InputError(
            f"The second argument names a method, and is {type(method).__name__} here. Give "
            "several sets as one list, and positions as ChannelSet(channels, positions)."
        )
    chosen = find_method(method)
    arrays = {name: settings.pop(name, None) for name in ("bs_side", "bs_ports", "ue_ports")}
    measured = checks.described(measured, **arrays)
    method_settings = chosen.settings(method, _plain(settings, method))
    seed, torch_device = checked_seed(seed), choose_device(device)
    measured = _without_generated_rows(measured)
    measured = _without_strays(measured)
    checks.check_learnable(measured)
    for suspicion in band_findings(measured):
        logger.warning(suspicion.message)

    positions, shape = measured.require_positions().copy(), measured.channels.shape[1:]
    data = measured.channels, positions, measured.description()
    with job(method, method_settings, seed, data, distributed=distributed):
        generator = chosen.load().fit(measured, method_settings, seed, torch_device)
    for finding in generator.findings():
        logger.info(finding)
    return Model(method, generator, positions, shape, measured.description(), torch_device)


def load_model(path: PathLike, *, device: str | None = None) -> Model:
    """The model that `Model.save` or `chanforge fit` wrote to `path`."""
    torch_device = choose_device(device)
    state = read_model(path)
    method = state.settings.get("method")
    if "generator" not in state.settings:
        raise InputError(f"{path}: this is not a model of a site. Make one with `chanforge fit`.")
    if method not in METHODS:
        raise InputError(f"{path}: this release has no method {method!r}. Upgrade chanforge.")
    state = upgraded(state)
    generator = METHODS[method].load().restore(state.part("generator"), torch_device)
    shape, description = tuple(state.settings["channel_shape"]), state.settings["description"]
    model = Model(method, generator, state.arrays["positions"], shape, description, torch_device)
    model.path = Path(path).absolute()
    return model


def _use(module: str) -> Any:
    """A module that builds on models, and so is imported only when a model is put to that use."""
    return import_module(f"chanforge.{module}")


def _plain(settings: dict[str, Any], method: str) -> dict[str, Any]:
    """`settings` as generators take them."""
    # NumPy's scalars would fit well, and then fail to be saved as JSON.
    plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in settings.items()}
    if plain.get("steps") is not None:
        # Only the default comes trained, and so can do with none.
        least = int(method != DEFAULT_METHOD)
        plain["steps"] = whole_number("The number of steps", plain["steps"], least)
    return plain | {name: as_pattern(plain.get(name)) for name in ("bs_pattern", "ue_pattern")}


def _without_generated_rows(measured: ChannelSet) -> ChannelSet:
    real = measured_rows(measured)
    if count := len(measured) - len(real):
        logger.info(f"{real.source}: learning from the measured rows, not the {count:,} generated.")
    return real


def _without_strays(measured: ChannelSet) -> ChannelSet:
    positions = measured.require_positions()
    if not len(positions) or not (stray := stray_positions(positions)).any():
        return measured
    logger.warning(
        f"{measured.source}: leaving out {stray.sum():,} positions kilometres from all the rest, "
        f"the first in row {stray.argmax()} (from 0). A receiver with no fix often logs zeros."
    )
    return measured[~stray]
