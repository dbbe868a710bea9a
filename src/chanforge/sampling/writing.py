"""Generated users into a file, a block at a time, and into shards under torchrun."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.saving import Form, Output
from chanforge.errors import InputError
from chanforge.formats.containers import shard_index
from chanforge.formats.shards import Index, new_run
from chanforge.learning.digests import fingerprint
from chanforge.learning.jobs import PATIENCE
from chanforge.learning.processes import Processes, torchrun_processes
from chanforge.sampling.draws import Draws
from chanforge.storage.atomic import PathLike
from chanforge.storage.signals import unwinding_on_termination

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Written:
    """What an output holds. `shards` are the files that it is the index of, if it is one."""

    users: int
    generated: int
    without_path: int
    shards: tuple[Path, ...] = ()


def write_draws(
    draws: Draws,
    path: PathLike,
    *,
    measured: ChannelSet | None = None,
    domain: str = "antenna",
    normalise: bool = False,
    distributed: bool = True,
) -> Written:
    """Write what `draws.collect().save(path)` would, with a few blocks in memory at a time.

    Args:
        measured: users to write first, as `ChannelSet.concatenate` would join them.
        domain, normalise: as for `ChannelSet.save`.
        distributed: under torchrun, the processes that make this same call each write a shard, and
            `path` becomes their index. All return once it is complete.
    """
    first = draws.layout
    if measured is not None:
        first = ChannelSet.concatenate([measured, first])
    output = Output(Path(path), first, len(first) + len(draws), Form(domain, normalise))
    output.check()
    group = _fellow_writers(output, draws) if distributed else Processes()
    shares = [draws.share(rank, group.size) for rank in range(group.size)]
    counts = [len(share) + len(first) * (rank == 0) for rank, share in enumerate(shares)]
    generated = without_path = 0

    def own_parts() -> Iterator[ChannelSet]:
        nonlocal generated, without_path
        own = draws.blocks(shares[group.rank])
        if first.route is not None and draws.layout.route is None:
            own = _as_routes(own, int(first.route.max()) + 1 + shares[group.rank].start)
        for part in chain([first] * (group.rank == 0), own):
            generated += int(part.synthetic.sum())
            without_path += len(part) - int(part.has_path.sum())
            yield part

    shards: tuple[Path, ...] = ()
    if output.users in counts:
        _together(group, counts.index(output.users) == group.rank, output.write, own_parts())
    else:
        shards = _write_shards(output, counts, own_parts(), group)
    generated, without_path = map(sum, zip(*group.gather([generated, without_path]), strict=True))
    return Written(output.users, generated, without_path, shards)


def _as_routes(parts: Iterator[ChannelSet], number: int) -> Iterator[ChannelSet]:
    """Each user as a route of one snapshot, counted from `number`."""
    for part in parts:
        yield replace(part, route=number + np.arange(len(part)), time_s=np.zeros(len(part)))
        number += len(part)


def _fellow_writers(output: Output, draws: Draws) -> Processes:
    """torchrun's processes if they all came to write this, and else this one alone."""
    everyone = torchrun_processes()
    if everyone.size == 1:
        return everyone
    model = draws.deployment.generator.state(), draws.deployment.other_rig
    users = draws.users, draws.seed, draws.mean
    request = output.path.resolve(), output.form, output.layout, model, users
    group = everyone.meet(fingerprint(request), PATIENCE)
    if group.size == 1:
        logger.warning(
            f"Rank {everyone.rank} writes {output.path} alone: not all of torchrun's processes "
            "came with the same model, users, rig, seed and path. If that is meant, "
            "distributed=False (--alone) saves the wait."
        )
    return group


def _write_shards(
    output: Output, counts: list[int], own_parts: Iterator[ChannelSet], group: Processes
) -> tuple[Path, ...]:
    """Write a shard for each rank that has users, and then the index, which commits them."""
    ranks = [rank for rank, count in enumerate(counts) if count]
    index = Index(group.gather(new_run())[0], tuple(counts[rank] for rank in ranks))
    shards = dict(zip(ranks, index.shards(output.path), strict=True))

    def write_own() -> None:
        shard = replace(output, path=shards[group.rank], users=counts[group.rank])
        shard.write(own_parts, permissions_of=output.path)

    with unwinding_on_termination():
        try:
            _together(group, group.rank in shards, write_own)
            _together(group, group.rank == 0, output.write_index, index)
        except BaseException:
            # Only the rank that writes the index can be sure that it will never name them.
            if group.rank == 0 and shard_index(output.path) != index:
                index.remove_shards(output.path)
            raise
    return tuple(shards.values())


def _together(
    group: Processes, takes_part: bool, work: Callable[..., None], *arguments: Any
) -> None:
    """Wait for the processes that do `work`. A refusal in one of them is raised in all."""
    try:
        if takes_part:
            work(*arguments)
    except InputError as error:
        group.gather(str(error))
        raise
    if refusal := next(filter(None, group.gather(None)), None):
        raise InputError(refusal)
