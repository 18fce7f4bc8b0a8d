"""`pack` for rows of several lengths, each under a budget of its own."""

from __future__ import annotations

import numpy as np

from fastbatch._core import (
    fill_in_order,
    fill_largest_first,
    least_packs,
    length_range,
    measure_batches,
    sort_by_length,
    sorted_order,
)
from fastbatch.arrays.lengths import UNLIMITED, oversize_error
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.types import Array, Int64Array, Oversize


def pack_under_budgets(
    columns: list[Array],
    order: Int64Array,
    max_tokens: tuple[int, ...],
    max_rows: int,
    oversize: Oversize,
    in_order: bool,
) -> Plan:
    """The packs of rows that have a length in each of `columns`.

    With `in_order` they are filled in that `order` of all rows, which otherwise only breaks ties.
    """
    is_over = np.zeros(len(order), bool)
    for column, budget in zip(columns, max_tokens):
        if length_range(column)[1] > budget:
            is_over |= column > column.dtype.type(budget)
    lengths = np.stack([column.astype(np.int64, copy=False) for column in columns], axis=1)
    over, fitting = order[is_over[order]], order[~is_over[order]]
    if len(over) and oversize == "error":
        raise oversize_error(lengths, over, f"max_tokens={list(max_tokens)}")
    alone, dropped = (over, None) if oversize == "alone" else (over[:0], np.sort(over))

    budgets, fitting_lengths = np.array(max_tokens, np.int64), lengths.take(fitting, axis=0)
    least = max(map(_least_packs, fitting_lengths.T, budgets, [max_rows] * len(budgets)))
    if in_order:
        indices = order if len(alone) else fitting
        offsets = fill_in_order(lengths.take(indices, axis=0), budgets, max_rows)
    else:
        positions, offsets = _fewest_packs(fitting_lengths, budgets, max_rows, least)
        indices = np.concatenate([alone, fitting[positions]])
        offsets = np.concatenate([np.arange(len(alone)), offsets + len(alone)])
    # Only costs near 2**63 are changed by the limit, which keeps their sum from wrapping around.
    tokens = [measure_batches(column, indices, offsets)[0] for column in columns]
    costs = np.minimum(tokens, UNLIMITED // len(budgets)).sum(axis=0)
    return Plan._of(
        indices, offsets, packed=True, dropped=dropped, lower_bound=least + len(alone), costs=costs
    )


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
