"""Lloyd's algorithm for a `Codebook`: users choose entries, and entries move to suit their users.

For a unit eigenvector v and a precoder w, 1 − SGCS is the least of ‖v − g·w‖² over the gain g. So
with the choices and gains held, each table's best entries solve a small least-squares problem.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from jaxtyping import Bool, Complex
from torch import Tensor

from chanforge.progress import track
from chanforge.tasks.feedback.allocation import Allocation, Preference
from chanforge.tasks.feedback.codebook import (
    Codebook,
    basis_terms,
    entry_features,
    gain_features,
    in_slots,
    total_score,
    unpacked_terms,
)
from chanforge.tasks.real_pairs import squares, unit_rows

Eigenvectors = Complex[Tensor, "users layers subbands ports"]

# Few users are repeated, as each row starts its refinements from another cell: up to 4,096 rows, or
# more where they are small.
MOST_REPEATS, _FEWEST_ROWS, _FEWEST_ENTRIES = 32, 4096, 2**19
# Among generated rows, the measured ones are repeated up to this share: only they are sure to show
# what the generator gets wrong.
MEASURED_SHARE = 0.15
# An entry stays where it was as firmly as this many users would hold it.
_HOLD, _FINE_TUNING_HOLD = 0.3, 20.0
_TRIAL_USERS, _TRIAL_ROWS, _TRIAL_ROUNDS = 1536, 1024, 3
# From the default, each of these is followed for as long as it helps.
_TRIALS: list[tuple[str, tuple[Any, ...]]] = [
    ("share", (0.65, 0.8)),
    ("share", (0.25, 0.1, 0.0)),
    ("extra_columns", (-1, -2)),
    ("extra_columns", (1, 2, 4)),
    ("span", (2, 4, 8)),
]
# A user has shaped its own best entry, and would leave less to refine than a new user does. So it
# passes on to the next table with one of its few best, at random.
_RIVALS = 4
_BLOCK_ENTRIES = 2**17


def learn(
    vectors: Eigenvectors,
    measured: Bool[Tensor, " users"],
    payload: int,
    rounds: int,
    random: torch.Generator,
) -> Codebook:
    preference = _best_preference(vectors, payload, min(rounds, _TRIAL_ROUNDS), random)
    rows = _repeated(measured, max(_FEWEST_ROWS, _FEWEST_ENTRIES // max(32, vectors[0].numel())))
    allocation = preference.allocation(payload, vectors.shape[1:], len(vectors), len(rows))
    return _Lloyd(in_slots(vectors, allocation.span), rows, rounds, random).start(
        allocation, vectors.shape[2]
    )


def fine_tune(
    codebook: Codebook,
    vectors: Eigenvectors,
    measured: Bool[Tensor, " users"],
    rounds: int,
    random: torch.Generator,
) -> Codebook:
    """Entries that few of the new users choose stay close to what they were."""
    targets = in_slots(vectors, codebook.span)
    return _Lloyd(targets, _repeated(measured, 0), rounds, random, codebook).improve(codebook)


def in_blocks(function: Callable[..., Any], *arguments: Tensor) -> Any:
    """`function` of a few users at a time, whose intermediate values then fit the cache."""
    size = max(16, _BLOCK_ENTRIES // arguments[0][0].numel())
    results = [function(*block) for block in zip(*(a.split(size) for a in arguments), strict=True)]
    if isinstance(results[0], Tensor):
        return torch.cat(results)
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def _best_preference(
    vectors: Eigenvectors, payload: int, rounds: int, random: torch.Generator
) -> Preference:
    """Small codebooks are tried on held-out users, changing one preference at a time."""
    some = vectors[_shuffled(len(vectors), random)[:_TRIAL_USERS]]
    held_out, seen = some.tensor_split([len(some) // 3])
    rows = _repeated(torch.ones(len(seen), dtype=torch.bool, device=seen.device), _TRIAL_ROWS)

    def allocation_of(preference: Preference) -> Allocation:
        return preference.allocation(payload, vectors.shape[1:], len(seen), len(rows))

    @cache
    def score(allocation: Allocation) -> float:
        lloyd = _Lloyd(in_slots(seen, allocation.span), rows, rounds, random)
        codebook = lloyd.start(allocation, vectors.shape[2])
        bits = in_blocks(codebook.encode, in_slots(held_out, allocation.span))
        rebuilt = codebook.decode(bits)
        return float(squares(torch.linalg.vecdot(rebuilt, held_out)).mean())

    best = Preference()
    for name, values in track(_TRIALS, "Dividing the bits"):
        if getattr(best, name) != getattr(Preference, name):
            continue
        for value in values:
            rival = replace(best, **{name: value})
            if (theirs := allocation_of(rival)) != (ours := allocation_of(best)):
                if score(theirs) <= score(ours):
                    break
                best = rival
    return best


def _repeated(measured: Bool[Tensor, " users"], fewest: int) -> Tensor:
    """The user of each training row."""
    real, generated = int(measured.sum()), int((~measured).sum())
    repeats = max(1, round(MEASURED_SHARE * generated / max(1, real)))
    rows = torch.repeat_interleave(torch.where(measured, repeats, 1))
    return rows.repeat(min(MOST_REPEATS, max(1, -(-fewest // len(rows)))))


def _totals(terms: Tensor, entries: Tensor, count: int) -> Tensor:
    return terms.new_zeros(count, *terms.shape[1:]).index_add_(0, entries, terms)


def _shuffled(count: int, random: torch.Generator) -> Tensor:
    return torch.randperm(count, generator=random, device=random.device)


@dataclass(frozen=True)
class _Lloyd:
    """
    Attributes:
        targets: (users, layers, slots, span, ports).
        rows: the user of each training row.
        saved: when fine-tuning, the codebook to stay close to.
    """

    targets: Tensor
    rows: Tensor
    rounds: int
    random: torch.Generator
    saved: Codebook | None = None

    def start(self, allocation: Allocation, subbands: int) -> Codebook:
        shape = self.targets.shape[-1], allocation.columns
        words = tuple(
            tuple(self._first_words(bits, shape[1], layer, stage) for stage, bits in enumerate(own))
            for layer, own in enumerate(allocation.words)
        )
        cells = self._noise(2**allocation.cell, *shape)
        refinements = tuple(cells.new_zeros(2**bits, *shape) for bits in allocation.refinements)
        codebook = Codebook(cells, refinements, words, subbands, allocation.span)
        return self.improve(self._first_cells(codebook))

    def improve(self, codebook: Codebook) -> Codebook:
        """Cells and words together, then each table of refinements on what is left, then words."""
        sketches, counts = self._sketches(), torch.bincount(self.rows).float()
        for step in range(self.rounds):
            if step % 2 == 0:
                cells = self._ranked_cells(codebook, sketches)[:, 0]
            codebook = self._better_cells(codebook, cells, counts)
            codebook = self._better_words(codebook, self.targets, codebook.cells[cells], counts)
        if not codebook.refinements:
            return codebook

        rivals = self._ranked_cells(codebook, sketches)[self.rows, 1 - _RIVALS :]
        targets, bases = self.targets[self.rows], codebook.cells[self._any_of(rivals)]
        refinements = []
        for table in codebook.refinements:
            table, entries = self._better_refinements(codebook, table, targets, bases)
            bases = bases + bases * table[entries]
            refinements.append(table)
        codebook = replace(codebook, refinements=tuple(refinements))
        for _ in range(self.rounds // 3):
            codebook = self._better_words(codebook, targets, bases, torch.ones_like(self.rows))
        return codebook

    def _sketches(self) -> Tensor:
        """A few vectors for each user with nearly the covariance of all its eigenvectors."""
        vectors = self.targets.flatten(1, 3)
        if vectors.shape[1] <= (count := self.targets.shape[1] + 2):
            return vectors
        mixtures = self._noise(count, vectors.shape[1]) @ vectors
        return torch.linalg.qr(vectors @ mixtures.mH).Q.mH @ vectors

    def _first_words(self, bits: int, columns: int, layer: int, stage: int) -> Tensor:
        words = unit_rows(self._noise(2**bits, columns))
        if stage == 0:
            words[:columns] = torch.eye(columns).roll(-layer, 0)[: len(words)]
        return words * 0.3**stage

    def _first_cells(self, codebook: Codebook) -> Codebook:
        """k-means on the users' covariances: a cell's columns are its scaled eigenvectors."""
        sketches, count = self._sketches(), len(codebook.cells)
        cells = torch.arange(count, device=self.rows.device)
        members = sketches[
            _shuffled(max(count, len(sketches)), self.random)[:count] % len(sketches)
        ]
        for step in range(3):
            if step:
                members, cells = sketches, in_blocks(codebook.similarity, sketches).argmax(1)
            directions = torch.linalg.qr(codebook.cells).Q
            for _ in range(2):
                pulled = members.mT @ (members.conj() @ directions[cells])
                pulled = (1e-3 * directions).index_add(0, cells, pulled)
                directions, powers, _ = torch.linalg.svd(pulled, full_matrices=False)
            scales = (powers / powers[:, :1] + 0.003).sqrt()
            codebook = replace(codebook, cells=directions * scales[:, None])
        return codebook

    def _ranked_cells(self, codebook: Codebook, sketches: Tensor) -> Tensor:
        def ranked(targets: Tensor, sketches: Tensor) -> Tensor:
            cells = codebook.similarity(sketches).topk(min(_RIVALS, len(codebook.cells))).indices
            layers = list(codebook.choose_words(targets[:, None], codebook.cells[cells]))
            return cells.gather(1, total_score(layers).argsort(1, descending=True))

        return in_blocks(ranked, self.targets, sketches)

    def _better_cells(self, codebook: Codebook, cells: Tensor, counts: Tensor) -> Codebook:
        def terms(targets: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
            bases = codebook.cells[cells]
            return basis_terms(targets, bases, list(codebook.choose_words(targets, bases)))

        slope, curvature = (
            t * counts[:, None, None] for t in in_blocks(terms, self.targets, cells)
        )
        anchor = (self.saved or codebook).cells
        moved = self._moved(codebook.cells, anchor, cells, slope, curvature[:, None])
        return replace(codebook, cells=moved)

    def _better_words(
        self, codebook: Codebook, targets: Tensor, bases: Tensor, counts: Tensor
    ) -> Codebook:
        def choices(targets: Tensor, bases: Tensor) -> list[Tensor]:
            terms = []
            for layer in codebook.choose_words(targets, bases):
                pull = (layer.gains * layer.overlaps).sum(2).conj()
                curvature = squares(layer.gains).sum(2)[..., None] * layer.gram.conj()
                terms += [pull, curvature, layer.word, torch.stack(layer.indices, -1)]
            return terms

        terms, words = iter(in_blocks(choices, targets, bases)), []
        for tables, anchors in zip(codebook.words, (self.saved or codebook).words, strict=True):
            pull = (next(terms) * counts[:, None, None]).flatten(0, 1)
            curvature = (next(terms) * counts[:, None, None, None]).flatten(0, 1)
            word, indices, moved = next(terms).flatten(0, 1), next(terms).flatten(0, 1).T, []
            for table, anchor, entries in zip(tables, anchors, indices, strict=True):
                slope = pull - (word[..., None] * curvature).sum(1)
                moved.append(self._moved(table, anchor, entries, slope, curvature))
                word = word + (moved[-1] - table)[entries]
            words.append(tuple(moved))
        return replace(codebook, words=tuple(words))

    def _better_refinements(
        self, codebook: Codebook, table: Tensor, targets: Tensor, bases: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The table, and each row's entry in it. Entry 0 stays zero, so no user can lose."""

        def features_of(targets: Tensor, bases: Tensor) -> Tensor:
            return gain_features(targets, bases, list(codebook.choose_words(targets, bases)))

        features, saved = in_blocks(features_of, targets, bases), table

        def moved(entries: Tensor, features: Tensor) -> Tensor:
            totals = unpacked_terms(_totals(features, entries, len(table)), table.shape[1:])
            return self._solved(table if self.saved is None else saved, *totals, len(features))

        def choices(count: int = 1) -> Tensor:
            table[0] = 0
            columns, count = entry_features(table), min(count, len(table))
            return in_blocks(lambda block: (block @ columns).topk(count).indices, features)

        if self.saved is None:
            seeds = features[_shuffled(len(features), self.random)[: len(table)]]
            table = moved(torch.arange(len(seeds), device=seeds.device), seeds)
            # Repeated rows would give entries that are alike, of which only one is ever chosen.
            table = table + 0.05 * table.abs().mean() * self._noise(*table.shape)
        for _ in range(self.rounds // 2 + 1):
            table = moved(choices()[:, 0], features)
        return table, self._any_of(choices(_RIVALS - 1))

    def _moved(
        self, table: Tensor, anchor: Tensor, entries: Tensor, slope: Tensor, curvature: Tensor
    ) -> Tensor:
        """The least-squares entries, from each row's terms about the entry that it chose."""
        totals = [_totals(term, entries, len(table)) for term in (slope, curvature)]
        return table + self._solved(anchor - table, totals[0], totals[1], len(entries))

    def _solved(self, anchor: Tensor, slope: Tensor, curvature: Tensor, rows: int) -> Tensor:
        """The step that the sums of `rows` terms ask for, pulled towards `anchor`."""
        diagonal = curvature.diagonal(0, -2, -1)
        one_user = (diagonal.real.mean() * len(curvature) / rows).clamp(min=1e-12)
        hold = one_user * (_HOLD if self.saved is None else _FINE_TUNING_HOLD)
        diagonal += hold
        return ((slope + hold * anchor)[..., None] * torch.linalg.inv(curvature)).sum(-2)

    def _any_of(self, rivals: Tensor) -> Tensor:
        order = torch.rand(rivals.shape, generator=self.random, device=self.random.device)
        return rivals.gather(1, order.argmax(1, keepdim=True))[:, 0]

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(
            shape, dtype=torch.complex64, generator=self.random, device=self.random.device
        )
