"""`DataSet.split`: rows dealt into parts that share none.

A seed keeps its parts in every release, so nothing here may change a result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int64, counted_from_start, seed_key
from fastbatch.arrays.lengths import cut_points
from fastbatch.arrays.order import argsort, permutation
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.classic.contents import Contents
from fastbatch.dataset.key_hashes import hash_keys
from fastbatch.tables.columns import RowNumbers, is_whole

# The bits of a hash that choose a part: as many as a float64 holds exactly.
_HASH_BITS = 53


def split_rows(
    contents: Contents,
    rows: RowNumbers,
    size: int,
    fractions: tuple[float, ...],
    seed: int | None,
    by: Any,
    stratify: Any,
    chunked: tuple[str, ...],
) -> list[RowNumbers]:
    """`rows`, of a set of `size` rows, in parts that share none. Each part keeps their order.

    If they are pieces of longer rows, `chunked` names the columns in which those pieces differ.
    """
    _check_options(seed, by, stratify, chunked)
    bounds = _rounded_bounds(fractions, len(rows))  # which checks the fractions
    is_run = isinstance(rows, range) and not (rows and (rows[0] < 0) != (rows[-1] < 0))
    if is_run and not chunked and seed is None and by is None and stratify is None:
        parts = [rows[start:stop] for start, stop in itertools.pairwise(bounds)]
    else:
        numbers = as_int64(rows, "valid_idxs")
        if by is not None:
            ends = _rounded_bounds(fractions, 2**_HASH_BITS)[1:]
            hashes = hash_keys(contents, by, "by", numbers, seed or 0) >> np.uint64(64 - _HASH_BITS)
            owners = np.searchsorted(ends, hashes.view(np.int64), "right")
        elif is_whole(rows, range(size)) and not chunked:
            owners = _deal(contents, numbers, fractions, seed, stratify)
        else:
            own = counted_from_start(numbers, size)
            origins = as_int64(contents.read("origin", own), "origin") if chunked else own
            firsts, places = _distinct(origins)
            owners = _deal(contents, own[firsts], fractions, seed, stratify)[places]
        parts = [numbers.compress(owners == part) for part in range(len(fractions))]
    for number, part in enumerate(parts):
        if not len(part):
            why = f"{float(fractions[number]):g} of {len(rows)} rows is less than one"
            if by is not None:
                why = f"no key of {by!r} falls into it under this seed"
            raise ValueError(
                f"part {number} of the split would be empty: {why}; raise that fraction"
            )
    return parts


def _check_options(seed: int | None, by: Any, stratify: Any, chunked: tuple[str, ...]) -> None:
    if "origin" in chunked:
        raise ValueError(
            "these pieces are of rows that repeat, so one row could land in two parts; call split "
            "before chunk"
        )
    seed_key(seed, 0)
    if by is not None and stratify is not None:
        raise ValueError(
            "by= chooses a part from the key alone, so it cannot also stratify; give one of them"
        )
    for name in by if isinstance(by, (list, tuple)) else [by]:
        if isinstance(name, str) and name in chunked:
            raise ValueError(
                f"by={name!r} would put the pieces of one row into different parts, since they "
                "differ in that column; call split before chunk"
            )


def _distinct(keys: Int64Array) -> tuple[Any, Any]:
    """An index of where each key first appears, and the index that gives `keys` from those."""
    if (keys[1:] > keys[:-1]).all():
        return slice(None), slice(None)
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(firsts), firsts.argsort().argsort()[inverse]


def _deal(
    contents: Contents,
    rows: Int64Array,
    fractions: tuple[float, ...],
    seed: int | None,
    stratify: Any,
) -> Array:
    """The part of each of these distinct rows."""
    parts = np.arange(len(fractions), dtype=np.min_scalar_type(len(fractions)))
    owners = np.empty(len(rows), parts.dtype)
    classes = None if stratify is None else hash_keys(contents, stratify, "stratify", rows, 0)
    for order, earlier in _shuffled_pieces(contents.data, rows, seed):
        if classes is None and earlier is None:
            bounds = itertools.pairwise(_rounded_bounds(fractions, len(order)))
            owners[order] = parts.repeat([stop - start for start, stop in bounds])
            continue
        counts = np.array([len(order)])
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
            counts = np.unique(classes[order], return_counts=True)[1]
        # Rounding the running total lets small classes and small appends reach every part.
        totals = (earlier or 0) + offsets_from_lengths(counts)
        sizes = np.diff(_growing_sizes(fractions, totals), axis=0)
        owners[order] = np.tile(parts, len(counts)).repeat(sizes.ravel())
    return owners


def _shuffled_pieces(
    data: Any, rows: Int64Array, seed: int | None
) -> Iterator[tuple[Int64Array, int | None]]:
    """Positions in `rows`, in pieces that are dealt apart, so that an append moves no older row.

    The first piece is the rows that no append added. Each other is one append, and comes with
    the count of the rows that its corpus had before it.
    """
    origins = None if seed is None else _origins(data)
    if origins is None:
        yield permutation(len(rows), seed), None
        return
    corpora, appends = origins[rows].T
    first = np.flatnonzero(appends == 0)
    yield first[permutation(len(first), seed)], None
    for corpus in np.unique(corpora[appends > 0]).tolist():
        own = np.flatnonzero(corpora == corpus)
        own, bounds = own[argsort(appends[own])], np.bincount(appends[own]).cumsum().tolist()
        for append, (start, stop) in enumerate(itertools.pairwise(bounds), 1):
            yield own[start + permutation(stop - start, seed, corpus << 32 | append)], start


def _origins(data: Any) -> Int64Array | None:
    """`row_origins` of the first column that has appended rows."""
    for column in data.values() if isinstance(data, Mapping) else ():
        if isinstance(column, Ragged):
            from fastbatch.store.provenance import row_origins

            if (origins := row_origins(column)) is not None:
                return origins
    return None


def _rounded_bounds(fractions: tuple[float, ...], count: int) -> list[int]:
    """Where each part of `count` rows starts, at the nearest row, and then where the last ends."""
    return [0, *(cut.item() for cut in cut_points(fractions, np.array([count]))), count]


def _growing_sizes(fractions: tuple[float, ...], totals: Int64Array) -> Int64Array:
    """A line of part sizes for each of `totals`, in which no part shrinks as the total grows.

    Each part takes its share of what the earlier ones left. Between two cuts that are rounded
    apart, a part could lose a row.
    """
    sizes, left = [], totals
    for part, fraction in enumerate(fractions):
        share = float(fraction) / sum(map(float, fractions[part:]))
        sizes.append((left * share + 0.5).astype(np.int64))
        left = left - sizes[-1]
    return np.stack(sizes, axis=1)
