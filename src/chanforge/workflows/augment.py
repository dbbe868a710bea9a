"""The main job: a few measured channels in, a large dataset out."""

from typing import Any

from chanforge.checks import whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.formats.limits import check_memory
from chanforge.generators import checks
from chanforge.generators.interface import Generator
from chanforge.generators.model import fit
from chanforge.generators.registry import DEFAULT_METHOD, find_method


def augment(
    measured: ChannelSet,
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
    and are marked in `synthetic`. The other arguments are those of `fit`.
    """
    missing = whole_number("The count", count) - len(measured)
    if missing < 1:
        raise InputError(
            f"{measured.source}: there are {len(measured):,} users already, and the count is the "
            f"total with them. Give a count above {len(measured):,}."
        )
    # The joined set is a copy, so the generated rows are held twice.
    check_memory(f"{count:,} users", 2 * int(count) * measured.channels[:1].nbytes)
    if ring is not None:
        checks.checked_ring(ring)
        finds_station = find_method(method).load().bs_position is not Generator.bs_position
        if measured.bs_position is None and not finds_station:
            raise InputError(checks.RING_WITHOUT_STATION)

    model = fit(measured, method, seed=seed, device=device, **settings)
    return ChannelSet.concatenate([measured, model.sample(missing, ring=ring, seed=seed)])
