"""Rows dealt into parts of like cost, dearest first: what `balance` and `pack(ranks=)` share."""

from __future__ import annotations

import numpy as np

from fastbatch._core import deal_to_cheapest
from fastbatch.arrays.types import Array, Int64Array


def deal_into_steps(
    costs: Array, lengths: Int64Array, capacity: tuple[int, int], packs: int, ranks: int
) -> Int64Array:
    """Each row's pack, of at least `packs` and a multiple of `ranks`, if there are the rows."""
    if not len(costs):
        return np.empty(0, np.int64)
    ranks = min(ranks, len(costs))
    dealt = deal_to_cheapest(costs, lengths, capacity, -(-packs // ranks) * ranks, ranks)
    assert dealt is not None
    return fill_empty_parts(*dealt)


def fill_empty_parts(part_of: Int64Array, parts: int) -> Int64Array:
    """Moves the cheapest rows that are not alone to the empty parts, which are the last."""
    used = int(part_of.max()) + 1
    if used < parts:
        firsts = np.unique(part_of, return_index=True)[1]
        moved = np.delete(np.arange(len(part_of)), firsts)[::-1][: parts - used]
        part_of[moved] = used + np.arange(len(moved))
    return part_of
