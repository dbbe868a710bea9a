"""Models and draws for experiments, kept on disk so that no finished step is done twice."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.loading import load
from chanforge.learning.checkpoints import checkpoints
from chanforge.learning.digests import fingerprint
from chanforge.methods import find_method
from chanforge.model import Model, fit, load_model
from chanforge.workflows.experiments.splits import Split
from chanforge.workflows.outputs import write_json
from chanforge.workflows.quiet import quiet_generators

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

ROWS_PER_FILE = 500


@dataclass(frozen=True)
class Size:
    """The numbers of users, and the settings of each method that doesn't keep its defaults."""

    measured: int
    tested: int
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # For experiments that train a task: what they vary, and its "settings".
    task: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Study:
    """Files in `cache` are named by a digest of all that went into them, so none goes stale."""

    cache: Path
    splits: Mapping[str, Split]
    # Every method's settings, with its defaults filled in.
    settings: Mapping[str, Mapping[str, Any]]
    seed: int
    device: str | None
    task: Mapping[str, Any] = field(default_factory=dict)

    def model(self, method: str, measured: ChannelSet) -> Model:
        path = self._stem(method, measured).with_suffix(".safetensors")
        if not path.exists():
            self._fit(method, measured)
        return load_model(path, device=self.device)

    def fit_seconds(self, method: str, measured: ChannelSet) -> dict[str, float]:
        """The time of an unbroken fit. One that was resumed doesn't tell, and is done again."""
        record = self._stem(method, measured).with_suffix(".json")
        while not record.exists():
            self._fit(method, measured)
        return json.loads(record.read_text())

    def generated(self, method: str, split: Split) -> ChannelSet:
        """A channel from `method` at each tested position."""
        parts, model = [], None
        for start in range(0, len(split.tested), ROWS_PER_FILE):
            at = split.tested[start : start + ROWS_PER_FILE]
            path = self._stem(method, split.measured, at).with_suffix(".npz")
            if not path.exists():
                model = model or self.model(method, split.measured)
                logger.info(
                    f"Generating with {method}: {start + len(at):,} of {len(split.tested):,}."
                )
                seed = np.random.default_rng([self.seed, start]).integers(2**32)
                with quiet_generators():
                    model.sample(at=at, seed=seed).save(path)
            parts.append(load(path))
        return ChannelSet.concatenate(parts)

    def remembered(self, method: str, split: Split, recipe: Any, work: Callable[[], Any]) -> Any:
        """The JSON result of `work`, which depends on the other arguments alone."""
        path = self._stem(method, *split, purpose=recipe).with_suffix(".json")
        if not path.exists():
            with checkpoints(path.with_suffix(".checkpoint")):
                write_json(path, work())
        return json.loads(path.read_text())

    def _fit(self, method: str, measured: ChannelSet) -> None:
        logger.info(f"Fitting {method}.")
        stem, settings = self._stem(method, measured), self.settings[method]
        work = partial(fit, measured, method, seed=self.seed, device=self.device, **settings)
        resumed = stem.with_suffix(".checkpoint").exists()
        with quiet_generators(), checkpoints(stem.with_suffix(".checkpoint")):
            model, seconds = timed(partial(work, distributed=False))
            model.save(stem.with_suffix(".safetensors"))
        if not resumed:
            write_json(stem.with_suffix(".json"), seconds)

    def _stem(self, method: str, *sets: ChannelSet, purpose: Any = ()) -> Path:
        data = [(each.channels, each.positions, each.description()) for each in sets]
        name = fingerprint(self.seed, self.settings.get(method), purpose, data)
        return self.cache / f"{method}-{name}"


def full_settings(method: str, size: Size, steps: int | None) -> dict[str, Any]:
    """The method's settings at `size`, with `steps` in place of its own if it is trained."""
    chosen, given = find_method(method), dict(size.settings.get(method, {}))
    if steps is not None and hasattr(chosen.settings(method, given), "steps"):
        given["steps"] = whole_number("The number of steps", steps)
    return asdict(chosen.settings(method, given))


def timed(work: Callable[[], Result]) -> tuple[Result, dict[str, float]]:
    """The result of `work`, and its time on the clock and summed over the processor's cores."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
