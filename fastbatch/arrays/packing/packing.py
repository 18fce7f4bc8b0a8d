"""`pack`: rows laid end to end."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from fastbatch._core import (
    Histogram,
    as_batches,
    as_int,
    as_integers,
    best_fit,
    deal_rows,
    least_packs,
    length_range,
    measure_batches,
    next_fit,
    seed_key,
    shuffled_range,
    sort_by_length,
    sorted_order,
    subkey,
)
from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.lengths import as_limit, check_oversize, oversize_error
from fastbatch.arrays.packing.parts import deal_into_steps
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.costs import as_quadratic, attention_costs
from fastbatch.arrays.types import Array, Int64Array, Integers, Oversize

# The parts of a seed's key, which decide what a seed gives.
_TIES, _PACKS = range(2)


def pack(
    lengths: Integers,
    max_tokens: int,
    *,
    method: Literal["sequential", "best_fit", "optimal"] = "best_fit",
    max_rows: int | None = None,
    oversize: Oversize = "error",
    seed: int | None = None,
    epoch: int = 0,
    quadratic: float | None = None,
    ranks: int | None = None,
) -> Plan:
    """Puts rows end to end: each batch of the plan is a pack of at most `max_tokens` tokens.

    The plan's `lower_bound` is a proven least number of packs for its rows, whatever the method,
    and its `costs` are the tokens in each pack, or with `quadratic` what its rows cost.

    Args:
        lengths: Each row's length.
        max_tokens: The most that a pack's lengths may sum to.
        method: "sequential" fills one pack after another, in row order. "best_fit" takes the rows
            longest first, and puts each in the fullest pack that has room. "optimal" solves the
            cutting-stock programme within a fixed amount of work, and is never worse than
            "best_fit". It needs the `[optimal]` extra, and may change with a release or with the
            solver's version: save its plan to keep it.
        max_rows: The most rows in a pack. With it, "best_fit" can use more packs than "sequential":
            prefer "optimal".
        oversize: For a row longer than `max_tokens`: "error", "drop" to list it in `dropped`, or
            "alone" for a pack as wide as the row.
        seed: "sequential" takes the rows in the order of `permutation`. The other methods shuffle
            rows of equal length among the packs, and the packs.
        epoch: Gives another order for the same seed.
        quadratic: A row of length `L` costs `L + L**2 / quadratic`, as attention does, so that
            `shard` brings packs of like cost into one step. About 6 times the model's hidden size.
        ranks: Deals the rows anew, longest first, each to the cheapest pack that has room. The
            packs then cost alike wherever the lengths allow, and are a multiple of `ranks` unless
            there are too few rows for that.

    >>> plan = pack([5, 4, 3, 2, 2], 8)
    >>> plan.tolist(), plan.lower_bound
    ([[0, 2], [1, 3, 4]], 2)
    >>> pack([5, 4, 3, 2, 2], 8, method="sequential").tolist()
    [[0], [1, 2], [3, 4]]
    """
    lengths = as_integers(lengths, "lengths")
    max_tokens, max_rows = as_int(max_tokens, "max_tokens", 1), as_limit(max_rows, "max_rows")
    check_choice(method, "method", ("sequential", "best_fit", "optimal"))
    check_oversize(oversize)
    key = seed_key(seed, epoch)
    capacity = max_tokens, max_rows
    quadratic = None if quadratic is None else as_quadratic(quadratic)
    ranks = None if ranks is None else as_int(ranks, "ranks", 1)
    if ranks and method == "sequential":
        raise ValueError('ranks deals the rows by length: use best fit, not method="sequential"')
    if method == "sequential":
        indices, in_order, dropped = _rows_in_order(lengths, max_tokens, oversize, key)
        offsets, costs, lower_bound = next_fit(in_order, capacity)
        widths = np.maximum(costs, max_tokens)
    else:
        rows, dropped = _rows_by_length(lengths, max_tokens, oversize, key)
        distinct, counts = rows.lengths, rows.counts()
        patterns: tuple[Array, Array, Array]
        if method == "optimal":
            from fastbatch.arrays.packing.cutting_stock import fewest_packs

            patterns, lower_bound = fewest_packs(distinct, counts, max_tokens, max_rows)
        else:
            patterns = best_fit(distinct, counts, capacity)
            lower_bound = least_packs(distinct, counts, capacity)
        order, key = rows.order, None if key is None else subkey(key, _PACKS)
        dealt = deal_rows(distinct, counts, patterns, max_tokens, order, key)
        indices, offsets, widths, costs = dealt
    plan = Plan._of(
        indices,
        offsets,
        widths=widths,
        packed=True,
        dropped=dropped,
        lower_bound=lower_bound,
        costs=costs,
        shuffled=key is not None,
    )
    if quadratic is None and ranks is None:
        return plan
    row_costs = lengths if quadratic is None else attention_costs(lengths, quadratic)
    if ranks:
        plan = _deal_anew(plan, rows.order, lengths, row_costs, capacity, ranks).shuffle(
            seed, epoch
        )
    plan = plan.with_costs(row_costs)
    if key is None and method != "sequential":  # the ranks take an unshuffled plan's packs in turn
        assert plan.costs is not None
        plan = plan._select(sorted_order(plan.costs, True, None))
        plan.lower_bound = lower_bound
    return plan


def _deal_anew(
    plan: Plan, order: Array, lengths: Array, costs: Array, capacity: tuple[int, int], ranks: int
) -> Plan:
    """The plan's rows, which `order` has shortest first, in packs of like cost."""
    rows = order[::-1].astype(np.int64)
    in_order = costs[rows].astype(np.float64, copy=False), lengths[rows].astype(np.int64)
    pack_of = deal_into_steps(*in_order, capacity, len(plan), ranks)
    indices, offsets = as_batches(rows, pack_of, pack_of.max(initial=-1) + 1)
    max_tokens, _ = capacity
    widths = np.maximum(measure_batches(lengths, indices, offsets)[0], max_tokens)
    kept: dict[str, Any] = {"dropped": plan.dropped, "lower_bound": plan.lower_bound}
    return Plan._of(indices, offsets, widths=widths, packed=True, **kept)


def _rows_in_order(
    lengths: Array, max_tokens: int, oversize: Oversize, key: int | None
) -> tuple[Int64Array, Array, Int64Array | None]:
    """The rows to pack, their lengths, and the rows dropped."""
    _, longest = length_range(lengths)
    dropped = None
    if longest > max_tokens and oversize != "alone":
        dropped = np.flatnonzero(lengths > lengths.dtype.type(max_tokens))
        if oversize == "error":
            raise oversize_error(lengths, dropped, f"max_tokens={max_tokens}")
    if key is None:
        order, ordered = np.arange(len(lengths)), lengths
    else:
        order = shuffled_range(len(lengths), key)
        # Lengths of a small dtype are likelier to be in the cache when they are read at random.
        ordered = lengths.astype(np.min_scalar_type(longest), copy=False).take(order)
    if dropped is not None:
        kept = ordered <= ordered.dtype.type(max_tokens)
        order, ordered = order[kept], ordered[kept]
    return order, ordered, dropped


def _rows_by_length(
    lengths: Array, max_tokens: int, oversize: Oversize, key: int | None
) -> tuple[Histogram, Int64Array | None]:
    """The rows to pack, and the rows dropped."""
    every = sort_by_length(lengths, None if key is None else subkey(key, _TIES))
    kept = every if oversize == "alone" else every.up_to(max_tokens)
    if kept is every:
        return kept, None
    dropped = np.sort(every.order[len(kept.order) :]).astype(np.int64)
    if oversize == "error":
        raise oversize_error(lengths, dropped, f"max_tokens={max_tokens}")
    return kept, dropped
