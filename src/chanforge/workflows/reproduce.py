"""`chanforge.reproduce`: run one of the papers' experiments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.dataset.loading import as_channel_set
from chanforge.errors import InputError
from chanforge.learning.devices import choose_device
from chanforge.storage.atomic import PathLike, check_output
from chanforge.workflows.experiments import double_ris
from chanforge.workflows.experiments.description import Outcome
from chanforge.workflows.experiments.figures import EXPERIMENTS
from chanforge.workflows.experiments.splits import Data
from chanforge.workflows.experiments.study import Study, full_settings
from chanforge.workflows.outputs import make_folder, write_bytes, write_json


@dataclass(frozen=True, repr=False)
class Reproduction:
    """An experiment's numbers for each method, its settings, and the files that hold them."""

    numbers: dict[str, Any]
    settings: dict[str, Any]
    files: tuple[Path, ...]

    def __repr__(self) -> str:
        return f"<Reproduction: {', '.join(map(str, self.files))}>"


def reproduce(
    experiment: str,
    out: PathLike,
    *,
    size: str = "quick",
    data: Any = None,
    test: Any = None,
    test_outside: Any = None,
    measured_users: int | None = None,
    tested_users: int | None = None,
    steps: int | None = None,
    seed: int | None = 0,
    device: str | None = None,
) -> Reproduction:
    """Run `experiment`, and write its figure, numbers and settings into the folder `out`.

    Fitted models and their draws stay in `out`/cache: an interrupted run continues from them, and
    other experiments share them.

    Args:
        size: "quick" or "paper"; for figures 9 and 11 also "medium", with default training.
        data: a site to draw the measured users from. By default, the built-in one.
        test: users to test on. By default, the rest of `data`.
        test_outside: users outside the measured area. By default, the half of `data` farther from
            the base station, and only the nearer half is measured.
        measured_users, tested_users, steps: in place of the size's own numbers.
    """
    check_choice("experiment", experiment, [*EXPERIMENTS, *double_ris.FIGURES])
    if experiment in double_ris.FIGURES:
        if any(each is not None for each in (data, test, test_outside)):
            raise InputError(f"{experiment} simulates its own cases. Leave out the data files.")
        studies = double_ris.plan(
            Path(out) / "cache",
            size,
            measured_users,
            tested_users,
            steps,
            checked_seed(seed),
            device,
        )
        run = partial(double_ris.run, experiment, studies)
        return _written(out, double_ris.describe(experiment, size, studies), run)
    described = EXPERIMENTS[experiment]
    check_choice("size", size, described.sizes)
    chosen, seed = described.sizes[size], checked_seed(seed)
    counts = {
        name: whole_number(f"The number of {name} users", count, FEWEST_USERS)
        for name, count in (
            ("measured", chosen.measured if measured_users is None else measured_users),
            ("tested", chosen.tested if tested_users is None else tested_users),
        )
    }
    given = {"data": data, "test": test, "test_outside": test_outside}
    sets = {name: None if s is None else as_channel_set(s, name) for name, s in given.items()}
    splits = {
        region: Data(*sets.values()).split(region, seed=seed, **counts)
        for region in described.regions
    }
    methods = {method: full_settings(method, chosen, steps) for method in described.methods}
    task = dict(chosen.task)
    if task and steps is not None:
        task["settings"] = task["settings"] | {"steps": whole_number("The number of steps", steps)}
    sources = {name: given.source for name, given in sets.items() if given is not None}
    settings = {
        "experiment": experiment,
        "title": described.title,
        "size": size,
        **(sources or {"data": "the built-in urban site"}),
        "measured": counts["measured"],
        "tested": {region: len(split.tested) for region, split in splits.items()},
        "seed": seed,
        "device": str(choose_device(device)),
        "methods": methods,
        **({"task": task} if task else {}),
        "chanforge": version("chanforge"),
    }

    study = Study(Path(out) / "cache", splits, methods, seed, device, task)
    return _written(out, settings, partial(described.run, study, described), sources.values())


def _written(
    out: PathLike, settings: dict[str, Any], run: Callable[[], Outcome], inputs: Iterable[str] = ()
) -> Reproduction:
    make_folder(Path(out) / "cache")
    ends = (".png", ".json", "-settings.json")
    files = tuple(Path(out) / f"{settings['experiment']}{end}" for end in ends)
    for path in files:
        check_output(path, inputs)
    numbers, png = run()
    write_bytes(files[0], png)
    write_json(files[1], numbers)
    write_json(files[2], settings)
    return Reproduction(numbers, settings, files)
