"""Row numbers past 2**31. Each large case holds one order of 17.2 GB, and nothing else of size."""

import os

import numpy as np
import pytest

import fastbatch as fb
from fastbatch._core import cut_batches, shuffle_batches, sort_rows
from tests.platforms import IS_WINDOWS

PIECE = 1 << 20
MEMORY = 0 if IS_WINDOWS else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
LARGE = [
    pytest.mark.large,
    pytest.mark.skipif(MEMORY < 20e9, reason="needs 20 GB, by sysconf"),
]
# The small size keeps the checks themselves tested where the large one does not run.
counts = pytest.mark.parametrize("n", [PIECE + 5, pytest.param(2**31 + 5, marks=LARGE)])


def counts_up(values, first):
    """Whether `values` are `first, first + 1, ...`, a piece at a time."""
    pieces = ((start, values[start : start + PIECE]) for start in range(0, len(values), PIECE))
    return all(np.array_equal(piece, np.arange(len(piece)) + first + at) for at, piece in pieces)


def unordered_hash(pieces):
    """A sum of scrambled values: checking by a sort or a table would take gigabytes more."""
    total = 0
    for piece in pieces:
        scrambled = piece.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        total += int((scrambled ^ scrambled >> np.uint64(29)).sum())
    return total % 2**64


def sparse_lengths(n):
    """Zeros, whose pages take no memory, but for row 0 and the last row but one."""
    lengths = np.zeros(n, np.int8)
    lengths[[0, -2]] = 2, 1
    return lengths


@counts
def test_permutation_holds_every_row_once(n):
    order = fb.permutation(n, seed=0)
    assert abs(order[:100_000].mean() / n - 0.5) < 0.01
    starts = range(0, n, PIECE)
    expected = unordered_hash(np.arange(start, min(start + PIECE, n)) for start in starts)
    assert unordered_hash(order[start : start + PIECE] for start in starts) == expected


@counts
def test_argsort_places_the_last_rows(n):
    order = fb.argsort(sparse_lengths(n))
    assert order[-3:].tolist() == [n - 1, n - 2, 0]
    assert counts_up(order[:-3], 1)


@counts
def test_cluster_cuts_the_last_batches(n):
    plan = fb.cluster(sparse_lengths(n), max_tokens=1 << 20)
    assert plan.sizes.tolist() == [1 << 20] * (n >> 20) + [5]
    assert plan[-1].tolist() == [n - 4, n - 3, n - 1, n - 2, 0]
    assert counts_up(plan.indices[:-3], 1)


@pytest.mark.parametrize("distinct", [1, 500])
def test_row_numbers_of_4_and_of_8_bytes_give_the_same_shuffled_plan(distinct, threads):
    """A seeded `cluster` takes the second way from 2**32 rows on."""
    lengths = np.random.default_rng(0).integers(distinct, size=200_000)
    plans = {}
    for narrow in (True, False):
        rows = sort_rows(lengths, 7, narrow)
        offsets, costs = cut_batches(rows.lengths, rows.ends, 1, 64, 1, None)
        plans[rows.order.itemsize] = shuffle_batches(rows.order, offsets, costs, 8)
    assert all(map(np.array_equal, plans[4], plans[8]))


@pytest.mark.parametrize(("dtype", "first"), [(np.uint32, 2**32 - 9), (np.int64, 2**40)])
def test_shuffling_batches_keeps_high_row_numbers(dtype, first):
    order = (np.arange(9) + first).astype(dtype)
    indices, _, _ = shuffle_batches(order, np.array([0, 4, 6, 9]), np.zeros(3, np.int64), 1)
    assert counts_up(np.sort(indices), first)
