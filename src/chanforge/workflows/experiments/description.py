"""What describes an experiment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from chanforge.workflows.experiments.study import Size, Study


class Outcome(NamedTuple):
    """An experiment's numbers, ready for JSON, and its figure."""

    numbers: dict[str, Any]
    png: bytes


@dataclass(frozen=True)
class Experiment:
    """`run` gets the data and models from a `Study`, which keeps finished work between runs.

    `regions` are where it tests: "inside" the measured area, "outside" it, or both.
    """

    title: str
    run: Callable[[Study, "Experiment"], Outcome]
    methods: tuple[str, ...]
    regions: tuple[str, ...]
    sizes: Mapping[str, Size]
