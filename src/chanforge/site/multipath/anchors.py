"""Anchors: a grid of places at which the encoder runs, once each and only when first needed."""

import math
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from chanforge.site.multipath.encoder import Candidates, Encoder
from chanforge.site.multipath.features import PATH_NEIGHBOURS, Surroundings

_PER_USER = 32
# An anchor takes 14 kB. A site gets at most the first number, and memory holds the second.
_MOST, _KEPT = 16_384, 24_576
# Floors are further apart than this.
_LAYER_M = 1.0
_AT_ONCE = 128
# Cells are numbered with this many bits on each axis.
_BITS = 21
# Along a route, one anchor takes over from another within this share of the step between them.
_HANDOVER = 0.2


class Encoded(NamedTuple):
    """What is known of some places: `Candidates`, and the measured users nearest to each."""

    candidates: Candidates
    neighbours: Int[Tensor, "places neighbours"]


class Visits(NamedTuple):
    """The anchors that users take their paths from, sorted by user. A user's weights sum to one."""

    users: Int[np.ndarray, " visits"]
    cells: Int[np.ndarray, "visits 3"]
    weights: Float[np.ndarray, " visits"]


class Anchors:
    """Safe for threads. What it gives doesn't depend on what it was asked before."""

    def __init__(self, surroundings: Surroundings, encoder: Encoder) -> None:
        self._surroundings, self._encoder = surroundings, encoder
        campaign = surroundings.campaign
        pitch = campaign.spacing_m / math.sqrt(min(_PER_USER, _MOST / len(campaign)))
        self.steps = np.array([pitch, pitch, min(pitch, _LAYER_M)])
        self._origin = campaign.offsets.median(0).values.double().numpy()
        self._lock = Lock()
        self._keys, self._slots = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._tables: list[Tensor] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Anchors, (self._surroundings, self._encoder)

    def nearest(self, offsets: Float[np.ndarray, "users 3"]) -> Int[np.ndarray, "users 3"]:
        return np.rint(self._in_steps(offsets)).astype(np.int64)

    def visits(self, offsets: Float[np.ndarray, "users 3"]) -> Visits:
        """One anchor for most users. Near the border of its cell, those beyond it fade in."""
        cells = self.nearest(offsets)
        aside = self._in_steps(offsets) - cells
        beyond = np.sin(math.pi / 2 * ((np.abs(aside) - 0.5) / _HANDOVER + 0.5).clip(0, 1)) ** 2
        corners = np.indices((2, 2, 2)).reshape(3, -1).T
        weights = np.where(corners, beyond[:, None], 1 - beyond[:, None]).prod(2)
        users, corner = np.nonzero(weights > 1e-8)
        across = np.sign(aside[users]).astype(np.int64) * corners[corner]
        return Visits(users, cells[users] + across, weights[users, corner].astype(np.float32))

    def places(self, cells: Int[np.ndarray, "cells 3"]) -> Float[np.ndarray, "cells 3"]:
        return self._origin + cells * self.steps

    def encoded(self, cells: Int[np.ndarray, "cells 3"]) -> tuple[Encoded, Int[Tensor, " cells"]]:
        """A table of anchors, and the row of each of `cells` in it."""
        keys = cell_keys(cells)
        with self._lock:
            is_new = ~self._holds(keys)
            new, first = np.unique(keys[is_new], return_index=True)
            if len(new):
                missing = cells[is_new][first]
                if not self._tables or len(self._keys) + len(new) > len(self._tables[0]):
                    # Other threads may still be reading the full tables, so new ones are made.
                    self._keys, self._slots, self._tables = self._keys[:0], self._slots[:0], []
                    new, first = np.unique(keys, return_index=True)
                    missing = cells[first]
                self._add(new, missing)
            slots, (*laws, neighbours) = self._slots[self._keys.searchsorted(keys)], self._tables
        return Encoded(Candidates(*laws), neighbours), torch.from_numpy(slots).to(neighbours.device)

    def exactly(
        self, offsets: Float[np.ndarray, "users 3"], skipped: int
    ) -> tuple[Encoded, Tensor]:
        """As `encoded`, but at the very places, and without their `skipped` nearest users."""
        places, rows = np.unique(offsets, axis=0, return_inverse=True)
        runs = (places[start : start + _AT_ONCE] for start in range(0, len(places), _AT_ONCE))
        *laws, neighbours = map(
            torch.cat, zip(*(self._encode(r, skipped) for r in runs), strict=True)
        )
        return Encoded(Candidates(*laws), neighbours), torch.from_numpy(rows).to(neighbours.device)

    def _in_steps(self, offsets: np.ndarray) -> np.ndarray:
        limit = 2 ** (_BITS - 1) - 2
        return ((offsets - self._origin) / self.steps).clip(-limit, limit)

    def _holds(self, keys: np.ndarray) -> np.ndarray:
        if not len(self._keys):
            return np.zeros(len(keys), bool)
        return self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys

    def _add(self, keys: np.ndarray, cells: np.ndarray) -> None:
        slots = len(self._keys) + np.arange(len(keys))
        for start in range(0, len(cells), _AT_ONCE):
            parts = self._encode(self.places(cells[start : start + _AT_ONCE]), 0)
            size = max(_KEPT, len(cells))
            self._tables = self._tables or [p.new_empty(size, *p.shape[1:]) for p in parts]
            for table, part in zip(self._tables, parts, strict=True):
                table[slots[start] : slots[start] + len(part)] = part
        keys, slots = np.append(self._keys, keys), np.append(self._slots, slots)
        order = keys.argsort(kind="stable")
        self._keys, self._slots = keys[order], slots[order]

    def _encode(self, offsets: np.ndarray, skipped: int) -> tuple[Tensor, ...]:
        places, device = torch.from_numpy(offsets).float(), next(self._encoder.parameters()).device
        features = self._surroundings.at(places, skipped)
        near = self._surroundings.campaign.nearest_heard(places, PATH_NEIGHBOURS, skipped)
        return *self._encoder(features.to(device)), near.to(device)


def cell_keys(cells: Int[np.ndarray, "cells 3"]) -> Int[np.ndarray, " cells"]:
    return (cells[:, 0] << 2 * _BITS) + (cells[:, 1] << _BITS) + cells[:, 2]
