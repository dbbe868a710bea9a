"""How much may be read. Each limit is checked on a header, before memory is taken."""

import math
import os

from chanforge.errors import InputError

MAX_USERS = 100_000_000
MAX_ANTENNAS = 16_384
MAX_SUBCARRIERS = 65_536
MAX_BYTES = 2**39


def check_channel_shape(shape: tuple[int, ...], users: int | None = None) -> None:
    """Refuse a set (users, rx, tx[, subcarriers]) of which `users`, or all, can't be held."""
    names = ("users", "receive antennas", "transmit antennas", "subcarriers")
    limits = (MAX_USERS, MAX_ANTENNAS, MAX_ANTENNAS, MAX_SUBCARRIERS)
    for length, name, limit in zip(shape, names, limits, strict=False):
        if length > limit:
            raise InputError(
                f"channels of shape {shape} have {length:,} {name}, and the limit is {limit:,}. "
                "If the axes are in another order, name them with --axes; else use a part."
            )
    shape = shape if users is None else (users, *shape[1:])
    check_memory(f"channels of shape {shape}", 8 * math.prod(shape))


def check_memory(what: str, size: int) -> None:
    limit = MAX_BYTES
    if hasattr(os, "sysconf"):
        limit = min(limit, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if size > limit:
        raise InputError(
            f"{what} would take {size / 1e9:,.0f} GB of memory, and the limit on this machine is "
            f"{limit / 1e9:,.0f} GB. Use fewer users or subcarriers."
        )


def check_claim(name: str, claimed: int, present: int) -> None:
    """Refuse a header that promises more bytes than its file has."""
    if claimed > present:
        raise InputError(
            f"the header of {name} claims {claimed:,} bytes, and the file holds {present:,}. "
            "It is truncated or damaged: save or copy it again."
        )
