"""`pack` and `balance`: rows assigned to the fewest packs, or to batches of similar cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fastbatch._core import (
    Histogram,
    RowError,
    as_batches,
    as_int,
    as_int64,
    assign_to_cheapest,
    best_fit,
    costliest_first,
    even_out,
    expand_patterns,
    least_packs,
    length_range,
    measure_batches,
    next_fit,
    one_for_each,
    seed_key,
    shuffled_range,
    sort_by_length,
    sorted_order,
    subkey,
)
from fastbatch.arrays.arguments import as_flag, check_choice
from fastbatch.arrays.budgets import pack_under_budgets
from fastbatch.arrays.keys import Keys, by_key
from fastbatch.arrays.lengths import (
    UNLIMITED,
    as_limit,
    budgeted_columns,
    check_oversize,
    narrowed,
    oversize_error,
    rounded_up,
)
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.costs import as_costs, as_quadratic, attention_costs, batch_costs
from fastbatch.arrays.types import Array, Int64Array, Integers, Oversize

# The parts of a seed's key, which decide what a seed gives.
_TIES, _PACKS = range(2)


def pack(
    lengths: Integers | Sequence[Sequence[int]],
    max_tokens: int | Sequence[int],
    *,
    method: Literal["sequential", "best_fit", "optimal"] = "best_fit",
    max_rows: int | None = None,
    oversize: Oversize = "error",
    seed: int | None = None,
    epoch: int = 0,
    quadratic: float | None = None,
    ranks: int | None = None,
    row_multiple: int | Sequence[int] | None = None,
) -> Plan:
    """Puts rows end to end: each batch of the plan is a pack of at most `max_tokens` tokens.

    The plan's `lower_bound` is a proven lower bound on the number of packs, whatever the method.
    Its `costs` are the number of tokens in each pack, or with `quadratic` the total cost of the
    pack's rows.

    Args:
        lengths: Each row's length, or `(n, k)` for rows of several parts. Such a plan has no
            `widths`, and cannot be made with "optimal", `quadratic` or `ranks`.
        max_tokens: The most tokens in a pack. For `(n, k)` lengths it limits each column; give one
            value or `k` values.
        method: "sequential" fills one pack after another, in row order. "best_fit" takes the rows
            longest first, and puts each in the fullest pack that has room. "optimal" solves the
            cutting-stock problem within a fixed amount of work, and is never worse than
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
            `shard` brings packs of similar cost into one step. Use about 6 times the model's
            hidden size.
        ranks: Balances the packs for this many ranks. The rows are reassigned, longest first, each
            to the pack with the lowest cost that has room. The packs then have similar costs
            wherever the lengths allow, and their number is a multiple of `ranks` unless there are
            too few rows for that.
        row_multiple: Rounds each length up to a multiple of this, to match `flatten`'s option of
            the same name. Give one value or `k` values.

    With several budgets, "best_fit" keeps the better of two greedy plans, and `lower_bound` is that
    of the tightest column. `ranks` can take a few more packs than best fit.

    >>> plan = pack([5, 4, 3, 2, 2], 8)
    >>> plan.tolist(), plan.lower_bound
    ([[0, 2], [1, 3, 4]], 2)
    >>> pack([5, 4, 3, 2, 2], 8, method="sequential").tolist()
    [[0], [1, 2], [3, 4]]
    >>> pack([(5, 0), (3, 2), (3, 1), (4, 1)], (8, 2)).tolist()
    [[1, 0], [3, 2]]
    """
    columns = budgeted_columns(lengths, max_tokens)
    budgets = one_for_each(max_tokens, "max_tokens", len(columns))
    max_rows = as_limit(max_rows, "max_rows")
    check_choice(method, "method", ("sequential", "best_fit", "optimal"))
    check_oversize(oversize)
    key = seed_key(seed, epoch)
    if row_multiple is not None:
        columns = _slots_of(columns, row_multiple, budgets, oversize)
    if len(columns) > 1:
        _refuse_with_several(len(columns), method, quadratic, ranks)
        is_sequential, order = method == "sequential", np.arange(len(columns[0]))
        if key is not None:
            order = shuffled_range(len(order), key if is_sequential else subkey(key, _TIES))
        plan = pack_under_budgets(columns, order, budgets, max_rows, oversize, is_sequential)
        plan.shuffled = key is not None
        return plan if is_sequential else plan.shuffle(seed, epoch)
    (lengths,), (max_tokens,) = columns, budgets
    capacity = max_tokens, max_rows
    quadratic = None if quadratic is None else as_quadratic(quadratic)
    ranks = None if ranks is None else as_int(ranks, "ranks", 1)
    if ranks and method == "sequential":
        raise ValueError('ranks sorts the rows by length: use best fit, not method="sequential"')
    if method == "sequential":
        indices, in_order, dropped = _rows_in_order(lengths, max_tokens, oversize, key)
        offsets, costs, lower_bound = next_fit(in_order, capacity)
        widths = np.maximum(costs, max_tokens)
    else:
        rows, dropped = _rows_by_length(lengths, max_tokens, oversize, key)
        distinct, counts = rows.lengths, rows.counts()
        patterns: tuple[Array, Array, Array]
        if method == "optimal":
            from fastbatch.arrays.cutting_stock import fewest_packs

            patterns, lower_bound = fewest_packs(distinct, counts, max_tokens, max_rows)
        else:
            patterns = best_fit(distinct, counts, capacity)
            lower_bound = least_packs(distinct, counts, capacity)
        order, key = rows.order, None if key is None else subkey(key, _PACKS)
        packs = expand_patterns(distinct, counts, patterns, max_tokens, order, key)
        indices, offsets, widths, costs = packs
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
        plan = _rebalance(plan, rows.order, lengths, row_costs, capacity, ranks)
        plan = plan.shuffle(seed, epoch)
    plan = plan.with_costs(row_costs)
    if key is None and method != "sequential":  # the ranks take an unshuffled plan's packs in turn
        assert plan.costs is not None
        plan = plan._select(sorted_order(plan.costs, True, None))
        plan.lower_bound = lower_bound
    return plan


def _refuse_with_several(columns: int, method: str, quadratic: object, ranks: object) -> None:
    if method == "optimal":
        option = 'method="optimal"'
    elif quadratic is not None or ranks is not None:
        option = "ranks" if quadratic is None else "quadratic"
    else:
        return
    raise ValueError(f"{option} needs one length for each row, not {columns}; leave it out")


def _slots_of(
    columns: list[Array],
    row_multiple: int | Sequence[int],
    budgets: tuple[int, ...],
    oversize: Oversize,
) -> list[Array]:
    """The slots that the rows take. An error about a long row shows its own length."""
    rounded = []
    multiples = one_for_each(row_multiple, "row_multiple", len(columns))
    for column, multiple, budget in zip(columns, multiples, budgets):
        length_range(column)
        slots = rounded_up(column, multiple)
        if oversize == "error" and len(long := np.flatnonzero(slots > budget)):
            raise oversize_error(
                column, long, f"max_tokens={budget} holds with row_multiple={multiple}"
            )
        rounded.append(slots)
    return rounded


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
        ordered = narrowed(lengths, longest).take(order)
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


def _rebalance(
    plan: Plan, order: Array, lengths: Array, costs: Array, capacity: tuple[int, int], ranks: int
) -> Plan:
    """The plan's rows, which `order` has shortest first, in packs of similar cost.

    There are at least as many packs as before, and a multiple of `ranks` if there are enough rows.
    """
    rows = order[::-1].astype(np.int64)
    pack_of = np.empty(0, np.int64)
    if len(rows):
        ranks = min(ranks, len(rows))
        packs = -(-len(plan) // ranks) * ranks
        in_order = costs[rows].astype(np.float64, copy=False), lengths[rows].astype(np.int64)
        assigned = assign_to_cheapest(*in_order, capacity, packs, ranks)
        assert assigned is not None  # where a row does not fit, `ranks` more packs are added
        pack_of = _fill_empty_parts(*assigned)
    indices, offsets = as_batches(rows, pack_of, pack_of.max(initial=-1) + 1)
    max_tokens, _ = capacity
    return Plan._of(
        indices,
        offsets,
        widths=np.maximum(measure_batches(lengths, indices, offsets)[0], max_tokens),
        packed=True,
        dropped=plan.dropped,
        lower_bound=plan.lower_bound,
    )


def balance(
    costs: Sequence[float] | Array,
    parts: int,
    *,
    lengths: Integers | None = None,
    max_tokens: int | None = None,
    equal_rows: bool = False,
    together: Integers | None = None,
) -> Plan:
    """Splits the rows into exactly `parts` batches of similar cost.

    It is a fast heuristic that minimizes the largest cost. No batch is empty. `Plan.restore` puts
    the batches' outputs back in row order.

    Args:
        costs: What each row costs, such as its length or its length squared.
        parts: The number of batches, such as one for each rank.
        lengths: Each row's number of tokens, if that differs from its cost.
        max_tokens: The most tokens in a batch. Raises `ValueError` if no split within this limit is
            found.
        equal_rows: Gives every batch the same number of rows, which `parts` must divide.
        together: An integer key for each row. The rows of a key go into one batch.

    >>> plan = balance([8, 7, 6, 5, 4], 2)
    >>> plan.tolist(), plan.costs.tolist()
    ([[2, 3, 4], [0, 1]], [15, 15])
    """
    row_costs, parts = as_costs(costs, "costs"), as_int(parts, "parts", 1)
    rows, equal_rows = len(row_costs), as_flag(equal_rows, "equal_rows")
    if together is not None:
        keys = Keys.of(together, "together", rows)
        return _balance_groups(row_costs, parts, lengths, max_tokens, equal_rows, keys)
    _check_can_split(rows, "rows", parts, equal_rows)
    capacity = as_limit(max_tokens, "max_tokens"), rows // parts if equal_rows else rows

    row_tokens = _as_tokens(lengths, row_costs, max_tokens)
    order, in_order, tokens = costliest_first(row_costs, row_tokens)
    assigned = assign_to_cheapest(in_order, tokens, capacity, parts, 0)
    part_of = assigned[0] if assigned else _any_split(tokens, capacity, parts)
    even_out(in_order, tokens, capacity, parts, part_of)
    indices, offsets = as_batches(order, part_of, parts)
    return Plan._of(indices, offsets, costs=batch_costs(row_costs, indices, offsets))


def _balance_groups(
    costs: Array, parts: int, lengths: Any, max_tokens: int | None, equal_rows: bool, keys: Keys
) -> Plan:
    """`balance`, in which the rows of each key stand as one."""
    groups = Plan._of(*by_key(np.arange(len(costs)), keys.numbers))
    sizes = groups.sizes
    _check_can_split(len(groups), "groups", parts, equal_rows)
    if equal_rows and (other := int((sizes != sizes[0]).argmax())):
        raise ValueError(
            f"equal_rows needs groups of one size, but {keys.name(0)} has {sizes[0]} rows and "
            f"{keys.name(other)} has {sizes[other]}"
        )
    tokens = (
        None if lengths is None and max_tokens is None else _as_tokens(lengths, costs, UNLIMITED)
    )
    if tokens is not None:
        tokens = measure_batches(tokens, groups.indices, groups.offsets)[0]
    totals = np.bincount(keys.numbers, costs)
    try:
        plan = balance(totals, parts, lengths=tokens, max_tokens=max_tokens, equal_rows=equal_rows)
    except RowError as error:
        raise ValueError(f"the group of {keys.name(error.row)} {error.fault}") from None
    indices, starts = groups._batches().take(plan.indices)
    return Plan._of(indices, starts[plan.offsets], together=keys.numbers).with_costs(costs)


def _check_can_split(count: int, items: str, parts: int, equal_rows: bool) -> None:
    if count < parts or (equal_rows and count % parts):
        kind = "equal batches" if equal_rows else "batches that each have one"
        raise ValueError(f"{count} {items} cannot be split into parts={parts} {kind}")


def _as_tokens(lengths: Integers | None, costs: Array, max_tokens: int | None) -> Int64Array | None:
    """What each row counts against `max_tokens`, if anything."""
    if lengths is None and max_tokens is None:
        return None
    if lengths is None and costs.dtype.kind == "f":
        raise ValueError("max_tokens needs lengths, since the costs are not whole tokens")
    tokens = as_int64(costs if lengths is None else lengths, "lengths")
    if len(tokens) != len(costs):
        raise ValueError(f"there are {len(costs)} costs, but {len(tokens)} lengths")
    _, longest = length_range(tokens)
    if max_tokens is not None and longest > max_tokens:
        too_long, way_out = np.flatnonzero(tokens > max_tokens), "raise it, or split the rows first"
        raise oversize_error(tokens, too_long, f"max_tokens={max_tokens}", way_out)
    return tokens


def _any_split(tokens: Int64Array, capacity: tuple[int, int], parts: int) -> Int64Array:
    """Each row's part in a split that looks only at the tokens, for when the budget is tight."""
    part_of, order = np.empty(len(tokens), np.int64), sorted_order(tokens, True, None)
    in_order = tokens[order]
    if assigned := assign_to_cheapest(in_order.astype(float), in_order, capacity, parts, 0):
        part_of[order] = assigned[0]
        return part_of
    max_tokens, max_rows = capacity
    packs = pack(tokens, max_tokens, max_rows=max_rows)
    if len(packs) > parts:
        raise ValueError(
            f"no split of {sum(tokens.tolist()):,} tokens into {parts} batches of max_tokens="
            f"{max_tokens} was found; raise max_tokens, or parts (best fit takes {len(packs)})"
        )
    part_of[packs.indices] = np.repeat(np.arange(len(packs)), packs.sizes)
    return _fill_empty_parts(part_of, parts)


def _fill_empty_parts(part_of: Int64Array, parts: int) -> Int64Array:
    """Moves the cheapest rows that are not alone to the empty parts, which are the last."""
    used = int(part_of.max()) + 1
    if used < parts:
        firsts = np.unique(part_of, return_index=True)[1]
        moved = np.delete(np.arange(len(part_of)), firsts)[::-1][: parts - used]
        part_of[moved] = used + np.arange(len(moved))
    return part_of
