"""`pack` for rows of several lengths, each under a budget of its own."""

from __future__ import annotations

import numpy as np

from fastbatch._core import (
    fill_in_order,
    fill_largest_first,
    least_packs,
    measure_batches,
    sort_by_length,
    sorted_order,
)
from fastbatch.arrays.lengths import UNLIMITED
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.types import Int64Array


def pack_under_budgets(
    lengths: Int64Array, order: Int64Array, budgets: Int64Array, max_rows: int, in_order: bool
) -> Plan:
    """The packs of the rows `order`, of `(n, k)` lengths. A row over a budget is alone.

    With `in_order` they are filled in that order, which otherwise only breaks ties.
    """
    ordered = lengths.take(order, axis=0)
    is_alone = over_budget(ordered, budgets)
    alone, fitting = order[is_alone], ordered.compress(~is_alone, axis=0)
    least = max(map(_least_packs, fitting.T, budgets, [max_rows] * len(budgets)))
    if in_order:
        indices, offsets = order, fill_in_order(ordered, budgets, max_rows)
    else:
        positions, offsets = _fewest_packs(fitting, budgets, max_rows, least)
        indices = np.concatenate([alone, order[~is_alone][positions]])
        offsets = np.concatenate([np.arange(len(alone)), offsets + len(alone)])
    # Only costs near 2**63 are changed by the limit, which keeps their sum from wrapping around.
    limit = UNLIMITED // len(budgets)
    tokens = [measure_batches(column.copy(), indices, offsets)[0] for column in lengths.T]
    costs = np.minimum(tokens, limit).sum(axis=0)
    return Plan._of(indices, offsets, packed=True, lower_bound=least + len(alone), costs=costs)


def over_budget(lengths: Int64Array, budgets: Int64Array) -> np.typing.NDArray[np.bool_]:
    """Whether each row passes any of the budgets."""
    return np.asarray(np.any([each > budget for each, budget in zip(lengths.T, budgets)], axis=0))


def _least_packs(lengths: Int64Array, budget: int, max_rows: int) -> int:
    rows = sort_by_length(lengths.copy(), None)
    return least_packs(rows.lengths, rows.counts(), (int(budget), max_rows))


def _fewest_packs(
    lengths: Int64Array, budgets: Int64Array, max_rows: int, least: int
) -> tuple[Int64Array, Int64Array]:
    """The indices and offsets of the better of two heuristics, since each wins on some data."""
    order = np.arange(len(lengths))
    for column in lengths.T[::-1]:
        order = order[sorted_order(column[order], True, None)]
    ordered = lengths.take(order, axis=0)
    is_new_kind = np.arange(len(order)) == 0
    for column in ordered.T:
        is_new_kind[1:] |= column[1:] != column[:-1]
    firsts = np.flatnonzero(is_new_kind)
    kinds, counts = ordered.take(firsts, axis=0), np.diff(firsts, append=len(order))
    chosen, offsets = fill_largest_first(kinds, counts, budgets, max_rows, True)
    if len(offsets) - 1 > least:
        other = fill_largest_first(kinds, counts, budgets, max_rows, False)
        if len(other[1]) < len(offsets):
            chosen, offsets = other
    indices = np.empty_like(order)
    indices[sorted_order(chosen, False, None)] = order
    return indices, offsets
