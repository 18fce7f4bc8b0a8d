"""Planners that cut an order of rows into batches: `group` and `cluster`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fastbatch._core import (
    as_int,
    as_int64,
    cut_batches,
    jittered,
    length_range,
    one_for_each,
    seed_key,
    shuffle_batches,
    sort_rows,
    sorted_order,
    subkey,
)
from fastbatch.arrays.arguments import as_flag, check_number
from fastbatch.arrays.lengths import (
    budgeted_columns,
    check_oversize,
    oversize_error,
    rounded_up,
)
from fastbatch.arrays.order import MAX_ROWS, permutation
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.types import Array, Int64Array, Integers, Oversize

# The parts of a seed's key. These, and the two constants below, decide what a seed gives.
_TIES, _BATCHES, _JITTER = range(3)
# Jitter moves a length in steps of 1/16, so that short rows move too.
_JITTER_STEPS = 16
# Lengths below this leave room in a sort key for a second term.
_SMALL_LENGTH = 1 << 30


def group(
    indices: int | Integers,
    batch_size: int,
    *,
    drop_last: bool = False,
    seed: int | None = None,
    epoch: int = 0,
) -> Plan:
    """Cuts row numbers, or `0..n-1` for a count `n`, into batches of `batch_size`.

    The last batch may be short; `drop_last` lists its rows in `dropped` instead. With a seed, the
    rows come in the order of `permutation`.

    >>> group(5, 2).tolist()
    [[0, 1], [2, 3], [4]]
    >>> group([7, 8, 9], 2, drop_last=True).dropped.tolist()
    [9]
    """
    batch_size = as_int(batch_size, "batch_size", 1)
    if isinstance(indices, (int, np.integer)):
        order = permutation(as_int(indices, "indices", 0, MAX_ROWS), seed, epoch)
    else:
        rows = as_int64(indices, "indices")
        order = rows[permutation(len(rows), seed, epoch)]
    kept = len(order) - len(order) % batch_size if as_flag(drop_last, "drop_last") else len(order)
    batch_size = min(batch_size, kept or 1)
    offsets = np.arange(0, kept + batch_size, batch_size, dtype=np.int64)
    offsets[-1] = kept
    return Plan._of(order[:kept], offsets, dropped=order[kept:], shuffled=seed is not None)


def cluster(
    lengths: Integers | Sequence[Sequence[int]],
    batch_size: int | None = None,
    *,
    max_tokens: int | Sequence[int] | None = None,
    multiple_of: int = 1,
    width_multiple: int | Sequence[int] = 1,
    jitter: float = 0.0,
    oversize: Oversize = "error",
    seed: int | None = None,
    epoch: int = 0,
) -> Plan:
    """Batches rows of similar length: sorts them, shortest first, and cuts greedily.

    Args:
        lengths: One for each row, or `(n, k)` for rows of several parts. Those sort by their
            longest part, and then by the first part's length minus the last's.
        batch_size: The most rows in a batch. Give this, `max_tokens` or both.
        max_tokens: The limit on a batch's size after padding, which is its number of rows times its
            longest row. An empty row counts as 1. For `(n, k)` lengths it limits each column; give
            one value or `k` values.
        multiple_of: Rounds the number of rows in a batch down to a multiple of this, if at least
            that many fit.
        width_multiple: Rounds a batch's width up to a multiple of this before checking
            `max_tokens`. Use it with `pad`'s `multiple_of`. Give one value or `k` values.
        jitter: Sorts as if each length were off by up to this fraction, from 0 to 1, so that each
            epoch's batches are made of different rows. Needs a seed.
        oversize: For a row longer than `max_tokens`: "error", "drop" to list it in `dropped`, or
            "alone" to give it a batch of its own.
        seed: Shuffles rows of equal length, and the batches.
        epoch: Gives another order from the same seed.

    >>> cluster([2, 9, 2, 2], max_tokens=18).tolist()
    [[0, 2, 3], [1]]
    """
    columns = budgeted_columns(lengths, max_tokens)
    if batch_size is None and max_tokens is None:
        raise ValueError("give batch_size, max_tokens or both")
    max_rows = MAX_ROWS if batch_size is None else as_int(batch_size, "batch_size", 1)
    budgets = None if max_tokens is None else one_for_each(max_tokens, "max_tokens", len(columns))
    multiple_of = as_int(multiple_of, "multiple_of", 1)
    multiples = one_for_each(width_multiple, "width_multiple", len(columns))
    is_rounded = max(multiples) > 1
    check_oversize(oversize)
    key = seed_key(seed, epoch)
    if type(jitter) is not float or jitter:
        jitter = _as_jitter(jitter, key)

    refused = None if oversize == "alone" else budgets
    if refused is not None and is_rounded:
        refused = tuple(budget - budget % multiple for budget, multiple in zip(refused, multiples))
    if len(columns) == 1 and not jitter:
        order, in_order, ends, dropped = _sort_by_length(columns[0], refused, key)
    else:
        order, in_order, ends, dropped = _sort_by_keys(columns, refused, jitter, key)
    if dropped is not None and oversize == "error":
        shown = columns[0] if len(columns) == 1 else np.stack(columns, axis=1)
        rounded = f" holds at a width that is a multiple of {width_multiple}" * is_rounded
        raise oversize_error(shown, dropped, f"max_tokens={max_tokens}{rounded}")

    if is_rounded:
        in_order = rounded_up(in_order.reshape(-1, len(columns)), multiples).reshape(-1)
    offsets, costs = cut_batches(in_order, ends, len(columns), max_rows, multiple_of, budgets)
    del in_order  # it can be as large as the plan, which the shuffle is about to copy
    if key is not None:
        order, offsets, costs = shuffle_batches(order, offsets, costs, subkey(key, _BATCHES))
    return Plan._of(order, offsets, dropped=dropped, costs=costs, shuffled=key is not None)


def _as_jitter(jitter: float, key: int | None) -> float:
    check_number(jitter, "jitter")
    if not 0 <= jitter <= 1:
        raise ValueError("jitter must be a share of the length, from 0 to 1, such as 0.1")
    if jitter and key is None:
        raise ValueError("jitter is random, so it needs a seed")
    return float(jitter)


# (order, lengths in that order, ends, dropped). With `ends`, each run of equal lengths has one
# length, and stops at its end. `dropped` is the rows over budget, if any, which the order leaves
# out. It is unpacked at once, and a NamedTuple would slow a small call.
_Ordered = tuple[Array, Int64Array, "Int64Array | None", "Int64Array | None"]


def _sort_by_length(lengths: Array, budgets: tuple[int, ...] | None, key: int | None) -> _Ordered:
    # A shuffled plan is a copy of the order, so then the order may have a smaller dtype.
    rows = sort_rows(lengths, None if key is None else subkey(key, _TIES), key is not None)
    order, in_order, ends = rows.order, rows.lengths, rows.ends
    if budgets is None or not len(order) or in_order.item(-1) <= budgets[0]:
        return order, in_order, ends, None
    runs = kept = int(np.searchsorted(in_order, budgets[0], side="right"))
    if ends is not None:
        kept, ends = int(ends[runs - 1]) if runs else 0, ends[:runs]
    return order[:kept], in_order[:runs], ends, np.sort(order[kept:]).astype(np.int64)


def _sort_by_keys(
    columns: list[Array], budgets: tuple[int, ...] | None, jitter: float, key: int | None
) -> _Ordered:
    most = max(length_range(column)[1] for column in columns)
    columns = [column.astype(np.int64, copy=False) for column in columns]
    keys: Array = functools.reduce(np.maximum, columns)
    if jitter and key is not None:
        steps = _JITTER_STEPS if len(columns) == 1 and most < _SMALL_LENGTH else 1
        keys = jittered(keys, steps, jitter, subkey(key, _JITTER))
    if len(columns) > 1 and most < _SMALL_LENGTH:
        keys = keys * (2 * most + 1) + (columns[0] - columns[-1] + most)
    order = sorted_order(keys, False, None if key is None else subkey(key, _TIES))
    del keys

    in_order = np.stack([column[order] for column in columns], axis=1)
    dropped = None
    if budgets is not None and most > min(budgets):
        too_long = np.any(in_order > budgets, axis=1)
        if too_long.any():
            dropped = np.sort(order[too_long])
            order, in_order = order[~too_long], in_order[~too_long]
    return order, in_order.reshape(-1), None, dropped
