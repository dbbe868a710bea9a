"""The main job: a few measured channels in, a large dataset out."""

from pathlib import Path
from typing import Any

from chanforge.checks import checked_count, checked_ring, checked_seed
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.saving import Form, Output, check_destination
from chanforge.errors import InputError
from chanforge.formats.limits import check_memory
from chanforge.methods import DEFAULT_METHOD, find_method
from chanforge.model import fit
from chanforge.sampling.positions import RING_WITHOUT_STATION
from chanforge.sampling.writing import Written, write_draws
from chanforge.site.generator import Generator
from chanforge.storage.atomic import PathLike
from chanforge.workflows.described_sets import ENDS, described_set


def augment(
    measured: Any,
    count: Any,
    method: str = DEFAULT_METHOD,
    *,
    ring: Any = None,
    seed: Any = 0,
    device: str | None = None,
    **settings: Any,
) -> ChannelSet:
    """`measured`, followed by enough generated users to make `count` in all.

    The generated rows are those of `fit(...).sample(count - len(measured), ring=ring, seed=seed)`,
    and are marked in `synthetic`. Where the measurements are routes, each generated user is a
    route of one snapshot. The other arguments are those of `fit`.
    """
    measured = described_set(measured, **{end: settings.pop(end, None) for end in ENDS})
    missing, seed = _missing_users(measured, count, method, ring), checked_seed(seed)
    # The joined set is a copy, so the generated rows are held twice.
    check_memory(f"{int(count):,} users", 2 * int(count) * measured.channels[:1].nbytes)
    model = fit(measured, method, seed=seed, device=device, **settings)
    return ChannelSet.concatenate([measured, model.sample(missing, ring=ring, seed=seed)])


def augment_to(
    path: PathLike,
    measured: Any,
    count: Any,
    method: str = DEFAULT_METHOD,
    *,
    ring: Any = None,
    seed: Any = 0,
    device: str | None = None,
    domain: str = "antenna",
    normalise: bool = False,
    distributed: bool = True,
    **settings: Any,
) -> Written:
    """Write what `augment(...).save(path)` would, without holding the set in memory.

    `domain` and `normalise` are those of `ChannelSet.save`. Under torchrun the processes share the
    fit and write a shard each, unless `distributed` is false.
    """
    given = measured if isinstance(measured, list | tuple) else [measured]
    measured = described_set(measured, **{end: settings.pop(end, None) for end in ENDS})
    missing, seed = _missing_users(measured, count, method, ring), checked_seed(seed)
    sources = (Path(part.source if isinstance(part, ChannelSet) else part) for part in given)
    check_destination(path, [source for source in sources if source.is_file()])
    Output(Path(path), measured, int(count), Form(domain, normalise)).check()
    model = fit(measured, method, seed=seed, device=device, distributed=distributed, **settings)
    draws = model.draws(missing, ring=ring, seed=seed)
    return write_draws(
        draws, path, measured=measured, domain=domain, normalise=normalise, distributed=distributed
    )


def _missing_users(measured: ChannelSet, count: Any, method: str, ring: Any) -> int:
    """How many users to generate. What would fail only after the fit is refused here."""
    missing = checked_count(count) - len(measured)
    if missing < 1:
        raise InputError(
            f"{measured.source}: there are {len(measured):,} users already, and the count is the "
            f"total with them. Give a count above {len(measured):,}."
        )
    if ring is not None:
        checked_ring(ring)
        finds_station = find_method(method).load().bs_position is not Generator.bs_position
        if measured.bs_position is None and not finds_station:
            raise InputError(RING_WITHOUT_STATION)
    return missing
