import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import cheapest_buckets
from tests.reference import packing as reference

LARGEST = 2**63 - 1
small_lengths = st.lists(st.integers(0, 30), max_size=40)
any_length = st.integers(0, 12) | st.integers(0, 2**40) | st.integers(LARGEST - 9, LARGEST)


@given(st.lists(any_length, min_size=1, max_size=12), st.integers(1, 7))
def test_boundaries_leave_the_least_padding_of_all_choices(lengths, count):
    bounds = fb.bucket_boundaries(lengths, count).tolist()
    assert bounds == sorted(set(bounds) & set(lengths))
    assert len(bounds) == min(count, len(set(lengths)))
    assert reference.bucket_slots(lengths, bounds) == reference.least_slots_by_trial(lengths, count)


@pytest.mark.parametrize(
    "lengths",
    [
        list(range(41)),  # full of ties, which no penalty separates
        [length << 57 for length in range(1, 41)] * 3,
        np.random.default_rng(0).geometric(0.05, 150).tolist(),
        np.random.default_rng(1).integers(0, LARGEST, 40).tolist(),
    ],
    ids=["even", "even and huge", "geometric", "huge"],
)
def test_boundaries_are_exact_for_every_count(lengths):
    for count, least in enumerate(reference.least_slots_by_table(lengths), 1):
        bounds = fb.bucket_boundaries(lengths, count).tolist()
        assert len(set(bounds)) == count
        assert reference.bucket_slots(lengths, bounds) == least


@pytest.mark.parametrize("count", [7, 30_000, 99_999])
def test_100_000_evenly_spread_lengths_get_even_buckets(count):
    widths = np.diff(fb.bucket_boundaries(np.arange(1, 100_001), count), prepend=0)
    assert (len(widths), widths.sum(), widths.max() - widths.min()) == (count, 100_000, 1)


@given(
    small_lengths,
    st.sets(st.integers(0, 32), max_size=6).map(sorted),
    st.sampled_from([(3, None), (None, 24), (4, 40), (None, 1), (1, 100)]),
    st.sampled_from([1, 2**40]),
)
def test_buckets_match_the_reference(lengths, bounds, limits, scale):
    lengths, bounds = [n * scale for n in lengths], [bound * scale for bound in bounds]
    batch_size, max_tokens = limits[0], limits[1] and limits[1] * scale
    batches, widths, oversize = reference.bucket(lengths, bounds, batch_size, max_tokens)

    plan = fb.bucket(lengths, bounds, batch_size, max_tokens=max_tokens, oversize="drop")
    assert (plan.tolist(), plan.widths.tolist()) == (batches, widths)
    assert plan.dropped.tolist() == oversize
    assert plan.costs.tolist() == [len(rows) * width for rows, width in zip(batches, widths)]
    assert not (plan.packed or plan.shuffled)

    plan = fb.bucket(lengths, bounds, batch_size, max_tokens=max_tokens, oversize="alone")
    assert plan.tolist() == batches + [[row] for row in oversize]
    assert plan.widths.tolist() == widths + [lengths[row] for row in oversize]


@given(small_lengths, st.integers(1, 5), st.sampled_from(["drop", "alone"]), st.integers(0, 9))
def test_a_seed_keeps_every_row_once_and_the_same_shapes(lengths, count, oversize, seed):
    plain = fb.bucket(lengths, count, 4, max_tokens=25, oversize=oversize)
    plan = fb.bucket(lengths, count, 4, max_tokens=25, oversize=oversize, seed=seed)
    assert sorted([*plan.indices, *plan.dropped]) == list(range(len(lengths)))
    assert sorted(zip(plan.sizes, plan.widths)) == sorted(zip(plain.sizes, plain.widths))
    assert all(lengths[row] <= width for rows, width in zip(plan, plan.widths) for row in rows)
    assert plan.shuffled


def test_a_seed_mixes_the_lengths_within_a_bucket_and_the_buckets():
    lengths = np.arange(1, 1001)
    first, second = (fb.bucket(lengths, [500, 1000], 50, seed=1, epoch=epoch) for epoch in (0, 1))
    assert min(np.ptp(rows) for rows in first) > 300
    assert (np.diff(first.widths) != 0).sum() > 3
    assert not {frozenset(rows) for rows in first} & {frozenset(rows) for rows in second}


def test_counted_bounds_ignore_oversize_rows():
    plan = fb.bucket([1, 1, 6, 1000], 2, max_tokens=8, oversize="drop")
    assert (plan.tolist(), plan.widths.tolist()) == ([[0, 1], [2]], [1, 6])
    assert plan.dropped.tolist() == [3]


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "u2", "i4", "u4", "u8"])
def test_the_plan_depends_on_neither_dtype_nor_threads(dtype, threads):
    lengths = np.random.default_rng(0).integers(0, 128, 200_000)
    strided = lengths.astype(dtype).repeat(2)[::2]
    strided.flags.writeable = False
    plan = fb.bucket(strided, 5, max_tokens=4000, seed=3)
    fb.set_num_threads(2)
    assert (
        plan == fb.bucket(lengths, 5, max_tokens=4000, seed=3) == pickle.loads(pickle.dumps(plan))
    )
    bounds = fb.bucket_boundaries(lengths, 5)
    assert (
        plan.widths.repeat(plan.sizes) == bounds[bounds.searchsorted(lengths[plan.indices])]
    ).all()


def test_costs_saturate_instead_of_wrapping():
    plan = fb.bucket([2**62] * 4, 1, LARGEST)
    assert plan.tolist() == [[0, 1, 2, 3]]
    assert plan.costs.tolist() == [LARGEST]


@pytest.mark.parametrize("buckets", [3, [4], []])
def test_empty_input_gives_an_empty_result(buckets):
    assert fb.bucket([], buckets, 2, seed=0).tolist() == []
    bounds = fb.bucket_boundaries([], 3)
    assert (bounds.tolist(), bounds.dtype) == ([], np.int64)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"lengths": [1.5]}, TypeError, r"lengths\[0\] must be an integer"),
        ({"lengths": [1, -2]}, ValueError, "row 1 has length -2"),
        ({"lengths": [1, -2], "buckets": 2}, ValueError, "row 1 has length -2"),
        ({"lengths": np.array([2**63], np.uint64)}, ValueError, "row 0 has length 9223"),
        ({"lengths": [[1]]}, TypeError, "lengths"),
        ({"lengths": [1, 9, 10]}, ValueError, r"row 1 has 9 tokens, more than 8, .*\(2 rows do\)"),
        (
            {"max_tokens": 6},
            ValueError,
            "row 1 .* than 4, the last bucket bound within max_tokens=6",
        ),
        ({"max_tokens": 3}, ValueError, "row 0 .* any bucket within max_tokens=3"),
        ({"buckets": 2, "max_tokens": 4}, ValueError, "row 1 has 5 tokens, more than max_tokens=4"),
        ({"buckets": 0}, ValueError, "buckets must be at least 1"),
        ({"buckets": 2.0}, TypeError, "buckets must be an integer"),
        ({"buckets": True}, TypeError, "buckets must be an integer"),
        ({"buckets": None}, TypeError, "buckets must be an integer"),
        ({"buckets": [4.0]}, TypeError, r"buckets\[0\] must be an integer"),
        ({"buckets": [-1, 8]}, ValueError, r"buckets\[0\] must be at least 0"),
        ({"buckets": [8, 8]}, ValueError, r"must ascend, but buckets\[1\] is 8"),
        ({"buckets": [2**63]}, ValueError, r"buckets\[0\] must be at most"),
        ({"batch_size": None}, ValueError, "batch_size, max_tokens or both"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"max_tokens": 2**63}, ValueError, "max_tokens must be at most"),
        ({"oversize": "cut"}, ValueError, "oversize must be one of"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, error, message):
    with pytest.raises(error, match=message):
        fb.bucket(**{"lengths": [1, 5], "buckets": [4, 8], "batch_size": 2, **arguments})


@pytest.mark.parametrize(
    ("lengths", "count", "error", "message"),
    [
        ([1], 0, ValueError, "num_buckets must be at least 1"),
        ([1], "2", TypeError, "num_buckets must be an integer"),
        ([3, -1], 2, ValueError, "row 1 has length -1"),
        (np.array([True]), 2, TypeError, "lengths must hold integers"),
    ],
)
def test_bad_arguments_for_boundaries_are_refused_by_name(lengths, count, error, message):
    with pytest.raises(error, match=message):
        fb.bucket_boundaries(lengths, count)


def test_the_kernel_is_exact_for_the_most_rows_and_the_longest_lengths():
    lengths, ends = np.array([1, 2, LARGEST - 1, LARGEST]), np.arange(1, 5) * 2**57
    penalties = {2**57 - 1: [0, 1, 2, 3, 4], 2**57: [0, 2, 4], LARGEST * 2**59: [0, 4]}
    for penalty, cuts in penalties.items():
        assert cheapest_buckets(lengths, ends, penalty).tolist() == cuts


@pytest.mark.parametrize(
    ("rows", "expected"), [(1000, "2ffb5befec789a96"), (400_000, "01ee3e1969101e70")]
)
def test_what_a_seed_gives_never_changes(rows, expected):
    plan = fb.bucket(reference.scattered_lengths(rows, 512), 3, max_tokens=4096, seed=7, epoch=1)
    assert reference.digest(plan) == expected
