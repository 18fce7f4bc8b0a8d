"""`bucket` and `bucket_boundaries`: batches of a few fixed widths."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastbatch._core import (
    as_int,
    as_int64,
    as_integers,
    batch_slots,
    cheapest_buckets,
    cut_buckets,
    find_buckets,
    seed_key,
    shuffle_batches,
    sort_by_length,
    subkey,
)
from fastbatch.arrays.lengths import UNLIMITED, as_limit, check_oversize, oversize_error
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.types import Array, Int64Array, Integers, Oversize

# The parts of a seed's key, which decide what a seed gives.
_TIES, _BATCHES = range(2)


def bucket_boundaries(lengths: Integers, num_buckets: int) -> Int64Array:
    """The bucket bounds that leave the least padding possible.

    The bounds ascend and are inclusive, and the last is the longest length. There are
    `num_buckets` of them, or one for each distinct length if that is fewer.

    >>> bucket_boundaries([1, 2, 2, 3, 9, 10], 2).tolist()
    [3, 10]
    """
    num_buckets = as_int(num_buckets, "num_buckets", 1)
    return best_bounds(as_integers(lengths, "lengths"), num_buckets, UNLIMITED)


def bucket(
    lengths: Integers,
    buckets: int | Integers,
    batch_size: int | None = None,
    *,
    max_tokens: int | None = None,
    oversize: Oversize = "error",
    seed: int | None = None,
    epoch: int = 0,
) -> Plan:
    """Draws each batch from one length bucket, for compilers that want few shapes.

    The plan's `widths` are the batches' bucket bounds. Only a bucket's last batch can have fewer
    rows than its others.

    Args:
        lengths: Each row's length.
        buckets: The buckets' inclusive upper bounds, in ascending order, or the number of buckets.
            Given a number, `bucket_boundaries` chooses the bounds from the rows that are within
            `max_tokens`.
        batch_size: The most rows in a batch.
        max_tokens: The limit on a batch's number of rows times its bucket's bound. A bound of 0
            counts as 1. Give this, `batch_size` or both.
        oversize: For a row past the last bound, or whose bound is past `max_tokens`: "error",
            "drop" to list it in `dropped`, or "alone" for a batch as wide as the row.
        seed: Shuffles each bucket's rows, and the batches. Without it the buckets come shortest
            first, each in row order.
        epoch: Gives another order for the same seed.

    >>> plan = bucket([3, 8, 1, 4, 7], [4, 8], max_tokens=8)
    >>> plan.tolist(), plan.widths.tolist()
    ([[0, 2], [3], [1], [4]], [4, 4, 8, 8])
    """
    lengths = as_integers(lengths, "lengths")
    if batch_size is None and max_tokens is None:
        raise ValueError("give batch_size, max_tokens or both")
    most_rows, budget = as_limit(batch_size, "batch_size"), as_limit(max_tokens, "max_tokens")
    check_oversize(oversize)
    key = seed_key(seed, epoch)
    is_count = is_bucket_count(buckets)
    if is_count:
        given = best_bounds(lengths, as_int(buckets, "buckets", 1), budget)
    else:
        given = _as_bounds(buckets)
    bounds = given[: given.searchsorted(budget, "right")]

    # The rows are sorted by bucket number. A shuffled plan is a copy of their order, so then the
    # order may have a smaller dtype.
    ties = None if key is None else subkey(key, _TIES)
    every = sort_by_length(find_buckets(lengths, bounds), ties, narrow=key is not None)
    kept = every.up_to(len(bounds) - 1)
    offsets, widths = cut_buckets(bounds[kept.lengths], kept.ends, most_rows, max_tokens or 0)

    order, dropped = kept.order, None
    if kept is not every:
        too_long = every.order[len(order) :].astype(np.int64)
        if oversize == "error":
            limit = f"max_tokens={budget}" if is_count else _describe_limit(given, bounds, budget)
            raise oversize_error(lengths, too_long, limit)
        if oversize == "drop":
            dropped = np.sort(too_long)
        else:
            offsets = np.concatenate([offsets, len(order) + 1 + np.arange(len(too_long))])
            widths = np.concatenate([widths, lengths[too_long].astype(np.int64)])
            order = every.order
    if key is not None:
        order, offsets, widths = shuffle_batches(order, offsets, widths, subkey(key, _BATCHES))
    costs = batch_slots(offsets, widths)
    return Plan._of(
        order, offsets, widths=widths, dropped=dropped, costs=costs, shuffled=key is not None
    )


def is_bucket_count(buckets: Any) -> bool:
    """Whether `buckets` says how many there are, rather than listing their bounds."""
    return not isinstance(buckets, (list, tuple, range)) and np.ndim(buckets) == 0


def _as_bounds(buckets: object) -> Int64Array:
    bounds = as_int64(buckets, "buckets")
    if len(bounds) and bounds[0] < 0:
        raise ValueError(f"buckets[0] must be at least 0, not {bounds[0]}")
    falls = bounds[1:] <= bounds[:-1]
    if np.count_nonzero(falls):
        at = int(falls.argmax()) + 1
        raise ValueError(
            f"buckets must ascend, but buckets[{at}] is {bounds[at]}, after {bounds[at - 1]}"
        )
    return bounds


def _describe_limit(given: Int64Array, usable: Int64Array, budget: int) -> str:
    within = f" within max_tokens={budget}" if len(usable) < len(given) else ""
    if len(usable):
        return f"{usable[-1]}, the last bucket bound{within}"
    return f"any bucket{within} holds, since there is none"


def best_bounds(lengths: Array, count: int, longest: int) -> Int64Array:
    """The best `count` bounds for the rows of up to `longest` tokens.

    The least padding is convex in the number of buckets, so some penalty for each bucket makes
    `count` the best number, and with a penalty the best cuts take one linear pass.
    """
    histogram = sort_by_length(lengths, None).up_to(longest)
    distinct, ends, bins = histogram.lengths, histogram.ends, len(histogram.lengths)
    if count >= bins:
        return distinct.copy()
    # At penalty `low` there are too many buckets, and at `high` not.
    low, many = 0, np.arange(bins + 1)
    high, few = int(distinct[-1]) * int(ends[-1]), np.array([0, bins])
    while len(few) - 1 < count and low < high:
        middle = min(max(math.isqrt((low + 1) * high), low), high - 1)
        cuts = cheapest_buckets(distinct, ends, middle)
        if len(cuts) - 1 > count:
            low, many = middle + 1, cuts
        else:
            high, few = middle, cuts
    return distinct[_splice(many, few, count)[1:] - 1]


def _splice(many: Int64Array, few: Int64Array, count: int) -> Int64Array:
    """Cuts for exactly `count` buckets, from two sets of cuts that are best at the same penalty.

    Where a bucket of `many` lies inside one of `few`, going over from one to the other costs
    nothing extra, by the quadrangle inequality.
    """
    extra = count + 1 - len(few)
    if not extra:
        return few
    crossing = int(np.argmax(many[extra + 1 : extra + len(few)] <= few[1:]))
    return np.concatenate([many[: crossing + extra + 1], few[crossing + 1 :]])
