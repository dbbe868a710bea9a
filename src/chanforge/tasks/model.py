"""What the trained models of all tasks share: fitting, fine-tuning, scoring and their files."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from copy import copy, deepcopy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from chanforge.checks import checked_seed
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.dataset.loading import as_channel_set
from chanforge.dataset.port_tables import as_port_table
from chanforge.errors import InputError
from chanforge.learning.devices import choose_device
from chanforge.learning.jobs import job
from chanforge.learning.learner import BatchLoss
from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.randomness import seeded_weights
from chanforge.learning.weights import export_weights, import_weights
from chanforge.metrics.comparison import require_same_layout
from chanforge.metrics.users import Users, View
from chanforge.storage.atomic import PathLike
from chanforge.storage.model_file import State, read_model, write_model
from chanforge.tasks.exporting import OnnxGraph, is_onnx, part_path, write_onnx
from chanforge.tasks.input_checks import require_no_overlap, require_same_arrays

logger = logging.getLogger(__name__)

Figures = dict[str, Any]
# Of the steps and of the learning rate of the first training.
FINE_TUNING_SHARE = 0.1


class TaskModel(ABC):
    """A network trained for one task on one layout of arrays.

    Attributes:
        settings: those of the training, with every default filled in.
        layout: one dummy user with the arrays and subcarriers that the model takes.
    """

    task: ClassVar[str]
    Settings: ClassVar[type]
    # The ONNX graphs of a model that runs in several places, in the order that data passes them.
    onnx_parts: ClassVar[tuple[str, ...]] = ()
    needs_array_shapes: ClassVar[bool] = True

    def __init__(self, settings: Any, layout: ChannelSet, device: torch.device, seed: int) -> None:
        self.layout, self.device = layout, device
        self.view = View.of(layout, settings.bs_side)
        self.settings = self._completed(settings)
        self._start_afresh(seed)
        self._fine_tuning = False

    def __repr__(self) -> str:
        shape = "×".join(map(str, self.layout.channels.shape[1:]))
        return f"<{type(self).__name__} for {shape} channels>"

    @classmethod
    def fit(
        cls,
        train: Any,
        *,
        held_out: Any = None,
        bs_ports: Any = None,
        seed: Any = 0,
        device: str | None = None,
        **settings: Any,
    ) -> Any:
        """Train on the users of `train` that have a path. A setting of None keeps its default.

        `held_out` is only checked, so that a test set that won't do is refused before training.
        """
        chosen = cls.Settings(**cls._given(settings))
        train, held_out = as_sets(bs_ports, train=train, test=held_out)
        seed, chosen = checked_seed(seed), cls._suited_to(train, chosen)
        layout = _layout(train.channels.shape[1:], train.description())
        model = cls(chosen, layout, choose_device(device), seed)
        model._learn(train, held_out, seed)
        return model

    def fine_tune(
        self,
        train: Any,
        *,
        held_out: Any = None,
        bs_ports: Any = None,
        seed: Any = 0,
        **settings: Any,
    ) -> Any:
        """A copy of this model, trained further on `train`: by default, a tenth as long and fast.

        Only those `settings` can be given that leave the network's shape alone.
        """
        given = self._changes(settings, self.settings.TUNABLE, "Fine-tuning")
        train, held_out = as_sets(bs_ports, train=train, test=held_out)
        require_same_arrays(self.layout, train, self.needs_array_shapes)
        tuned = deepcopy(self)
        tuned.settings = replace(self.settings, **self._fine_tuning_defaults() | given)
        tuned._fine_tuning = True
        tuned._learn(train, held_out, checked_seed(seed))
        return tuned

    def score(self, test: Any, *, bs_ports: Any = None, seed: Any = 0, **settings: Any) -> Figures:
        """The task's figures on the users of `test` that have a path. `seed` draws any noise.

        Only those `settings` can be given that have no part in training.
        """
        scored, free = copy(self), self.settings.SCORING
        if changes := self._changes(settings, free, "Scoring a saved model"):
            scored.settings = replace(self.settings, **changes)
        (test,) = as_sets(bs_ports, test=test)
        if test.bs_ports is None and self.layout.bs_ports is not None:
            require_same_layout(test, self.layout)
            (test,) = as_sets(self.layout.bs_ports, test=test)
        require_same_arrays(self.layout, test, self.needs_array_shapes)
        users = self._users(test, 1)
        if generated := test.synthetic[users.rows].sum():
            logger.warning(
                f"{test.source}: {generated:,} of the {len(users):,} tested users are generated. "
                "Only measured users show how the model does on the real site."
            )
        with torch.no_grad():
            figures = scored._score(users, self._random(seed))
        return figures | {"steps": self.settings.steps, "test_users": len(users)}

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file or, if `path` ends in .onnx, `export` it."""
        if is_onnx(path):
            self.export(path)
            return
        settings = vars(self.settings)
        arrays = {k: v.view(np.float32) for k, v in settings.items() if isinstance(v, np.ndarray)}
        header = {
            "task": self.task,
            "channel_shape": self.layout.channels.shape[1:],
            "description": self.layout.description(),
        }
        state = State(header).with_parts(
            settings=State({k: v for k, v in settings.items() if k not in arrays}, arrays),
            network=State(arrays=export_weights(self.network)),
        )
        write_model(path, state)

    def export(self, path: PathLike) -> list[Path]:
        """Write the model as ONNX, for other programs to run, and return the files.

        An encoder and a decoder also go to NAME.encoder.onnx and NAME.decoder.onnx.
        """
        on_cpu = deepcopy(self)
        on_cpu.device = torch.device("cpu")
        network = on_cpu.network.cpu()
        graphs = dict(zip(self.onnx_parts or ("model",), on_cpu._graphs(), strict=True))
        return write_onnx(path, network, graphs)

    @classmethod
    def files_at(cls, path: PathLike) -> list[Path]:
        """What `save` writes when it is given `path`."""
        return [Path(path), *(part_path(path, part) for part in cls.onnx_parts if is_onnx(path))]

    @classmethod
    def load(cls, path: PathLike, *, device: str | None = None) -> Any:
        """The model that `save` or `chanforge task ... --out` wrote to `path`."""
        if is_onnx(path):
            raise InputError(
                f"{path}: ONNX is for other programs to run. To score or fine-tune a model, save "
                "it as .safetensors; --model MODEL --out NAME.onnx exports it afterwards."
            )
        state = read_model(path)
        if (task := state.settings.get("task")) != cls.task:
            kind = "not a task's model" if task is None else f"a model for {task}"
            raise InputError(
                f"{path}: this is {kind}. Make one with `chanforge task {cls.task} --out MODEL`."
            )
        stored = state.part("settings")
        arrays = {name: array.view(np.complex64) for name, array in stored.arrays.items()}
        layout = _layout(state.settings["channel_shape"], state.settings["description"])
        model = cls(cls.Settings(**stored.settings, **arrays), layout, choose_device(device), 0)
        model._restore(state.part("network").arrays)
        return model

    @classmethod
    def _given(cls, settings: dict[str, Any]) -> dict[str, Any]:
        known = [setting.name for setting in fields(cls.Settings)]
        if unknown := settings.keys() - known:
            raise InputError(
                f"The task {cls.task} has no setting {min(unknown)!r}. "
                f"Its settings: {', '.join(known)}."
            )
        return {name: value for name, value in settings.items() if value is not None}

    def _changes(
        self, settings: dict[str, Any], free: Collection[str], doing: str
    ) -> dict[str, Any]:
        """Those of `settings` that are `free`. The others may only repeat the model's own."""
        given = self._given(settings)
        for name, value in given.items():
            if name not in free and not np.array_equal(value, getattr(self.settings, name)):
                raise InputError(
                    f"{doing} can't change --{name.replace('_', '-')}, which was fixed when the "
                    "model was trained. Leave it out, or train a new model."
                )
        return {name: value for name, value in given.items() if name in free}

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        import_weights(self.network, arrays)

    def _learn(self, train: ChannelSet, held_out: ChannelSet | None, seed: int) -> None:
        users = self._users(train, FEWEST_USERS)
        if held_out is not None:
            require_same_arrays(train, held_out, self.needs_array_shapes)
            require_no_overlap(users, self._users(held_out, 1))
        generated = train.synthetic[users.rows].sum()
        logger.info(
            f"{'Fine-tuning' if self._fine_tuning else 'Training'} for {self.settings.steps:,} "
            f"steps on the {len(users):,} users of {train.source} that have a path"
            + (f", {generated:,} of them generated." if generated else ".")
        )
        with job(self.task, self.settings, seed, train.channels, train.description()):
            self._train(users, seed)

    def _descend(self, batch_loss: BatchLoss, schedule: TrainingSettings, seed: int) -> None:
        """Train `network` from its present weights, and more gently when fine-tuning."""
        if self._fine_tuning:
            schedule = replace(schedule, learning_rate=FINE_TUNING_SHARE * schedule.learning_rate)
        train(self.network, batch_loss, schedule, seed, f"Training for {self.task}")

    def _fine_tuning_defaults(self) -> dict[str, Any]:
        return {"steps": math.ceil(FINE_TUNING_SHARE * self.settings.steps)}

    def _start_afresh(self, seed: int) -> None:
        with seeded_weights(seed):
            self.network: Any = self._build().to(self.device)

    def _users(self, channel_set: ChannelSet, fewest: int) -> Users:
        if (count := channel_set.has_path.sum()) >= fewest:
            users = Users.with_path(channel_set, View.of(channel_set, self.settings.bs_side))
            if (count := len(users)) >= fewest:
                return users
        raise InputError(
            f"{channel_set.source}: {count} of the {len(channel_set):,} users have a path, and "
            f"this needs at least {fewest}. Add users that have one."
        )

    def _all_users(self, channels: Any) -> Users:
        """Every row of a `ChannelSet`, or of a plain array of channels."""
        if not isinstance(channels, ChannelSet):
            require_same_layout(ChannelSet(channels), self.layout)
            channels = ChannelSet(channels, **self.layout.description())
        require_same_arrays(self.layout, channels, self.needs_array_shapes)
        view = View.of(channels, self.settings.bs_side) if channels.has_path.any() else self.view
        return Users(channels, view, np.arange(len(channels)))

    def _as_rows(self, values: Any, name: str, width: int) -> np.ndarray:
        """`values` as finite numbers, `width` of them for each user."""
        try:
            rows = np.array(values, np.float64, ndmin=2)
        except (TypeError, ValueError) as error:
            raise InputError(f"The {name} must be an array of numbers ({error}).") from error
        if rows.shape[1:] != (width,) or not len(rows) or not np.isfinite(rows).all():
            raise InputError(
                f"The {name} have shape {rows.shape}. Give {width} finite numbers for each user."
            )
        return rows

    def _tensor(self, array: np.ndarray) -> Tensor:
        single = np.complex64 if np.iscomplexobj(array) else np.float32
        return torch.from_numpy(np.ascontiguousarray(array, single)).to(self.device)

    def _random(self, seed: Any) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(checked_seed(seed))

    @classmethod
    def _suited_to(cls, train: ChannelSet, settings: Any) -> Any:
        """`settings`, with the defaults that depend on the training channels."""
        return settings

    @abstractmethod
    def _completed(self, settings: Any) -> Any:
        """`settings`, checked against the layout and with the defaults that depend on it."""

    @abstractmethod
    def _build(self) -> nn.Module: ...

    @abstractmethod
    def _train(self, users: Users, seed: int) -> None: ...

    @abstractmethod
    def _score(self, users: Users, random: torch.Generator) -> Figures: ...

    @abstractmethod
    def _graphs(self) -> list[OnnxGraph]:
        """The model for ONNX: one graph, or one for each of `onnx_parts`."""


def as_sets(bs_ports: Any, **given: Any) -> list[Any]:
    """Each as a `ChannelSet`, with the table `bs_ports` if there is one. None stays None."""
    sets = [None if value is None else as_channel_set(value, name) for name, value in given.items()]
    if bs_ports is None:
        return sets
    table = as_port_table(bs_ports, "bs_ports")
    return [None if each is None else replace(each, bs_ports=table) for each in sets]


def draw_rows(count: int, batch: int, random: torch.Generator) -> Tensor:
    return torch.randint(count, (batch,), generator=random, device=random.device)


def decibels(powers: Any) -> Any:
    """10·log₁₀, finite even at zero."""
    return 10 * np.log10(np.maximum(powers, 1e-300, dtype=np.float64))


def _layout(channel_shape: Any, description: dict[str, Any]) -> ChannelSet:
    return ChannelSet(np.ones((1, *channel_shape), np.complex64), source="The model", **description)
