"""How a payload's bits are divided among the tables of a codebook."""

import math
from dataclasses import dataclass

_MOST_WORD_BITS, _MOST_COLUMNS = 6, 8
_FEWEST_TABLE_BITS, _MOST_TABLE_BITS = 4, 10
_USERS_FOR_AN_ENTRY = 8


@dataclass(frozen=True)
class Allocation:
    """The bits of each table of a `Codebook`, and its `columns` and `span`."""

    cell: int
    refinements: tuple[int, ...]
    words: tuple[tuple[int, ...], ...]
    columns: int
    span: int


@dataclass(frozen=True)
class Preference:
    """What held-out users decide, whatever the amount of training data.

    Attributes:
        share: of the payload that goes to words.
        extra_columns: beyond those that the words' bits suggest.
        span: the fewest subbands in a slot.
    """

    share: float = 0.45
    extra_columns: int = 0
    span: int = 1

    def allocation(self, payload: int, shape: tuple[int, ...], users: int, rows: int) -> Allocation:
        """For eigenvectors of `shape` (layers, subbands, ports), of `users` repeated to `rows`."""
        rank, subbands, ports = shape
        budget = int(self.share * payload) if rank * subbands > 1 else 0
        span = min(subbands, max(self.span, math.ceil(subbands / max(1, budget))))
        slots = math.ceil(subbands / span)
        slot_bits = min(round(budget / slots), (payload - 1) // slots)
        layers = _shares(slot_bits, rank)
        words = tuple(_split(bits, _MOST_WORD_BITS) or (0,) for bits in layers)
        suggested = min(_MOST_COLUMNS, rank + math.ceil(layers[0] / 3))
        columns = min(ports, max(rank, suggested + self.extra_columns * (slot_bits > 0)))

        wideband = payload - slots * slot_bits
        cell = min(wideband, _table_bits(users))
        # A bit or two do more for the cells than as a table of their own.
        cell = wideband if wideband - cell < 3 else cell
        refinements = _split(wideband - cell, _table_bits(rows))
        return Allocation(cell, refinements, words, columns, span if slot_bits else subbands)


def _table_bits(users: int) -> int:
    bits = int(math.log2(users / _USERS_FOR_AN_ENTRY))
    return min(_MOST_TABLE_BITS, max(_FEWEST_TABLE_BITS, bits))


def _split(bits: int, most: int) -> tuple[int, ...]:
    return _shares(bits, math.ceil(bits / most))


def _shares(total: int, count: int) -> tuple[int, ...]:
    """`count` nearly equal parts, the larger first."""
    return tuple((total + count - 1 - index) // count for index in range(count))
