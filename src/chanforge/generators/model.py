"""A fitted model of a site: what users call, whatever the method."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from torch.utils.data import Dataset

from chanforge.checks import checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import stray_positions
from chanforge.dataset.saving import check_destination
from chanforge.dataset.splitting import measured_rows
from chanforge.errors import InputError
from chanforge.generators import checks
from chanforge.generators.draws import (
    Draws,
    Purpose,
    block_rows,
    channel_bytes,
    check_memory_for,
    draw,
    generated,
)
from chanforge.generators.export import Written, write_draws
from chanforge.generators.interface import Generator
from chanforge.generators.pace import Pace
from chanforge.generators.placement import Placement
from chanforge.generators.prediction import FORECAST_DRAWS, Prediction, forecast_from_draws
from chanforge.generators.registry import DEFAULT_METHOD, METHODS, find_method
from chanforge.generators.stream import ChannelStream
from chanforge.progress import track
from chanforge.radio.regions import MeasuredRegion
from chanforge.storage.atomic import PathLike, check_room
from chanforge.storage.model_file import State, read_model, write_model
from chanforge.training.devices import choose_device
from chanforge.training.jobs import job
from chanforge.training.randomness import RowNoise

logger = logging.getLogger(__name__)


class Model:
    """Generates channels anywhere on one site. Made by `fit` or `load_model`.

    Rows are drawn in fixed blocks, each with noise of its own: a seed gives the same first rows
    however many follow. Rows are independent, so positions along a route are not a time series.
    """

    def __init__(
        self,
        method: str,
        generator: Generator,
        measured_positions: Float[np.ndarray, "users 3"],
        channel_shape: tuple[int, ...],
        description: dict[str, Any],
    ) -> None:
        self.method = method
        self.generator = generator
        self.channel_shape = channel_shape
        self.description = description
        nobody = np.empty((0, *channel_shape), np.complex64), np.empty((0, 3))
        self._site = ChannelSet(*nobody, source="generated", **description)
        self.region = MeasuredRegion(measured_positions)
        self._block_rows = block_rows(self._site)

    def __repr__(self) -> str:
        shape = "×".join(map(str, self.channel_shape))
        return f"<Model {self.method!r}: {shape} channels, {len(self.region.positions):,} measured>"

    @property
    def bs_position(self) -> Float[np.ndarray, "3"] | None:
        """The base station's position as given with the measurements, or else as found."""
        given = self._site.bs_position
        return self.generator.bs_position() if given is None else given

    def sample(
        self, count: Any = None, *, at: Any = None, ring: Any = None, seed: Any = 0
    ) -> ChannelSet:
        """Generate channels in the antenna domain and the measured units.

        Args:
            count: this many users with a path, spread over the covered part of the measured region.
            at: instead, one user at each of these positions: a file, a `ChannelSet`, or (users, 3)
                or (users, 2) in the coordinates of the measurements.
                The channel is all zero where no path is drawn.
            ring: with `count`, the (inner, outer) horizontal distance from the base station in
                metres, in place of the measured region.
            seed: the same seed gives the same users.
        """
        if count is not None:
            check_memory_for(self._site, whole_number("The count", count))
        return self.draws(count, at=at, ring=ring, seed=seed).collect()

    def sample_to(
        self,
        path: PathLike,
        count: Any = None,
        *,
        at: Any = None,
        ring: Any = None,
        seed: Any = 0,
        domain: str = "antenna",
        normalise: bool = False,
        distributed: bool = True,
    ) -> Written:
        """Write what `sample(...).save(path)` would, with little of it in memory at a time.

        `domain` and `normalise` are those of `ChannelSet.save`. Under torchrun, each process writes
        a shard, unless `distributed` is false.
        """
        check_destination(path, [at] if isinstance(at, str | os.PathLike) else [])
        if count is not None:
            # Placing so many users would itself take minutes.
            check_room(path, whole_number("The count", count) * channel_bytes(self._site))
        draws = self.draws(count, at=at, ring=ring, seed=seed)
        return write_draws(draws, path, domain=domain, normalise=normalise, distributed=distributed)

    def draws(self, count: Any = None, *, at: Any = None, ring: Any = None, seed: Any = 0) -> Draws:
        """The users that `sample` would give, placed but not yet generated."""
        seed = checked_seed(seed)
        if (count is None) == (at is None):
            raise InputError("Give either a count (--count) or positions (--at).")
        if at is not None:
            if ring is not None:
                raise InputError("A ring (--ring) goes with a count, not with given positions.")
            return Draws(self.generator, self._site, self._requested(at), seed, all_reached=False)
        count = whole_number("The count", count)
        positions = self._placement(ring).first(count, (Purpose.PLACES, seed))
        if ring is not None:
            self._report_far(positions)
        return Draws(self.generator, self._site, positions, seed, all_reached=True)

    def predict(self, at: Any, *, top: Any = 3) -> Prediction:
        """The chance of coverage, the expected gain and the `top` likeliest transmit beams."""
        top = whole_number("The number of beams", top)
        positions = self._requested(at)
        parts, starts = [], range(0, len(positions), self._block_rows)
        for start in starts if len(starts) == 1 else track(starts, "Predicting"):
            block = positions[start : start + self._block_rows]
            gain_db, chances = self.generator.forecast(block) or self._count_draws(block, start)
            beams = np.argsort(-chances, axis=1, kind="stable")[:, :top].copy()
            coverage = self.generator.coverage_chance(block)
            parts.append((coverage, gain_db, beams, np.take_along_axis(chances, beams, 1)))
        columns = map(np.concatenate, zip(*parts, strict=True))
        in_degrees = self._site.projection_epsg is not None
        return Prediction(self._site.as_coordinates(positions), in_degrees, *columns)

    def stream(self, *, ring: Any = None, seed: Any = 0, with_positions: bool = False) -> Dataset:
        """An endless PyTorch `IterableDataset` of users placed as by `sample(count)`.

        Its items are channels, or (channel, position) pairs if `with_positions`.
        """
        blocks = partial(self._endless_blocks, self._placement(ring), checked_seed(seed))
        return ChannelStream(blocks, with_positions)

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file."""
        settings = {
            "method": self.method,
            "channel_shape": self.channel_shape,
            "description": self.description,
        }
        state = State(settings, {"positions": self.region.positions})
        write_model(path, state.with_parts(generator=self.generator.state()))

    def _requested(self, at: Any) -> Float[np.ndarray, "users 3"]:
        usual_height = np.quantile(self.region.positions[:, 2], 0.5, method="lower")
        positions = checks.checked_positions(at, self._site, float(usual_height))
        self._report_far(positions)
        return positions

    def _report_far(self, positions: Float[np.ndarray, "users 3"]) -> None:
        distances = self.region.distances(positions)
        if far := int((distances > self.region.reach).sum()):
            logger.warning(
                f"{far:,} of {len(positions):,} positions lie more than {self.region.reach:,.0f} m "
                f"from every measurement (up to {distances.max():,.0f} m): the model extrapolates."
            )

    def _placement(self, ring: Any) -> Placement:
        return Placement.over(self.region, ring, self.bs_position, self.generator)

    def _endless_blocks(
        self, placement: Placement, seed: int, key: tuple[int, ...]
    ) -> Iterator[ChannelSet]:
        for index, covered in enumerate(placement.batches((Purpose.PLACES, seed, *key), Pace())):
            for start in range(0, len(covered), self._block_rows):
                positions = covered[start : start + self._block_rows]
                yield self._drawn(positions, Purpose.CHANNELS, index, seed, *key, start)

    def _count_draws(
        self, positions: Float[np.ndarray, "users 3"], first_row: int
    ) -> tuple[np.ndarray, ...]:
        parts, step = [], max(1, self._block_rows // FORECAST_DRAWS)
        for start in range(0, len(positions), step):
            repeated = positions[start : start + step].repeat(FORECAST_DRAWS, axis=0)
            drawn = self._drawn(repeated, Purpose.FORECAST, first_row + start)
            parts.append(forecast_from_draws(drawn, FORECAST_DRAWS))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _drawn(self, positions: Float[np.ndarray, "users 3"], *key: int) -> ChannelSet:
        return generated(self._site, draw(self.generator, positions, RowNoise(*key)), positions)


def fit(
    measured: ChannelSet,
    method: str = DEFAULT_METHOD,
    *,
    seed: Any = 0,
    device: str | None = None,
    distributed: bool = True,
    **settings: Any,
) -> Model:
    """Learn a site from `measured` channels and their positions.

    Args:
        measured: at least 10 users with a path. Those with none show where coverage ends.
        method: the default site model, or a published method or baseline (see docs/methods.md).
        seed: the same seed gives the same model on one machine.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA when it is present.
        distributed: under torchrun, share the training with the other processes, each of which
            makes the same call and gets the same model.
        settings: the method's own, such as `steps`. None stands for the default.
    """
    chosen = find_method(method)
    # NumPy's scalars would fit well, and then fail to be saved as JSON.
    settings = {name: v.item() if isinstance(v, np.generic) else v for name, v in settings.items()}
    if settings.get("steps") is not None:
        whole_number("The number of steps", settings["steps"])
    method_settings = chosen.settings(method, settings)
    seed, torch_device = checked_seed(seed), choose_device(device)
    measured = _without_generated_rows(measured)
    measured = _without_strays(measured)
    checks.check_learnable(measured)

    positions, shape = measured.require_positions().copy(), measured.channels.shape[1:]
    data = measured.channels, positions, measured.description()
    with job(method, method_settings, seed, data, distributed=distributed):
        generator = chosen.load().fit(measured, method_settings, seed, torch_device)
    for finding in generator.findings():
        logger.info(finding)
    return Model(method, generator, positions, shape, measured.description())


def load_model(path: PathLike, *, device: str | None = None) -> Model:
    """The model that `Model.save` or `chanforge fit` wrote to `path`."""
    torch_device = choose_device(device)
    state = read_model(path)
    method = state.settings.get("method")
    if "generator" not in state.settings:
        raise InputError(f"{path}: this is not a model of a site. Make one with `chanforge fit`.")
    if method not in METHODS:
        raise InputError(f"{path}: this release has no method {method!r}. Upgrade chanforge.")
    generator = METHODS[method].load().restore(state.part("generator"), torch_device)
    shape, description = tuple(state.settings["channel_shape"]), state.settings["description"]
    return Model(method, generator, state.arrays["positions"], shape, description)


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
