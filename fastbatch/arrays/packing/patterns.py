"""Packings of a length histogram. A *bin* is a position in it: one length, and its rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbatch._core import RowTable
from fastbatch.arrays.types import Int64Array


class Capacity(NamedTuple):
    """The most that a pack holds."""

    tokens: int
    rows: int


class Patterns(NamedTuple):
    """`repeats[p]` packs each hold a row from every one of `bins[offsets[p]:offsets[p + 1]]`."""

    offsets: Int64Array
    bins: Int64Array
    repeats: Int64Array

    def packs(self) -> int:
        return int(self.repeats.sum())

    def select(self, chosen: Int64Array) -> Patterns:
        bins, offsets = RowTable((self.bins,), (self.offsets,), self.bins.dtype, ()).take(chosen)
        return Patterns(offsets, bins, self.repeats[chosen])

    def join(self, other: tuple[Int64Array, Int64Array, Int64Array]) -> Patterns:
        offsets, bins, repeats = other
        added = offsets[1:] + self.offsets[-1], bins, repeats
        return Patterns(*map(np.concatenate, zip(self, added)))


NO_PATTERNS = Patterns(np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0, np.int64))
