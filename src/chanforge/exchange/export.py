"""A model's paths into a file or a folder for another tool."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from chanforge.checks import check_choice
from chanforge.dataset.saving import check_destination
from chanforge.errors import InputError
from chanforge.exchange.deepmimo import check_scenario_folder, write_scenario
from chanforge.exchange.delays import check_delays
from chanforge.exchange.path_files import write_paths
from chanforge.exchange.source import PathBlock, PathSource
from chanforge.sampling.draws import Draws
from chanforge.sampling.fitted_site import FittedSite
from chanforge.sampling.other_rig import open_pose
from chanforge.site.interface import Support
from chanforge.storage.atomic import PathLike

logger = logging.getLogger(__name__)

WRITERS = {"paths": write_paths, "deepmimo": write_scenario}


def export(
    model: FittedSite, path: PathLike, count: Any = None, *, to: str = "paths", **request: Any
) -> int:
    """See `Model.export`."""
    named = [value for value in request.values() if isinstance(value, str | os.PathLike)]
    check_export(path, to, [model.path, *named])
    if to == "deepmimo":
        request["portable"] = True
    draws = model.draws(count, **request)
    support = draws.deployment.path_generator("An export").support
    check_angles(support)
    check_delays(
        support, "those of the paths are not learned, and hold only for the carrier itself"
    )
    if to == "paths" and not support.directions:
        logger.warning(
            "The model learned this site port by port: the paths' angles mean nothing, and the "
            "channels lie in `port_gains` and `diffuse`."
        )
    site = replace(draws.layout, bs_position=model.bs_position)
    WRITERS[to](path, PathSource(path_blocks(draws), len(draws), draws.rig, site))
    return len(draws)


def check_export(path: PathLike, to: str, inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any long work, what can't be written or would replace an input."""
    check_choice("export", to, WRITERS)
    if to == "paths":
        check_destination(path, inputs)
    else:
        check_scenario_folder(path, inputs)


def check_angles(support: Support) -> None:
    """Refuse angles that were measured on an array whose pose is open."""
    if support.directions and support.station_axes and not support.orientation:
        raise InputError(open_pose("the paths' angles may be turned or mirrored"))


def path_blocks(draws: Draws) -> Iterator[PathBlock]:
    for users, paths in draws.path_blocks():
        yield PathBlock(paths, users.positions, users.route, users.time_s)
