"""One set in several files: shards, and a small index that makes them open as one.

The index holds no names. A shard's name follows from the index's own and from a number drawn for
the run, so an index can't reach outside its folder, and shards of two runs can't mix.
"""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from chanforge.errors import InputError
from chanforge.formats.variables import Rows, Variable

# Room for the offsets of the most subcarriers, and the counts of tens of thousands of shards.
LARGEST_INDEX_BYTES = 2**20
_RUN, _USERS = "shard_run", "shard_users"
_RUNS = 2**32

Opener = Callable[[Path], AbstractContextManager[list[Variable]]]


def new_run() -> int:
    return secrets.randbelow(_RUNS)


@dataclass(frozen=True)
class Index:
    """The run that wrote the shards, and the number of users in each."""

    run: int
    users: tuple[int, ...]

    @classmethod
    def among(cls, variables: Sequence[Variable]) -> "Index | None":
        """The index that a file with these variables is, if it is one."""
        found = {v.name: v for v in variables if v.name in (_RUN, _USERS) and not v.problem}
        if len(found) < 2:
            return None
        return cls(int(found[_RUN].read().item()), tuple(map(int, found[_USERS].read().flat)))

    def arrays(self) -> dict[str, np.ndarray]:
        return {_RUN: np.array(self.run), _USERS: np.array(self.users)}

    def shards(self, path: Path) -> list[Path]:
        """The shards' paths as they are written beside an index at `path`."""
        path = path.resolve()
        return [path.with_name(f"{path.stem}.{label}{path.suffix}") for label in self._labels()]

    def find_shards(self, path: Path) -> list[Path]:
        """As `shards`, but found under their first name if the index has been given another."""
        return [
            shard if shard.exists() else next(shard.parent.glob(f"*.{label}{shard.suffix}"), shard)
            for shard, label in zip(self.shards(path), self._labels(), strict=True)
        ]

    def remove_shards(self, path: Path) -> None:
        """Remove the shards of the index at `path`, but none of an index that it is a copy of."""
        for shard in self.shards(path):
            with suppress(OSError):
                shard.unlink()

    def _labels(self) -> list[str]:
        count = len(self.users)
        return [f"{self.run:08x}.{k:0{len(str(count))}}-of-{count}" for k in range(1, count + 1)]


def joined(path: Path, index: Index, own: Sequence[Variable], opener: Opener) -> list[Variable]:
    """The variables of the whole set: the index's `own`, and the shards' others, end to end."""
    shards = index.find_shards(path)
    if missing := [shard for shard in shards if not shard.is_file()]:
        raise InputError(
            f"this is the index of {len(shards):,} shards, and lacks {len(missing):,}, such as "
            f"{missing[0].name}. Keep all of them in its folder, or generate the set again."
        )
    shared = {variable.name for variable in own}
    rows: dict[str, Variable] = {}
    for shard, users in zip(shards, index.users, strict=True):
        with opener(shard) as variables:
            found = {v.name: v for v in variables if v.name not in shared}
            rows = rows or found
            expected = {name: (users, *variable.shape[1:]) for name, variable in rows.items()}
            if {name: variable.shape for name, variable in found.items()} != expected:
                raise InputError(
                    f"this shard has changed: it should hold {users:,} users like those of the "
                    "others. Copy it again, or generate the set again."
                )

    def take(name: str, wanted: Rows, axis: int) -> np.ndarray:
        parts, ends = [], np.cumsum((0, *index.users))
        for shard, start, stop in zip(shards, ends, ends[1:], strict=False):
            taken = None if wanted is None else wanted[(start <= wanted) & (wanted < stop)] - start
            if taken is None or len(taken):
                with opener(shard) as variables:
                    parts.append(next(v for v in variables if v.name == name).read(taken, axis))
        return np.concatenate(parts)

    return [variable for variable in own if variable.name not in (_RUN, _USERS)] + [
        replace(v, shape=(sum(index.users), *v.shape[1:]), take=partial(take, name))
        for name, v in rows.items()
    ]
