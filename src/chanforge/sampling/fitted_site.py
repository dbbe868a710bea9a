"""A fitted model of a site: users and their channels, whatever the method."""

import logging
import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from jaxtyping import Float
from torch.utils.data import Dataset

from chanforge.checks import checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.motion import Motion
from chanforge.dataset.saving import check_destination
from chanforge.errors import InputError
from chanforge.radio.paths import Paths
from chanforge.radio.regions import MeasuredRegion
from chanforge.radio.rig import Rig
from chanforge.sampling.deployment import BLOCK_ROWS, Deployment, channel_bytes
from chanforge.sampling.draws import Draws, check_memory_for
from chanforge.sampling.predictions import Prediction, html_table, predicted
from chanforge.sampling.rig_options import RigOptions
from chanforge.sampling.service_area import (
    MotionOptions,
    Population,
    ServiceArea,
    UserOptions,
    looks_like_route,
)
from chanforge.sampling.stream import ChannelStream
from chanforge.sampling.writing import Written, write_draws
from chanforge.site.generator import Generator, PathGenerator
from chanforge.storage.atomic import PathLike, check_room
from chanforge.storage.model_file import State, write_model

logger = logging.getLogger(__name__)


class FittedSite:
    """Generates channels anywhere on one site. `Model` adds what else that serves for.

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
        self._area = ServiceArea(generator, self.layout, self.region, self.bs_position)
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
        **request: Unpack[MotionOptions],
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
        users: UserOptions = {**request, "at": at, "ring": ring}
        deployment, population = self._request(count, mean, **users)
        check_memory_for(deployment.layout, population.rows)
        return self._placed(deployment, population, seed, mean, users).collect()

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
        **request: Unpack[UserOptions],
    ) -> Written:
        """Write what `sample(...).save(path)` would, with little of it in memory at a time.

        `domain` and `normalise` are those of `ChannelSet.save`. Under torchrun, each process writes
        a shard, unless `distributed` is false.
        """
        named = [value for value in request.values() if isinstance(value, str | os.PathLike)]
        check_destination(path, [name for name in named if os.path.lexists(name)])
        deployment, population = self._request(count, mean, **request)
        # Placing so many users would itself take minutes.
        check_room(path, population.rows * channel_bytes(deployment.layout))
        draws = self._placed(deployment, population, seed, mean, request)
        return write_draws(draws, path, domain=domain, normalise=normalise, distributed=distributed)

    def draws(
        self,
        count: Any = None,
        *,
        mean: bool = False,
        seed: Any = 0,
        **request: Unpack[UserOptions],
    ) -> Draws:
        """The users that `sample` would give, placed but not yet generated."""
        return self._placed(*self._request(count, mean, **request), seed, mean, request)

    def paths(self, count: Any = None, *, seed: Any = 0, **request: Unpack[UserOptions]) -> Paths:
        """The NumPy paths behind `sample`: `render(paths, model.rig(...))` gives its channels."""
        return self.draws(count, seed=seed, **request).collect_paths()

    def rig(self, **hardware: Unpack[RigOptions]) -> Rig:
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

    def predict(self, at: Any, *, top: Any = 3, **hardware: Unpack[RigOptions]) -> Prediction:
        """The chance of coverage, the gain's range and the base station's `top` likeliest beams.

        The keywords of `rig` choose other hardware.
        """
        top = whole_number("The number of beams", top)
        deployment = self._measured.with_hardware(hardware, self._say_once)
        return predicted(deployment, self._area.positions(at), top)

    def stream(
        self,
        count: Any = None,
        *,
        seed: Any = 0,
        with_positions: bool = False,
        **request: Unpack[UserOptions],
    ) -> Dataset:
        """An endless PyTorch `IterableDataset` of fresh users, with the keywords of `sample`.

        Its items are channels, or (channel, position) pairs if `with_positions`. Along routes an
        item is a whole route, with snapshots on its first axis. Given positions or routes come
        round again and again, each time with a new draw. A `count` only sets how many users are
        placed at a time.
        """
        if count is None and request.get("at") is None and request.get("routes") is None:
            motion = Motion.of(
                request.get("speed"), request.get("snapshots"), request.get("interval")
            )
            count = max(1, BLOCK_ROWS // (motion.snapshots if motion else 1))
        deployment, population = self._request(count, False, **request)
        return ChannelStream(deployment, population, checked_seed(seed), with_positions)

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
    ) -> tuple[Deployment, Population]:
        motion = Motion.of(speed, snapshots, interval)
        deployment = self._measured.with_hardware(hardware, self._say_once)
        if routes is not None or motion is not None:
            if expected:
                raise InputError("The expected channel (--mean) is for positions (--at).")
            deployment = deployment.for_routes(self._say_once)
        return deployment, self._area.population(count, at, ring, routes, motion, face_route)

    def _placed(
        self,
        deployment: Deployment,
        population: Population,
        seed: Any,
        mean: bool,
        request: UserOptions,
    ) -> Draws:
        seed, at = checked_seed(seed), request.get("at")
        users = population.place(seed)
        if request.get("ring") is not None:
            self._area.report_far(users.positions)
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
