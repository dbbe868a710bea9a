"""Work on a large array, a slab of rows at a time."""

from collections.abc import Iterator


def slabs(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
