"""The learned codebook, with its search and its bit string.

A user's precoders all lie in the span of one wideband basis B, of a few columns:

    B = cell ⊙ (1 + refinement₁) ⊙ (1 + refinement₂) …        precoder ∝ B · (word₁ + word₂ …)

The cell and each refinement are entries of a table, and so are the words, which each layer has for
each slot: a run of subbands. A refinement multiplies the basis port by port, so the same entry
steers or repolarises any cell, also at places that training never saw.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Integer
from torch import Tensor
from torch.nn.functional import pad

from chanforge.tasks.real_pairs import (
    Complexes,
    each_part,
    joined,
    parts_of,
    squares,
    unflattened,
    unit_rows,
)

# Cells whose words are tried, and the candidates that are kept from one table to the next.
SHORTLIST, SURVIVORS = 12, 5
_TINY = 1e-8


class LayerWords(NamedTuple):
    """One layer's choice of words in a basis B, less what lies along the earlier layers.

    Attributes:
        overlaps: vᴴB for each eigenvector v, (..., slots, span, columns).
        gram: BᴴB, (..., slots or 1, columns, columns).
        indices: (..., slots) for each of the layer's tables.
        word: the sum of those entries, (..., slots, columns).
        gains: the multiple of the precoder B·word that is nearest to v, (..., slots, span, 1).
        weights: of the columns of B in that nearest vector, (..., slots, span, columns).
        score: the sum of the subbands' SGCS.
    """

    overlaps: Complexes
    gram: Complexes
    indices: list[Tensor]
    word: Complexes
    gains: Complexes
    weights: Complexes
    score: Tensor


@dataclass(frozen=True, eq=False)
class Codebook:
    """Each table has a power of two of entries, along its first axis.

    Attributes:
        cells, refinements: entries of shape (ports, columns).
        words: for each layer its tables, with entries of shape (columns,).
        span: subbands in a slot.
    """

    cells: Complexes
    refinements: tuple[Complexes, ...]
    words: tuple[tuple[Complexes, ...], ...]
    subbands: int
    span: int

    @property
    def slots(self) -> int:
        return -(-self.subbands // self.span)

    @property
    def tables(self) -> list[Complexes]:
        return [self.cells, *self.refinements, *(table for layer in self.words for table in layer)]

    @property
    def field_bits(self) -> list[int]:
        """The width of each index in the bit string: cell, refinements, then words by slot."""
        widths = [table.shape[0].bit_length() - 1 for table in self.tables]
        wideband = 1 + len(self.refinements)
        return widths[:wideband] + [bits for bits in widths[wideband:] for _ in range(self.slots)]

    def converted(self, convert: Callable[[Tensor], Complexes]) -> "Codebook":
        words = tuple(tuple(map(convert, layer)) for layer in self.words)
        refinements = tuple(map(convert, self.refinements))
        return Codebook(convert(self.cells), refinements, words, self.subbands, self.span)

    def encode(self, targets: Complexes) -> Integer[Tensor, "users bits"]:
        """The bit strings of eigenvectors (users, layers, slots, span, ports), by beam search."""
        users = torch.arange(targets.real.shape[0], device=targets.real.device)[:, None]
        count = min(SHORTLIST, self.cells.shape[0])
        chosen = self.similarity(targets.flatten(1, 3)).topk(count).indices[..., None]
        bases, targets = self.cells[chosen[..., 0]], targets[:, None]
        for table, features in zip(self.refinements, self._refinement_features, strict=True):
            layers = list(self.choose_words(targets, bases))
            scores = (
                gain_features(targets, bases, layers) @ features + total_score(layers)[..., None]
            )
            best = scores.flatten(1).topk(min(SURVIVORS, bases.shape[1] * table.shape[0])).indices
            parents, entries = best // table.shape[0], best % table.shape[0]
            chosen = torch.cat([chosen[users, parents], entries[..., None]], 2)
            bases = bases[users, parents]
            bases = bases + bases * table[entries]
        layers = list(self.choose_words(targets, bases))
        indices = torch.cat([chosen, *(each for layer in layers for each in layer.indices)], 2)
        winners = indices[users[:, 0], total_score(layers).argmax(1)]
        fields, places = self._bit_places
        return winners[:, fields] // places % 2

    def decode(self, bits: Integer[Tensor, "users bits"]) -> Complexes:
        """The precoders (users, layers, subbands, ports). The layers are orthonormal."""
        fields, places = self._bit_places
        owners = fields[:, None] == torch.arange(len(self.field_bits), device=fields.device)
        indices = ((bits * places).float() @ owners.float()).long()
        basis = self.cells[indices[:, 0]]
        for field, table in enumerate(self.refinements, 1):
            basis = basis + basis * table[indices[:, field]]
        slot_of = torch.arange(self.subbands, device=fields.device) // self.span
        entries = iter(indices[:, 1 + len(self.refinements) :].split(self.slots, 1))
        layers: list[Complexes] = []
        for tables in self.words:
            first, *later = (table[next(entries)[:, slot_of]] for table in tables)
            precoders = sum(later, first) @ basis.mT
            for earlier in layers:
                precoders = precoders - earlier * (earlier.conj() * precoders).sum(-1)[..., None]
            layers.append(unit_rows(precoders))
        return joined(layers, 1)

    def similarity(self, vectors: Complexes) -> Tensor:
        """How like each cell's covariance is that of `vectors` (users, vectors, ports)."""
        powers = squares(vectors @ self._cell_columns)
        return unflattened(powers, -1, (-1, self.cells.shape[0])).flatten(1, 2).sum(1)

    def choose_words(self, targets: Complexes, basis: Complexes) -> Iterator[LayerWords]:
        """The words with the best SGCS, layer by layer. Leading axes broadcast."""
        sizes = tuple(targets.shape[-4:-1])
        remaining = unflattened(targets.flatten(-4, -2).conj() @ basis, -2, sizes)
        gram = (basis.conj().mT @ basis)[..., None, :, :]
        earlier: list[tuple[Complexes, Complexes]] = []
        for layer, tables in enumerate(self.words):
            overlaps = remaining[..., layer, :, :, :]
            for unit, dual in earlier:
                overlaps = overlaps - _dot(overlaps, unit[..., None, :]) * dual[..., None, :]
            word, indices = None, []
            for table in tables:
                indices.append(_word_scores(overlaps, gram, word, table).argmax(-1))
                word = table[indices[-1]] if word is None else word + table[indices[-1]]
            assert word is not None
            dual, kept = _dot(gram, word[..., None, :])[..., 0].conj(), word
            for unit, earlier_dual in earlier:
                kept = kept - unit * _dot(earlier_dual, kept)
            inverse = 1 / _dot(dual, word).real.clamp(min=_TINY)
            products = _dot(overlaps, word[..., None, :])
            gains = products.conj() * inverse[..., None]
            score = (squares(products) * inverse[..., None]).sum((-3, -2, -1))
            yield LayerWords(
                overlaps, gram, indices, word, gains, gains * kept[..., None, :], score
            )
            if layer + 1 < len(self.words):
                earlier.append((kept * inverse, dual))
                gram = gram - (dual.conj() * inverse)[..., None] * dual[..., None, :]

    def prepared(self) -> "Codebook":
        """This codebook, with what the search derives from the tables worked out."""
        _ = self._cell_columns, self._refinement_features, self._bit_places
        return self

    @cached_property
    def _cell_columns(self) -> Complexes:
        sizes = squares(self.cells.conj().mT @ self.cells).sum((1, 2), keepdim=True)
        scaled = self.cells.conj() * sizes.clamp(min=_TINY) ** -0.25
        return each_part(lambda part: part.permute(1, 2, 0).flatten(1), scaled)

    @cached_property
    def _refinement_features(self) -> list[Tensor]:
        return [entry_features(table) for table in self.refinements]

    @cached_property
    def _bit_places(self) -> tuple[Tensor, Tensor]:
        """For each bit its field, and its value there. The most significant comes first."""
        widths = enumerate(self.field_bits)
        pairs = [(field, 2**place) for field, bits in widths for place in reversed(range(bits))]
        fields, places = (
            torch.tensor(c, device=self.cells.real.device) for c in zip(*pairs, strict=True)
        )
        return fields, places


def in_slots(vectors: Complexes, span: int) -> Complexes:
    """Eigenvectors (users, layers, subbands, ports) in slots. Zeros fill the last one."""
    padding = (0, 0, 0, -vectors.shape[2] % span)
    return unflattened(each_part(lambda part: pad(part, padding), vectors), 2, (-1, span))


def total_score(layers: list[LayerWords]) -> Tensor:
    return sum((layer.score for layer in layers[1:]), layers[0].score)


def basis_terms(
    targets: Complexes, basis: Complexes, layers: list[LayerWords]
) -> tuple[Complexes, Complexes]:
    """The slope (..., ports, columns) and curvature (..., columns, columns) of the score in B.

    With the words and gains held, a change D of the basis adds 2·Re⟨slope, D⟩ − tr(D·curvature·Dᴴ).
    """
    weights = [layer.weights.flatten(-3, -2) for layer in layers]
    vectors = [targets[..., index, :, :, :].flatten(-3, -2) for index in range(len(layers))]
    pulls = [v.mT @ w.conj() for v, w in zip(vectors, weights, strict=True)]
    first, *later = (w.mT @ w.conj() for w in weights)
    curvature = sum(later, first)
    return sum(pulls[1:], pulls[0]) - basis @ curvature, curvature


def gain_features(targets: Complexes, basis: Complexes, layers: list[LayerWords]) -> Tensor:
    """Times `entry_features`, what each entry of a table of refinements adds to the score.

    They are the slope and curvature in a refinement, where each port has a curvature of its own.
    """
    slope, curvature = basis_terms(targets, basis, layers)
    slope, curvature = slope * basis.conj(), _outer(basis) * curvature[..., None, :, :]
    return torch.cat([parts_of(slope).flatten(-3), _packed(curvature).flatten(-2)], -1)


def unpacked_terms(features: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The slope and curvature in rows of `gain_features`, for a basis of `shape`."""
    slope, packed = features.tensor_split([2 * shape[0] * shape[1]], 1)
    slope, packed = slope.unflatten(1, (*shape, 2)), packed.unflatten(1, (*shape, -1))
    return torch.complex(*slope.unbind(-1)), torch.complex(
        packed + packed.mT, packed - packed.mT
    ) / 2


def entry_features(table: Complexes) -> Tensor:
    return torch.cat(
        [2 * parts_of(table).flatten(1), -_packed(_outer(table.conj())).flatten(1)], 1
    ).T


def _word_scores(
    overlaps: Complexes, gram: Complexes, word: Complexes | None, table: Complexes
) -> Tensor:
    """Each slot's sum of SGCS, if each entry of `table` were added to `word`."""
    products = overlaps @ table.mT
    norms = _packed(gram) @ _packed(_outer(table)).T
    if word is not None:
        dual = _dot(gram, word[..., None, :])[..., 0].conj()
        products = products + _dot(overlaps, word[..., None, :])
        norms = norms + 2 * (dual @ table.mT).real + _dot(dual, word).real
    # The floor keeps rounding from favouring a word that lies along an earlier layer.
    return squares(products).sum(-2) / (norms + 1e-5)


def _dot(first: Complexes, second: Complexes) -> Complexes:
    return (first * second).sum(-1)[..., None]


def _outer(rows: Complexes) -> Complexes:
    return rows[..., :, None] * rows.conj()[..., None, :]


def _packed(hermitian: Complexes) -> Tensor:
    """Real numbers whose dot product is the matrices' inner product.

    The real part is symmetric and the imaginary part antisymmetric, so their sum holds both.
    """
    return (hermitian.real + hermitian.imag).flatten(-2)
