"""Packing and bucketing, one row at a time and by trying everything."""

import functools
import hashlib
import itertools
import math

import numpy as np


def next_fit(lengths, order, max_tokens, max_rows=None):
    packs = []
    for row in order:
        if packs and fits(lengths, [*packs[-1], row], max_tokens, max_rows):
            packs[-1].append(row)
        else:
            packs.append([row])
    return packs


def best_fit(lengths, max_tokens):
    """The tokens in each pack, ascending. Unlike the rows, they do not depend on how ties fall."""
    loads = []
    for length in sorted(lengths, reverse=True):
        roomy = [load for load in loads if load + length <= max_tokens]
        if roomy:
            loads[loads.index(max(roomy))] += length
        else:
            loads.append(length)
    return sorted(loads)


def fits(lengths, rows, max_tokens, max_rows):
    return sum(lengths[row] for row in rows) <= max_tokens and len(rows) <= (max_rows or math.inf)


def fewest_packs(lengths, max_tokens, max_rows=None):
    """The true least, an oversize row counting as a pack."""

    @functools.cache
    def fewest(rows):
        if not rows:
            return 0
        return 1 + min(
            fewest(tuple(row for row in rows[1:] if row not in others))
            for size in range(len(rows))
            for others in itertools.combinations(rows[1:], size)
            if not others or fits(lengths, [rows[0], *others], max_tokens, max_rows)
        )

    return fewest(tuple(range(len(lengths))))


def best_worth(lengths, prices, tokens, rows):
    """The most that up to `rows` rows within `tokens` are worth, with no end of each length."""

    @functools.cache
    def worth(tokens, rows):
        offers = [(n, price) for n, price in zip(lengths, prices) if rows and n <= tokens]
        return max((price + worth(tokens - n, rows - 1) for n, price in offers), default=0)

    return worth(tokens, min(rows, tokens))


def bucket_slots(lengths, bounds):
    return sum(min(bound for bound in bounds if bound >= length) for length in lengths)


def least_slots_by_trial(lengths, count):
    *shorter, longest = sorted(set(lengths))
    choices = itertools.combinations(shorter, min(count - 1, len(shorter)))
    return min(bucket_slots(lengths, [*bounds, longest]) for bounds in choices)


def least_slots_by_table(lengths):
    """The least slots with 1, 2, ... buckets, by the cubic dynamic program."""
    distinct = sorted(set(lengths))
    rows = [sum(length <= bound for length in lengths) for bound in distinct]
    slots = [bound * count for bound, count in zip(distinct, rows)]
    for _ in distinct:
        yield slots[-1]
        slots = [
            min(slots[i] + bound * (rows[last] - rows[i]) for i in range(last + 1))
            for last, bound in enumerate(distinct)
        ]


def bucket(lengths, bounds, batch_size, max_tokens):
    """`(batches, widths, oversize rows)`."""
    batches, widths, left = [], [], list(range(len(lengths)))
    for bound in bounds:
        size = batch_size or len(lengths)
        if max_tokens is not None:
            size = min(size, max_tokens // max(bound, 1))
        if size:
            rows = [row for row in left if lengths[row] <= bound]
            left = [row for row in left if lengths[row] > bound]
            for start in range(0, len(rows), size):
                batches.append(rows[start : start + size])
                widths.append(bound)
    return batches, widths, left


def scattered_lengths(rows, span):
    """Lengths below `span` that depend on no library's random generator."""
    return (
        np.arange(rows, dtype=np.uint64) ** np.uint64(2) * np.uint64(2**40 + 2654435761)
        >> np.uint64(11)
    ) % np.uint64(span)


def digest(plan):
    arrays = np.concatenate([plan.indices, plan.offsets, plan.widths]).astype("<i8")
    return hashlib.sha256(arrays.tobytes()).hexdigest()[:16]
