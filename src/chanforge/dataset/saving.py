"""Channel sets into files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from chanforge.checks import check_choice
from chanforge.dataset import domains
from chanforge.dataset.port_tables import as_port_table
from chanforge.dataset.reading import DOMAINS
from chanforge.errors import InputError
from chanforge.formats.blocks import Arrays, Blocks, Pending
from chanforge.formats.containers import WRITTEN_SUFFIXES, shard_index, write_variables
from chanforge.formats.ports import port_arrays
from chanforge.formats.shards import Index
from chanforge.formats.slabs import slabs
from chanforge.storage.atomic import PathLike, atomic_path, check_output, check_room

_BLOCK_BYTES = 2**24


@runtime_checkable
class Storable(Protocol):
    """What saving needs of a `ChannelSet`, whose `save` comes here."""

    @property
    def channels(self) -> np.ndarray: ...
    @property
    def positions(self) -> np.ndarray | None: ...
    def rows(self) -> dict[str, np.ndarray]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any) -> Any: ...
    def description(self) -> dict[str, Any]: ...
    def as_coordinates(self, metres: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Form:
    """How channels are stored: the options of `ChannelSet.save`."""

    domain: str = "antenna"
    normalise: bool = False

    def __post_init__(self) -> None:
        check_choice("output domain", self.domain, DOMAINS)


@dataclass(frozen=True, eq=False)
class Output:
    """A file to be written: `users` rows like those of `layout`, whose description it takes."""

    path: Path
    layout: Storable
    users: int
    form: Form

    def check(self) -> None:
        """Refuse a path that can't be written, or whose disk has no room."""
        check_destination(self.path)
        check_room(self.path, sum(array.nbytes for array in self._arrays().values()))

    def write(self, parts: Iterable[Storable], permissions_of: Path | None = None) -> None:
        """Write the users of `parts` in turn, whole or not at all, holding one part at a time."""
        with self.writing(parts, permissions_of):
            pass

    @contextmanager
    def writing(
        self, parts: Iterable[Storable], permissions_of: Path | None = None
    ) -> Iterator[None]:
        """As `write`, but the file takes its place only when the block ends."""
        self.check()
        with _replacing(self.path, permissions_of) as partial:
            write_variables(partial, self.path.suffix, self._arrays(), self._blocks(parts))
            yield

    def write_index(self, index: Index) -> None:
        """Write, in place of the users, the index of the shards that hold them."""
        with _replacing(self.path) as partial:
            write_variables(partial, self.path.suffix, self._shared() | index.arrays())

    def _arrays(self) -> Arrays:
        rows = self._rows(self.layout[:0])
        pending = {k: Pending((self.users, *a.shape[1:]), a.dtype) for k, a in rows.items()}
        return pending | self._shared()

    def _blocks(self, parts: Iterable[Storable]) -> Blocks:
        for part in parts:
            for rows in slabs(len(part), 1 + _BLOCK_BYTES // max(1, part.channels[:1].nbytes)):
                yield self._rows(part[rows])

    def _rows(self, part: Storable) -> dict[str, np.ndarray]:
        """The variables that have a row for each user."""
        described = self.layout.description()
        shapes = tuple(described["rx_shape"]), tuple(described["tx_shape"])
        arrays = domains.encode(part.channels, shapes, self.form.domain, self.form.normalise)
        arrays |= {name: values for name, values in part.rows().items() if name != "channels"}
        if part.positions is not None:
            arrays["positions"] = part.as_coordinates(part.positions)
        return arrays

    def _shared(self) -> dict[str, np.ndarray]:
        """The variables that hold for all users."""
        stated = {k: v for k, v in self.layout.description().items() if v is not None}
        for name in sorted(stated.keys() & {"bs_ports", "ue_ports"}):
            stated |= port_arrays(name, as_port_table(stated.pop(name)))
        if "bs_side" in stated:
            stated["bs_receives"] = stated.pop("bs_side") == "rx"
        arrays = {name: np.array(value) for name, value in stated.items()}
        if "bs_position" in arrays:
            arrays["bs_position"] = self.layout.as_coordinates(arrays["bs_position"][None])[0]
        return arrays


def check_destination(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, what `save` can't write or what would replace an input."""
    given = [Path(source) for source in inputs if source is not None]
    read = [*given, *(shard for source in given for shard in _shards(source))]
    check_output(path, read)
    if Path(path).suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"{path}: the extension chooses the format. Use .npz, .mat or .h5.")
    if read and {source.resolve() for source in read} & set(_shards(Path(path))):
        raise InputError(
            f"{path}: the output would replace an input, which is one of its shards. "
            "Choose another name."
        )


def save_all(sets: Mapping[Path, Storable], form: Form) -> None:
    """Write each set to its path. None takes its place until all are written."""
    with ExitStack() as stack:
        for path, data in sets.items():
            stack.enter_context(Output(path, data, len(data), form).writing([data]))


@contextmanager
def _replacing(path: Path, permissions_of: Path | None = None) -> Iterator[Path]:
    """As `atomic_path`. If an index is replaced, its shards go with it."""
    with atomic_path(path, permissions_of) as partial:
        yield partial
        earlier = shard_index(path)
    if earlier is not None:
        earlier.remove_shards(path)


def _shards(path: Path) -> list[Path]:
    index = shard_index(path)
    return [] if index is None else index.find_shards(path)
